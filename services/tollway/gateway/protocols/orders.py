"""What a payment was for: the seller's reference for the order, and the resource's URL. Pure."""

import re
from typing import Final

from msgspec import Struct

from tollway.chains.ports import Refusal
from tollway.gateway.protocols.x402 import PaymentRequest
from tollway.operations.parsing import external_id

MAX_URL_CHARACTERS: Final = 2048

_USER_AND_PASSWORD: Final = re.compile(r"^([A-Za-z][A-Za-z0-9+.-]*+://)[^/?#]*@")


class Order(Struct, frozen=True, kw_only=True):
    external_id: str | None = None
    resource_url: str | None = None


def order_of(request: PaymentRequest) -> Order:
    """Raises `Refusal` for a reference that cannot be kept as it is, and never for the URL."""
    required = request.payment_requirements
    return Order(
        external_id=_reference((required.extra or {}).get("externalId")),
        # Version 2 has the URL only in the buyer's payload.
        resource_url=_url(required.resource) or _url(request.payment_payload.resource),
    )


def check_same(first: str | None, repeated: Order) -> None:
    """Raises `Refusal` if a repeat is for another order than the one its payment is kept under."""
    if first and repeated.external_id not in (None, first):
        raise Refusal("payment_conflict", "it was already presented with another externalId")


def _reference(given: object) -> str | None:
    if given is None or (isinstance(given, str) and not given.strip()):
        return None
    try:
        return external_id(str(given) if type(given) is int else given)
    except ValueError as error:
        raise Refusal("invalid_payment_requirements", f"extra.externalId: {error}") from None


def _url(resource: object) -> str | None:
    url = resource.get("url") if isinstance(resource, dict) else resource
    if not isinstance(url, str) or not url.strip():
        return None
    # PostgreSQL cannot store a NUL.
    url = _USER_AND_PASSWORD.sub(r"\1", url.strip()).replace("\0", "%00")
    return url if len(url) <= MAX_URL_CHARACTERS else f"{url[: MAX_URL_CHARACTERS - 1]}…"
