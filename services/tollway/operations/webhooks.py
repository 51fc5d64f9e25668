"""A merchant's webhook endpoints and deliveries."""

import secrets
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from hashlib import sha256
from ipaddress import ip_address
from typing import Annotated, Any, Final

import msgspec
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace
from yarl import URL

from tollway.clock import Clock
from tollway.config.keyring import Keyring
from tollway.config.webhooks import Webhooks
from tollway.operations import journal, wallet_notices
from tollway.operations.errors import ApiError, bad_request, not_found
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant
from tollway.operations.paging import Limit, split_page
from tollway.operations.parsing import changed_fields
from tollway.saga.changes import EventType
from tollway.saga.merchants import Merchant
from tollway.store import deliveries, endpoints, merchants
from tollway.store.database import Connection, Database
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


class Endpoints:
    """One merchant's webhook endpoints, as `sender` reads and changes them. Raises `ApiError`."""

    def __init__(
        self,
        settings: Webhooks,
        database: Database,
        clock: Clock,
        owner: Merchant | str,
        sender: str,
        *,
        keeps_former: bool = False,
        keyring: Keyring | None = None,
    ) -> None:
        self._settings = settings
        self._keyring = keyring or Keyring(settings.encryption_keys)
        self._database = database
        self._clock = clock
        # The merchant, or an id that has yet to be looked up.
        self._owner = owner
        self._sender = sender
        # Whether an endpoint that is edited still gets wallet notices as it was.
        self._keeps_former = keeps_former

    async def add(self, new: NewEndpoint) -> EndpointView:
        merchant_id, secret = await self._merchant_id(), _new_secret()
        types, refund_types, channel_types = _types(new.types or list(EventType))
        endpoint = Endpoint(
            id=f"whe_{secrets.token_hex(12)}",
            merchant_id=merchant_id,
            url=checked_url(new.url, self._settings),
            types=types,
            refund_types=refund_types,
            channel_types=channel_types,
            secret=self._keyring.encrypt(secret, merchant_id),
            created_at=self._clock(),
        )
        async with self._database.transaction() as connection:
            await merchants.get(connection, endpoint.merchant_id, lock=True)
            existing = await endpoints.of_merchants(connection, [endpoint.merchant_id])
            if len(existing) >= MAX_ENDPOINTS:
                raise ApiError(409, "too_many_endpoints", f"a merchant has at most {MAX_ENDPOINTS}")
            await endpoints.save(connection, endpoint)
            await self._journal(connection, endpoint, "webhook_added", None, _details(endpoint))
        return replace(_view(endpoint), secret=secret)

    async def list_all(self) -> EndpointList:
        found = await endpoints.of_merchants(self._database, [await self._merchant_id()])
        return EndpointList(items=[_view(endpoint) for endpoint in found])

    async def show(self, id: str) -> EndpointView:
        return _view(await self._find(id))

    async def change(self, id: str, change: EndpointChange) -> EndpointView:
        changes = changed_fields(change)
        if change.url is not UNSET:
            changes["url"] = checked_url(change.url, self._settings)
        if change.types is not UNSET:
            columns = ("types", "refund_types", "channel_types")
            changes.update(zip(columns, _types(change.types), strict=True))
        async with self._changing(id, "webhook_changed") as (connection, endpoint):
            await endpoints.save(connection, endpoint := replace(endpoint, **changes))
        return _view(endpoint)

    async def remove(self, id: str) -> EndpointView:
        async with self._changing(id, "webhook_removed") as (connection, endpoint):
            await endpoints.remove(connection, endpoint.id)
        return _view(replace(endpoint, enabled=False))

    async def rotate_secret(self, id: str) -> EndpointView:
        async with self._changing(id, "webhook_secret_rotated") as (connection, endpoint):
            until = self._clock() + OLD_SECRET_SIGNS_FOR
            stored = self._keyring.encrypt(secret := _new_secret(), endpoint.merchant_id)
            endpoint = replace(
                endpoint, secret=stored, old_secret=endpoint.secret, old_secret_until=until
            )
            await endpoints.save(connection, endpoint)
        return replace(_view(endpoint), secret=secret)

    async def deliveries(self, id: str, query: DeliveryQuery) -> DeliveryPage:
        endpoint = await self._find(id)
        statuses = [s for s in DeliveryStatus if s == (query.status or s).lower()]
        if not statuses:
            raise bad_request(f"status: expected one of {', '.join(DeliveryStatus)}")
        found = await deliveries.page(
            self._database, endpoint.id, statuses, query.cursor or _LAST_NUMBER, query.limit + 1
        )
        page, cursor = split_page(found, query.limit, lambda last: str(last.number))
        return DeliveryPage(items=list(map(_delivery_view, page)), next_cursor=cursor)

    async def replay_one(self, id: str, event_id: str) -> Replayed:
        endpoint, event_id = await self._find_enabled(id), event_id.strip().lower()
        async with self._database.transaction() as connection:
            if not await deliveries.replay(connection, endpoint.id, event_id, self._clock()):
                raise not_found("event")
            after = {"eventId": event_id, "status": DeliveryStatus.PENDING}
            await self._journal(connection, endpoint, "webhook_replayed", None, after)
        return Replayed(replayed=1, more=False)

    async def replay_failed(self, id: str) -> Replayed:
        endpoint, now = await self._find_enabled(id), self._clock()
        async with self._database.transaction() as connection:
            count = await deliveries.replay_failed(connection, endpoint.id, now, MAX_REPLAYED)
            before = {"events": count, "status": DeliveryStatus.FAILED}
            after = before | {"status": DeliveryStatus.PENDING}
            await self._journal(connection, endpoint, "webhook_replayed", before, after)
        return Replayed(replayed=count, more=count == MAX_REPLAYED)

    async def _merchant_id(self) -> str:
        if isinstance(self._owner, Merchant):
            return self._owner.id
        return (await find_merchant(self._database, self._owner)).id

    async def _find(self, id: str) -> Endpoint:
        found = await endpoints.get(self._database, await self._merchant_id(), id.strip().lower())
        if found is None:
            raise not_found("endpoint")
        return found

    async def _find_enabled(self, id: str) -> Endpoint:
        if not (endpoint := await self._find(id)).enabled:
            raise ApiError(409, "endpoint_disabled", "enable the endpoint first")
        return endpoint

    @asynccontextmanager
    async def _changing(self, id: str, event: str) -> AsyncIterator[tuple[Connection, Endpoint]]:
        """Locks the endpoint in a transaction, which journals `event` before it commits."""
        seen = await self._find(id)
        async with self._database.transaction() as connection:
            # A change of wallet is asked for under this lock, so its notice misses no version.
            await merchants.get(connection, seen.merchant_id, lock=True)
            endpoint = await endpoints.get(connection, seen.merchant_id, seen.id, lock=True)
            if endpoint is None:
                raise not_found("endpoint")
            if self._keeps_former:
                await wallet_notices.keep_informed(connection, endpoint, self._clock())
            yield connection, endpoint
            changed = await endpoints.get(connection, seen.merchant_id, seen.id)
            after = changed and _details(changed)
            await self._journal(connection, endpoint, event, _details(endpoint), after)

    async def _journal(
        self, connection: Connection, endpoint: Endpoint, event: str, before: object, after: object
    ) -> None:
        subject, sender, now = endpoint.merchant_id, self._sender, self._clock()
        await journal.record(
            connection, subject, event, sender, now, endpoint.id, before=before, after=after
        )


