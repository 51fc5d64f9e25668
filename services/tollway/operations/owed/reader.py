"""Reads all that is needed to explain a merchant's money. It asks only the database."""

import asyncio
from datetime import datetime, timedelta

from msgspec.structs import replace

from tollway.config.settings import Settings
from tollway.operations.owed.explanation import Position, Source
from tollway.operations.quotes import price_list
from tollway.saga.merchants import Merchant
from tollway.saga.next_payout import Prospect, forecast
from tollway.store import held, owed, prospects, treasuries
from tollway.store.database import Database
from tollway.store.held import HoldRules


async def position_of(
    database: Database,
    settings: Settings,
    merchant: Merchant,
    now: datetime,
    *,
    if_paid_now: bool = False,
) -> Position:
    """With `if_paid_now`, it is as it would be after "pay now"."""
    rules = HoldRules.of(settings)
    parts, waiting = await asyncio.gather(
        owed.parts(database, [merchant.id]),
        prospects.of(database, merchant, rules, with_pending=False),
    )
    by_network = {p.network: _asked_for(p, now) if if_paid_now else p for p in waiting}
    subsidy_after = timedelta(seconds=settings.sagas.subsidy_after_seconds)
    prices, sources = await price_list(database, settings), {}
    for network in {part.network for part in parts} | by_network.keys():
        if {network, merchant.network} <= settings.networks.keys():
            route = prices.route(network, merchant.network, merchant)
            prospect = by_network.get(network) or Prospect(network=network, pool=None)
            sources[network] = Source(
                tariff=route.tariff,
                forecast=forecast(prospect, route, now, subsidy_after),
                batch_fee=prospect.batch_fee(route),
                due_at_amount=prospect.due_at_amount(merchant, route),
                why_cannot_sign=await treasuries.why_cannot_sign(database, network),
            )
    is_held = bool(await held.on_merchants(database, [merchant.id], rules))
    return Position(merchant=merchant, parts=parts, sources=sources, is_held=is_held, now=now)


def _asked_for(prospect: Prospect, now: datetime) -> Prospect:
    if (pool := prospect.pool) is None:
        return prospect
    merchant = replace(pool.merchant, pay_now_at=now)
    return replace(prospect, pool=replace(pool, merchant=merchant, stragglers=False))
