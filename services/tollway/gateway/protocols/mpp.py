"""MPP's `charge` on the wire: challenges, credentials, receipts and problems. Pure."""

import hmac
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import datetime
from typing import Any, Final

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from tollway.chains.ports import Refusal
from tollway.gateway.web import bodies
from tollway.operations.errors import bad_request
from tollway.operations.json_body import Json
from tollway.saga.table import ABANDONED_PULL

METHOD: Final = "stellar"
INTENT: Final = "charge"
PROBLEMS: Final = "https://paymentauth.org/problems/"

# One of a header's comma-separated members. A comma in a quoted string separates nothing.
_MEMBER: Final = re.compile(r'(?=[^\s,])(?:"(?:[^"\\]|\\.)*+"?|[^",])++')

# Any other refusal is `verification-failed`.
_PROBLEM_OF: Final = {
    "payment_required": "payment-required",
    "malformed_credential": "malformed-credential",
    "invalid_challenge": "invalid-challenge",
    "duplicate_settlement": "invalid-challenge",
    "challenge_expired": "payment-expired",
}


class Challenge(Struct, frozen=True, kw_only=True):
    """An MPP challenge. Its fields stay as on the wire, since `id` signs those bytes."""

    id: str = ""
    realm: str
    method: str = METHOD
    intent: str = INTENT
    request: str
    expires: str = ""

    def signed(self, key: bytes, nonce: str) -> "Challenge":
        fields = (nonce, self.realm, self.method, self.intent, self.request, self.expires)
        mac = hmac.digest(key, msgspec.json.encode(fields), "sha256")
        return replace(self, id=f"{nonce}.{_base64(mac)}")

    @property
    def header(self) -> str:
        """The `WWW-Authenticate` value. We make every field, so none has a quote to escape."""
        return "Payment " + ", ".join(f'{name}="{value}"' for name, value in asdict(self).items())


class Credential(Struct, frozen=True):
    challenge: Challenge
    payload: dict[str, Any]
    source: str | None = None


class _Addressed(Struct):
    recipient: str


class Receipt(Json, kw_only=True):
    status: str
    method: str
    timestamp: str
    reference: str
    external_id: str | None = None


class PaymentProblem(Json, kw_only=True):
    """RFC 9457, with Tollway's reason beside it."""

    type: str
    title: str
    status: int
    detail: str
    reason: str
    challenge_id: str | None = None


def encode(value: object) -> str:
    """Returns canonical JSON, which leaves text outside ASCII as it is, in base64url."""
    return _base64(msgspec.json.encode(value, order="sorted"))


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def read_credential(authorization: str) -> Credential:
    """Returns the `Payment` credential among an `Authorization` header's. Raises `Refusal`.

    Raises `ApiError` for two, which MPP answers with 400.
    """
    listed = (member.split(maxsplit=1) for member in _MEMBER.findall(authorization))
    tokens = {"".join(words[1:]).strip() for words in listed if words[0].lower() == "payment"}
    if not tokens:
        raise Refusal("payment_required", "answer the challenge with `Authorization: Payment`")
    if len(tokens) > 1:
        raise bad_request("Authorization: expected one Payment credential")
    try:
        credential = bodies.decode(urlsafe_b64decode(tokens.pop() + "=="), Credential)
    except ValueError as error:
        raise Refusal("malformed_credential", str(error)) from None
    if credential.payload.get("type") != "transaction":
        raise Refusal("unsupported_payload_type", "only the sponsored pull mode is offered")
    return credential


def check_echo(echo: Challenge, asked: Challenge, key: bytes) -> datetime:
    """Returns the echoed challenge's expiry. Raises `Refusal` unless it is ours, for `asked`."""
    genuine = echo.signed(key, echo.id.partition(".")[0])
    if not hmac.compare_digest(genuine.id.encode(), echo.id.encode()):
        raise Refusal("invalid_challenge", "it was changed, or was not made for this merchant")
    if echo.request != asked.request:
        raise Refusal("invalid_challenge", "it was made for another charge")
    return datetime.fromisoformat(echo.expires)


def recipient_of(echo: Challenge) -> str | None:
    """Returns whom a challenge says to pay. Only `check_echo` shows that it is ours."""
    try:
        return bodies.decode(urlsafe_b64decode(echo.request + "=="), _Addressed).recipient
    except ValueError:
        return None


def with_recipient(asked: Challenge, recipient: str) -> Challenge:
    request = msgspec.json.decode(urlsafe_b64decode(asked.request + "=="))
    return replace(asked, request=encode(request | {"recipient": recipient}))


def problem_of(refusal: Refusal, challenge: Challenge) -> PaymentProblem:
    name = _PROBLEM_OF.get(refusal.code, "verification-failed")
    # A pull that failed keeps the chain's own reason, and begins its detail with its state.
    if refusal.detail.partition(":")[0].lower() in ABANDONED_PULL:
        name = "settlement-failed"
    return PaymentProblem(
        type=PROBLEMS + name,
        title=name.replace("-", " ").title(),
        status=402,
        detail=refusal.detail,
        reason=refusal.code,
        challenge_id=challenge.id,
    )


def _base64(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")
