"""Which routes each listener serves."""

from functools import cache
from typing import Any, Final

from tollway.gateway import openapi
from tollway.gateway.admin_api import (
    channels,
    controls,
    fees,
    health,
    holds,
    journal,
    merchants,
    parked,
    payouts,
    reports,
    rotation,
    series,
    settlements,
    wallet_changes,
)
from tollway.gateway.admin_api import refunds as admin_refunds
from tollway.gateway.admin_api import webhooks as admin_webhooks
from tollway.gateway.context import ApiRequest
from tollway.gateway.seller_api import (
    account,
    bridge,
    charges,
    discovery,
    facilitator,
    signup,
    top_ups,
    wallet,
)
from tollway.gateway.seller_api import refunds as seller_refunds
from tollway.gateway.seller_api import webhooks as seller_webhooks
from tollway.gateway.web.http import Access, ApiRoute, Routes
from tollway.operations.errors import busy
from tollway.operations.json_body import Json

# A new module of routes is added here. The OpenAPI documents keep this order.
_MODULES: Final = {
    "seller": (
        bridge,
        charges,
        discovery,
        facilitator,
        account,
        signup,
        seller_webhooks,
        wallet,
        seller_refunds,
        top_ups,
    ),
    "admin": (
        controls,
        holds,
        admin_webhooks,
        merchants,
        fees,
        rotation,
        parked,
        payouts,
        settlements,
        wallet_changes,
        journal,
        reports,
        series,
        admin_refunds,
        channels,
        health,
    ),
}
LISTENERS: Final = tuple(_MODULES)


class Health(Json):
    status: str


@cache
def routes_of(listener: str) -> list[ApiRoute]:
    common = Routes(listener)

    @common("GET", "/healthz", Access.PUBLIC)
    async def healthz(_: ApiRequest) -> Health:
        """The process is alive."""
        return Health(status="ok")

    @common("GET", "/readyz", Access.PUBLIC)
    async def readyz(call: ApiRequest) -> Health:
        """The gateway can reach PostgreSQL and NATS."""
        if problem := await call.gateway.readiness():
            raise busy("unready", problem)
        return Health(status="ready")

    @common("GET", "/openapi.json", Access.PUBLIC)
    async def describe(_: ApiRequest) -> dict[str, Any]:
        """This document."""
        return document_of(listener)

    tables: list[Routes] = [*(module.routes for module in _MODULES.get(listener, ())), common]
    return [route for table in tables for route in table.table]


@cache
def document_of(listener: str) -> dict[str, Any]:
    return openapi.document(f"Tollway {listener} API", routes_of(listener))
