"""Reads a list of addresses: plain text, or OFAC's SDN XML. Neither is held in memory whole."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from datetime import UTC, datetime
from io import BufferedReader, TextIOWrapper
from typing import Final
from xml.etree.ElementTree import Element, ParseError, iterparse

from msgspec import Struct

from tollway.chains.address_forms import account_of, why_damaged

MAX_ADDRESSES: Final = 1_000_000
# A list that is meant to be empty says so, since a failed download also leaves an empty file.
EMPTY_MARK: Final = "none"
SDN_ADDRESS_TYPE: Final = "digital currency address"

_WORD: Final = re.compile(r"[A-Za-z0-9]+")
_COMMENT: Final = re.compile(r"#|(?<!\S)//")


class UnusableList(Exception):
    """The file gives no list at all."""


class Contents(Struct, frozen=True, kw_only=True):
    # As `account_of` spells them.
    accounts: set[str]
    # Entries with no address of a family that Tollway knows.
    skipped: int = 0
    published: datetime | None = None
    # A sign that entries are missing or damaged.
    flaw: str | None = None


def read_list(file: BufferedReader) -> Contents:
    """Raises `UnusableList`."""
    if file.peek().removeprefix(BOM_UTF8).lstrip().startswith(b"<"):
        return _read_sdn(file)
    try:
        with TextIOWrapper(file, "utf-8-sig") as lines:
            return _read_plain(lines)
    except UnicodeError:
        raise UnusableList("expected text in UTF-8") from None


def _read_plain(lines: Iterable[str]) -> Contents:
    accounts: set[str] = set()
    skipped, flaw, is_meant_empty = 0, None, False
    for number, line in enumerate(lines, 1):
        entry = _without_comment(line).strip()
        words = _WORD.findall(entry)
        if not flaw and (why := next(filter(None, map(why_damaged, words)), None)):
            flaw = f"line {number}: {why}"
        if entry.lower() == EMPTY_MARK:
            is_meant_empty = True
        elif words and not _add(accounts, words):
            skipped += 1
            # Half a Solana address looks like one of another chain.
            if not flaw and not line.endswith("\n"):
                flaw = f"line {number} has no address and no line end, so it may be cut short"
    if not accounts and not is_meant_empty:
        raise UnusableList(f"it has no address; an empty list has the word {EMPTY_MARK}")
    return Contents(accounts=accounts, skipped=skipped, flaw=flaw)


def _without_comment(line: str) -> str:
    """A mark may be part of a column before the address, as in "Case #1,0x…"."""
    start = 0
    for mark in _COMMENT.finditer(line):
        words = _WORD.findall(line, start, mark.start())
        is_bare = start == 0 and "".join(words).lower() in ("", EMPTY_MARK)
        if is_bare or any(map(account_of, words)):
            return line[: mark.start()]
        start = mark.end()
    return line


def _read_sdn(file: BufferedReader) -> Contents:
    accounts: set[str] = set()
    skipped, entries, header = 0, 0, Element("absent")
    try:
        events = iterparse(file, ("start", "end"))
        _, root = next(events)
        # OFAC has changed its namespace before, so any will do.
        namespace, name = root.tag[: root.tag.find("}") + 1], root.tag.rpartition("}")[2]
        if name != "sdnList":
            raise UnusableList(f"expected OFAC's SDN.XML, whose root is sdnList, not {name[:40]}")
        entry_tag, header_tag = f"{namespace}sdnEntry", f"{namespace}publshInformation"
        for event, element in events:
            if event == "end" and element.tag == header_tag:
                header = element
            elif event == "end" and element.tag == entry_tag:
                entries += 1
                skipped += sum(not _add(accounts, words) for words in _ids(element, namespace))
                root.clear()
    except (ParseError, LookupError, ValueError) as error:
        raise UnusableList(f"the XML is cut short or malformed: {error}") from None
    if not accounts:
        raise UnusableList("the XML has no address")
    stated = header.findtext("{*}Record_Count", "").strip()
    is_short = stated.isdecimal() and entries < int(stated)
    return Contents(
        accounts=accounts,
        skipped=skipped,
        published=_date(header.findtext("{*}Publish_Date", "")),
        flaw=f"it has {entries} entries, and its Record_Count is {stated}" if is_short else None,
    )


def _ids(entry: Element, namespace: str) -> Iterable[list[str]]:
    """Yields the words of each address. Its label names a currency, and not a chain."""
    for id in entry.iter(f"{namespace}id"):
        label = " ".join(id.findtext(f"{namespace}idType", "").lower().split())
        if label.startswith(SDN_ADDRESS_TYPE):
            yield _WORD.findall(id.findtext(f"{namespace}idNumber", ""))


def _add(accounts: set[str], words: Iterable[str]) -> bool:
    """Adds the words that are addresses. Returns whether any is."""
    found = [account for word in words if (account := account_of(word))]
    accounts.update(found)
    if len(accounts) > MAX_ADDRESSES:
        raise UnusableList(f"it has more than {MAX_ADDRESSES:,} addresses")
    return bool(found)


def _date(text: str) -> datetime | None:
    try:
        return datetime.strptime(text.strip(), "%m/%d/%Y").replace(tzinfo=UTC)
    except ValueError:
        return None
