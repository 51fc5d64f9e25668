"""Routes as data: one table serves requests, checks access and becomes the OpenAPI document."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any, Final, TypeVar

import msgspec
from aiohttp import web

from tollway.loops import Outage, log_failure
from tollway.saga.merchants import Merchant

if TYPE_CHECKING:
    from tollway.gateway.context import Gateway

log = logging.getLogger(__name__)

# The largest body from a stock SDK, with a Bazaar declaration, is a few kilobytes.
MAX_BODY_BYTES: Final = 256 * 1024

_T = TypeVar("_T")


class Access(StrEnum):
    PUBLIC = auto()
    # As MERCHANT, and open by its URL alone to a merchant that the operator lets go without a key.
    FACILITATOR = auto()
    MERCHANT = auto()
    ADMIN_READ = auto()
    ADMIN_WRITE = auto()


class Json(msgspec.Struct, kw_only=True, rename="camel", omit_defaults=True):
    """A body. Keys are camelCase, and what is not known is left out, not null."""


class Problem(Json):
    error: str
    message: str


class ApiError(Exception):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.problem = Problem(error=code, message=message)
        self.headers = headers


def bad_request(message: str) -> ApiError:
    return ApiError(400, "bad_request", message)


def not_found(what: str) -> ApiError:
    return ApiError(404, "not_found", f"no such {what}")


def busy(code: str, message: str) -> ApiError:
    return ApiError(503, code, message, {"Retry-After": "1"})


@dataclass(frozen=True)
class Call:
    gateway: "Gateway"
    request: web.Request
    # Who is calling, as the journal will name them.
    sender: str = ""
    authenticated: Merchant | None = None

    @property
    def merchant(self) -> Merchant:
        if self.authenticated is None:
            raise LookupError("this route has no merchant")
        return self.authenticated

    def path(self, name: str) -> str:
        return self.request.match_info[name]

    async def body(self, kind: type[_T]) -> _T:
        try:
            return msgspec.json.decode(await self.request.read() or b"{}", type=kind, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise bad_request(str(error)) from None

    def query(self, kind: type[_T]) -> _T:
        given = {name: value.strip() for name, value in self.request.query.items() if value.strip()}
        try:
            return msgspec.convert(given, kind, strict=False)
        except msgspec.ValidationError as error:
            raise bad_request(str(error)) from None


Handler = Callable[[Call], Awaitable[Any]]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    access: Access
    # Its docstring describes the route, and its return annotation is the reply.
    handler: Handler
    status: int = 200
    body: Any = None
    query: Any = None


@dataclass
class Routes:
    """Each module in `routes` has one, for the "seller" or the "admin" listener."""

    listener: str
    table: list[Route] = field(default_factory=list)

    def __call__(
        self, method: str, path: str, access: Access, **details: Any
    ) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.table.append(Route(method, path, access, handler, **details))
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
    routes: list[Route], admit: Callable[[Route, web.Request], Awaitable[Call]]
) -> web.Application:
    def serve(route: Route) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            if not all(text.isprintable() for text in (request.path, *request.query.values())):
                raise bad_request("the URL holds a control character")
            reply = await route.handler(await admit(route, request))
            return (
                reply if isinstance(reply, web.StreamResponse) else json_reply(reply, route.status)
            )

        return handle

    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_problems_as_json])
    for route in routes:
        app.router.add_route(route.method, route.path, serve(route))
    return app


@web.middleware
async def _problems_as_json(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as refused:
        error = refused
    except web.HTTPClientError as refused:
        allow = {"Allow": refused.headers["Allow"]} if "Allow" in refused.headers else None
        code = refused.reason.lower().replace(" ", "_")
        error = ApiError(refused.status, code, refused.text or refused.reason, allow)
    except (web.RequestPayloadError, ConnectionError):
        error = bad_request("the body could not be read")
    except Outage as outage:
        log_failure(request.path, outage)
        error = busy("unavailable", "something that the gateway needs is away; try again")
    except Exception as fault:
        log_failure(request.path, fault)
        error = ApiError(500, "internal_error", "the gateway's log has the cause")
    return json_reply(error.problem, error.status, error.headers)
