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
    (wordings.QUOTA_OF_A_PERIOD, Trouble.QUOTA),
    (wordings.RATE, Trouble.RATE),
    (wordings.BATCH, Trouble.BATCH),
    (wordings.NO_SUCH_TAG, Trouble.UNSUPPORTED),
    (wordings.BEHIND, Trouble.BEHIND),
    (wordings.PRUNED, Trouble.PRUNED),
    (wordings.RANGE, Trouble.RANGE),
    (wordings.QUOTA, Trouble.QUOTA),
    (wordings.BUSY, Trouble.RATE),
    (wordings.NO_SUCH_METHOD, Trouble.UNSUPPORTED),
    (wordings.NO_SUCH_BLOCK, Trouble.BEHIND),
    (wordings.DENIED, Trouble.DENIED),
    (wordings.OUTAGE, Trouble.OUTAGE),
)
_LIMITS: Final = {Trouble.RATE, Trouble.QUOTA, Trouble.BATCH, Trouble.RANGE}
_OF_A_PLAN: Final = _LIMITS | {Trouble.PRUNED, Trouble.UNSUPPORTED}
# What a status means, and the meanings of a text that overrule it.
_BY_STATUS: Final = {
    401: (Trouble.DENIED, _OF_A_PLAN),
    402: (Trouble.QUOTA, _OF_A_PLAN),
    403: (Trouble.DENIED, _OF_A_PLAN | {Trouble.OTHER}),
    413: (Trouble.BATCH, _LIMITS),
    429: (Trouble.RATE, _LIMITS),
}
_BY_CODE: Final = dict.fromkeys(THROTTLED, Trouble.RATE) | {
    3: Trouble.REVERT,
    4444: Trouble.PRUNED,
    -32601: Trouble.UNSUPPORTED,
    -32603: Trouble.OUTAGE,
}
_ANSWERED: Final = (200, 400)
_SECONDS_IN: Final = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}

# The selectors of Solidity's Error(string) and Panic(uint256).
_SOLIDITY_ERRORS: Final = (bytes.fromhex("08c379a0"), bytes.fromhex("4e487b71"))
_BYTES: Final = r"0x((?:[0-9a-f]{2})*+)"
_REVERT_BYTES: Final = re.compile(rf"(?:revert(?:ed)?:? )?{_BYTES}", re.I)
_REVERT_BYTES_IN_TEXT: Final = re.compile(
    rf"revert(?:ed)?(?: with data)?[:,]? \(?{_BYTES}\)?$", re.I
)


def diagnose(code: int, message: str, data: Any = None, status: int = 200) -> Diagnosis:
    """`status` is the reply's HTTP status. A body that is no JSON-RPC error has the code 0."""
    details = "; ".join(wordings.texts_in(data))
    text = f"{wordings.plain(message)}; {wordings.plain(details)}".strip("; ")
    from_a_node = bool(code) or (status in _ANSWERED and not wordings.is_page(message))
    if from_a_node and (kind := _of_execution(code, text, data)):
        return Diagnosis(kind)
    kind = _of_refusal(code, text, status, from_a_node)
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


def _of_execution(code: int, text: str, data: Any) -> Trouble | None:
    """Comes before all else, since a contract can put any words in its failure."""
    if wordings.REVERTED.match(text):
        return Trouble.REVERT
    returned = revert_data("", data)
    if returned is not None and (code == 3 or returned.startswith(_SOLIDITY_ERRORS)):
        return Trouble.REVERT
    if wordings.HALTED.match(text):
        return Trouble.OUTAGE if wordings.CUT_SHORT.match(text) else Trouble.REVERT
    return None


def _of_refusal(code: int, text: str, status: int, from_a_node: bool) -> Trouble:
    worded = _by_wording(code, text)
    if status in _BY_STATUS:
        kind, overruling = _BY_STATUS[status]
        return worded if worded and worded in overruling else kind
    if not from_a_node:
        return worded if worded and worded in _LIMITS else Trouble.OUTAGE
    if status in _ANSWERED:
        return worded or _BY_CODE.get(code, Trouble.OTHER)
    return worded or (Trouble.UNSUPPORTED if code == -32601 else Trouble.OUTAGE)


def _by_wording(code: int, text: str) -> Trouble | None:
    for figures in wordings.ASKED_AND_HELD:
        if found := figures.search(text):
            return Trouble.PRUNED if int(found["asked"]) < int(found["held"]) else Trouble.BEHIND
    if "was skipped" in text:
        # Solana cannot tell a slot without a block from one that it has lost.
        return Trouble.OTHER
    if code == -32003 and text == "response too large":
        # geth gives this for each member past its limit on a batch's whole reply.
        return Trouble.BATCH
    return next((kind for wording, kind in _BY_WORDING if wording.match(text)), None)


def _limit(kind: Trouble, text: str) -> int | None:
    # A text may give what was asked as well, which is more than the cap.
    cap = min(map(int, wordings.NAMED_CAP.findall(text)), default=None)
    if kind is Trouble.RATE and (rate := wordings.CALLS_A_SECOND.search(text)):
        return int(rate[1] or rate[2])
    if kind is Trouble.BATCH and "batch" in text and "response" not in text:
        return cap or (1 if wordings.NO_BATCHES.match(text) else None)
    if kind is Trouble.RANGE:
        if blocks := wordings.BLOCKS_A_RANGE.search(text):
            return int(blocks[1])
        if span := wordings.SUGGESTED_RANGE.search(text):
            return max(0, int(span[2]) - int(span[1]) + 1)
        return cap if wordings.OF_BLOCKS.match(text) else None
    return None


def _wait(text: str) -> float | None:
    if wait := wordings.WAIT.search(text):
        return 60 * int(wait[1] or 0) + float(wait[2]) * _SECONDS_IN[wait[3]]
    return float(field[1]) if (field := wordings.WAIT_FIELD.search(text)) else None
