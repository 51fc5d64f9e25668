"""x402's Bazaar extension: what a payment says about the resource that it pays for.

A version 2 declaration passes through the buyer's hands, so nothing in it is trusted.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from time import thread_time
from typing import Any, Final
from urllib.parse import unquote, urlsplit, urlunsplit

import msgspec
from jsonschema import Draft202012Validator, validators
from msgspec.structs import replace

from tollway.chains.ports import UPTO
from tollway.gateway.protocols.x402 import PaymentRequest, Requirements, terms_of

MAX_DECLARATION_BYTES: Final = 32 * 1024
MAX_URL_CHARACTERS: Final = 2048
MAX_SCHEMA_CPU_SECONDS: Final = 0.1
# Python's recursion limit is no bound: a library can raise it past what the stack holds.
MAX_SCHEMA_DEPTH: Final = 200
MAX_TAGS: Final = 5

# A service's name or a tag: up to 32 printable ASCII characters.
_LABEL: Final = re.compile(r"[ -~]{1,32}")
# One use of these can run for ever without coming back to look at the clock.
_UNCHECKED: Final = ("pattern", "uniqueItems", "unevaluatedItems", "unevaluatedProperties")
# A keyless merchant's id is all that guards its URL, and an order is one buyer's.
_PRIVATE_EXTRA: Final = ("merchantId", "externalId")
_ROUTE_TEMPLATE: Final = re.compile(r"/[\w/:.~%-]{1,512}", re.ASCII)


class Rejected(Exception):
    """Why a resource is not listed. It does not affect the payment."""


class Declaration(msgspec.Struct, frozen=True, kw_only=True):
    # The same for every payment for one resource.
    key: str
    # The catalogue's item, less what it accepts.
    listing: dict[str, Any]
    network: str
    terms: dict[str, Any]

    @property
    def words(self) -> str:
        """The resource's address, description, name and tags, as one text to search."""
        texts = (self.listing.get(name) for name in ("resource", "description", "serviceName"))
        return " ".join([*filter(None, texts), *self.listing.get("tags", ())]).casefold()


def is_declared(request: PaymentRequest) -> bool:
    return _bazaar(request) is not None or _v1_input(request).get("discoverable", False) is True


def declaration_of(request: PaymentRequest, network: str) -> Declaration:
    """Returns the resource that a request declares, if `is_declared`. Raises `Rejected`."""
    required = request.payment_requirements
    terms = {
        "scheme": required.scheme.strip().lower(),
        "network": required.network.strip(),
        "asset": required.asset.strip(),
        "payTo": required.pay_to.strip(),
        "maxTimeoutSeconds": required.max_timeout_seconds,
        "extra": {k: v for k, v in (required.extra or {}).items() if k not in _PRIVATE_EXTRA},
    }
    amount = str(terms_of(_as_asked(request)).amount)
    if (bazaar := _bazaar(request)) is not None:
        about, given = _object(request.payment_payload.resource), _object(bazaar)
        input = _object(_object(given.get("info")).get("input"))
        url = _address(about.get("url"), given.get("routeTemplate"))
        extension = {"info": given.get("info"), "schema": given.get("schema")}
        listing = {"x402Version": 2, "extensions": {"bazaar": extension}, **_labels(about)}
        terms["amount"] = amount
    else:
        input, url = _v1_input(request), _address(required.resource, None)
        labels = _labels({"description": required.description, "mimeType": required.mime_type})
        listing = {"x402Version": 1, **labels}
        terms |= {"maxAmountRequired": amount, "resource": url, "description": "", "mimeType": ""}
        terms |= labels | {"outputSchema": required.output_schema}
    if input.get("type") not in ("http", "mcp"):
        raise Rejected('input.type must be "http" or "mcp"')
    listing |= {"resource": url, "type": input["type"]}

    encoded = msgspec.json.encode([listing, terms])
    if len(encoded) > MAX_DECLARATION_BYTES:
        raise Rejected(f"the declaration is over {MAX_DECLARATION_BYTES} bytes")
    if rb"\u0000" in encoded:
        raise Rejected("the declaration holds a NUL")
    # Earlier versions of the extension call it `tool`.
    tool = input.get("toolName", input.get("tool"))
    identity = [url, input.get("method"), tool, listing["x402Version"]]
    key = sha256(msgspec.json.encode(identity)).hexdigest()[:32]
    return Declaration(key=key, listing=listing, network=network, terms=terms)


