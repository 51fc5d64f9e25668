"""Searches and exports the administrative journal."""

import re
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from typing import Any, Final, NamedTuple

import msgspec

from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations.errors import bad_request
from tollway.operations.filters import parse_time
from tollway.operations.json_body import Json
from tollway.operations.paging import (
    MAX_PAGE,
    Limit,
    bad_cursor,
    cursor_at,
    parse_cursor,
    split_page,
)
from tollway.operations.parsing import named_network
from tollway.saga.signals import OWN_SENDERS
from tollway.spreadsheet import csv_lines
from tollway.store import journal
from tollway.store.database import Database
from tollway.store.journal import Filter, StoredEntry


class JournalCriteria(Json, forbid_unknown_fields=True):
    who: str | None = None
    subject: str | None = None
    action: str | None = None
    since: str | None = None
    until: str | None = None


class JournalQuery(JournalCriteria):
    cursor: str | None = None
    limit: Limit = 100


class ExportQuery(JournalCriteria):
    # "csv" or "json".
    format: str = "csv"


class JournalItem(Json, kw_only=True):
    id: str
    at: datetime
    who: str
    action: str
    subject: str
    detail: str = ""
    tx_hash: str | None = None
    before: Any = None
    after: Any = None


class JournalPage(Json):
    items: list[JournalItem]
    next_cursor: str | None


class Export(NamedTuple):
    format: str
    chunks: AsyncIterator[bytes]


_Pages = AsyncIterator[list[JournalItem]]


class JournalSearch:
    """Raises `ApiError`."""

    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._settings = settings
        self._database = database
        self._clock = clock

    async def page(self, query: JournalQuery) -> JournalPage:
        """Newest first."""
        cursor = parse_cursor(query.cursor, "")
        if cursor and not re.fullmatch("[0-9]{1,18}", cursor[1]):
            raise bad_cursor()
        last = (cursor[0], int(cursor[1])) if cursor else None
        found = await journal.page(
            self._database, self._filter(query), last, query.limit + 1, newest_first=True
        )
        page, next_cursor = split_page(found, query.limit, lambda e: cursor_at(e.at, e.id))
        return JournalPage(items=list(map(_item, page)), next_cursor=next_cursor)

    async def count(self, asked: JournalCriteria, most: int) -> int:
        return await journal.count(self._database, self._filter(asked), most)

    def export(self, query: ExportQuery) -> Export:
        """Oldest first. A bad query raises here, before the first chunk."""
        if (format := query.format.strip().lower()) not in _WRITERS:
            raise bad_request(f"format: expected one of {', '.join(_WRITERS)}")
        return Export(format, _WRITERS[format](self._pages(self._filter(query))))

    async def _pages(self, wanted: Filter) -> _Pages:
        last = None
        while found := await journal.page(
            self._database, wanted, last, MAX_PAGE, newest_first=False
        ):
            yield list(map(_item, found))
            last = found[-1].at, found[-1].id

    def _filter(self, asked: JournalCriteria) -> Filter:
        texts = (asked.who, asked.subject, asked.action)
        who, subject, action = ((text or "").strip() or None for text in texts)
        if subject and (network := named_network(subject, self._settings.networks)):
            subject = network.id
        return Filter(
            sender=who,
            subject=subject,
            event=action,
            since=parse_time("since", asked.since, self._clock()),
            until=parse_time("until", asked.until, self._clock()),
            without_senders=OWN_SENDERS,
        )


def _item(entry: StoredEntry) -> JournalItem:
    return JournalItem(
        id=str(entry.id),
        at=entry.at,
        who=entry.sender or "",
        action=entry.event,
        subject=entry.saga_id,
        detail=entry.detail,
        tx_hash=entry.tx_hash,
        before=entry.before,
        after=entry.after,
    )


async def _as_json(pages: _Pages) -> AsyncIterator[bytes]:
    yield b"["
    separator = b"\n"
    async for page in pages:
        yield separator + b",\n".join(map(msgspec.json.encode, page))
        separator = b",\n"
    yield b"\n]\n"


async def _as_csv(pages: _Pages) -> AsyncIterator[bytes]:
    columns = JournalItem.__struct_encode_fields__
    yield csv_lines([columns]).encode()
    async for page in pages:
        rows = msgspec.to_builtins(page)
        yield csv_lines([cell(row.get(name)) for name in columns] for row in rows).encode()


def cell(value: object) -> str:
    """Returns a field of an entry as one text."""
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.encode(value).decode()


_WRITERS: Final[dict[str, Callable[[_Pages], AsyncIterator[bytes]]]] = {
    "csv": _as_csv,
    "json": _as_json,
}
