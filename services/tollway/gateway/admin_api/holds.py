"""The admin API for holds."""

from functools import partial

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import Access, Routes
from tollway.operations.holds import HoldList, HoldReply, NetworkView, NewHold, Release
from tollway.store.holds import Kind

routes = Routes("admin")
_holding = partial(routes, "POST", access=Access.ADMIN_WRITE, body=NewHold)
_releasing = partial(routes, "POST", access=Access.ADMIN_WRITE, body=Release, refusals=(409,))


@routes("GET", "/holds", Access.ADMIN_READ)
async def list_holds(call: ApiRequest) -> HoldList:
    """The holds, and the denied addresses that money is waiting on, oldest first."""
    return await call.gateway.holds.standing()


@_holding("/merchants/{id}/hold")
async def hold_merchant(call: ApiRequest) -> HoldReply:
    """Stops a merchant's payouts and refunds. The reply lists those that are already signed."""
    return await _hold(call, Kind.MERCHANT)


@_releasing("/merchants/{id}/release")
async def release_merchant(call: ApiRequest) -> HoldReply:
    """Ends a merchant's hold."""
    return await _release(call, Kind.MERCHANT)


@routes("GET", "/networks/{id}", Access.ADMIN_READ)
async def show_network(call: ApiRequest) -> NetworkView:
    """A network, with its hold if it has one."""
    return await call.gateway.holds.of_network(call.path("id"))


@_holding("/networks/{id}/hold")
async def hold_network(call: ApiRequest) -> HoldReply:
    """Stops what leaves a network's treasury, and burns towards it. Mints go on."""
    return await _hold(call, Kind.NETWORK)


@_releasing("/networks/{id}/release")
async def release_network(call: ApiRequest) -> HoldReply:
    """Ends a network's hold."""
    return await _release(call, Kind.NETWORK)


@_holding("/settlements/{id}/hold", refusals=(409,))
async def hold_settlement(call: ApiRequest) -> HoldReply:
    """Keeps a payment, or a withdrawal, in the treasury. It is a 409 once that is signed for."""
    return await _hold(call, Kind.SETTLEMENT)


@_releasing("/settlements/{id}/release")
async def release_settlement(call: ApiRequest) -> HoldReply:
    """Ends the hold of a payment, or of a withdrawal."""
    return await _release(call, Kind.SETTLEMENT)


async def _hold(call: ApiRequest, kind: Kind) -> HoldReply:
    new = await call.body(NewHold)
    return await call.gateway.holds.hold(kind, call.path("id"), new, call.sender)


async def _release(call: ApiRequest, kind: Kind) -> HoldReply:
    release = await call.body(Release)
    return await call.gateway.holds.release(kind, call.path("id"), release, call.sender)
