"""The routes for a merchant's webhook endpoints and their deliveries."""

from functools import partial

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import Access, Routes
from tollway.operations.scopes import Scope
from tollway.operations.webhooks import (
    DeliveryPage,
    DeliveryQuery,
    EndpointChange,
    EndpointList,
    Endpoints,
    EndpointView,
    NewEndpoint,
    Replayed,
)


def serve_webhooks(
    routes: Routes, prefix: str, reading: Access, writing: Access, scope: Scope | None = None
) -> None:
    route = partial(routes, scope=scope)
    every, one = f"{prefix}/webhooks", f"{prefix}/webhooks/{{endpointId}}"
    route("POST", every, writing, status=201, body=NewEndpoint, refusals=(409,))(add_endpoint)
    route("GET", every, reading)(list_endpoints)
    route("GET", one, reading)(show_endpoint)
    route("PATCH", one, writing, body=EndpointChange, refusals=(409,))(change_endpoint)
    route("DELETE", one, writing, refusals=(409,))(remove_endpoint)
    route("POST", f"{one}/secret", writing, refusals=(409,))(rotate_secret)
    route("GET", f"{one}/deliveries", reading, query=DeliveryQuery)(list_deliveries)
    for path, replay in ((f"{one}/deliveries/{{eventId}}", replay_one), (one, replay_failed)):
        route("POST", f"{path}/replay", writing, status=202, refusals=(409,))(replay)


async def add_endpoint(call: ApiRequest) -> EndpointView:
    """Registers a webhook endpoint. This reply is the only time that its secret is shown."""
    return await _endpoints(call).add(await call.body(NewEndpoint))


async def list_endpoints(call: ApiRequest) -> EndpointList:
    """The merchant's webhook endpoints."""
    return await _endpoints(call).list_all()


async def show_endpoint(call: ApiRequest) -> EndpointView:
    """One webhook endpoint."""
    return await _endpoints(call).show(call.path("endpointId"))


async def change_endpoint(call: ApiRequest) -> EndpointView:
    """Changes an endpoint's URL or event types, or turns it off or on."""
    return await _endpoints(call).change(call.path("endpointId"), await call.body(EndpointChange))


async def remove_endpoint(call: ApiRequest) -> EndpointView:
    """Removes an endpoint. What was still pending for it is not sent."""
    return await _endpoints(call).remove(call.path("endpointId"))


async def rotate_secret(call: ApiRequest) -> EndpointView:
    """Makes a new secret, and shows it once. The old one signs beside it for 24 hours."""
    return await _endpoints(call).rotate_secret(call.path("endpointId"))


async def list_deliveries(call: ApiRequest) -> DeliveryPage:
    """An endpoint's events, newest first, and how the sending of each went."""
    return await _endpoints(call).deliveries(call.path("endpointId"), call.query(DeliveryQuery))


async def replay_one(call: ApiRequest) -> Replayed:
    """Sends an event again, under the same id and with fresh attempts."""
    return await _endpoints(call).replay_one(call.path("endpointId"), call.path("eventId"))


async def replay_failed(call: ApiRequest) -> Replayed:
    """Sends again the events whose attempts ran out, up to 10,000 a call."""
    return await _endpoints(call).replay_failed(call.path("endpointId"))


def _endpoints(call: ApiRequest) -> Endpoints:
    """Returns the calling merchant's endpoints or, for an operator, those that the path names."""
    return call.gateway.endpoints(call.authenticated or call.path("merchantId"), call.sender)
