"""What coins and steps cost. Every amount is in millionths of a dollar."""

from datetime import timedelta
from typing import Final

from tollway.chains.families import family_of
from tollway.saga.costs import StepCosts
from tollway.saga.merchants import Merchant
from tollway.store.database import Queryable, records

# Of all networks together, so that a rare step causes no long scan.
MAX_RECENT_TRANSACTIONS: Final = 10_000
SAMPLES: Final = 5
# A fee that refuses every payment gets no newer samples, so the old ones must lapse.
MAX_SAMPLE_AGE: Final = timedelta(hours=1)


async def note_coin_price(target: Queryable, network: str, price: int, pause: timedelta) -> None:
    """Adds a price to the history, unless the last one is the same or younger than `pause`."""
    sql = """INSERT INTO coin_prices (network, price) SELECT $1, $2 WHERE NOT EXISTS (
                 SELECT FROM (SELECT * FROM coin_prices WHERE network = $1
                              ORDER BY at DESC LIMIT 1) last
                 WHERE price = $2 OR at > clock_timestamp() - $3::interval)
             ON CONFLICT DO NOTHING"""
    await target.execute(sql, network, price, pause)


async def save_costs(target: Queryable, network: str, costs: StepCosts, lasts: timedelta) -> None:
    sql = """INSERT INTO step_costs VALUES ($1, $2, $3, $4, $5, $6, $7, now() + $8::interval)
             ON CONFLICT (network) DO UPDATE SET pull = $2, transfer = $3, burn = $4, mint = $5,
                 fast_mint = $6, rent = $7, expires_at = excluded.expires_at"""
    await target.execute(sql, network, *costs, lasts)


async def fresh_costs(source: Queryable) -> dict[str, StepCosts]:
    """Returns the costs that are not stale, by network."""
    sql = f"SELECT network, {', '.join(StepCosts._fields)} FROM step_costs WHERE expires_at > now()"
    return {network: StepCosts(*costs) for network, *costs in await source.fetch(sql)}


async def lately_paid(source: Queryable, network: str) -> dict[str, int]:
    """Returns, by step, the least that its last few transactions cost, in the network's coin.

    It is empty for a family whose meter knows the whole cost.
    """
    if family_of(network).quotes_whole_cost:
        return {}
    sql = """SELECT step, min(cost) FROM (
                 SELECT step, cost, row_number() OVER (PARTITION BY step ORDER BY at DESC) AS place
                 FROM (SELECT * FROM gas_ledger WHERE at > now() - $4::interval
                       ORDER BY at DESC LIMIT $2) recent
                 -- A payment is priced before it is known whether its pull will share.
                 WHERE network = $1 AND members = 1) ranked
             WHERE place <= $3 GROUP BY step HAVING count(*) > 1"""
    rows = await source.fetch(sql, network, MAX_RECENT_TRANSACTIONS, SAMPLES, MAX_SAMPLE_AGE)
    return {step: int(cost) for step, cost in rows}


async def has_priced_within(source: Queryable, span: timedelta) -> bool:
    """Whether any payment has been accepted this lately."""
    sql = "SELECT max(created_at) > now() - $1::interval FROM settlements"
    return bool(await source.fetchval(sql, span))


async def merchants_with_own(source: Queryable, limit: int) -> list[Merchant]:
    sql = """SELECT row_to_json(m) FROM merchants m WHERE prices IS NOT NULL AND NOT suspended
             ORDER BY id LIMIT $1"""
    return await records(source, Merchant, sql, limit)
