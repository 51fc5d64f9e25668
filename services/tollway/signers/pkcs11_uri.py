"""Reads a `pkcs11:` URI (RFC 7512). No error quotes its query, which may hold a PIN."""

import re
from collections.abc import Collection, Mapping
from typing import Final, Self
from urllib.parse import unquote, unquote_to_bytes

from msgspec import Struct

from tollway.chains.ports import Misconfigured
from tollway.config.secrets import reveal

TOKEN_ATTRIBUTES: Final = (
    *("token", "manufacturer", "model", "serial"),
    *("slot-id", "slot-description", "slot-manufacturer"),
    *("library-manufacturer", "library-description", "library-version"),
)
_PATH: Final = (*TOKEN_ATTRIBUTES, "object", "id", "type")
_QUERY: Final = ("module-path", "pin-source", "pin-value", "x-env")


class KeyUri(Struct, frozen=True, kw_only=True):
    # The URI without its query, for messages.
    name: str
    module: str
    # Those of `TOKEN_ATTRIBUTES` that it has.
    token: Mapping[str, str]
    label: str | None
    id: bytes | None
    pin_source: str | None
    pin_value: str | None
    # Many libraries find their own settings by a variable.
    environment: Mapping[str, str]

    @classmethod
    def parse(cls, reference: str) -> Self:
        before, _, after = reference.partition(":")[2].partition("?")
        path, query = _attributes(before, ";", _PATH), _attributes(after, "&", _QUERY)
        if "pin-value" in before.lower():
            raise Misconfigured("a pkcs11: URI takes a PIN only after its ?")
        name = f"pkcs11:{before}"
        if not (path.get("object") or path.get("id")):
            raise Misconfigured(f"{name}: expected object=LABEL or id=…, to name the key")
        if path.get("type", "private").lower() != "private":
            raise Misconfigured(f"{name}: expected type=private")
        if not query.get("module-path"):
            raise Misconfigured(f"{name}: expected ?module-path=, the path of the device's library")
        if ("pin-source" in query) == ("pin-value" in query):
            raise Misconfigured(f"{name}: expected one PIN, as in pin-source=file:PATH or env:NAME")
        variable, _, value = unquote(query.get("x-env", "")).partition("=")
        if "x-env" in query and not (variable.isidentifier() and value):
            raise Misconfigured(f"{name}: expected x-env=NAME=VALUE")
        return cls(
            name=name,
            module=unquote(query["module-path"]),
            token={key: unquote(path[key]) for key in TOKEN_ATTRIBUTES if key in path},
            label=unquote(path["object"]) if "object" in path else None,
            id=unquote_to_bytes(path["id"]) if "id" in path else None,
            pin_source=next(iter(pin_sources(reference)), None),
            pin_value=unquote(query["pin-value"]) if "pin-value" in query else None,
            environment={variable: value} if variable else {},
        )

    def pin(self) -> str:
        """Read at each login, so that a changed PIN needs no restart."""
        return reveal(self.pin_source) if self.pin_source else self.pin_value or ""

    def __repr__(self) -> str:
        return self.name


def pin_sources(text: str) -> list[str]:
    """The PINs that the URIs in a text name, each as env:NAME or file:PATH."""
    sources = map(unquote, re.findall(r"(?i)[?&]pin-source=([^&\s,]*)", text))
    return [s if s.startswith("env:") else re.sub("^(file:(//)?)?", "file:", s) for s in sources]


def _attributes(text: str, separator: str, allowed: Collection[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in filter(None, text.split(separator)):
        name, equals, value = pair.partition("=")
        if not equals or name.lower() not in allowed or name.lower() in found:
            place = "before" if separator == ";" else "after"
            raise Misconfigured(
                f"a pkcs11: URI takes only {', '.join(allowed)} {place} its ?, once each and "
                f"apart by {separator}"
            )
        found[name.lower()] = value
    return found
