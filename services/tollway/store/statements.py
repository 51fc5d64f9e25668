"""Reads one merchant's part of the ledger."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Final

from msgspec import Struct

from tollway.store.database import Database, DatabaseAway, as_json, record_or_none, server_time

ROWS_PER_MARK: Final = 20_000
ROWS_PER_PAGE: Final = 1000
WRITER_WAIT_SECONDS: Final = 10
WRITER_POLL_SECONDS: Final = 0.02
BEGINNING: Final = datetime.fromtimestamp(0, UTC)

_WRITERS: Final = """array(
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = ANY($1::text[]::regclass[]) AND mode = 'RowExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"""

# By network, its decimals, and account.
Totals = Counter[tuple[str, int, str]]


class StatementRow(Struct, frozen=True, gc=False):
    at: datetime
    id: int
    reference: str
    kind: str
    network: str
    decimals: int
    source: str
    destination: str
    amount: int
    tx_hash: str | None
    external_id: str | None = None


class _Mark(Struct, frozen=True):
    at: datetime
    id: int
    totals: list[tuple[tuple[str, int, str], int]]


async def horizon(database: Database, tables: Sequence[str] = ("ledger",)) -> datetime:
    """Returns a time, very nearly now, before which the tables will never change again.

    Rows commit later than their time, and in any order. This waits for those under way.
    """
    now = await server_time(database)
    writers = set(await database.fetchval(f"SELECT {_WRITERS}", tables))
    try:
        async with asyncio.timeout(WRITER_WAIT_SECONDS):
            while writers:
                await asyncio.sleep(WRITER_POLL_SECONDS)
                writers &= set(await database.fetchval(f"SELECT {_WRITERS}", tables))
    except TimeoutError:
        raise DatabaseAway("a write to the ledger does not end") from None
    return now


async def totals(database: Database, merchant_id: str, before: datetime) -> Totals:
    """Returns a merchant's balances at `before`, which must not be past the horizon.

    It stores running totals on the way, so that later calls need not sum the same rows.
    """
    sql = """SELECT row_to_json(m) FROM ledger_marks m WHERE merchant_id = $1 AND at < $2
             ORDER BY at DESC, id DESC LIMIT 1"""
    start = _Mark(BEGINNING, 0, [])
    mark = await record_or_none(database, _Mark, sql, merchant_id, before) or start
    sums, position = Totals(dict(mark.totals)), (mark.at, mark.id)
    while True:
        sql = """WITH rows AS MATERIALIZED (
                     SELECT * FROM ledger WHERE merchant_id = $1 AND (at, id) > ($2, $3) AND at < $4
                     ORDER BY at, id LIMIT $5)
                 SELECT * FROM (
                     SELECT network, decimals, source, destination, sum(amount), count(*)
                     FROM rows GROUP BY network, decimals, source, destination
                 ) sums, (SELECT at, id FROM rows ORDER BY at DESC, id DESC LIMIT 1) last"""
        groups = await database.fetch(sql, merchant_id, *position, before, ROWS_PER_MARK)
        for network, decimals, source, destination, amount, *_ in groups:
            sums[network, decimals, source] -= int(amount)
            sums[network, decimals, destination] += int(amount)
        if sum(group["count"] for group in groups) < ROWS_PER_MARK:
            return sums
        position = groups[0]["at"], groups[0]["id"]
        sql = "INSERT INTO ledger_marks VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"
        await database.execute(sql, merchant_id, *position, as_json(sums.items()))


async def pages(
    database: Database, merchant_id: str, since: datetime, until: datetime
) -> AsyncIterator[list[StatementRow]]:
    """Yields a merchant's ledger rows, oldest first. Holds no connection between pages."""
    position = (since, 0)
    # A posting's reference is a payment's id, a refund's, or neither.
    sql = f"""SELECT {", ".join(StatementRow.__struct_fields__)} FROM (
                  SELECT * FROM ledger WHERE merchant_id = $1 AND (at, id) > ($2, $3) AND at < $4
                  ORDER BY at, id LIMIT $5
              ) page, LATERAL (SELECT (
                  SELECT external_id FROM settlements WHERE id = coalesce(
                      (SELECT settlement_id FROM payouts
                       WHERE starts_with(reference, 'ref_') AND id = reference), reference)
              )) sale(external_id) ORDER BY at, id"""
    while found := await database.fetch(sql, merchant_id, *position, until, ROWS_PER_PAGE):
        yield (rows := [StatementRow(*row) for row in found])
        position = rows[-1].at, rows[-1].id
