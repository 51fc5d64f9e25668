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
    """The texts in an error's data. A figure is given after its key."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict) and depth:
        for key, value in data.items():
            if isinstance(value, int | float) or (isinstance(value, str) and value[:1].isdigit()):
                yield f"{key} {value}"[:MAX_CHARACTERS]
            else:
                yield from texts_in(value, depth - 1)
    elif isinstance(data, list) and depth:
        for value in data:
            yield from texts_in(value, depth - 1)


def is_page(text: str) -> bool:
    return text.lstrip().startswith("<")


def plain(text: str) -> str:
    """Lower-case words and decimal numbers, with "method" for any method's name."""
    if is_page(text):
        # A page's scripts and small print are full of words that mean nothing here.
        text = title[1] if (title := _TITLE.search(text)) else text
    text = _URL.sub("", text[:MAX_CHARACTERS])
    text = _LONG_HEX.sub("hash", _METHOD.sub("method", text))
    text = _KILO.sub("000", _THOUSANDS.sub("", text))
    text = _HEX.sub(lambda number: str(int(number[0], 16)), text)
    return _WORD_BREAK.sub(" ", text).lower().replace("n't", " not").strip()


def _any(*wordings: str, unless: str = "(?!)") -> re.Pattern[str]:
    """Matches a text in which some word begins one of the wordings."""
    return re.compile(rf"^(?!.*\b(?:{unless})).*?\b(?:{'|'.join(wordings)})")


def _both(subject: str, complaint: str) -> str:
    return rf"(?:{subject}).*\b(?:{complaint})|(?:{complaint}).*\b(?:{subject})"


_TOO_MUCH: Final = (
    r"exceed|limit|max|too (many|much|large|big|wide|long|high|broad)|(more|greater|larger) than"
    r"|over\b|above|up to|at most|no more|reduc|smaller|narrow|less than|capped|oversize"
)
_USED_UP: Final = r"exceed|exhaust|reached|limit|used|out of|insufficient|not enough|depleted"
_NOT_OFFERED: Final = (
    r"not (\w+ ){0,2}(support|allow|availab|enabl|implement|permit|includ|whitelist|activ|offer)"
    r"|un(support|availab|implement)|disabled|disallowed|restricted|blocked|forbidden"
    r"|only (available|for|on)|(available|supported) (only|for paid|on paid)|upgrade"
)
_MISSING: Final = (
    r"not (be |been |yet )?(found|find|available|exist|known|contain|processed|reached)"
    r"|unknown|unavailable|missing|no such|cannot (find|be found)|(unable|failed) to (load|find)"
)
_GAVE_UP: Final = r"time ?out|timed out|deadline|took too long"
_DOWN: Final = (
    r"temporar|unreachable|offline|bad gateway|maintenance|shutting down|crashed|eof\b"
    r"|connection (refused|reset|closed)|(backend|upstream) error|(not|no \w+ is) (\w+ )?healthy"
)

# Execution

# What follows these words is the contract's own text, and may say anything.
REVERTED: Final = _any(r"revert(ed|s)?\b(?! protect)|host error|error processing instruction")
HALTED: Final = _any(
    r"out ?of ?gas|gas required exceeds|intrinsic gas (too low|exceeds)|call gas cost more than",
    r"(invalid|bad) (opcode|fe ?opcode|instruction\b|jump)|stack (underflow|overflow|limit)",
    r"evm error|vm (exception|execution error)|write protection|return data out of bounds",
    r"max call depth|gas uint64 overflow",
)
# The node gave up on the call, which says nothing of how it would have ended.
CUT_SHORT: Final = _any(
    _GAVE_UP,
    r"abort|cancel|database|fatal external|trie node",
    r"(rpc|node|provider|global|configured) gas (cap|limit)|gas ?cap",
)
OF_A_TRANSACTION: Final = _any(
    r"nonce|underpriced|already (known|imported|exists|in\b|have|been processed)|known transaction",
    r"(tx|mem|transaction) ?pool|insufficient (funds|balance)|upfront cost|fee (cap|per gas|too)",
    r"base ?fee|tx fee|gas (price|limit|cap|too)|intrinsic gas|higher priority|sender (is )?not",
    r"sender account|account limit exceeded|oversized data|blockhash not found|rlp\b|^rejected$",
    r"transaction (type|size|version|blob|limit|too large|simulation failed|rejected)",
    r"invalid (sender|transaction|signature)|replay protected",
)

