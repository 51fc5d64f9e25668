"""Appends postings, and reads them back in pages, so that no snapshot is held for long."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, Final

from tollway.saga.postings import Posting, postings_of
from tollway.saga.records import SAGA_VERSION
from tollway.saga.table import State
from tollway.store import sagas
from tollway.store.database import Connection, Database, Queryable, column, insert_records

ROWS_PER_SUM: Final = 100_000
ROWS_PER_PAGE: Final = 2000

POSTING_COLUMNS: Final = ("at", "id", *Posting.__struct_fields__)
GAS_COLUMNS: Final = ("at", "tx_hash", "network", "step", "payer", "cost")
# The order of the payment that a posting is about, or that its payout or refund is for alone.
_EXTERNAL_ID: Final = """(SELECT external_id FROM settlements WHERE id = coalesce(
    (SELECT settlement_id FROM payouts WHERE id = reference), reference)) AS external_id"""

# By network, then by the columns that were grouped.
Sums = Mapping[str, Mapping[tuple[str, ...], int]]


async def post(connection: Connection, postings: Sequence[Posting]) -> None:
    """Appends the postings that the ledger does not have yet."""
    ordered = sorted(postings, key=lambda posting: posting.reference)
    await insert_records(connection, "ledger", ordered, "ON CONFLICT (reference, kind) DO NOTHING")


async def record(database: Database, saga_ids: Collection[str], backlog: int) -> set[str]:
    """Books these sagas, and up to `backlog` that wait in the queue. Returns the ids booked.

    The queue goes first, so that a payout is not booked before the pulls that fund it.
    """
    async with database.transaction() as connection:
        sql = """DELETE FROM unrecorded WHERE id = ANY(array(
                     SELECT id FROM unrecorded u WHERE coalesce(
                         (SELECT version FROM settlements WHERE id = u.saga_id),
                         (SELECT version FROM payouts WHERE id = u.saga_id)) <= $2
                     ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED))
                 RETURNING saga_id"""
        queued = await column(connection, sql, backlog, SAGA_VERSION)
        found = await sagas.load(connection, {*saga_ids, *queued})
        await post(connection, [posting for saga in found for posting in postings_of(saga)])
    return {saga.id for saga in found}


async def flows(source: Queryable) -> Sums:
    """Returns each network's posted amounts, summed by source and destination account."""
    return await _sums(source, "ledger", "id", 0, "source, destination", "amount")


async def gas_spent(source: Queryable) -> Sums:
    """Returns each network's gas costs, summed by step."""
    return await _sums(source, "gas_ledger", "tx_hash", "", "step", "cost")


async def _sums(
    source: Queryable, table: str, key: str, after: object, groups: str, value: str
) -> Sums:
    sums = defaultdict[str, Counter[tuple[str, ...]]](Counter)
    sql = f"""SELECT max({key}), sum({value}), network, {groups}
              FROM (SELECT * FROM {table} WHERE {key} > $1
                    ORDER BY {key} FETCH FIRST {ROWS_PER_SUM} ROWS WITH TIES) page
              GROUP BY network, {groups}"""
    while rows := await source.fetch(sql, after):
        after = max(row[0] for row in rows)
        for _, total, network, *group in rows:
            sums[network][tuple(group)] += int(total)
    return sums


async def withdrawals(source: Queryable, network: str) -> tuple[int, int]:
    """Returns the count of all withdrawals of fees, and the sum of those that are not void."""
    sql = """SELECT count(*), coalesce(sum(amount) FILTER (WHERE state <> $2), 0)
             FROM payouts WHERE merchant_id IS NULL AND purpose IS NULL AND network = $1"""
    [(count, total)] = await source.fetch(sql, network, State.VOIDED)
    return count, int(total)


async def pages(
    source: Queryable, since: datetime, until: datetime, network: str | None, *, gas: bool
) -> AsyncIterator[list[Mapping[str, Any]]]:
    """Yields pages of ledger or gas rows from `since` and before `until`, in order of time."""
    table, columns = ("gas_ledger", GAS_COLUMNS) if gas else ("ledger", POSTING_COLUMNS)
    key = f"at, {columns[1]}"
    after: tuple[object, ...] = (since, "" if gas else 0)
    selected = columns if gas else (*columns, _EXTERNAL_ID)
    sql = f"""SELECT {", ".join(selected)} FROM {table}
              WHERE ({key}) > ($1, $2) AND at < $3 AND network = coalesce($4, network)
              ORDER BY {key} FETCH FIRST {ROWS_PER_PAGE} ROWS WITH TIES"""
    while rows := await source.fetch(sql, *after, until, network):
        after = (rows[-1][0], rows[-1][1])
        yield [dict(row) for row in rows]
