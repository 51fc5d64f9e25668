"""A merchant's webhook endpoints and deliveries. Both listeners serve the same routes."""

import secrets
from base64 import b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from ipaddress import ip_address
from typing import Annotated, Any, Final

import msgspec
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace
from yarl import URL

from tollway.config.webhooks import Webhooks
from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import Access, Routes
from tollway.operations.errors import ApiError, bad_request, not_found
from tollway.operations.json_body import Json
from tollway.operations.paging import Limit
from tollway.saga.changes import EventType
from tollway.saga.records import Entry
from tollway.store import deliveries, endpoints, merchants, sagas
from tollway.store.database import Connection
from tollway.store.deliveries import DeliveryStatus, WebhookDelivery
from tollway.store.endpoints import Endpoint

MAX_ENDPOINTS: Final = 16
MAX_REPLAYED: Final = 10_000
OLD_SECRET_SIGNS_FOR: Final = timedelta(hours=24)
_LAST_NUMBER: Final = 2**63 - 1

Url = Annotated[str, Meta(max_length=2048)]
Types = Annotated[list[str], Meta(min_length=1, max_length=100)]


class NewEndpoint(Json):
    url: Url
    # All of them, unless given.
    types: Types | None = None


class EndpointChange(Json):
    url: Url | UnsetType = UNSET
    types: Types | UnsetType = UNSET
    enabled: bool | UnsetType = UNSET


class EndpointView(Json, kw_only=True):
    endpoint_id: str
    url: str
    types: list[EventType]
    enabled: bool
    created_at: datetime
    # Shown once, when it is made.
    secret: str | None = None


class EndpointList(Json):
    items: list[EndpointView]


class DeliveryQuery(Json, forbid_unknown_fields=True):
    status: str | None = None
    cursor: Annotated[int, Meta(ge=1, le=_LAST_NUMBER)] | None = None
    limit: Limit = 100


class DeliveryView(Json, kw_only=True):
    event_id: str
    status: DeliveryStatus
    attempts: int
    last_attempt_at: datetime | None = None
    last_result: str | None = None
    next_attempt_at: datetime | None = None
    event: dict[str, Any]


class DeliveryPage(Json):
    items: list[DeliveryView]
    next_cursor: str | None


class Replayed(Json):
    replayed: int
    # Whether another call may find more.
    more: bool


def serve_webhooks(routes: Routes, prefix: str, reading: Access, writing: Access) -> None:
    every, one = f"{prefix}/webhooks", f"{prefix}/webhooks/{{endpointId}}"
    routes("POST", every, writing, status=201, body=NewEndpoint, refusals=(409,))(add_endpoint)
    routes("GET", every, reading)(list_endpoints)
    routes("GET", one, reading)(show_endpoint)
    routes("PATCH", one, writing, body=EndpointChange)(change_endpoint)
    routes("DELETE", one, writing)(remove_endpoint)
    routes("POST", f"{one}/secret", writing)(rotate_secret)
    routes("GET", f"{one}/deliveries", reading, query=DeliveryQuery)(list_deliveries)
    for path, replay in ((f"{one}/deliveries/{{eventId}}", replay_one), (one, replay_failed)):
        routes("POST", f"{path}/replay", writing, status=202, refusals=(409,))(replay)


async def add_endpoint(call: ApiRequest) -> EndpointView:
    """Registers a webhook endpoint. This reply is the only time that its secret is shown."""
    new = await call.body(NewEndpoint)
    endpoint = Endpoint(
        id=f"whe_{secrets.token_hex(12)}",
        merchant_id=await _merchant_id(call),
        url=checked_url(new.url, call.gateway.settings.webhooks),
        types=_types(new.types or list(EventType)),
        secret=_new_secret(),
        created_at=call.gateway.clock(),
    )
    async with call.gateway.database.transaction() as connection:
        await merchants.get(connection, endpoint.merchant_id, lock=True)
        if len(await endpoints.of_merchants(connection, [endpoint.merchant_id])) >= MAX_ENDPOINTS:
            raise ApiError(409, "too_many_endpoints", f"a merchant has at most {MAX_ENDPOINTS}")
        await endpoints.save(connection, endpoint)
        await _journal(call, connection, endpoint, "webhook_added")
    return replace(_view(endpoint), secret=endpoint.secret)


async def list_endpoints(call: ApiRequest) -> EndpointList:
    """The merchant's webhook endpoints."""
    found = await endpoints.of_merchants(call.gateway.database, [await _merchant_id(call)])
    return EndpointList(items=[_view(endpoint) for endpoint in found])


async def show_endpoint(call: ApiRequest) -> EndpointView:
    """One webhook endpoint."""
    return _view(await _named(call))


async def change_endpoint(call: ApiRequest) -> EndpointView:
    """Changes an endpoint's URL or event types, or turns it off or on."""
    change = await call.body(EndpointChange)
    checks: dict[str, Callable[[Any], object]] = {
        "url": lambda url: checked_url(url, call.gateway.settings.webhooks),
        "types": _types,
        "enabled": bool,
    }
    given = msgspec.structs.asdict(change)
    changes = {name: checks[name](value) for name, value in given.items() if value is not UNSET}
    if not changes:
        raise bad_request(f"expected at least one of {', '.join(checks)}")
    async with _changing(call, "webhook_changed") as (connection, endpoint):
        await endpoints.save(connection, endpoint := replace(endpoint, **changes))
    return _view(endpoint)


