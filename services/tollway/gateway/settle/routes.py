"""What a route costs now, and whether it can deliver a payment."""

from typing import Final

from tollway.cache import Recent
from tollway.chains.ports import Refusal
from tollway.config.pricing import route_of
from tollway.config.settings import Settings
from tollway.messages.calls import Payment
from tollway.operations.networks import Chains
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import PoolRoute
from tollway.store import pools
from tollway.store.database import Database

RATES_FRESH_SECONDS: Final = 5


class Routes:
    def __init__(self, settings: Settings, database: Database, chains: Chains) -> None:
        self._settings = settings
        self._database = database
        self._chains = chains
        self._rates = Recent(pools.bridge_rates, RATES_FRESH_SECONDS)

    async def between(self, source: str, destination: str) -> PoolRoute:
        networks = self._settings.networks
        if destination not in networks:
            raise Refusal("unsupported_route", f"the network {destination} is no longer served")
        if source != destination and (bar := networks[destination].why_cannot_mint):
            raise Refusal("unsupported_route", bar)
        rates = await self._rates(self._database) if networks[source].fast_transfers else {}
        return route_of(self._settings, source, destination, rates)

    async def check_delivery(self, payment: Payment, merchant: Merchant, route: PoolRoute) -> None:
        """Raises `Refusal` if the payment could not go on from the treasury to the merchant."""
        delivered = route.tariff.quote(payment.amount).seller_receives
        bridged = payment.network != merchant.network
        await self._chains.check_destination(merchant, delivered, bridged=bridged)
