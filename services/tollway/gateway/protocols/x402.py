"""x402 on the wire: requests of versions 1 and 2, and replies in the form that all SDKs accept."""

from base64 import b64encode, urlsafe_b64decode
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct

from tollway.chains.channel_ports import SCHEME as CHANNELS
from tollway.chains.network import Network
from tollway.chains.ports import UPTO, Refusal, Terms
from tollway.gateway.web import bodies
from tollway.operations.parsing import atomic_units

# The scheme in the examples that Tollway writes. `Verifier.schemes` says which are served.
SCHEME: Final = "exact"
VERSIONS: Final = (1, 2)
# Between a buyer and a resource, in version 2.
REQUIRED_HEADER: Final = "PAYMENT-REQUIRED"
SIGNATURE_HEADER: Final = "PAYMENT-SIGNATURE"
RESPONSE_HEADER: Final = "PAYMENT-RESPONSE"


class _Wire(Struct, kw_only=True, rename="camel", omit_defaults=True):
    """An x402 body. It omits defaults, since a null makes some sellers fail after a success."""


class Requirements(_Wire, kw_only=True):
    scheme: str
    network: str
    asset: str
    pay_to: str
    amount: str | int | None = None
    # The amount, in version 1.
    max_amount_required: str | int | None = None
    max_timeout_seconds: Annotated[int, Meta(ge=0, le=2**53)] = 60
    extra: dict[str, Any] | None = None
    resource: Any = None
    description: Any = None
    mime_type: Any = None
    output_schema: Any = None


class Accepted(_Wire, kw_only=True):
    """The buyer's echo of the requirements. The signature binds the rest."""

    scheme: str
    network: str
    # Read only where the buyer may choose it.
    amount: Any = None


class PaymentRequired(_Wire, kw_only=True):
    x402_version: int = msgspec.field(name="x402Version")
    error: str
    resource: dict[str, str]
    accepts: list[Requirements]


class PaymentPayload(_Wire, kw_only=True):
    x402_version: int | None = msgspec.field(name="x402Version", default=None)
    payload: dict[str, Any]
    accepted: Accepted | None = None
    # In the place of `accepted`, in version 1.
    scheme: str | None = None
    network: str | None = None
    resource: Any = None
    extensions: Any = None


class PaymentRequest(_Wire, kw_only=True):
    x402_version: int | None = msgspec.field(name="x402Version", default=None)
    payment_payload: PaymentPayload
    payment_requirements: Requirements


class VerifyReply(_Wire, kw_only=True):
    is_valid: bool
    payer: str
    invalid_reason: str | None = None
    invalid_message: str | None = None
    # A channel's state.
    extra: dict[str, Any] | None = None


class SettleReply(_Wire, kw_only=True):
    success: bool
    transaction: str
    network: str
    payer: str | None = None
    error_reason: str | None = None
    error_message: str | None = None
    # What was charged, under `upto`, or what went into or out of a channel.
    amount: str | None = None
    extra: dict[str, Any] | None = None


class Kind(_Wire, kw_only=True):
    x402_version: int = msgspec.field(name="x402Version")
    scheme: str
    network: str
    extra: dict[str, Any] | None = None


class Supported(_Wire, kw_only=True):
    kinds: list[Kind]
    extensions: list[str]
    signers: dict[str, list[str]]


def read_request(body: bytes) -> PaymentRequest:
    try:
        return bodies.decode(body, PaymentRequest)
    except ValueError as error:
        about_terms = "paymentRequirements" in str(error)
        reason = "invalid_payment_requirements" if about_terms else "invalid_payload"
        raise Refusal(reason, str(error)) from None


def read_signature(header: str) -> PaymentPayload:
    try:
        return bodies.decode(urlsafe_b64decode(header.strip() + "=="), PaymentPayload)
    except ValueError as error:
        raise Refusal("invalid_payload", f"{SIGNATURE_HEADER}: {error}") from None


def as_header(value: PaymentRequired | SettleReply) -> str:
    return b64encode(msgspec.json.encode(value)).decode()


def network_of(
    request: PaymentRequest,
    networks: Mapping[str, Network],
    schemes: Mapping[str, Sequence[str]] | None = None,
) -> Network:
    """Checks the version, and that buyer and seller mean one served network and scheme.

    `schemes` are by network id.
    """
    payload, required = request.payment_payload, request.payment_requirements
    version = request.x402_version if payload.x402_version is None else payload.x402_version
    if version not in VERSIONS or request.x402_version not in (None, *VERSIONS):
        raise Refusal("invalid_x402_version", "x402Version must be 1 or 2")
    echo = payload.accepted if version == 2 else payload
    if echo is None or echo.scheme is None or echo.network is None:
        missing = "`accepted`" if version == 2 else "`scheme` and `network`"
        raise Refusal("invalid_payload", f"a version {version} paymentPayload needs {missing}")
    network = _on_the_wire(required.network, networks)
    expected = schemes[network.id] if schemes and network else [SCHEME]
    for scheme in (required.scheme, echo.scheme):
        if scheme.strip().lower() not in expected:
            choices = " or ".join(map(repr, expected))
            raise Refusal("unsupported_scheme", f"the scheme {scheme[:40]!r} is not {choices}")
        expected = [scheme.strip().lower()]
    if network is None:
        raise Refusal("invalid_network", f"the network {required.network[:80]!r} is not served")
    if _on_the_wire(echo.network, networks) is not network:
        raise Refusal("network_mismatch", "the buyer signed for another network than was required")
    return network


def terms_of(required: Requirements, extensions: object = None, is_charge: bool = False) -> Terms:
    given = required.max_amount_required if required.amount is None else required.amount
    scheme = required.scheme.strip().lower()
    # A channel's claims, sweeps and refunds have no price.
    may_be_free = scheme == CHANNELS or (is_charge and scheme == UPTO)
    is_free = may_be_free and set(str(given).strip()) == {"0"}
    try:
        amount = 0 if is_free else atomic_units(given)
    except ValueError as error:
        raise Refusal("invalid_payment_requirements", f"amount: {error}") from None
    return Terms(
        scheme=scheme,
        asset=required.asset,
        pay_to=required.pay_to,
        amount=amount,
        max_timeout_seconds=required.max_timeout_seconds,
        extra=required.extra or {},
        extensions=extensions if isinstance(extensions, dict) else {},
        is_charge=is_charge,
    )


def check_merchant(terms: Terms, merchant_id: str) -> None:
    if str(terms.extra.get("merchantId") or merchant_id).strip().lower() != merchant_id:
        raise Refusal("merchant_mismatch", "extra.merchantId names another merchant")


def _on_the_wire(name: str, networks: Mapping[str, Network]) -> Network | None:
    """Returns the network with this id or version 1 name. x402 knows no other spelling."""
    name = name.strip().lower()
    return next((n for n in networks.values() if name in (n.id.lower(), n.x402_v1_name)), None)
