"""Follows Circle's controls on a network, for the coordinator and for the operator's alerts."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Final

from cachetools import TTLCache
from prometheus_client import Gauge

from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import BurnTerms, Refusal, TokenBarred
from tollway.loops import log_failure, repeat
from tollway.messages.envelopes import Command
from tollway.messages.outcomes import Failed, Outcome
from tollway.operations.burns import TERMS_SECONDS, read_terms, why_no_route
from tollway.runtime.process import Process
from tollway.runtime.worker import Handler
from tollway.saga.fees import MIN_FEE_SCALE
from tollway.store.readings import Obstacle, RoutesReading

log = logging.getLogger(__name__)

# However many burns are refused, looks are this far apart: each costs several calls.
LEAST_PAUSE_SECONDS: Final = 3
# Each destination costs a call, and Circle hardly ever removes one. A refusal ends this time too.
OPEN_ROUTE_SECONDS: Final = 600

CLOSED: Final = Gauge(
    "tollway_route_closed",
    "1 while CCTP would refuse every burn on a route",
    ["source", "destination", "reason"],
)
LIMIT: Final = Gauge("tollway_burn_limit_usdc", "The most that CCTP burns at once", ["network"])
MIN_FEE: Final = Gauge(
    "tollway_burn_min_fee_ratio", "The least share of a burn that CCTP takes", ["network"]
)


class RouteWatch:
    def __init__(
        self, process: Process, network: Network, current: Callable[[], Awaitable[Network]]
    ) -> None:
        """`current` gives the settings of the treasury that burns: Circle can bar one alone."""
        self._current = current
        self._database = process.database
        self._reporter = process.reporter
        self._network = network
        self._others = [n for n in process.settings.networks.values() if n.id != network.id]
        adapter, node = adapter_of(network), process.rpc(network)
        self._verifiers = {
            address: adapter.verifier(network.with_treasury(address), node, process.clock)
            for address in network.treasury_addresses
        }
        self._was_refused = asyncio.Event()
        # By destination.
        self._closed: dict[str, Obstacle] = {}
        self._found_open: TTLCache[str, bool] = TTLCache(len(self._others) + 1, OPEN_ROUTE_SECONDS)

    async def run(self) -> None:
        await repeat(self._look_and_pause, TERMS_SECONDS - LEAST_PAUSE_SECONDS, self._was_refused)

    async def perform(self, handler: Handler, command: Command) -> AsyncIterator[Outcome]:
        """The outcomes of a burn. A refusal may mean new terms, so it brings the next look on."""
        async for outcome in handler(command):
            if isinstance(outcome, Failed) and outcome.code:
                self._found_open.clear()
                self._was_refused.set()
            yield outcome

    async def look(self) -> None:
        if not self._others:
            return
        network, verifier = self._network, self._verifiers[(await self._current()).treasury]
        terms = await read_terms(verifier, network.id, self._database)
        if isinstance(terms, BurnTerms):
            LIMIT.labels(network.id).set(terms.limit / 10**network.decimals)
            MIN_FEE.labels(network.id).set(terms.min_fee_parts / MIN_FEE_SCALE)
        for other in self._others:
            if isinstance(terms, Refusal):
                self._show(other.id, terms)
            elif other.id in self._closed or other.id not in self._found_open:
                self._show(other.id, bar := await why_no_route(verifier, network, other))
                if bar is None:
                    self._found_open[other.id] = True
        is_barred = isinstance(terms, TokenBarred)
        reading = RoutesReading(closed=dict(self._closed), is_token_barred=is_barred)
        self._reporter.note(network.id, reading)

    async def _look_and_pause(self) -> None:
        try:
            await self.look()
        except Exception as error:
            log_failure(f"reading CCTP's terms on {self._network.id}", error)
        await asyncio.sleep(LEAST_PAUSE_SECONDS)

    def _show(self, destination: str, bar: Refusal | None) -> None:
        source, last = self._network.id, self._closed.pop(destination, None)
        old = last.code if last else None
        if bar:
            self._closed[destination] = Obstacle(bar.code, bar.detail)
            CLOSED.labels(source, destination, bar.code).set(1)
        if old != (bar.code if bar else None):
            state = f"closed: {bar.detail}" if bar else "open again"
            log.warning("the route from %s to %s is %s", source, destination, state)
            if old:
                CLOSED.remove(source, destination, old)
