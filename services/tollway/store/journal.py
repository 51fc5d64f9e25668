"""The administrative journal: the entries that name who sent them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from tollway.saga.records import Entry
from tollway.store.database import Connection, Queryable, insert_records, records


class AdminEntry(Entry, frozen=True, kw_only=True):
    # What was changed, as JSON. None where there was nothing, or nothing is left.
    before: Any = None
    after: Any = None


class StoredEntry(AdminEntry, frozen=True, kw_only=True):
    id: int


class Filter(Struct, frozen=True, kw_only=True):
    """Texts match whole, in any letter case."""

    sender: str | None = None
    subject: str | None = None
    event: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    without_senders: Sequence[str] = ()


async def append(connection: Connection, entry: AdminEntry) -> None:
    await insert_records(connection, "journal", [entry])


async def page(
    source: Queryable,
    wanted: Filter,
    last: tuple[datetime, int] | None,
    limit: int,
    *,
    newest_first: bool,
) -> list[StoredEntry]:
    """Returns the entries that follow the one with the time and id in `last`."""
    order, beyond = ("DESC", "<") if newest_first else ("ASC", ">")
    conditions = ["sender IS NOT NULL"]
    arguments: list[object] = []
    for condition, values in (
        ("sender <> ALL({})", [list(wanted.without_senders)]),
        ("lower(sender) = lower({})", [wanted.sender]),
        ('lower(saga_id) = lower({} COLLATE "C")', [wanted.subject]),
        ("event = lower({})", [wanted.event]),
        ("at >= {}", [wanted.since]),
        ("at < {}", [wanted.until]),
        (f"(at, id) {beyond} ({{}}, {{}})", last or [None]),
    ):
        if None not in values:
            numbers = range(len(arguments) + 1, len(arguments) + len(values) + 1)
            conditions.append(condition.format(*(f"${number}" for number in numbers)))
            arguments += values
    sql = f"""SELECT row_to_json(j) FROM journal j WHERE {" AND ".join(conditions)}
              ORDER BY at {order}, id {order} LIMIT {limit:d}"""
    return await records(source, StoredEntry, sql, *arguments)
