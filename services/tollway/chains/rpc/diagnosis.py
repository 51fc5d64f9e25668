"""What a node's or a provider's refusal means, however it is worded. Pure."""

from enum import StrEnum
from typing import Any, Final

from msgspec import Struct

# The codes with which providers say "slow down" inside an HTTP 200.
THROTTLED: Final = frozenset({429, -32005, -32007, -32016, -32090})


class Trouble(StrEnum):
    # The call ran on the chain's state, and failed.
    REVERT = "revert"
    # Too many calls for now. The same call will pass in a moment.
    RATE = "rate limit"
    # The plan's allowance for the day or month is used up.
    QUOTA = "quota"
    # The batch holds too many calls or yields too much, or the plan takes no batches.
    BATCH = "batch limit"
    # This one call covers too many blocks, or would yield too much.
    RANGE = "range limit"
    # The node no longer has, or the plan does not reach, state or history that old.
    PRUNED = "pruned"
    # The node does not have that block yet.
    BEHIND = "behind"
    # The node or the plan does not offer the method.
    UNSUPPORTED = "unsupported method"
    # The key in the URL is missing, wrong or barred.
    DENIED = "access denied"
    # The provider or its backend is failing.
    OUTAGE = "outage"
    # Any other answer to this one call, such as "nonce too low".
    OTHER = "other"


class Diagnosis(Struct, frozen=True):
    kind: Trouble
    # If the text names it: calls a second, calls a batch, or blocks a range.
    limit: int | None = None
    # If the text names it: how long to wait.
    retry_seconds: float | None = None


def diagnose(code: int, message: str, data: Any = None, status: int = 200) -> Diagnosis:
    """`status` is the reply's HTTP status. A body that is no JSON-RPC error has the code 0."""
    # Solana's nodes give -32007 for a block that they lack.
    if status == 429 or (code in THROTTLED and "was skipped" not in message):
        return Diagnosis(Trouble.RATE)
    return Diagnosis(Trouble.OTHER if status in (200, 400) else Trouble.OUTAGE)
