"""What has been used of the limits that all replicas share."""

from collections.abc import Mapping
from datetime import datetime
from typing import Final, NamedTuple

from tollway.saga.table import ABANDONED_PULL, AWAITING_INCLUSION, State
from tollway.store.database import Connection, Queryable, as_columns

# Volumes add up amounts of several networks, so they are kept in the finest unit.
VOLUME_DECIMALS: Final = 7

_LOCK: Final = 0x6C696D69  # Any number that every gateway agrees on.
_BEFORE_PAYOUT: Final = list(
    set(State) - ABANDONED_PULL - {State.ACCRUING, State.IN_PAYOUT, State.REFUNDED, State.SETTLED}
)


class Bucket(NamedTuple):
    name: str
    per_second: float
    burst: int


async def take(source: Queryable, wanted: Mapping[Bucket, int]) -> dict[str, int]:
    """Takes up to the wanted tokens from each bucket. Returns how many, by the bucket's name."""
    sql = """WITH asked AS (SELECT * FROM unnest($1::text[], $2::float8[], $3::int[], $4::int[])
                            a(name, rate, burst, wanted))
             INSERT INTO request_buckets AS b
             SELECT name, burst - least(wanted, burst), least(wanted, burst), now()
             FROM asked ORDER BY name
             ON CONFLICT (merchant_id) DO UPDATE SET (tokens, granted, counted_at) = (
                 SELECT held - least(wanted, floor(held)), least(wanted, floor(held)), at
                 FROM asked, greatest(now(), b.counted_at) at,
                      least(burst, b.tokens + rate * extract(epoch FROM at - b.counted_at)) held
                 WHERE name = b.merchant_id)
             RETURNING merchant_id, granted"""
    rows = await source.fetch(sql, *as_columns(wanted), list(wanted.values()))
    return {row["merchant_id"]: row["granted"] for row in rows}


async def lock(connection: Connection) -> None:
    """Keeps other gateways from accepting a payment under a limit until the transaction ends."""
    await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)


async def volume(source: Queryable, merchant_id: str, day: datetime) -> int:
    """Returns a merchant's volume for the day: its counter, or else the sum of its settlements."""
    sql = """SELECT coalesce(
                 (SELECT volume FROM daily_volumes WHERE merchant_id = $1 AND day = $2),
                 (SELECT sum(amount * 10::numeric ^ ($3 - decimals)) FROM settlements
                  WHERE merchant_id = $1 AND created_at >= $2),
                 0)"""
    return int(await source.fetchval(sql, merchant_id, day, VOLUME_DECIMALS))


async def set_volume(connection: Connection, merchant_id: str, day: datetime, total: int) -> None:
    sql = """INSERT INTO daily_volumes VALUES ($1, $2, $3)
             ON CONFLICT (merchant_id) DO UPDATE SET day = excluded.day, volume = excluded.volume"""
    await connection.execute(sql, merchant_id, day, total)


async def in_flight(source: Queryable, network: str, seller_network: str) -> int:
    """Returns the sum accepted on a route and not delivered or refunded, in `network`'s units."""
    return sum((await in_flight_by_merchant(source, network, seller_network)).values())


async def in_flight_by_merchant(
    source: Queryable, network: str, seller_network: str
) -> dict[str, int]:
    sql = f"""SELECT merchant_id, sum(amount) FROM (
                  SELECT merchant_id, amount, network, seller_network FROM settlements
                  WHERE payout_id IS NULL AND state <> 'accruing' AND state = ANY($3) AND NOT direct
                    AND advance_id IS NULL
                  UNION ALL
                  SELECT merchant_id, amount - withheld, network, seller_network FROM settlements
                  WHERE state = 'accruing'
                  UNION ALL
                  SELECT merchant_id, balance, r.network, m.network
                  FROM reserves r JOIN merchants m ON m.id = merchant_id WHERE balance > 0
                  UNION ALL
                  SELECT merchant_id, gross - withheld + from_reserve, network, seller_network
                  FROM payouts WHERE state <> 'settled' AND state <> '{State.VOIDED}'
              ) open WHERE network = $1 AND seller_network = $2 GROUP BY merchant_id"""
    rows = await source.fetch(sql, network, seller_network, _BEFORE_PAYOUT)
    return {merchant_id: int(amount) for merchant_id, amount in rows}


async def failed_pull_gas(source: Queryable, network: str, since: datetime) -> dict[str, int]:
    """Returns the gas that failed pulls have cost since then, by merchant."""
    sql = """SELECT merchant_id, sum(cost) AS cost
             FROM attempts a JOIN settlements s ON s.id = split_part(effect_key, ':', 1)
             WHERE ending = 'missed' AND service = 'puller' AND a.network = $1 AND ended_at > $2
               -- Another payer may have sunk the transaction that a good payment shared.
               AND (members = 1 OR pull_tx IS NULL)
             GROUP BY merchant_id"""
    rows = await source.fetch(sql, network, since)
    return {row["merchant_id"]: int(row["cost"]) for row in rows}


async def backlog(source: Queryable, network: str) -> int:
    return sum((await backlog_by_merchant(source, network)).values())


async def backlog_by_merchant(source: Queryable, network: str) -> dict[str, int]:
    sql = """SELECT merchant_id, count(*) FROM settlements
             WHERE payout_id IS NULL AND state <> 'accruing' AND state = ANY($2) AND network = $1
             GROUP BY merchant_id"""
    rows = await source.fetch(sql, network, list(AWAITING_INCLUSION))
    return {row["merchant_id"]: row["count"] for row in rows}


async def last_paid(source: Queryable, network: str, since: datetime) -> dict[str, datetime]:
    """Returns when each merchant last had a payment accepted on the network, if since then."""
    sql = """SELECT merchant_id, max(created_at) FROM settlements
             WHERE created_at > $2 AND network = $1 GROUP BY merchant_id"""
    return {row["merchant_id"]: row["max"] for row in await source.fetch(sql, network, since)}
