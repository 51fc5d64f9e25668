"""Effects that wait for their block to be final, and the port that stores them.

A waiting effect has no command, no timer and no call to the node of its own. `watcher.py` follows
its block, and `store/waits.py` has the SQL.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Final, Protocol

from msgspec import Struct

from tollway.chains.ports import BlockId
from tollway.chains.sender.attempts import EffectRequest
from tollway.messages.calls import Call, Mint

# They tend each other's attempts, since one's gap in a key's nonces holds up the other too.
SHARE_GAS_KEYS: Final = ("puller", "minter")


def owner_of(call: Call, stored_by: str) -> str:
    """The service that finishes a wait. No step may depend on a service that only helped out."""
    if stored_by not in SHARE_GAS_KEYS:
        return stored_by
    return "minter" if isinstance(call, Mint) else "puller"


class Wait(Struct, frozen=True):
    request: EffectRequest
    block: BlockId
    tx_hash: str


class Watch(Struct, frozen=True, kw_only=True):
    """How far a network's waits have been followed, by whichever process."""

    # None before the first look.
    looked_at: datetime | None
    # When the wait in the newest block began.
    newest_since: datetime


class WaitStore(Protocol):
    """One service's view of one network. Each method is one transaction."""

    async def start(self, waits: Sequence[Wait], now: datetime) -> None:
        """Stores the waits, or their new blocks. Their attempts no longer count as neglected."""

    async def watch(self) -> Watch | None:
        """None while nothing waits on the network, in any service."""

    async def take_turn(self, seen: Watch, now: datetime) -> bool:
        """Whether this process makes the next look. False if another has made it since `seen`."""

    async def blocks_above(self, height: int) -> list[BlockId]:
        """The awaited blocks above the height, newest first."""

    async def note(self, final_height: int, doubted: Collection[BlockId]) -> None:
        """Stores a look. That wakes all in a final block, and all in a doubted one."""

    async def take_woken(self, now: datetime, limit: int) -> Sequence[EffectRequest]:
        """Returns this service's woken effects, and the doubted ones that use its keys.

        Each comes again later, unless it is ended.
        """

    async def end(self, keys: Sequence[str], now: datetime) -> None:
        """Ends the waits, and leaves the coordinator a wake-up for each."""