# Limits

QUOTA_OF_A_PERIOD: Final = _any(
    _both(r"daily|monthly|(per|a|this|the) (day|month)|\d+/(day|month)|today", _USED_UP)
)
RATE: Final = _any(
    r"rate ?limit|throttl|slow down|rps\b|code: 1015|(request|call) rate|throughput|concurren",
    r"(per|a|each) (\d+ )?(second|sec\b|minute)|\d+ ?\w*/ ?(s|sec|second|min|minute)\b",
)
QUOTA: Final = _any(
    _both(r"credits?\b|quota|usage|allowance|budget", _USED_UP),
    r"(exceeded|reached|out of|used) (\w+ ){0,4}(free tier|cu\b|balance|(compute|request) units)",
    r"payment required|billing|limit for your current plan",
)
BATCH: Final = _any(
    _both(r"batch", f"{_TOO_MUCH}|{_NOT_OFFERED}|validation errors"),
    r"(request|payload|body|entity|content length) (\w+ ){0,2}too (large|big)",
)
RANGE: Final = _any(
    _both(r"ranges?\b|span\b|distance", _TOO_MUCH),
    rf"({_TOO_MUCH}).*\b(blocks|logs|results|events|ledgers|slots|addresses|topics|filters)\b",
    r"(logs|results?|responses?|blocks|query|filters|key count)\b"
    r".*\b(exceed|too (large|big|many)|limit|over\b|(greater|smaller|larger) than)",
    r"range should work|paginat|less number of|returned more than|method is limited$",
    # The time that one call may take limits its range too.
    r"too many inputs|limit must not exceed|processing limit",
)
BUSY: Final = _any(
    _both(r"requests?\b|calls\b|capacity|compute units?|queue", r"exceed|limit|full\b"),
    r"too many (\w+ )?(request|call|connection)|too much load|overloaded|busy|over capacity",
    r"upgrade your tier|limit (exceeded|reached)|has exceeded|resource exhausted",
    unless=_GAVE_UP,
)

# Blocks that the node lacks

# A tag that the node does not know is no sign that it lags.
NO_SUCH_TAG: Final = _any(
    r"(finalized|safe|pending)\W* (block |tag )?(is )?(not (a )?support|unsupport)",
    r"not a supported commitment|malformed blocknumber|unsupported (block )?tag",
)
BEHIND: Final = _any(
    r"(beyond|ahead of|after|above|(greater|higher|newer|larger) than|exceeds) (the )?(\w+ )?"
    r"(head|latest|tip|(current|last) (\w+ )?(block|height|slot|ledger))",
    r"block ahead of|in the future|future block|behind|catching up|pending state",
    r"syncing|not (yet )?synced|sync is (\w+ )?in progress|indexing is in progress|indexed yet",
    r"height must be less than|minimum context slot|unfinalized|not (currently )?canonical",
    r"not yet|not available yet|latency .* too high|not initialized|node is unhealthy",
    # A node that only guesses at pruning says the same of a block that it has yet to see.
    r"(might|may) be (\w+ ){0,2}(historical|pruned)",
)
PRUNED: Final = _any(
    r"prun(ed|ing)|archiv|missing trie|trie does not|cleaned up|discarded|purged",
    _both(r"histor", f"{_MISSING}|{_NOT_OFFERED}"),
    r"no (historical|state)|(lowest|earliest|first available) (\w+ )?(height|block|state)",
    r"state\b.{0,40}\b(not available|unavailable|not found)|(unknown|missing) state",
    r"too old|too far (back|in the past)|older than|retention|distance to target block",
    r"(last|latest|recent) \d+ (blocks|slots|ledgers|days)|not contain metadata for ledger",
    unless=f"{_GAVE_UP}|{_DOWN}",
)
NO_SUCH_BLOCK: Final = _any(
    _both(r"headers?\b|blocks?\b|height|ledger|receipts?|transaction|resource|data\b", _MISSING),
    r"(invalid|unsupported) (block (range|height|number)|blockhash finalized)|block number from id",
    r"block (is )?out of range|height passed is invalid|chain exception: unexpected error",
    r"must be (within the ledger range|between the oldest)",
    unless=f"{_GAVE_UP}|{_DOWN}",
)