def check_schema(declaration: Declaration) -> None:
    """Raises `Rejected` unless `info` meets `schema`. It can be slow, so run it in a thread."""
    if (bazaar := declaration.listing.get("extensions", {}).get("bazaar")) is None:
        return
    if not isinstance(bazaar["schema"], dict):
        raise Rejected("schema must be an object")
    deadline = thread_time() + MAX_SCHEMA_CPU_SECONDS
    depth = 0

    def bounded(check: Callable[..., Any]) -> Callable[..., Iterator[Any]]:
        def run(*arguments: Any) -> Iterator[Any]:
            nonlocal depth
            if thread_time() > deadline:
                raise Rejected("the schema takes too long to check")
            if depth >= MAX_SCHEMA_DEPTH:
                raise Rejected(f"the schema nests more than {MAX_SCHEMA_DEPTH} keywords deep")
            depth += 1
            try:
                yield from check(*arguments) or ()
            finally:
                depth -= 1

        return run

    keywords = {name: bounded(check) for name, check in Draft202012Validator.VALIDATORS.items()}
    keywords |= dict.fromkeys(_UNCHECKED, lambda *_: iter(()))
    validator = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    try:
        error = next(validator(_contained(bazaar["schema"])).iter_errors(bazaar["info"]), None)
    except Rejected:
        raise
    except Exception as fault:  # jsonschema has no one type for a schema that makes no sense.
        raise Rejected("the schema is not a usable JSON Schema") from fault
    if error is not None:
        raise Rejected(f"info does not meet the schema at {error.json_path[:200]}")


def _contained(node: Any) -> Any:
    """Returns the schema with no way to another document, or to a dialect with no time limit."""
    if isinstance(node, list):
        return [_contained(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "patternProperties" in node:
        raise Rejected("patternProperties is not supported")
    for name in ("$ref", "$dynamicRef"):
        if name in node and not (isinstance(node[name], str) and node[name].startswith("#")):
            raise Rejected("the schema may refer only to itself")
    return {name: _contained(v) for name, v in node.items() if name not in ("$schema", "$id")}


def _address(url: object, template: object) -> str:
    """Returns the resource's URL without its query and password, which belong to one buyer."""
    if isinstance(url, str) and len(url) <= MAX_URL_CHARACTERS and url.strip().isprintable():
        with suppress(ValueError):
            parts = urlsplit(url.strip())
            if parts.scheme in ("http", "https", "mcp") and parts.hostname:
                path = template if isinstance(template, str) and _is_route(template) else parts.path
                return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], path, "", ""))
    raise Rejected("the resource needs an http, https or mcp URL")


def _is_route(template: str) -> bool:
    plain = unquote(template)
    return bool(_ROUTE_TEMPLATE.fullmatch(template)) and not re.search(r"\.\.|://|%", plain)


def _labels(about: dict[str, Any]) -> dict[str, Any]:
    """Returns what describes a resource. A name or tag that the extension forbids is dropped."""
    names = ("description", "mimeType")
    labels: dict[str, Any] = {n: about[n] for n in names if isinstance(about.get(n), str)}
    if _is_label(name := about.get("serviceName")):
        labels["serviceName"] = name
    tags: dict[str, str] = {}
    for tag in given if isinstance(given := about.get("tags"), list) else ():
        if len(tags) < MAX_TAGS and _is_label(tag):
            tags.setdefault(tag.lower(), tag)
    return labels | ({"tags": list(tags.values())} if tags else {})


def _is_label(value: object) -> bool:
    return isinstance(value, str) and bool(_LABEL.fullmatch(value))


def _bazaar(request: PaymentRequest) -> object:
    return _object(request.payment_payload.extensions).get("bazaar")


def _v1_input(request: PaymentRequest) -> dict[str, Any]:
    return _object(_object(request.payment_requirements.output_schema).get("input"))


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_asked(request: PaymentRequest) -> Requirements:
    """Under `upto` the price is the maximum that the buyer signed, and not this sale's charge."""
    required = request.payment_requirements
    if required.scheme.strip().lower() != UPTO:
        return required
    signed = _object(request.payment_payload.payload.get("permit2Authorization"))
    return replace(required, amount=_object(signed.get("permitted")).get("amount"))
