"""The words in which nodes and providers refuse, by what they mean. Pure.

The patterns read `plain` text. Most pair a subject with a complaint, in either order, so that a
wording never seen before still tends to fall right.
"""

import re
from collections.abc import Iterator
from typing import Final

# A cause is named early. The rest may be a page of HTML or a contract's megabyte.
MAX_CHARACTERS: Final = 600
MAX_DATA_DEPTH: Final = 4

_TITLE: Final = re.compile(r"<title>([^<]*)", re.I)
_URL: Final = re.compile(r"\b(https?|wss?)://\S+")
_METHOD: Final = re.compile(
    r"\b((eth|net|web3|debug|trace|txpool)_\w+|(get|send|simulate)[A-Z]\w+)"
)
_LONG_HEX: Final = re.compile(r"\b(0x)?[0-9a-fA-F]{32,}")
_HEX: Final = re.compile(r"\b0x[0-9a-fA-F]+\b")
_WORD_BREAK: Final = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z])-(?=[a-zA-Z])|[_\s]+")
_THOUSANDS: Final = re.compile(r"(?<=\d),(?=\d{3}\b)")
_KILO: Final = re.compile(r"(?<=\d)[kK]\b")


def texts_in(data: object, depth: int = MAX_DATA_DEPTH) -> Iterator[str]:
    """The texts in an error's data. A number is given after its key."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict) and depth:
        for key, value in data.items():
            if isinstance(value, int | float) or (isinstance(value, str) and _HEX.fullmatch(value)):
                yield f"{key} {value}"[:MAX_CHARACTERS]
            else:
                yield from texts_in(value, depth - 1)
    elif isinstance(data, list) and depth:
        for value in data:
            yield from texts_in(value, depth - 1)


def plain(text: str) -> str:
    """Lower-case words and decimal numbers, with "method" for any method's name."""
    if text.lstrip().startswith("<"):
        # A page's scripts and small print are full of words that mean nothing here.
        text = title[1] if (title := _TITLE.search(text)) else text
    text = _URL.sub("", text[:MAX_CHARACTERS])
    text = _LONG_HEX.sub("hash", _METHOD.sub("method", text))
    text = _HEX.sub(lambda number: str(int(number[0], 16)), text)
    text = _KILO.sub("000", _THOUSANDS.sub("", text))
    return _WORD_BREAK.sub(" ", text).lower().replace("n't", " not").strip()


def _any(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(rf"(?:\b(?:{wording}))" for wording in wordings))


def _both(subject: str, complaint: str) -> str:
    return rf"(?:{subject}).*\b(?:{complaint})|(?:{complaint}).*\b(?:{subject})"


_TOO_MUCH: Final = (
    r"exceed|limit|max|too (many|much|large|big|wide|long|high|broad)|(more|greater|larger) than"
    r"|over\b|above|up to|at most|no more|reduce|smaller|narrow|less than|capped|oversize"
)
_USED_UP: Final = r"exceed|exhaust|reached|limit|used up|out of|insufficient|not enough|depleted"
_NOT_OFFERED: Final = (
    r"not (\w+ ){0,2}(support|allow|availab|enabl|implement|permit|includ|whitelist|activ|offer)"
    r"|un(support|availab|implement)|disabled|disallowed|restricted|blocked|forbidden"
    r"|only (available|for|on)|(available|supported) (only|for paid|on paid)|upgrade"
)
_MISSING: Final = (
    r"not (be |been |yet )?(found|find|available|exist|known|indexed|processed|reached|synced)"
    r"|unknown|unavailable|missing|no such|can ?not (find|get|fetch|load)"
)

# What follows these words is the contract's own text, and may say anything.
REVERTED: Final = _any(r"revert", r"host error", r"error processing instruction")
HALTED: Final = _any(
    r"out ?of ?gas|gas required exceeds|intrinsic gas too low|call gas cost more than gas limit",
    r"(invalid|bad) (opcode|fe ?opcode|instruction$|jump)|stack (underflow|overflow|limit reached)",
    r"evm error|vm (exception|execution error)|write protection|return data out of bounds",
    r"max call depth|execution fail(s|ed)$",
)
# The node gave up on the call, which says nothing of how it would have ended.
CUT_SHORT: Final = _any(
    r"time ?out|timed out|deadline|abort|cancel|database|fatal external|trie node",
    r"(rpc|node|provider|global|configured) gas (cap|limit)|gas ?cap",
)

OF_A_TRANSACTION: Final = _any(
    r"nonce|underpriced|already (known|imported|exists|in|have|been processed)|known transaction",
    r"(tx|mem|transaction) ?pool|insufficient funds|fee (cap|per gas|too)|base ?fee|tx fee",
    r"gas (price|limit|cap|too)|intrinsic gas|higher priority|in flight transaction",
    r"account limit exceeded|oversized data|transaction (type|size|too large|simulation failed)",
    r"blockhash not found|rlp\b|invalid (sender|transaction|signature)|replay protected",
)

PER_SECOND: Final = _any(
    r"rate ?limit|throttl|too many (\w+ )?(request|connection)|slow down|rps\b|code: 1015",
    r"(per|a|each) (second|sec\b|minute)|(request|call|rate|throughput) rate|throughput",
    r"\d+ ?\w*/ ?(s|sec|second|min|minute)\b|concurren",
)
QUOTA: Final = _any(
    _both(r"daily|monthly|(per|a|this|the) (day|month)|\d+/(day|month)", _USED_UP),
    _both(r"credits?\b|balance", _USED_UP),
    r"(quota|usage) (\w+ ){0,3}(exceeded|reached|exhausted)|payment required|billing",
    r"(exceeded|reached|out of|used) (\w+ ){0,4}(quota|usage|free tier|cu\b|compute units)",
    r"limit for your current plan",
)
BUSY: Final = _any(
    _both(r"requests?\b|calls\b|capacity|compute units?", r"exceeded|limit(ed| reached)"),
    r"too much load|overloaded|too busy|server is busy|upgrade your tier",
)