# The rest

NO_SUCH_METHOD: Final = _any(
    _both(r"methods?\b|module|namespace|rpc endpoint", f"{_NOT_OFFERED}|{_MISSING}"),
    r"not included in your (current )?plan|not supported by this endpoint",
    unless=f"{_GAVE_UP}|{_DOWN}",
)
DENIED: Final = _any(
    r"unauthori[sz]ed|unauthenticated|authenticat|forbidden|access denied|not allowed to access",
    r"api ?key|access key|project id|(white|allow) ?list|token is invalid|invalid (access )?token$",
    _both(r"key\b|token\b|account\b|app\b", r"inactive|disabled|suspended|revoked|expired"),
)
OUTAGE: Final = _any(
    _GAVE_UP,
    _DOWN,
    r"internal (\w+ )?(error|issue)|server error|unavailable|unhealthy|try again|please retry",
    r"backend|upstream|forwarding|cannot fulfill|no (\w+ )?(server|node|provider)s?\b",
)

# Figures

_NUMBER: Final = r"(\d{1,12})\b"
_CAP: Final = r"\b(?:max(?:imum)?|limit(?:ed)?|up to|at most|(?:more|greater) than|over|exceeds?)\b"
_OTHER_UNIT: Final = r" ?(?:results|logs|events|bytes|addresses|filters|topics|>)"

NAMED_CAP: Final = re.compile(rf"(?:{_CAP}[^\d.]{{0,40}}|\d > ){_NUMBER}(?!{_OTHER_UNIT})")
NO_BATCHES: Final = _any(_NOT_OFFERED, unless=r"large|big|many|size|exceed")
CALLS_A_SECOND: Final = re.compile(
    r"(?<![\d.])(?<!credits limited to )(\d{1,9}) ?(?:requests?|reqs?|calls?)? ?"
    r"(?:(?:/|per |a ) ?s(?:ec|econd)?\b|rps\b)"
    rf"|(?:allowed|max|limit) rps\D{{0,5}}{_NUMBER}"
)
BLOCKS_A_RANGE: Final = re.compile(rf"{_CAP}[^\d.]{{0,20}}(?:0 - )?{_NUMBER} (?:blocks?|range)")
OF_BLOCKS: Final = _any(r"range|blocks|span|distance", unless=r"results|logs\b.*exceeds|bytes")
SUGGESTED_RANGE: Final = re.compile(
    rf"(?:try|should work|suggest)[^\d.]{{0,30}}{_NUMBER}(?:, ?| ?- ?| to ){_NUMBER}"
)
WAIT: Final = re.compile(
    r"(?:again|retry|wait|back ?off|resets?)(?: in| after| for)?\W{1,3}"
    r"(?:(\d{1,9})m(?=\d))?(\d{1,9}(?:\.\d+)?) ?(ms|milli|s|m|h)"
)
WAIT_FIELD: Final = re.compile(r"(?:backoff seconds|retry after)\W{1,3}(\d{1,9}(?:\.\d+)?)")
# anvil and stellar-rpc word "too old" and "too new" alike. Their figures tell which it is.
ASKED_AND_HELD: Final = (
    re.compile(r"height is (?P<held>\d+) but requested was (?P<asked>\d+)"),
    re.compile(r"ledger \((?P<asked>\d+)\) must be between the oldest ledger: (?P<held>\d+)"),
)
