"""Whether each route's fees cover what it costs now."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from typing import Final

import aiohttp
import asyncpg

from tollway.chains.families import adapter_of, family_of
from tollway.chains.findings import Finding, not_checked, ok, warning
from tollway.chains.network import Network
from tollway.chains.ports import Misconfigured
from tollway.clock import wall_clock
from tollway.config.fees import MILLIONTHS
from tollway.config.pricing import BridgeRates, PriceList
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings
from tollway.loops import Outage
from tollway.operations.coin_prices import CoinPrices, FeedAway
from tollway.operations.costs import at_least
from tollway.runtime.process import rpc_of
from tollway.saga.costs import StepCosts
from tollway.saga.merchants import Merchant
from tollway.store import pools, prices
from tollway.store.database import open_database

MAX_MERCHANTS: Final = 1000


async def check_prices(
    settings: Settings, networks: Sequence[Network], http: aiohttp.ClientSession
) -> AsyncIterator[Finding]:
    """Judges the routes between `networks`."""
    if not settings.prices.dollars:
        yield not_checked("fees", "without prices.dollars, no route's cost is known in dollars")
        return
    try:
        coins = CoinPrices(settings.prices, networks, http, wall_clock)
    except ConfigError as error:
        yield not_checked("fees", f"prices.feedToken cannot be read here ({error})")
        return
    if settings.prices.feed_url:
        yield await _check_feed(coins)

    rates: BridgeRates = {}
    merchants: list[Merchant] = []
    paid: dict[str, dict[str, int]] = {}
    # The database's own check says why it cannot be read.
    with suppress(ConfigError, Outage, asyncpg.PostgresError, ValueError):
        async with open_database(settings.database, "check") as database:
            rates = await pools.bridge_rates(database)
            merchants = await prices.merchants_with_own(database, MAX_MERCHANTS)
            paid = {each.id: await prices.lately_paid(database, each.id) for each in networks}

    costs: dict[str, StepCosts] = {}

    async def measure(network: Network) -> None:
        # The network's own check says what is wrong with it.
        with suppress(ConfigError, Misconfigured, Outage):
            if coin := coins.of(network):
                meter = adapter_of(network).meter(network, rpc_of(http, network), wall_clock)
                in_coin = at_least(await meter.costs(), paid.get(network.id, {}))
                costs[network.id] = in_coin.in_dollars(
                    coin.price, family_of(network.id).gas_decimals
                )

    await asyncio.gather(*map(measure, networks))
    for network in networks:
        if network.id not in costs:
            why = "no node" if coins.of(network) else "its coin has no price"
            yield not_checked(f"{network.id} fees", why)
    for finding in judge(PriceList(settings, rates, costs=costs), merchants):
        yield finding


async def _check_feed(coins: CoinPrices) -> Finding:
    mend = "check prices.feedUrl, its token, and prices.dollars; until then the fixed fees hold"
    try:
        doubts = await coins.refresh()
    except FeedAway as error:
        return warning("price feed", error, mend)
    if doubts:
        return warning("price feed", "; ".join(f"{c}: {why}" for c, why in doubts.items()), mend)
    return ok("price feed", "every coin has a fresh price")


def judge(price_list: PriceList, merchants: Sequence[Merchant] = ()) -> Iterator[Finding]:
    """Yields a warning for each route, and each merchant with its own prices, that loses money."""
    settings, measured = price_list.settings, price_list.costs
    mend = "raise its fees, or set fees.followCost = true"
    if settings.fees.follow_cost:
        mend = "raise fees.ceiling"
    routes = [(source, to) for source in measured for to in measured]
    losses = {route: _loss(price_list, *route) for route in routes}
    for (source, destination), loss in losses.items():
        if loss:
            yield warning(f"fees from {source} to {destination}", loss, mend)
    if covered := sum(loss is None for loss in losses.values()):
        yield ok("fees", f"{covered} of {len(routes)} routes cover their cost")

    for id, costs in measured.items():
        charged = price_list.route(id, id).rent // settings.networks[id].units_per_millionth
        if charged < costs.rent:
            detail = f"opening a merchant's token account {_against(costs.rent, charged)}"
            yield warning(
                f"{id} rent", detail, mend if settings.fees.follow_cost else "set fees.rent"
            )

    for merchant in merchants:
        sources = measured if merchant.network in measured else ()
        own = {id: _loss(price_list, id, merchant.network, merchant) for id in sources}
        if detail := "; ".join(f"from {id} {loss}" for id, loss in own.items() if loss):
            advice = (
                f"unless you mean it, run `tollway merchants update {merchant.id} --usual-prices`"
            )
            yield warning(f"fees of {merchant.id}", detail, advice)


def _loss(
    price_list: PriceList, source: str, destination: str, merchant: Merchant | None = None
) -> str | None:
    tariff = price_list.route(source, destination, merchant).tariff
    units = price_list.settings.networks[source].units_per_millionth
    costs = price_list.costs_of(source, destination)
    cost = (costs.pull or 0) + (costs.payout or 0)
    if (charged := (tariff.pull_fee + tariff.payout_fee) // units) >= cost:
        return None
    loss = f"a lone payment {_against(cost, charged)}"
    if tariff.platform_bps:
        even = -(-(cost - charged) * 10_000 // tariff.platform_bps)
        loss += f"; the platform fee makes that up from {_dollars(even)}"
    return loss


def _against(cost: int, charged: int) -> str:
    return f"costs {_dollars(cost)} and is charged {_dollars(charged)}"


def _dollars(millionths: int) -> str:
    whole, rest = divmod(millionths, MILLIONTHS)
    return f"${whole}.{f'{rest:06}'.rstrip('0'):0<2}"
