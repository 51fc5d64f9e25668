"""What a journal entry changed, field by field and in words."""

import re
from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from tollway.chains.network import Network
from tollway.operations.amounts import usdc
from tollway.operations.journal_search import JournalItem, cell

# A merchant's terms are in millionths of a USDC on every network.
_MILLIONTHS: Final = re.compile(r"payout\.threshold|prices\.(pull|transfer|bridge|rent)")
_ATOMIC: Final = frozenset({"amount", "available", "lost", "target"})
# Of pauses, holds and changes of wallet. The entry itself, or an earlier one, says most of it.
_BOOKKEEPING: Final = re.compile(
    "kind|subject|cause|sender|since|merchantId|changeId|requestedAt|requestedBy"
)
_TIME: Final = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)(\.\d+)?(Z|\+00:00)")


class FieldChange(NamedTuple):
    name: str
    # None where it had no value, or has none left.
    before: str | None
    after: str | None


class Changes(NamedTuple):
    # The entry's detail, unless its fields say the same.
    note: str
    changed: list[FieldChange]
    # What stayed as it was, or is of little interest.
    rest: list[FieldChange]


def changes_of(item: JournalItem, networks: Mapping[str, Network]) -> Changes:
    """An amount whose entry names no network stays in atomic units."""
    before, after = dict(_fields(item.before)), dict(_fields(item.after))
    network = networks.get(str(after.get("network") or before.get("network") or item.subject))
    decimals = network.decimals if network else None
    changed: list[FieldChange] = []
    rest: list[FieldChange] = []
    for path in {**before, **after}:
        old, new = (_text(path, side.get(path), decimals, networks) for side in (before, after))
        is_news = before.get(path) != after.get(path) and not _BOOKKEEPING.fullmatch(path)
        is_unset_flag = {old, new} == {None, "no"}
        (changed if is_news and not is_unset_flag else rest).append(
            FieldChange(_words(path), old, new)
        )
    is_request = item.action == "changed" and bool(after)
    is_repeated = is_request or item.detail in (*before.values(), *after.values())
    return Changes("" if is_repeated else item.detail, changed, rest)


def _fields(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _fields(inner, f"{path}.{name}" if path else name)
    elif isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
        # Keys go by their ids, so that the removal of one does not seem to change the others.
        for place, each in enumerate(value, 1):
            fields = dict(each)
            yield from _fields(fields, str(fields.pop("keyId", f"{path}.{place}")))
    elif value not in (None, "", []):
        yield path, value


def _words(path: str) -> str:
    """Turns `payout.maxAgeSeconds` into "payout max age seconds"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\.", " ", path).lower() or "value"


def _text(
    path: str, value: object, decimals: int | None, networks: Mapping[str, Network]
) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = ", ".join(map(cell, value)) if isinstance(value, list) else cell(value)
    if path in ("network", "oldNetwork") and text in networks:
        return networks[text].name
    if re.fullmatch("-?[0-9]{1,40}", text):
        if _MILLIONTHS.fullmatch(path):
            return f"{usdc(int(text), 6)} USDC"
        if path in _ATOMIC:
            return f"{usdc(int(text), decimals)} USDC" if decimals else f"{text} atomic units"
    time = _TIME.fullmatch(text) if path.endswith(("At", "Until", "since")) else None
    return f"{time[1]} {time[2]} UTC" if time else text
