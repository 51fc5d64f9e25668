"""Reports that need no adding up: those of closed months, and the last draft of each open one."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import TypeVar

import msgspec

from tollway.store.database import Database, Queryable, as_json, records

_T = TypeVar("_T")


async def summaries(
    source: Queryable, kind: type[_T], since: datetime, until: datetime
) -> list[_T]:
    """Returns those of the months in the period, each as `summary` and `made_at`."""
    sql = """SELECT json_build_object('summary', summary, 'made_at', made_at) FROM (
                 SELECT until, summary, summary->'closedAt' AS made_at FROM closed_months
                 UNION ALL
                 SELECT until, summary, to_jsonb(made_at) FROM report_drafts
                 WHERE until > ALL(SELECT until FROM closed_months)
             ) stored WHERE until > $1 AND until <= $2"""
    return await records(source, kind, sql, since, until)


async def merchants(
    source: Queryable,
    kind: type[_T],
    until: datetime,
    draft_of: datetime | None,
    skipped: int,
    limit: int,
) -> tuple[int, list[_T]] | None:
    """Returns the count of a month's merchants, and a page of them.

    Reads the draft that was made at `draft_of`, if given. None if that has been replaced.
    """
    table = "report_draft_merchants" if draft_of else "closed_month_merchants"
    sql = f"""SELECT (SELECT count(*) FROM {table} WHERE until = $1),
                     (SELECT coalesce(jsonb_agg(figures ORDER BY merchant_id), '[]') FROM (
                          SELECT * FROM {table} WHERE until = $1
                          ORDER BY merchant_id OFFSET $3 LIMIT $4) page)
              WHERE $2::timestamptz IS NULL
                 OR EXISTS (SELECT FROM report_drafts WHERE until = $1 AND made_at = $2)"""
    for count, page in await source.fetch(sql, until, draft_of, skipped, limit):
        return count, msgspec.json.decode(page, type=list[kind])  # type: ignore[valid-type]
    return None


async def save_draft(
    database: Database,
    until: datetime,
    made_at: datetime,
    summary: object,
    pages: AsyncIterator[Sequence[object]],
) -> None:
    """Replaces a month's draft whole, unless that one is newer."""
    async with database.transaction() as connection:
        sql = """INSERT INTO report_drafts VALUES ($1, $2, $3) ON CONFLICT (until)
                 DO UPDATE SET made_at = $2, summary = $3 WHERE report_drafts.made_at < $2
                 RETURNING true"""
        if not await connection.fetchval(
            sql, until, made_at, msgspec.json.encode(summary).decode()
        ):
            return
        await connection.execute("DELETE FROM report_draft_merchants WHERE until = $1", until)
        sql = """INSERT INTO report_draft_merchants
                 SELECT $1, coalesce(figures->>'merchantId', ''), figures
                 FROM jsonb_array_elements($2) figures"""
        async for page in pages:
            await connection.execute(sql, until, as_json(page))


async def drop_closed_drafts(target: Queryable) -> None:
    for table in ("report_drafts", "report_draft_merchants"):
        sql = f"DELETE FROM {table} WHERE until <= (SELECT max(until) FROM closed_months)"
        await target.execute(sql)