async def remove_endpoint(call: ApiRequest) -> EndpointView:
    """Removes an endpoint. What was still pending for it is not sent."""
    async with _changing(call, "webhook_removed") as (connection, endpoint):
        await endpoints.remove(connection, endpoint.id)
    return _view(replace(endpoint, enabled=False))


async def rotate_secret(call: ApiRequest) -> EndpointView:
    """Makes a new secret, and shows it once. The old one signs beside it for 24 hours."""
    async with _changing(call, "webhook_secret_rotated") as (connection, endpoint):
        until = call.gateway.clock() + OLD_SECRET_SIGNS_FOR
        endpoint = replace(
            endpoint, secret=_new_secret(), old_secret=endpoint.secret, old_secret_until=until
        )
        await endpoints.save(connection, endpoint)
    return replace(_view(endpoint), secret=endpoint.secret)


async def list_deliveries(call: ApiRequest) -> DeliveryPage:
    """An endpoint's events, newest first, and how the sending of each went."""
    query, endpoint = call.query(DeliveryQuery), await _named(call)
    statuses = [s for s in DeliveryStatus if s == (query.status or s).lower()]
    if not statuses:
        raise bad_request(f"status: expected one of {', '.join(DeliveryStatus)}")
    found = await deliveries.page(
        call.gateway.database, endpoint.id, statuses, query.cursor or _LAST_NUMBER, query.limit + 1
    )
    return DeliveryPage(
        items=[_delivery_view(delivery) for delivery in found[: query.limit]],
        next_cursor=str(found[-2].number) if len(found) > query.limit else None,
    )


async def replay_one(call: ApiRequest) -> Replayed:
    """Sends an event again, under the same id and with fresh attempts."""
    endpoint, event_id = await _enabled(call), call.path("eventId").strip().lower()
    if not await deliveries.replay(
        call.gateway.database, endpoint.id, event_id, call.gateway.clock()
    ):
        raise not_found("event")
    return Replayed(replayed=1, more=False)


async def replay_failed(call: ApiRequest) -> Replayed:
    """Sends again the events whose attempts ran out, up to 10,000 a call."""
    endpoint, gateway = await _enabled(call), call.gateway
    count = await deliveries.replay_failed(
        gateway.database, endpoint.id, gateway.clock(), MAX_REPLAYED
    )
    return Replayed(replayed=count, more=count == MAX_REPLAYED)


def checked_url(text: str, settings: Webhooks) -> str:
    """Spares the merchant a URL that can never work. Names are judged when they are used."""
    text = text.strip()
    try:
        url = URL(text)
        host = url.host or ""
    except ValueError:
        url, host = URL(), ""
    if url.scheme not in ("http", "https") or not host or " " in text or not text.isprintable():
        raise bad_request("url: expected an https:// or http:// URL")
    if url.user or url.password:
        raise bad_request("url: expected no user or password; the signature shows who is calling")
    try:
        ip_address(host)
    except ValueError:
        return str(url)
    if not settings.may_reach(host):
        raise bad_request("url: the address is not public, and the operator has not allowed it")
    return str(url)


async def _merchant_id(call: ApiRequest) -> str:
    return (call.authenticated or await call.gateway.merchants.get(call.path("merchantId"))).id


async def _named(call: ApiRequest) -> Endpoint:
    id = call.path("endpointId").strip().lower()
    if endpoint := await endpoints.get(call.gateway.database, await _merchant_id(call), id):
        return endpoint
    raise not_found("endpoint")


async def _enabled(call: ApiRequest) -> Endpoint:
    if not (endpoint := await _named(call)).enabled:
        raise ApiError(409, "endpoint_disabled", "enable the endpoint first")
    return endpoint


@asynccontextmanager
async def _changing(call: ApiRequest, event: str) -> AsyncIterator[tuple[Connection, Endpoint]]:
    seen = await _named(call)
    async with call.gateway.database.transaction() as connection:
        endpoint = await endpoints.get(connection, seen.merchant_id, seen.id, lock=True)
        if endpoint is None:
            raise not_found("endpoint")
        yield connection, endpoint
        await _journal(call, connection, endpoint, event)


async def _journal(
    call: ApiRequest, connection: Connection, endpoint: Endpoint, event: str
) -> None:
    entry = Entry(
        saga_id=endpoint.merchant_id,
        at=call.gateway.clock(),
        event=event,
        detail=endpoint.id,
        sender=call.sender,
    )
    await sagas.write_journal(connection, [entry])


def _types(names: list[str]) -> list[EventType]:
    wanted = {name.strip().lower() for name in names}
    if not wanted <= set(EventType):
        raise bad_request(f"types: expected some of {', '.join(EventType)}")
    return [kind for kind in EventType if kind in wanted]


def _new_secret() -> str:
    return f"whsec_{b64encode(secrets.token_bytes(32)).decode()}"


def _view(endpoint: Endpoint) -> EndpointView:
    return EndpointView(
        endpoint_id=endpoint.id,
        url=endpoint.url,
        types=endpoint.types,
        enabled=endpoint.enabled,
        created_at=endpoint.created_at,
    )


def _delivery_view(delivery: WebhookDelivery) -> DeliveryView:
    return DeliveryView(
        event_id=delivery.event_id,
        status=delivery.status,
        attempts=delivery.attempts,
        last_attempt_at=delivery.attempted_at,
        last_result=delivery.result or None,
        next_attempt_at=delivery.due_at,
        event=msgspec.json.decode(delivery.body),
    )
