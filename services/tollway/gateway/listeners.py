"""Which routes each listener serves."""

from functools import cache
from typing import Any, Final

from tollway.gateway import openapi
from tollway.gateway.http import Access, Call, Json, Route, Routes, busy
from tollway.gateway.routes import bridge, facilitator, merchants, parked, settlements

_MODULES: Final = {
    "seller": (facilitator, bridge),
    "admin": (merchants, settlements, parked),
}
LISTENERS: Final = tuple(_MODULES)


class Health(Json):
    status: str


@cache
def routes_of(listener: str) -> list[Route]:
    common = Routes()

    @common("GET", "/healthz", Access.PUBLIC)
    async def healthz(_: Call) -> Health:
        """The process is alive."""
        return Health(status="ok")

    @common("GET", "/readyz", Access.PUBLIC)
    async def readyz(call: Call) -> Health:
        """The gateway can reach PostgreSQL and NATS."""
        if problem := await call.gateway.readiness():
            raise busy("unready", problem)
        return Health(status="ready")

    @common("GET", "/openapi.json", Access.PUBLIC)
    async def describe(_: Call) -> dict[str, Any]:
        """This document."""
        return document_of(listener)

    return [route for module in _MODULES[listener] for route in module.routes.table] + common.table


@cache
def document_of(listener: str) -> dict[str, Any]:
    return openapi.document(f"Tollway {listener} API", routes_of(listener))
