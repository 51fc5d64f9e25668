"""Counts the open sagas and what holds them up. No query reads a settled or refunded saga."""

from datetime import timedelta
from typing import Final

from msgspec import Struct

from tollway.saga.records import HELD
from tollway.saga.table import ABANDONED_PULL, TRAITS, State
from tollway.store.controls import Kind
from tollway.store.database import Queryable, records
from tollway.store.states import listed

# A failed pull stays failed for ever, so only recent ones are counted.
FAILED_PULL_WINDOW: Final = timedelta(days=1)

# The rate at which gas is spent is taken over this time, or over so many transactions if less.
GAS_WINDOW: Final = timedelta(hours=1)
MAX_GAS_ROWS: Final = 50_000

_AT_A_STEP: Final = [s for s, traits in TRAITS.items() if traits.step and s not in ABANDONED_PULL]
_OPEN: Final = listed({State.NEW, State.UNCLAIMED, *_AT_A_STEP} - {State.CONFIRMING})

# Where finality is slow, most open sagas are in this state, so only its oldest are read each time.
OLDEST_CONFIRMING: Final = 1000
_CONFIRMING: Final = f"""SELECT false, state, network, seller_network, amount, decimals, created_at,
        retried
    FROM settlements WHERE payout_id IS NULL AND state = '{State.CONFIRMING}' ORDER BY created_at"""


class StateCount(Struct, frozen=True):
    """The sagas that share a state and a route."""

    is_payout: bool
    state: State
    network: str
    seller_network: str
    count: int
    usdc: float
    oldest_seconds: float
    # How many of them had failed, were retried, and have got no further.
    retried: int = 0


class Obstacles(Struct, frozen=True):
    halted: list[str]
    parked: int
    iris_paused_seconds: float
    checking: list[str] = []
    # The number of attempts in doubt, by network.
    in_doubt: dict[str, int] = {}
    paused: list[str] = []
    wallet_changes: int = 0


async def state_counts(source: Queryable) -> list[StateCount]:
    """Leaves out those that `later_confirming` counts."""
    # Each condition repeats that of a partial index, which the planner could not prove otherwise.
    # A held saga has no age, since holds have an alert of their own.
    since = f"CASE WHEN reason_code <> '{HELD}' THEN created_at END"
    sagas = f"""SELECT false, state, network, seller_network, amount - withheld, decimals,
                       created_at, retried
                FROM settlements WHERE state = 'accruing'
                UNION ALL
                ({_CONFIRMING} LIMIT {OLDEST_CONFIRMING})
                UNION ALL
                SELECT false, state, network, seller_network, amount, decimals, {since}, retried
                FROM settlements
                WHERE payout_id IS NULL AND state <> 'accruing' AND state IN ({_OPEN})
                UNION ALL
                SELECT false, state, network, seller_network, amount, decimals, created_at, retried
                FROM settlements
                WHERE payout_id IS NULL AND state <> 'accruing'
                  AND state IN ({listed(ABANDONED_PULL)})
                  AND created_at > now() - $1::interval
                UNION ALL
                SELECT true, state, network, seller_network,
                       CASE WHEN purpose = 'move' THEN 0
                            WHEN departure IS NULL THEN gross + from_reserve - withheld
                            ELSE amount END, decimals, {since}, retried
                FROM payouts WHERE state <> 'settled' AND state IN ({_OPEN})"""
    return await _count(source, sagas, FAILED_PULL_WINDOW)


async def later_confirming(source: Queryable) -> list[StateCount]:
    return await _count(source, f"{_CONFIRMING} OFFSET {OLDEST_CONFIRMING}")


async def _count(source: Queryable, sagas: str, *arguments: object) -> list[StateCount]:
    sql = f"""WITH sagas (is_payout, state, network, seller_network, amount, decimals, since,
                         retried) AS ({sagas})
              SELECT row_to_json(t) FROM (
                  SELECT is_payout, state, network, seller_network, count(*),
                         sum(amount) / 10 ^ decimals AS usdc,
                         count(*) FILTER (WHERE retried) AS retried,
                         coalesce(extract(epoch FROM now() - min(since)), 0) AS oldest_seconds
                  FROM sagas GROUP BY is_payout, state, network, seller_network, decimals) t"""
    return await records(source, StateCount, sql, *arguments)


async def reserved(source: Queryable) -> dict[str, int]:
    """Returns what all merchants' reserves hold, by network."""
    rows = await source.fetch("SELECT network, sum(balance) FROM reserves GROUP BY network")
    return {network: int(balance) for network, balance in rows}


async def obstacles(source: Queryable) -> Obstacles:
    sql = """SELECT json_build_object(
                 'halted', array(SELECT DISTINCT network FROM halts WHERE accounted_at IS NULL),
                 'checking', array(SELECT network FROM treasuries
                                   WHERE cleared_epoch <> database_epoch()),
                 'in_doubt', (SELECT coalesce(json_object_agg(network, count), '{}') FROM (
                     SELECT network, count(*) FROM attempts
                     WHERE ending IS NULL AND doubt IS NOT NULL GROUP BY network) doubts),
                 'paused', array(SELECT subject FROM bars WHERE kind = $1),
                 'wallet_changes', (SELECT count(*) FROM wallet_changes),
                 'parked', (SELECT count(*) FROM parked WHERE replayed_at IS NULL),
                 'iris_paused_seconds', greatest(extract(epoch FROM paused_until - now()), 0))
             FROM iris_budget"""
    [row] = await records(source, Obstacles, sql, Kind.NETWORK)
    return row


async def gas_per_second(source: Queryable, network: str) -> dict[str, float]:
    """Returns what each account has lately spent, by its address in lower case."""
    sql = """WITH lately AS (
                 SELECT at, payer, cost FROM gas_ledger
                 WHERE at > now() - $2::interval AND network = $1 ORDER BY at DESC LIMIT $3
             ), span AS (
                 SELECT greatest(1, extract(epoch FROM
                     CASE WHEN count(*) < $3 THEN $2 ELSE now() - min(at) END)) AS seconds
                 FROM lately
             )
             SELECT lower(payer), (sum(cost) / seconds)::float8 FROM lately, span
             GROUP BY lower(payer), seconds"""
    rows = await source.fetch(sql, network, GAS_WINDOW, MAX_GAS_ROWS)
    return {row[0]: row[1] for row in rows}
