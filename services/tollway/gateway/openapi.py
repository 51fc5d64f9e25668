"""The OpenAPI document of a listener, made from its routes."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, Final, get_type_hints

import msgspec

from tollway.gateway.http import Access, Problem, Route

_REFERENCE: Final = "#/components/schemas/{name}"
_SECURITY: Final[dict[Access, list[dict[str, list[str]]]]] = {
    Access.PUBLIC: [],
    Access.FACILITATOR: [{"merchantKey": []}],
    Access.MERCHANT: [{"merchantKey": []}],
    Access.ADMIN_READ: [{"adminToken": []}],
    Access.ADMIN_WRITE: [{"adminToken": []}],
}


def document(title: str, routes: Sequence[Route]) -> dict[str, Any]:
    replies = [get_type_hints(route.handler)["return"] for route in routes]
    types = list(dict.fromkeys([Problem, *replies, *(r.body for r in routes if r.body)]))
    references, components = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    schemas = dict(zip(types, references, strict=True))

    paths: dict[str, dict[str, Any]] = {}
    for route, reply in zip(routes, replies, strict=True):
        operation: dict[str, Any] = {
            "summary": inspect.getdoc(route.handler),
            "security": _SECURITY[route.access],
            "parameters": _parameters(route),
            "responses": {
                str(route.status): {"description": "Done", **_json(schemas[reply])},
                "default": {"description": "Refused", **_json(schemas[Problem])},
            },
        }
        if route.body:
            operation["requestBody"] = {"required": True, **_json(schemas[route.body])}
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


def _parameters(route: Route) -> list[dict[str, Any]]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    for field in msgspec.structs.fields(route.query) if route.query else ():
        schema = msgspec.json.schema(field.type)
        if "anyOf" in schema:  # Optional: a query has no null.
            schema = schema["anyOf"][0]
        parameters.append(
            {"name": field.encode_name, "in": "query", "required": field.required, "schema": schema}
        )
    return parameters


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
