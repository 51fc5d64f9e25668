"""What a route costs now, and whether it can deliver a payment."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import partial
from time import monotonic
from typing import Final

from msgspec.structs import replace

from tollway.cache import Recent
from tollway.chains.ports import BurnTerms, Refusal, Unavailable
from tollway.config.pricing import PriceList, route_of
from tollway.config.settings import Settings
from tollway.loops import Outage
from tollway.messages.calls import Payment
from tollway.operations.addresses import Addresses
from tollway.operations.burns import read_terms, why_no_route
from tollway.operations.networks import Chains
from tollway.saga.costs import StepCosts
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import PoolRoute
from tollway.store import burn_terms, pools, prices, rents
from tollway.store.database import Database

RATES_FRESH_SECONDS: Final = 5
# Reading Circle's controls takes several calls, so all payments from a network share one reading.
TERMS_FRESH_SECONDS: Final = 10
# A price is given from the last known terms if the node takes longer than this.
QUOTE_PATIENCE_SECONDS: Final = 2
# Costs are read in the background, so that no payment waits for them.
COSTS_SECONDS: Final = 1


class Routes:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        chains: Chains,
        addresses: Addresses | None = None,
    ) -> None:
        self._settings = settings
        self._database = database
        self._chains = chains
        self._addresses = addresses or Addresses(settings, database, chains)
        self._rates = Recent(pools.bridge_rates, RATES_FRESH_SECONDS)
        self._stored_terms = Recent(burn_terms.load, RATES_FRESH_SECONDS)
        self._terms = Recent(self._read_terms, TERMS_FRESH_SECONDS)
        self._last_read: dict[str, BurnTerms] = {}
        self._bar = Recent(self._why_no_route, TERMS_FRESH_SECONDS)
        self._rents = Recent(partial(rents.balance, database), RATES_FRESH_SECONDS)
        self._costs: dict[str, StepCosts] = {}
        self._costs_read_at = -math.inf

    async def read_costs(self) -> None:
        self._costs, self._costs_read_at = await prices.fresh_costs(self._database), monotonic()

    async def between(
        self,
        source: str,
        destination: str,
        merchant: Merchant | None = None,
        pull_percent: int = 100,
    ) -> PoolRoute:
        """Returns the route at the merchant's prices, with any rent that its wallet owes."""
        networks = self._settings.networks
        if destination not in networks:
            raise Refusal("unsupported_route", f"the network {destination} is no longer served")
        if source != destination and (bar := networks[destination].why_cannot_mint):
            raise Refusal("unsupported_route", bar)
        rates = await self._rates(self._database) if networks[source].fast_transfers else {}
        terms = await self._terms_to_quote(source) if source != destination else None
        known = {source: terms} if terms else {}
        price_list = PriceList(self._settings, rates, known, await self._fresh_costs())
        route = price_list.route(source, destination, merchant, pull_percent)
        if route.rent and merchant and merchant.network == destination:
            lacks_account, balance = await asyncio.gather(
                self._chains.lacks_account(merchant, bridged=source != destination),
                self._rents(merchant),
            )
            is_due = balance.unpaid + lacks_account > 0
            return replace(route, lacks_account=lacks_account, is_rent_due=is_due)
        return route

    async def _fresh_costs(self) -> Mapping[str, StepCosts]:
        is_old = monotonic() - self._costs_read_at > RATES_FRESH_SECONDS
        if is_old and self._settings.fees.follow_cost:
            try:
                await self.read_costs()
            except Outage:
                return {}
        return self._costs

    async def check_delivery(self, payment: Payment, merchant: Merchant, route: PoolRoute) -> None:
        """Raises `Refusal` if the payment could not go on from the treasury to the merchant."""
        delivered = route.tariff.quote(payment.amount).seller_receives
        bridged = payment.network != merchant.network
        if bridged:
            await self._check_burn(payment.network, merchant.network, route)
        await self._chains.check_destination(merchant, delivered, bridged=bridged)

    async def _check_burn(self, source: str, destination: str, priced: PoolRoute) -> None:
        if isinstance(terms := await self._terms(source), Refusal):
            raise Refusal(terms.code, terms.detail)
        if bar := await self._bar((source, destination)):
            raise Refusal(bar.code, bar.detail)
        live = route_of(self._settings, source, destination, {}, terms)
        if (live.limit, live.tariff.min_fee_parts) != (priced.limit, priced.tariff.min_fee_parts):
            raise Unavailable(f"CCTP's terms on {source} have just changed")

    async def _terms_to_quote(self, source: str) -> BurnTerms | None:
        """The live terms, or else the last known: a route has a price while it is closed too."""
        reading = self._terms.answer(source)
        patience = nullcontext() if reading.has_come else asyncio.timeout(QUOTE_PATIENCE_SECONDS)
        with suppress(Unavailable, TimeoutError):
            async with patience:
                if isinstance(terms := await reading.get(), BurnTerms):
                    return terms
        if self._settings.roles.enabled and source in self._last_read:
            return self._last_read[source]
        with suppress(Outage):
            return (await self._stored_terms(self._database)).get(source)
        return None

    async def _read_terms(self, source: str) -> BurnTerms | Refusal:
        # Circle can bar one treasury and not another, and it is the current one that will burn.
        current = (await self._addresses.last_known())[source].network
        # Payouts are priced by the stored terms, so the seller's role may not write them.
        database = None if self._settings.roles.enabled else self._database
        terms = await read_terms(self._chains.verifier_of(current), source, database)
        if isinstance(terms, BurnTerms):
            self._last_read[source] = terms
        return terms

    async def _why_no_route(self, route: tuple[str, str]) -> Refusal | None:
        source, destination = (self._settings.networks[id] for id in route)
        return await why_no_route(self._chains.verifiers[source.id], source, destination)
