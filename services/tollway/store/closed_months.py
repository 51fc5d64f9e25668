"""The reports of the months that have closed. A month goes by its end."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import datetime
from typing import Final, TypeVar

import msgspec

from tollway.store.database import Connection, Database, Queryable, as_json, record_or_none

_T = TypeVar("_T")

MERCHANTS_PER_PAGE: Final = 500


async def latest(source: Queryable, kind: type[_T], until: datetime) -> _T | None:
    """Returns the summary of the last closed month that ends by `until`."""
    sql = "SELECT summary FROM closed_months WHERE until <= $1 ORDER BY until DESC LIMIT 1"
    return await record_or_none(source, kind, sql, until)


async def merchants(source: Queryable, kind: type[_T], until: datetime) -> AsyncIterator[list[_T]]:
    sql = f"""SELECT merchant_id, figures FROM closed_month_merchants
              WHERE until = $1 AND merchant_id >= $2
              ORDER BY merchant_id LIMIT {MERCHANTS_PER_PAGE + 1}"""
    first: str | None = ""
    while first is not None and (rows := await source.fetch(sql, until, first)):
        first = rows.pop()["merchant_id"] if len(rows) > MERCHANTS_PER_PAGE else None
        yield [msgspec.json.decode(row["figures"], type=kind) for row in rows]


async def close(
    database: Database,
    until: datetime,
    summary: object,
    pages: AsyncIterator[Sequence[object]],
    note: Callable[[Connection], Awaitable[None]] | None = None,
) -> None:
    """Stores a month whole, unless another caller has. That one's is then there to be read.

    `note` runs in the transaction that stores it.
    """
    async with database.transaction() as connection:
        sql = "INSERT INTO closed_months VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true"
        if not await connection.fetchval(sql, until, msgspec.json.encode(summary).decode()):
            return
        sql = """INSERT INTO closed_month_merchants
                 SELECT $1, coalesce(figures->>'merchantId', ''), figures
                 FROM jsonb_array_elements($2) figures"""
        async for page in pages:
            await connection.execute(sql, until, as_json(page))
        if note:
            await note(connection)


async def last_audit(source: Queryable, kind: type[_T]) -> tuple[datetime, _T] | None:
    """Returns when the last audit began, and its report."""
    rows = await source.fetch("SELECT reported_at, report FROM audit_schedule WHERE report NOTNULL")
    return (rows[0][0], msgspec.json.decode(rows[0][1], type=kind)) if rows else None
