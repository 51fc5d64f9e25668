"""Which routes each listener serves."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, Final

from tollway.gateway import openapi, routes
from tollway.gateway.http import Access, Call, Json, Route, Routes, busy

LISTENERS: Final = ("seller", "admin")


class Health(Json):
    status: str


@cache
def routes_of(listener: str) -> list[Route]:
    common = Routes(listener)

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

    modules = iter_modules(routes.__path__, f"{routes.__name__}.")
    tables: list[Routes] = [*(import_module(module.name).routes for module in modules), common]
    return [route for table in tables if table.listener == listener for route in table.table]


@cache
def document_of(listener: str) -> dict[str, Any]:
    return openapi.document(f"Tollway {listener} API", routes_of(listener))
