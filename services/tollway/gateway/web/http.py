"""Routes as data: one table serves requests, checks access and becomes the OpenAPI document."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import partial
from typing import Any, Final, Protocol
from urllib.parse import quote

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import Counter

from tollway.config.limits import Limits
from tollway.gateway.web import fields
from tollway.gateway.web.shares import HELD_PER_FREE, Shares
from tollway.loops import Outage, log_failure
from tollway.operations.errors import ApiError, bad_request, busy
from tollway.operations.scopes import Scope
from tollway.runtime.framing import MAX_BODY_BYTES

log = logging.getLogger(__name__)

# Each such part of a request counts as one more against `maxRequests`, to bound memory.
BYTES_PER_PLACE: Final = 16 * 1024
# Above the share of new payments, so that a merchant who has used that up can still repeat one.
REQUESTS_HELD_PER_FREE: Final = 2 * HELD_PER_FREE + 1

# For the replies that are no JSON of ours, and so cannot hold `ignoredFields`.
IGNORED_HEADER: Final = "Ignored-Fields"

# A merchant's routes are served at the root, and at its own URL.
MERCHANT_PREFIXES: Final = ("", "/m/{merchantId}")

TURNED_AWAY: Final = Counter("tollway_requests_turned_away", "Replies of 429 and 503", ["reason"])


class Access(StrEnum):
    PUBLIC = auto()
    # As MERCHANT, and open by its URL alone to a merchant that the operator lets go without a key.
    FACILITATOR = auto()
    MERCHANT = auto()
    ADMIN_READ = auto()
    ADMIN_WRITE = auto()


class Admitted(Protocol):
    """A request whose caller may use its route. The route's handler receives it."""

    @property
    def sender(self) -> str:
        """The merchant or admin. It is empty for strangers, who all have one share."""

    @property
    def reply_headers(self) -> dict[str, str]: ...


Handler = Callable[[Any], Awaitable[Any]]
Prefixes = tuple[str, ...]


@dataclass(frozen=True)
class ApiRoute:
    method: str
    path: str
    access: Access
    # Its docstring describes the route, and its return annotation is the reply.
    handler: Handler
    status: int = 200
    body: Any = None
    query: Any = None
    # The rest is for OpenAPI: statuses beyond those that access, path and body imply,
    refusals: tuple[int, ...] = ()
    # the headers of a success, and the type of a `web.Response`: `media`, or this RFC 9457 body.
    headers: tuple[str, ...] = ()
    media: str = "text/csv"
    problem: Any = None
    # What a merchant's key must have. A route that does not say takes only a full key.
    scope: Scope | None = None
    # Refuses an unknown field whatever the settings, since a misspelt one could move more money.
    strict: bool = False
    # For OpenAPI: the optional headers of a request, each with its meaning.
    reads: tuple[tuple[str, str], ...] = ()

    @property
    def is_ours(self) -> bool:
        """Whether Tollway defines the request's fields. Where x402 does, it may add more."""
        is_x402s = self.path.endswith("/supported") or "/discovery/" in self.path
        return not is_x402s and self.access is not Access.FACILITATOR


@dataclass
class Routes:
    """One module's routes, for the "seller" or the "admin" listener. Calling it adds a route."""

    listener: str
    table: list[ApiRoute] = field(default_factory=list)

    def __call__(
        self, method: str, path: str, access: Access, *, under: Prefixes = ("",), **details: Any
    ) -> Callable[[Handler], Handler]:
        """Returns a decorator that serves a handler at `path`, below each prefix in `under`."""

        def add(handler: Handler) -> Handler:
            for prefix in under:
                self.table.append(ApiRoute(method, prefix + path, access, handler, **details))
            return handler

        return add


def json_reply(
    body: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body),
        status=status,
        headers=headers,
        content_type="application/json",
    )


