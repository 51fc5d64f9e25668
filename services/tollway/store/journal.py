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
    clause, arguments = _where(wanted, (f"(at, id) {beyond} ({{}}, {{}})", last or [None]))
    sql = f"""SELECT row_to_json(j) FROM journal j WHERE {clause}
              ORDER BY at {order}, id {order} LIMIT {limit:d}"""
    return await records(source, StoredEntry, sql, *arguments)


async def count(source: Queryable, wanted: Filter, most: int) -> int:
    """The order keeps the planner from looking for them among the sagas' far more entries."""
    clause, arguments = _where(wanted)
    sql = f"""SELECT count(*) FROM (
                  SELECT FROM journal WHERE {clause} ORDER BY at DESC, id DESC LIMIT {most:d}) t"""
    return int(await source.fetchval(sql, *arguments))


def _where(wanted: Filter, *more: tuple[str, Sequence[object]]) -> tuple[str, list[object]]:
    conditions = ["sender IS NOT NULL"]
    arguments: list[object] = []
    tests: list[tuple[str, Sequence[object]]] = [
        # With `<> ALL` the planner expects one row, and reads and sorts them all.
        ("(sender = ANY({})) IS NOT TRUE", [list(wanted.without_senders)]),
        ("lower(sender) = lower({})", [wanted.sender]),
        ('lower(saga_id) = lower({} COLLATE "C")', [wanted.subject]),
        ("event = lower({})", [wanted.event]),
        ("at >= {}", [wanted.since]),
        ("at < {}", [wanted.until]),
    ]
    for condition, values in (*tests, *more):
        if None not in values:
            numbers = range(len(arguments) + 1, len(arguments) + len(values) + 1)
            conditions.append(condition.format(*(f"${number}" for number in numbers)))
            arguments += values
    return " AND ".join(conditions), arguments
