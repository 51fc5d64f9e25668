"""All that a route can reach."""

from dataclasses import dataclass

from aiohttp import web

from tollway.bus.connection import Bus
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.gateway.catalogue import Catalogue
from tollway.gateway.settle.charges import Charges
from tollway.gateway.settle.payments import Payments
from tollway.gateway.web.access import Authenticator
from tollway.gateway.web.http import Access, ApiRequest, ApiRoute
from tollway.operations.controls import Controls
from tollway.operations.merchants import Merchants
from tollway.operations.networks import Chains
from tollway.operations.settlements import Settlements
from tollway.runtime.ops import Readiness
from tollway.store.database import Database


@dataclass(frozen=True)
class GatewayContext:
    settings: Settings
    database: Database
    bus: Bus
    clock: Clock
    chains: Chains
    controls: Controls
    payments: Payments
    charges: Charges
    catalogue: Catalogue
    merchants: Merchants
    settlements: Settlements
    authenticator: Authenticator
    readiness: Readiness

    async def admit(self, route: ApiRoute, request: web.Request) -> ApiRequest:
        if route.access is Access.PUBLIC:
            return ApiRequest(self, request)
        if route.access in (Access.ADMIN_READ, Access.ADMIN_WRITE):
            admin = self.authenticator.admin(request, writing=route.access is Access.ADMIN_WRITE)
            return ApiRequest(self, request, admin.name)
        keyless_allowed = route.access is Access.FACILITATOR
        merchant = await self.authenticator.merchant(request, keyless_allowed=keyless_allowed)
        # A facilitator's routes meter new payments only: a repeat is never turned away.
        if route.access is Access.MERCHANT:
            await self.payments.limiter.meter(merchant.id)
        return ApiRequest(self, request, merchant.id, merchant)
