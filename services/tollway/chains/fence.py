"""The empty transactions that use up a treasury's nonces after its database may have been restored.

A treasury signs no nonce beyond its final count plus its window, so whatever a database has
forgotten lies inside one window. Once a window's worth of transactions signed since then is final,
each forgotten one has landed, where the guard finds it, or never can.
"""

from hashlib import sha256
from typing import Final

from tollway.messages.calls import Call, Upkeep

_PREFIX: Final = "fence:"
_MARK_BYTES: Final = 12


def fence_for(epoch: str, size: int) -> list[Upkeep]:
    """The fence's upkeep, marked with the epoch so that no forgotten fence has the same bytes."""
    mark = sha256(epoch.encode()).digest()[:_MARK_BYTES]
    return [Upkeep(name=f"{_PREFIX}{mark.hex()}:{number}", data=mark) for number in range(size)]


def is_fence(call: Call) -> bool:
    return isinstance(call, Upkeep) and call.name.startswith(_PREFIX)
