"""What a node's or a provider's refusal means, however it is worded. Pure."""

import re
from enum import StrEnum
from typing import Any, Final

from msgspec import Struct

from tollway.chains.rpc import wordings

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


# The first that matches decides, so the narrower wording of two comes first.
_BY_WORDING: Final = (
    (wordings.OF_A_TRANSACTION, Trouble.OTHER),
    (wordings.NO_SUCH_TAG, Trouble.UNSUPPORTED),
    (wordings.BEHIND, Trouble.BEHIND),
    (wordings.BATCH, Trouble.BATCH),
    (wordings.QUOTA, Trouble.QUOTA),
    (wordings.PER_SECOND, Trouble.RATE),
    (wordings.PRUNED, Trouble.PRUNED),
    (wordings.RANGE, Trouble.RANGE),
    (wordings.BUSY, Trouble.RATE),
    (wordings.NO_SUCH_METHOD, Trouble.UNSUPPORTED),
    (wordings.NO_SUCH_BLOCK, Trouble.BEHIND),
    (wordings.DENIED, Trouble.DENIED),
    (wordings.OUTAGE, Trouble.OUTAGE),
)
_BY_STATUS: Final = {
    401: Trouble.DENIED,
    402: Trouble.QUOTA,
    403: Trouble.DENIED,
    413: Trouble.BATCH,
    429: Trouble.RATE,
}
_BY_CODE: Final = dict.fromkeys(THROTTLED, Trouble.RATE) | {
    3: Trouble.REVERT,
    4444: Trouble.PRUNED,
    -32601: Trouble.UNSUPPORTED,
    -32603: Trouble.OUTAGE,
}
_ANSWERED: Final = (200, 400)
_SECONDS_IN: Final = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}

_BYTES: Final = r"0x((?:[0-9a-f]{2})*)"
_REVERT_BYTES: Final = re.compile(rf"(?:revert(?:ed)?:? )?{_BYTES}", re.I)
_REVERT_BYTES_IN_TEXT: Final = re.compile(rf"revert\w*(?: with data)?[:,]? \(?{_BYTES}\)?$", re.I)


def diagnose(code: int, message: str, data: Any = None, status: int = 200) -> Diagnosis:
    """`status` is the reply's HTTP status. A body that is no JSON-RPC error has the code 0."""
    said = wordings.plain(message)
    text = f"{said}; {wordings.plain('; '.join(wordings.texts_in(data)))}".strip("; ")
    if (code or status in _ANSWERED) and _ran_and_failed(code, text, data):
        return Diagnosis(Trouble.REVERT)
    kind = _kind(code, text, status)
    waits = kind in (Trouble.RATE, Trouble.QUOTA, Trouble.OUTAGE)
    return Diagnosis(kind, _limit(kind, text) or None, _wait(text) if waits else None)


def revert_data(message: str, data: Any) -> bytes | None:
    """The bytes with which an EVM call reverted, wherever the node put them."""
    for _ in range(wordings.MAX_DATA_DEPTH):
        if isinstance(data, dict):
            data = next(filter(None, map(data.get, ("data", "originalError", "result"))), None)
    found = _REVERT_BYTES.fullmatch(data) if isinstance(data, str) else None
    found = found or _REVERT_BYTES_IN_TEXT.search(message)
    return bytes.fromhex(found[1]) if found else None


def _ran_and_failed(code: int, text: str, data: Any) -> bool:
    if wordings.REVERTED.search(text) or (code == 3 and revert_data("", data)):
        return True
    return bool(wordings.HALTED.search(text)) and not wordings.CUT_SHORT.search(text)


def _kind(code: int, text: str, status: int) -> Trouble:
    if heights := wordings.HEAD_AND_ASKED.search(text):
        return Trouble.PRUNED if int(heights[2]) < int(heights[1]) else Trouble.BEHIND
    if "was skipped" in text:
        # Solana cannot tell a slot without a block from one that it has lost.
        return Trouble.OTHER
    if code == -32003 and text == "response too large":
        # geth gives this for each member past its limit on a batch's whole reply.
        return Trouble.BATCH
    worded = next((kind for wording, kind in _BY_WORDING if wording.search(text)), None)
    if status == 429 and worded not in (Trouble.QUOTA, Trouble.BATCH, Trouble.RANGE):
        return Trouble.RATE
    if not code and status >= 500 and worded is not Trouble.RATE:
        return Trouble.OUTAGE
    otherwise = Trouble.OTHER if status in _ANSWERED else Trouble.OUTAGE
    return worded or _BY_STATUS.get(status) or _BY_CODE.get(code) or otherwise


def _limit(kind: Trouble, text: str) -> int | None:
    if kind is Trouble.RATE and (rate := wordings.CALLS_A_SECOND.search(text)):
        return int(rate[1] or rate[2])
    if kind is Trouble.BATCH and "batch" in text and "response" not in text:
        if cap := wordings.NAMED_CAP.search(text):
            return int(cap[1])
        return 1 if wordings.NO_BATCHES.search(text) and "large" not in text else None
    if kind is Trouble.RANGE:
        if cap := wordings.BLOCKS_A_RANGE.search(text):
            return int(cap[1])
        of_blocks = wordings.OF_BLOCKS.search(text) and not wordings.OF_RESULTS.search(text)
        if of_blocks and (cap := wordings.NAMED_CAP.search(text)):
            return int(cap[1])
        if span := wordings.SUGGESTED_RANGE.search(text):
            return max(0, int(span[2]) - int(span[1]) + 1)
    return None


def _wait(text: str) -> float | None:
    if wait := wordings.WAIT.search(text):
        return 60 * int(wait[1] or 0) + float(wait[2]) * _SECONDS_IN[wait[3]]
    return float(field[1]) if (field := wordings.WAIT_FIELD.search(text)) else None