def checked_url(text: str, settings: Webhooks) -> str:
    """Returns the URL, or raises `ApiError` if it can never work. Host names are checked later."""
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


def _types(names: list[str]) -> tuple[list[EventType], list[EventType], list[EventType]]:
    """Returns an endpoint's `types`, `refund_types` and `channel_types`."""
    wanted = {name.strip().lower() for name in names}
    if not wanted <= set(EventType):
        raise bad_request(f"types: expected some of {', '.join(EventType)}")
    kinds = [kind for kind in EventType if kind in wanted]
    return (
        [kind for kind in kinds if not (kind.is_of_refund or kind.is_of_channel)],
        [kind for kind in kinds if kind.is_of_refund],
        [kind for kind in kinds if kind.is_of_channel],
    )


def _new_secret() -> str:
    return f"whsec_{b64encode(secrets.token_bytes(32)).decode()}"


def _details(endpoint: Endpoint) -> dict[str, object]:
    """For the journal. A URL's path or query may be a secret, so only a digest of it is kept."""
    return {
        "origin": str(URL(endpoint.url).origin()),
        "urlDigest": sha256(endpoint.url.encode()).hexdigest()[:8],
        "types": endpoint.all_types,
        "enabled": endpoint.enabled,
        "oldSecretUntil": endpoint.old_secret_until,
    }


def _view(endpoint: Endpoint) -> EndpointView:
    return EndpointView(
        endpoint_id=endpoint.id,
        url=endpoint.url,
        types=endpoint.all_types,
        enabled=endpoint.enabled,
        created_at=endpoint.created_at,
    )


def _delivery_view(delivery: WebhookDelivery) -> DeliveryView:
    event = msgspec.json.decode(delivery.body)
    # A read-only token can list deliveries, and must not come by the means to cancel a change.
    event["data"].pop("cancelToken", None)
    return DeliveryView(
        event_id=delivery.event_id,
        status=delivery.status,
        attempts=delivery.attempts,
        last_attempt_at=delivery.attempted_at,
        last_result=delivery.result or None,
        next_attempt_at=delivery.due_at,
        event=event,
    )
