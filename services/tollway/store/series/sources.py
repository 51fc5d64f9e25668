"""Sums one page of the ledger, the journal's failures or the gas, by the hour.

All three only grow, so a row is summed once, whatever becomes of its saga afterwards.
"""

from datetime import datetime, timedelta
from typing import Final, NamedTuple

from tollway.saga.postings import Account
from tollway.saga.table import ABANDONED_PULL, TRAITS, Status
from tollway.store.database import Queryable
from tollway.store.periods import FIRST_PRICE_WAIT
from tollway.store.series.sums import Measure, Sum
from tollway.store.states import listed

# The bounds of the buckets for the time to payout. Stored sums name theirs, so these may change.
BUCKET_SECONDS: Final = (
    *(1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60, 75, 90),
    *(60 * minutes for minutes in (2, 3, 4, 5, 6, 8, 10, 12, 15, 18, 21, 25, 30, 35, 40, 50)),
    *(60 * minutes for minutes in (60, 75, 90)),
    *(3600 * hours for hours in (2, 3, 4, 6, 8, 12, 18, 24, 30, 36)),
    *(86400 * days for days in (2, 3, 4, 6, 8, 11, 15, 22, 32, 64, 128, 366, 3660)),
)
# As in the index `journal_failures`.
FAILING_EVENTS: Final = ("exhausted", "authorization_void", "cancel")

_FAILED: Final = listed(state for state, its in TRAITS.items() if its.status is Status.FAILED)
_MAY_FAIL: Final = f"event IN {FAILING_EVENTS}"
_DELIVERS: Final = "kind IN ('transfer', 'mint')"


class Ends(NamedTuple):
    """The present, and the last id of each source."""

    now: datetime
    epoch: str
    ledger_id: int
    journal_id: int


class Page(NamedTuple):
    sums: list[Sum]
    last_id: int
    # The time of its last row, or the present if no more follow.
    reach: datetime


async def ends(source: Queryable) -> Ends:
    sql = f"""SELECT statement_timestamp(), database_epoch(),
                     (SELECT coalesce(max(id), 0) FROM ledger),
                     (SELECT coalesce(max(id), 0) FROM journal WHERE {_MAY_FAIL})"""
    return Ends(*(await source.fetch(sql))[0])


async def postings(source: Queryable, after: int, ends: Ends, size: int) -> Page:
    """A payout's members count towards the page's size, since each of them is read."""
    if after >= ends.ledger_id:
        return Page([], after, ends.now)
    sql = f"""SELECT id, at FROM (
                  SELECT id, at, sum(weight) OVER (ORDER BY id) - weight AS before FROM (
                      SELECT id, at, 1 + coalesce(CASE WHEN {_DELIVERS} THEN (
                          SELECT members FROM payouts WHERE id = reference) END, 0) AS weight
                      FROM ledger WHERE id > $1 AND id <= $2 ORDER BY id LIMIT $3) page) weighed
              WHERE before < $3 ORDER BY id DESC LIMIT 1"""
    found = await source.fetch(sql, after, ends.ledger_id, size)
    last, at = found[0] if found else (ends.ledger_id, ends.now)
    # The posting's own time is late if the recorder was away, so it is only the last resort.
    delivered_at = """coalesce(
        (SELECT CASE WHEN included->>'delivery_tx' = page.tx_hash
                     THEN (included->>'delivered_at')::timestamptz
                     WHEN kind = 'transfer' THEN departed_at END
         FROM payouts WHERE id = reference),
        (SELECT at FROM journal
         WHERE saga_id = reference AND event = 'done' AND step = kind LIMIT 1),
        at)"""
    sql = f"""WITH page AS MATERIALIZED (
                  SELECT *, date_trunc('hour', at, 'UTC') AS hour FROM ledger
                  WHERE id > $1 AND id <= $2
              ), money AS (
                  SELECT hour, network, source, count(*),
                         round(sum(amount) * 10.0 ^ -decimals, decimals) AS usdc
                  FROM page
                  WHERE source = '{Account.BUYERS}'
                     OR source = '{Account.OWED}' AND destination = '{Account.FEES}'
                  GROUP BY hour, network, source, decimals
              ), deliveries AS MATERIALIZED (
                  SELECT hour, network, reference, {delivered_at} AS at FROM page WHERE {_DELIVERS}
              )
              SELECT hour, network, '{Measure.PAYMENTS}', 0, count
              FROM money WHERE source = '{Account.BUYERS}'
              UNION ALL
              SELECT hour, network, CASE source WHEN '{Account.BUYERS}' THEN '{Measure.VOLUME}'
                                                ELSE '{Measure.FEES}' END, 0, usdc FROM money
              UNION ALL
              SELECT hour, network, '{Measure.PAID_OUT}',
                     ($3::float8[])[least(width_bucket(seconds, $3) + 1, cardinality($3))]::int,
                     count(*)
              FROM deliveries d, LATERAL (
                  SELECT date_part('epoch', d.at - (
                      SELECT created_at FROM settlements WHERE id = settlement_id)) AS seconds
                  FROM payout_members WHERE payout_id = reference OFFSET 0) members
              WHERE seconds IS NOT NULL GROUP BY 1, 2, 4"""
    sums = await _sums(source, sql, after, last, BUCKET_SECONDS)
    return Page(sums, last, at if last < ends.ledger_id else ends.now)


