"""Keeps the history of coin prices, and the cost of each step, from which fees are made."""

import asyncio
import logging
from datetime import timedelta
from typing import Final

from prometheus_client import Gauge

from tollway.chains.families import adapter_of, family_of
from tollway.chains.network import Network
from tollway.chains.ports import CostMeter
from tollway.config.fees import MILLIONTHS
from tollway.loops import repeat
from tollway.operations.coin_prices import CoinPrices
from tollway.operations.costs import measure_surely
from tollway.recorder.network_gauges import checked_node
from tollway.runtime.process import Process
from tollway.saga.costs import StepCosts
from tollway.store import prices

log = logging.getLogger(__name__)

# The history gets at most one row a network in this time, or in `feedSeconds` if that is shorter.
HISTORY_SECONDS: Final = 60
# While no payment comes, up to this many measurements in a row are left out: nodes bill them.
MAX_SKIPPED_WHEN_IDLE: Final = 3

COIN_PRICE: Final = Gauge("tollway_coin_price_dollars", "Of the chain's own coin", ["network"])
COIN_STALE: Final = Gauge("tollway_coin_price_stale", "1 while none is believed", ["network"])
STEP_COST: Final = Gauge("tollway_step_cost_dollars", "As last measured", ["network", "step"])
FALLEN_BACK: Final = Gauge("tollway_fees_stale", "1 while fixed fees stand in", ["network"])


async def start(process: Process) -> None:
    settings = process.settings
    priced = [network for network in process.networks if network.coin in settings.prices.stated]
    if not priced:
        return
    watch = _Watch(process, priced)
    process.spawn(watch.follow_feed())
    process.spawn(repeat(watch.note_prices, watch.pause.total_seconds(), watch.has_answer))
    process.spawn(repeat(watch.export, settings.health.watch_seconds))
    if settings.fees.follow_cost:
        for network in priced:
            process.spawn(watch.follow_costs(network))


class _Watch:
    def __init__(self, process: Process, networks: list[Network]) -> None:
        self._process = process
        self._networks = networks
        self._fees, self._feed = process.settings.fees, process.settings.prices
        self._coins = CoinPrices(self._feed, networks, process.http, process.clock)
        self._last: dict[str, StepCosts] = {}
        self._was_asked = asyncio.Event()
        self.has_answer = asyncio.Event()
        self.pause = timedelta(seconds=min(HISTORY_SECONDS, self._feed.feed_seconds))

    async def follow_feed(self) -> None:
        async def ask() -> None:
            try:
                for coin, why in (await self._coins.refresh()).items():
                    log.warning("the price of %s was not taken: %s", coin, why)
            finally:
                self._was_asked.set()
            self.has_answer.set()
            # Only a failure is tried again sooner, since plans count calls by the month.
            await asyncio.sleep(self._feed.feed_seconds - self.pause.total_seconds())

        await repeat(ask, self.pause.total_seconds())

    async def note_prices(self) -> None:
        for network in self._networks:
            if coin := self._coins.of(network):
                database = self._process.database
                await prices.note_coin_price(database, network.id, coin.price, self.pause)

    async def export(self) -> None:
        for network in self._networks:
            COIN_STALE.labels(network.id).set((coin := self._coins.of(network)) is None)
            if coin:
                COIN_PRICE.labels(network.id).set(coin.price / MILLIONTHS)
        if self._fees.follow_cost:
            fresh = await prices.fresh_costs(self._process.database)
            for network in self._networks:
                FALLEN_BACK.labels(network.id).set(network.id not in fresh)

    async def follow_costs(self, network: Network) -> None:
        process = self._process
        await checked_node(process, network)
        meter = adapter_of(network).meter(network, process.rpc(network), process.clock)
        await self._was_asked.wait()
        fees = self._fees
        # Costs must not go stale for it, even if the next few measurements fail.
        most = min(MAX_SKIPPED_WHEN_IDLE, int(fees.stale_seconds / fees.measure_seconds / 4) - 1)
        may_skip = 0

        async def measure_unless_idle() -> None:
            nonlocal may_skip
            pause = timedelta(seconds=fees.measure_seconds)
            may_skip -= 1
            if may_skip < 0 or await prices.has_priced_within(process.database, pause):
                may_skip = 0  # If this fails, the next is not skipped.
                may_skip = most if await self._measure(network, meter) else 0

        await repeat(measure_unless_idle, fees.measure_seconds)

    async def _measure(self, network: Network, meter: CostMeter) -> bool:
        """Returns whether it has stored costs that last for all of `staleSeconds`."""
        if (coin := self._coins.of(network)) is None:
            return False
        database, started = self._process.database, self._process.clock()
        in_coin = await measure_surely(network.id, meter, database, self._last.get(network.id))
        self._last[network.id] = in_coin
        costs = in_coin.in_dollars(coin.price, family_of(network.id).gas_decimals)
        until = started + timedelta(seconds=self._fees.stale_seconds)
        lasts = min(until, coin.expires_at or until) - self._process.clock()
        await prices.save_costs(database, network.id, costs, lasts)
        for step, cost in costs._asdict().items():
            STEP_COST.labels(network.id, step).set(cost / MILLIONTHS)
        return (coin.expires_at or until) >= until
