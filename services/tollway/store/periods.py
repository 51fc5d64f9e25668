"""Sums the books over a period, in short statements, and holds no connection between them."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta
from typing import Any, Final, NamedTuple

from tollway.saga.postings import IN_TREASURY
from tollway.store import treasuries
from tollway.store.audits import FIRST_ID
from tollway.store.database import Queryable

ROWS_PER_SUM: Final = 100_000
# Where each row leads to others, which may have to come from disk.
ROWS_PER_JOIN: Final = 10_000
# With many merchants a page has many sums. Other tasks get a turn after each so many.
SUMS_PER_TURN: Final = 2000
# Gas that was spent before a coin's first price takes that price, if it came within this time.
FIRST_PRICE_WAIT: Final = timedelta(minutes=30)

# What orders a table's rows: their time, a column that parts equal times, and its least value.
_ORDERS: Final = {
    "ledger": ("at", "id", FIRST_ID),
    "gas_ledger": ("at", "tx_hash", ""),
    "movements": ("seen_at", "event_id", ""),
}
TABLES: Final = tuple(_ORDERS)
_MOVEMENTS: Final = "SELECT network, event_id, amount, seen_at FROM page"
# A treasury's opening balance is the first movement of its history.
_OPENINGS: Final = f"""
    SELECT network, concat_ws(':@', 'opening', nullif(tag, '')) COLLATE "C" AS event_id,
           opening_balance AS amount, opened_at AS seen_at FROM {treasuries.ALL} t"""
_TAG: Final = "split_part(m.event_id, ':@', 2)"
_IN_TREASURY: Final = ", ".join(f"'{account}'" for account in sorted(IN_TREASURY))


class Flow(NamedTuple):
    # Empty for none, here and in `Gas`.
    merchant_id: str
    network: str
    decimals: int
    source: str
    destination: str
    amount: int


class Gas(NamedTuple):
    merchant_id: str
    network: str
    cost: int
    # The part of `cost` for whose time no price is known.
    unpriced: int
    # The sum of each other cost times its price, in millionths of a dollar for a whole coin.
    value: int


class Crossing(NamedTuple):
    """Where a treasury's movement was copied in one month and booked in another."""

    network: str
    tag: str
    # The starts of those months.
    copied_in: datetime
    booked_in: datetime


async def beginning(source: Queryable) -> datetime | None:
    """Returns the time of the oldest row in the books."""
    firsts = [f"(SELECT min({time}) FROM {table})" for table, (time, _, _) in _ORDERS.items()]
    sql = f"SELECT least({', '.join(firsts)}, (SELECT min(opened_at) FROM treasuries))"
    time: datetime | None = await source.fetchval(sql)
    return time


async def flows(source: Queryable, since: datetime, until: datetime) -> AsyncIterator[Flow]:
    """Yields partial sums of the postings."""
    sql = """SELECT coalesce(merchant_id, ''), network, decimals, source, destination, sum(amount)
             FROM page GROUP BY merchant_id, network, decimals, source, destination"""
    async for rows in _pages(source, "ledger", since, until, ROWS_PER_SUM, sql):
        for merchant_id, network, decimals, origin, destination, amount in rows:
            yield Flow(merchant_id, network, decimals, origin, destination, int(amount))


async def gas(source: Queryable, since: datetime, until: datetime) -> AsyncIterator[Gas]:
    """Yields partial sums of the gas, by the network where it was spent."""
    # To search the page's prices in an array takes a fraction of the time of an index.
    sql = """, history AS MATERIALIZED (
                 SELECT * FROM (SELECT DISTINCT network FROM page) n, LATERAL (
                     SELECT array_agg(at ORDER BY at) AS times,
                            array_agg(price ORDER BY at) AS prices
                     FROM coin_prices WHERE network = n.network AND at <= $3 + $5::interval
                       AND at >= (SELECT coalesce(max(at), $1) FROM coin_prices
                                  WHERE network = n.network AND at <= $1)) c
             )
             SELECT merchant_id, network, sum(cost),
                    coalesce(sum(cost) FILTER (WHERE price IS NULL), 0),
                    coalesce(sum(cost * price), 0)
             FROM (SELECT network, cost, coalesce(merchant_id, (
                              SELECT merchant_of(effect_key) FROM attempts a
                              WHERE a.tx_hash = page.tx_hash AND a.network = page.network
                          ), '') AS merchant_id,
                          CASE WHEN times[1] <= at + $5
                               THEN prices[greatest(width_bucket(at, times), 1)] END AS price
                   FROM page JOIN history USING (network) OFFSET 0) priced
             GROUP BY merchant_id, network"""
    first = "SELECT merchant_id IS NULL FROM gas_ledger WHERE at >= $1 ORDER BY at LIMIT 1"
    size = ROWS_PER_JOIN if await source.fetchval(first, since) else ROWS_PER_SUM
    async for rows in _pages(source, "gas_ledger", since, until, size, sql, FIRST_PRICE_WAIT):
        for merchant_id, network, cost, unpriced, value in rows:
            yield Gas(merchant_id, network, int(cost), int(unpriced), int(value))