async def failures(source: Queryable, after: int, ends: Ends, size: int) -> Page:
    """A pull, payout or refund counts when it first fails, and not again after a retry."""
    if after >= ends.journal_id:
        return Page([], after, ends.now)
    rows = f"FROM journal j WHERE {_MAY_FAIL} AND id > $1 AND id <= $2"
    sql = f"SELECT id, at {rows} ORDER BY id OFFSET $3 LIMIT 1"
    found = await source.fetch(sql, after, ends.journal_id, size - 1)
    last, at = found[0] if found else (ends.journal_id, ends.now)
    pulls = listed(ABANDONED_PULL)
    sql = f"""SELECT hour, network, measure, 0, count(*) FROM (
                  SELECT date_trunc('hour', at, 'UTC') AS hour,
                         coalesce((SELECT network FROM settlements WHERE id = saga_id),
                                  (SELECT network FROM payouts WHERE id = saga_id)) AS network,
                         CASE WHEN state IN ({pulls}) THEN '{Measure.FAILED_PULLS}'
                              ELSE '{Measure.FAILED_PAYOUTS}' END AS measure
                  {rows} AND state IN ({_FAILED}) AND NOT EXISTS (
                      SELECT FROM journal WHERE saga_id = j.saga_id AND id < j.id
                        AND state IN ({_FAILED}) AND (state IN ({pulls})) = (j.state IN ({pulls}))
                      OFFSET 0)
                  OFFSET 0) first
              WHERE network IS NOT NULL GROUP BY 1, 2, 3"""
    sums = await _sums(source, sql, after, last)
    return Page(sums, last, at if last < ends.journal_id else ends.now)


async def gas(
    source: Queryable, since: datetime, until: datetime, size: int
) -> tuple[list[Sum], datetime]:
    """Prices gas as the monthly report does. Also returns where the next page starts."""
    rows = "FROM gas_ledger g WHERE at >= $1 AND at < $2"
    sql = f"SELECT at {rows} ORDER BY at OFFSET $3 LIMIT 1"
    if last := await source.fetchval(sql, since, until, size - 1):
        until = last + timedelta.resolution
    prices = "SELECT price FROM coin_prices WHERE network = g.network AND at <= g.at"
    sql = f"""SELECT date_trunc('hour', at, 'UTC'), network,
                     CASE WHEN price IS NULL THEN '{Measure.UNPRICED_COSTS}'
                          ELSE '{Measure.GAS_VALUE}' END,
                     0, sum(coalesce(cost * price, 1))
              FROM (SELECT *, coalesce(({prices} ORDER BY at DESC LIMIT 1),
                                       ({prices} + $3::interval ORDER BY at LIMIT 1)) AS price
                    {rows} OFFSET 0) priced
              GROUP BY 1, 2, 3"""
    return await _sums(source, sql, since, until, FIRST_PRICE_WAIT), until


async def first_prices(source: Queryable) -> dict[str, datetime]:
    """Returns the time of each network's first coin price, with one look at the index for each."""
    sql = """WITH RECURSIVE firsts AS (
                 (SELECT network, at FROM coin_prices ORDER BY network, at LIMIT 1)
                 UNION ALL
                 SELECT next.* FROM firsts, LATERAL (
                     SELECT network, at FROM coin_prices WHERE network > firsts.network
                     ORDER BY network, at LIMIT 1) next
             ) SELECT * FROM firsts"""
    return {row["network"]: row["at"] for row in await source.fetch(sql)}


async def _sums(source: Queryable, sql: str, *arguments: object) -> list[Sum]:
    return [Sum(*row) for row in await source.fetch(sql, *arguments)]
