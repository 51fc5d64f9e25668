"""The OpenAPI document of a listener, made from its routes."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from types import NoneType, UnionType
from typing import Any, Final, get_args, get_type_hints

import msgspec
from aiohttp import web

from tollway.gateway.protocols import idempotency, x402
from tollway.gateway.web.http import Access, ApiRoute
from tollway.operations.errors import Problem

Schemas = Mapping[Any, dict[str, Any]]

_REFERENCE: Final = "#/components/schemas/{name}"
_SECURITY: Final[dict[Access, list[dict[str, list[str]]]]] = {
    Access.PUBLIC: [],
    Access.FACILITATOR: [{"merchantKey": []}],
    Access.MERCHANT: [{"merchantKey": []}],
    Access.ADMIN_READ: [{"adminToken": []}],
    Access.ADMIN_WRITE: [{"adminToken": []}],
}
# What each status means, and the header that comes with it.
_REFUSALS: Final[dict[int, tuple[str, tuple[str, ...]]]] = {
    400: ("The URL or the body is malformed", ()),
    401: ("The key or token is missing or wrong", ("WWW-Authenticate",)),
    402: ("A payment is required", ("WWW-Authenticate",)),
    403: ("The caller may not do this", ()),
    404: ("There is no such thing", ()),
    408: ("The body came too slowly", ()),
    409: ("It cannot apply to things as they are", ()),
    413: ("The body is too large", ()),
    429: ("Over the request rate", ("Retry-After",)),
    503: ("Not now: repeat the same request", ("Retry-After",)),
}
_X402_REFUSALS: Final = {402: ("A payment is required", (x402.REQUIRED_HEADER,))}
# The one header that a success echoes from its request.
_IDEMPOTENCY_KEY: Final = {
    "name": idempotency.HEADER,
    "in": "header",
    "required": False,
    "description": "The seller's own name for one request, never taken from the buyer. "
    "The same merchant, payment and key get the same success again.",
    "schema": {"type": "string", "maxLength": idempotency.MAX_KEY_LENGTH},
}


def document(title: str, routes: Sequence[ApiRoute]) -> dict[str, Any]:
    types = list(dict.fromkeys([Problem, *(kind for route in routes for kind in _types(route))]))
    references, components = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    schemas = dict(zip(types, references, strict=True))

    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        operation: dict[str, Any] = {
            "summary": inspect.getdoc(route.handler),
            "security": _security(route),
            "parameters": _parameters(route, schemas),
            "responses": {str(route.status): _success(route, schemas), **_refusals(route, schemas)},
        }
        if route.body:
            operation["requestBody"] = {
                "required": any(field.required for field in msgspec.structs.fields(route.body)),
                "content": {"application/json": {"schema": schemas[route.body]}},
            }
        paths.setdefault(route.path, {})[route.method.lower()] = operation

    schemes = {name for route in routes for entry in _SECURITY[route.access] for name in entry}
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": version("tollway")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {
                name: {"type": "http", "scheme": "bearer"} for name in sorted(schemes)
            },
        },
    }


def _security(route: ApiRoute) -> list[dict[str, list[str]]]:
    return [{"merchantKey": [route.scope]}] if route.scope else _SECURITY[route.access]


def _types(route: ApiRoute) -> list[Any]:
    replies = [kind for kind in _replies(route) if not _is_raw(kind)]
    return [*replies, *filter(None, (route.body, route.problem)), *_query(route).values()]


def _replies(route: ApiRoute) -> tuple[Any, ...]:
    reply = get_type_hints(route.handler)["return"]
    return get_args(reply) if isinstance(reply, UnionType) else (reply,)


def _is_raw(kind: Any) -> bool:
    return inspect.isclass(kind) and issubclass(kind, web.StreamResponse)


def _query(route: ApiRoute) -> dict[tuple[str, bool], Any]:
    """Returns each query parameter's type, without None, by its name and whether it is required."""
    fields = msgspec.structs.fields(route.query) if route.query else ()
    return {
        (f.encode_name, f.required): get_args(f.type)[0] if NoneType in get_args(f.type) else f.type
        for f in fields
    }


def _parameters(route: ApiRoute, schemas: Schemas) -> list[dict[str, Any]]:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    in_headers: list[dict[str, Any]] = [
        {"name": name, "in": "header", "description": meaning, "schema": {"type": "string"}}
        for name, meaning in route.reads
    ]
    if idempotency.HEADER in route.headers:
        in_headers.append(_IDEMPOTENCY_KEY)
    in_query = [
        {"name": name, "in": "query", "required": required, "schema": schemas[kind]}
        for (name, required), kind in _query(route).items()
    ]
    return [*in_path, *in_headers, *in_query]


def _success(route: ApiRoute, schemas: Schemas) -> dict[str, Any]:
    content = {}
    if bodies := [schemas[kind] for kind in _replies(route) if not _is_raw(kind)]:
        content["application/json"] = {"schema": {"anyOf": bodies} if bodies[1:] else bodies[0]}
    headers = route.headers
    if any(map(_is_raw, _replies(route))) and not route.problem:
        content.setdefault(route.media, {"schema": {"type": "string"}})
        headers += ("Content-Disposition",) * (route.media == "text/csv")
    return _response("Done", content, headers)


def _refusals(route: ApiRoute, schemas: Schemas) -> dict[str, Any]:
    statuses = {400, 503, *route.refusals}
    for applies, more in (
        (route.access is not Access.PUBLIC, {401}),
        (route.access is Access.ADMIN_WRITE or route.scope, {403}),
        (route.access is Access.MERCHANT, {429}),
        ("{" in route.path, {404}),
        (route.status == 202, {409}),
        (route.body, {408, 413}),
    ):
        statuses |= more if applies else set()
    content = {"application/json": {"schema": schemas[Problem]}}
    if route.problem:
        content["application/problem+json"] = {"schema": schemas[route.problem]}
    # Only MPP's routes have a problem of their own.
    refusals = _REFUSALS if route.problem else _REFUSALS | _X402_REFUSALS
    return {
        str(status): _response(meaning, content, headers)
        for status, (meaning, headers) in refusals.items()
        if status in statuses
    }


def _response(meaning: str, content: object, headers: Iterable[str]) -> dict[str, Any]:
    described = {name: {"schema": {"type": "string"}} for name in headers}
    return {
        "description": meaning,
        "content": content,
        **({"headers": described} if headers else {}),
    }
