"""The admin API for pauses and the deny list."""

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import Access, Routes
from tollway.operations.controls import Standing, Why
from tollway.operations.json_body import Json
from tollway.store.controls import Bar, Kind

routes = Routes("admin")


class Bars(Json):
    items: list[Bar]


@routes("GET", "/pauses", Access.ADMIN_READ)
async def list_pauses(call: ApiRequest) -> Bars:
    """The networks and merchants that are paused."""
    return Bars(items=await call.gateway.controls.pauses())


@routes("POST", "/networks/{id}/pause", Access.ADMIN_WRITE, body=Why)
async def pause_network(call: ApiRequest) -> Standing:
    """Refuses new payments from a network, and to the merchants that are paid on it."""
    return await _bar(call, Kind.NETWORK, call.path("id"))


@routes("POST", "/networks/{id}/resume", Access.ADMIN_WRITE)
async def resume_network(call: ApiRequest) -> Standing:
    """Ends a network's pause."""
    return await call.gateway.controls.lift(Kind.NETWORK, call.path("id"), call.sender)


@routes("POST", "/merchants/{id}/pause", Access.ADMIN_WRITE, body=Why)
async def pause_merchant(call: ApiRequest) -> Standing:
    """Refuses new payments to a merchant."""
    return await _bar(call, Kind.MERCHANT, call.path("id"))


@routes("POST", "/merchants/{id}/resume", Access.ADMIN_WRITE)
async def resume_merchant(call: ApiRequest) -> Standing:
    """Ends a merchant's pause."""
    return await call.gateway.controls.lift(Kind.MERCHANT, call.path("id"), call.sender)


@routes("GET", "/denied", Access.ADMIN_READ)
async def list_denied(call: ApiRequest) -> Bars:
    """The deny list."""
    return Bars(items=await call.gateway.controls.denied())


@routes("PUT", "/denied/{address}", Access.ADMIN_WRITE, body=Why)
async def deny(call: ApiRequest) -> Standing:
    """Refuses new payments from an address, and to it. With `holds.denyList`, holds its money."""
    return await _bar(call, Kind.ADDRESS, call.path("address"))


@routes("DELETE", "/denied/{address}", Access.ADMIN_WRITE)
async def allow(call: ApiRequest) -> Standing:
    """Takes an address off the deny list."""
    return await call.gateway.controls.lift(Kind.ADDRESS, call.path("address"), call.sender)


async def _bar(call: ApiRequest, kind: Kind, name: str) -> Standing:
    return await call.gateway.controls.bar(kind, name, call.sender, (await call.body(Why)).reason)