def application(
    routes: list[ApiRoute],
    admit: Callable[[ApiRoute, web.Request], Awaitable[Admitted]],
    limits: Limits = Limits(),  # noqa: B008 (frozen)
    *,
    refuse_unknown_fields: bool = False,
) -> web.Application:
    # Whose a request is shows only when its key has been looked up. So those count apart.
    unidentified = Shares(limits.max_requests, ratio=limits.max_requests)
    in_hand = Shares(limits.max_requests, REQUESTS_HELD_PER_FREE)

    async def handle(route: ApiRoute, request: web.Request) -> web.StreamResponse:
        values = (v for k, v in request.query.items() if not fields.is_verbatim(k, route.query))
        if not all(text.isprintable() for text in (request.path, *values)):
            raise bad_request("the URL holds a control character")
        with _place(unidentified, "", route, request):
            admitted = await admit(route, request)
        # What a buyer posts to a hosted charge is the buyer's own.
        checks_body = route.is_ours and not route.problem and request.body_exists
        if route.body or checks_body:
            # A slow body takes no place. The listener bounds those, and sheds the oldest.
            await _receive(request, limits.body_seconds)
        with _place(in_hand, admitted.sender, route, request):
            return await answer(route, request, admitted, checks_body=checks_body)

    async def answer(
        route: ApiRoute, request: web.Request, admitted: Admitted, *, checks_body: bool
    ) -> web.StreamResponse:
        headers, ignored = admitted.reply_headers, []
        if route.access is not Access.FACILITATOR:
            body = await request.read() if checks_body else b""
            strict = route.strict or (refuse_unknown_fields and route.is_ours)
            ignored = _ignored(route, request.query, body, strict=strict)
        if ignored:
            headers[IGNORED_HEADER] = ", ".join(quote(name, safe="") for name in ignored)
        reply = await route.handler(admitted)
        if isinstance(reply, web.StreamResponse):
            if ignored and not reply.prepared:
                reply.headers[IGNORED_HEADER] = headers[IGNORED_HEADER]
            return reply
        if ignored:
            reply = msgspec.to_builtins(reply) | {"ignoredFields": ignored}
        return json_reply(reply, route.status, headers)

    logging.getLogger("aiohttp.server").addFilter(_without_request_bytes)
    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_problems_as_json])
    for route in routes:
        app.router.add_route(route.method, route.path, partial(handle, route))
    return app


def _ignored(route: ApiRoute, query: Mapping[str, str], body: bytes, *, strict: bool) -> list[str]:
    """Returns the names of the unread fields. Raises `ApiError` if one cannot be ignored."""
    try:
        unread = [*fields.in_query(query, route.query), *fields.in_body(body, route.body)]
    except ValueError as error:
        raise bad_request(str(error)) from None
    for each in unread if route.is_ours else ():
        if why := fields.why_refused(each, f"{route.method} {route.path}", route.body, route.query):
            raise ApiError(400, "unsupported_field", f"{each.name}: {why}")
    names = list(dict.fromkeys(each.name for each in unread))[: fields.MAX_NAMED]
    if strict and names:
        raise ApiError(400, "unknown_field", f"this route does not know {', '.join(names)}")
    return names


def _place(
    shares: Shares, holder: str, route: ApiRoute, request: web.Request
) -> AbstractContextManager[None]:
    # A replica that is busy is not one to restart.
    if route.path in ("/healthz", "/readyz"):
        return nullcontext()
    size = len(request.raw_path) + sum(len(k) + len(v) for k, v in request.raw_headers)
    if request.body_exists:
        size += min(max(request.content.total_bytes, request.content_length or 0), MAX_BODY_BYTES)
    if not shares.has_room(holder, places := 1 + size // BYTES_PER_PLACE):
        raise busy("overloaded", "too many requests are in hand; try again")
    return shares.holding(holder, places)


async def _receive(request: web.Request, seconds: float) -> None:
    too_large = f"a body may have at most {MAX_BODY_BYTES} bytes"
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise ApiError(413, "body_too_large", too_large)
    try:
        async with nullcontext() if request.content.is_eof() else asyncio.timeout(seconds):
            await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise ApiError(413, "body_too_large", too_large) from None
    except TimeoutError:
        raise ApiError(408, "body_too_slow", f"a body must arrive within {seconds} s") from None


def _without_request_bytes(record: logging.LogRecord) -> bool:
    """Keeps out of the log the line that aiohttp could not parse, since it may hold a key."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg, record.args = "refused malformed HTTP: %s", (type(error).__name__,)
        record.exc_info = None
        # A stranger must not be able to set off the alerts on errors.
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return True


@web.middleware
async def _problems_as_json(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except Exception as failure:
        # No variable keeps the error: its traceback holds the body, and would make a cycle.
        return _problem_reply(_as_api_error(failure, request.path))


def _as_api_error(failure: Exception, path: str) -> ApiError:
    match failure:
        case ApiError():
            return failure
        case web.HTTPClientError():
            allow = {"Allow": failure.headers["Allow"]} if "Allow" in failure.headers else None
            code = failure.reason.lower().replace(" ", "_")
            return ApiError(failure.status, code, failure.text or failure.reason, allow)
        case web.RequestPayloadError() | HttpProcessingError() | ConnectionError():
            return bad_request("the body could not be read")
    log_failure(path, failure)
    if isinstance(failure, Outage | TimeoutError):
        return busy("unavailable", "something that the gateway needs is away; try again")
    return ApiError(500, "internal_error", "the gateway's log has the cause")


def _problem_reply(error: ApiError) -> web.Response:
    if error.status in (429, 503):
        TURNED_AWAY.labels(error.problem.error).inc()
    return json_reply(error.problem, error.status, error.headers)