async def moved(source: Queryable, since: datetime, until: datetime) -> Counter[tuple[str, str]]:
    """Returns the sum of the movements that the audit copied, by network and treasury's tag."""
    sums = Counter[tuple[str, str]]()
    sql = f"SELECT network, {_TAG}, sum(amount) FROM page m GROUP BY 1, 2"
    async for rows in _pages(source, "movements", since, until, ROWS_PER_SUM, sql):
        sums.update({(network, tag): int(amount) for network, tag, amount in rows})
    return sums


async def crossings(source: Queryable, since: datetime, until: datetime) -> Counter[Crossing]:
    """Sums the crossings of the openings, and of the movements that were copied in the period.

    Only a movement whose postings add up to it counts, so a wrong amount never passes as timing.
    """

    def sql(movements: str) -> str:
        # A saga can have money come in and go out. The sign tells which posting is this one's.
        return f"""SELECT m.network, {_TAG}, copied_in, booked_in, sum(change)
                   FROM ({movements}) m, date_trunc('month', seen_at, 'UTC') copied_in, LATERAL (
                       SELECT date_trunc('month', at, 'UTC') AS booked_in, change,
                              sum(change) OVER () AS booked
                       FROM ledger, LATERAL (SELECT amount * ((destination IN ({_IN_TREASURY}))::int
                                                 - (source IN ({_IN_TREASURY}))::int)) c(change)
                       WHERE reference IN (m.network || '/' || m.event_id, (
                               SELECT split_part(effect_key, ':', 1) FROM proofs p
                               WHERE p.event_id = split_part(m.event_id, ':@', 1)
                                 AND p.network = m.network))
                         AND ((change > 0) = (m.amount > 0) OR strpos(reference, '/') > 0)
                   ) postings
                   WHERE booked = m.amount AND copied_in <> booked_in GROUP BY 1, 2, 3, 4"""

    def summed(rows: Sequence[Any]) -> dict[Crossing, int]:
        return {Crossing(*key): int(amount) for *key, amount in rows}

    sums = Counter(summed(await source.fetch(sql(_OPENINGS))))
    async for rows in _pages(source, "movements", since, until, ROWS_PER_JOIN, sql(_MOVEMENTS)):
        sums.update(summed(rows))
    return sums


async def _pages(
    source: Queryable,
    table: str,
    since: datetime,
    until: datetime,
    size: int,
    sql: str,
    *arguments: object,
) -> AsyncIterator[Sequence[Any]]:
    """Runs `sql` on each `page` of rows, whose times lie from $1 to $3. `arguments` start at $5."""
    time, tiebreak, least = _ORDERS[table]
    key = f"{time}, {tiebreak}"
    rows = f"FROM {table} WHERE ({key}) >= ($1, $2) AND ({key}) < ($3, $4)"
    following = f"SELECT {key} {rows} ORDER BY {key} OFFSET {size} LIMIT 1"
    summing = f"WITH page AS NOT MATERIALIZED (SELECT * {rows}) {sql}"
    start: tuple[object, ...] = (since, least)
    end = (until, least)
    while start != end:
        stop = tuple(next(iter(await source.fetch(following, *start, *end)), end))
        sums = await source.fetch(summing, *start, *stop, *arguments)
        while sums:
            yield sums[-SUMS_PER_TURN:]
            del sums[-SUMS_PER_TURN:]
            await asyncio.sleep(0)
        start = stop