BATCH: Final = _any(
    _both(r"batch", f"{_TOO_MUCH}|{_NOT_OFFERED}"),
    r"(request|payload|body|entity|content length) (\w+ ){0,2}too (large|big)",
)
RANGE: Final = _any(
    _both(r"ranges?\b|span\b|distance|window", _TOO_MUCH),
    rf"({_TOO_MUCH}).*\b(blocks|logs|results|events|ledgers|slots|addresses|topics|filters)\b",
    r"(logs|results?|responses?|blocks|query|filters)\b.*\b(exceed|too (large|big|many)|limit)",
    r"(try with|retry with) (this|the) (block )?range|paginat|less number of|returned more than",
)

# A tag that the node does not know is no sign that it lags.
NO_SUCH_TAG: Final = _any(
    r"(finalized|safe|pending)\W* (block |tag )?(is )?(not (a )?support|unsupport)",
    r"not a supported commitment|malformed blocknumber|unsupported (block )?tag",
)
BEHIND: Final = _any(
    r"(beyond|ahead of|after|(greater|higher|newer|larger) than|exceeds) (the )?(\w+ )?"
    r"(head|latest|current|last|tip)",
    r"block ahead of|in the future|future block|behind|syncing|catching up|not (yet )?synced",
    r"less than or equal to the (current|latest|head)|minimum context slot|unfinalized",
    r"not (currently )?canonical|indexing is in progress|not (available|indexed) yet|not yet",
    r"latency .* too high|not initialized|is unhealthy",
)
PRUNED: Final = _any(
    r"prun(ed|ing)|archiv|missing trie|trie does not|cleaned up|too old|too far (back|in the past)",
    _both(r"histor", f"{_MISSING}|{_NOT_OFFERED}"),
    r"no (historical|state)|(lowest|earliest|oldest|first available) (\w+ )?(height|block|state)",
    r"state\b.{0,40}\b(not available|unavailable|not found)|(unknown|missing) state",
    r"older than|retention|distance to target block",
)
NO_SUCH_BLOCK: Final = _any(
    _both(r"headers?\b|blocks?\b|height", _MISSING),
    r"invalid block range|block out of range|height passed is invalid|block number from id",
    r"must be (within the ledger range|between the oldest)",
)

NO_SUCH_METHOD: Final = _any(
    _both(r"methods?\b|module|namespace", f"{_NOT_OFFERED}|{_MISSING}"),
    r"not included in your (current )?plan",
)
DENIED: Final = _any(
    r"unauthori[sz]ed|unauthenticated|authenticat|forbidden|access denied|not allowed to access",
    r"api ?key|access key|project id|(white|allow) ?list",
    _both(r"key\b|token\b|account\b|app\b", r"inactive|disabled|suspended|revoked|expired"),
    r"token is invalid|invalid (access )?token$",
)
OUTAGE: Final = _any(
    r"time ?out|timed out|deadline|internal (\w+ )?error|unavailable|bad gateway|temporar",
    r"backend|upstream|no (\w+ )?(server|node|provider)s?\b|unhealthy|unreachable|maintenance",
    r"connection (refused|reset|closed)|try again|please retry|shutting down|crashed|eof\b",
)

_CAP: Final = (
    r"(?:max(?:imum)?|limit(?:ed)?|up to|at most|more than|greater than|over|exceeds?|under)"
)
_NO_OTHER_UNIT: Final = r"\b(?! ?(?:results|logs|events|bytes|[km]b|addresses|filters|topics))"
CALLS_A_SECOND: Final = re.compile(
    r"(\d+) ?(?:requests?|reqs?|calls?)? ?(?:(?:/|per |a ) ?s(?:ec|econd)?\b|rps)"
    r"|(?:allowed|max|limit) rps\D{0,5}(\d+)"
)
NO_BATCHES: Final = _any(_NOT_OFFERED)
NAMED_CAP: Final = re.compile(rf"\b{_CAP}\b[^\d.]{{0,40}}(\d+){_NO_OTHER_UNIT}")
OF_BLOCKS: Final = _any(r"range|blocks|span|distance")
OF_RESULTS: Final = _any(r"results|logs\b.*exceeds|size|too big")
BLOCKS_A_RANGE: Final = re.compile(rf"\b{_CAP}\b[^\d.]{{0,20}}(\d+) (?:blocks?|range)")
SUGGESTED_RANGE: Final = re.compile(
    r"(?:range|from)[^\d.]{0,20}(\d+)(?:, ?| ?- ?| to |\W+to\W+)(\d+)"
)
WAIT: Final = re.compile(
    r"(?:again|retry|wait|back ?off|resets?)(?: in| after| for)?\W{1,3}"
    r"(?:(\d+)m(?=\d))?(\d+(?:\.\d+)?) ?(ms|milli|s|m|h)"
)
WAIT_FIELD: Final = re.compile(r"(?:backoff seconds|retry after)\W{1,3}(\d+(?:\.\d+)?)")
HEAD_AND_ASKED: Final = re.compile(r"height is (\d+) but requested was (\d+)")
