"""Finds the fields of a request that its route does not read, so none is dropped silently. Pure."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Final, NamedTuple

from msgspec import inspect

from tollway.gateway.web import bodies

# The most unread fields that a reply names, and the longest name that it gives.
MAX_NAMED: Final = 20
MAX_NAME_CHARACTERS: Final = 64
# Stands for the fields of a body that is no JSON object.
UNREADABLE: Final = "(body)"

_AMOUNTS: Final = "amount value sum partial percent percentage"
_ELSEWHERE: Final = "to recipient wallet address destination payTo network"
_MEMOS: Final = "memo memoId memoText memoType memoHash destinationTag"
_ASSETS: Final = "asset currency token"
_ENDS: Final = "until expires expiresAt expiresIn expiresInSeconds duration seconds ttl"
_RIGHTS: Final = "scope permissions rights readOnly"
_POLICY: Final = "threshold maxFeeBps maxAgeSeconds"
_FEES: Final = "fee fees feeBps platformBps marginPercent"
_MERCHANT: Final = r"(POST /merchants|PATCH /merchants/\{id\}|POST /register)"

# What callers may ask for and would not get: a route's pattern, the fields, and the answer.
_UNSUPPORTED: Final = (
    ("(POST|PUT|PATCH|DELETE) .*", "dryRun simulate preview", "this route has no dry run"),
    (
        ".*/refund",
        f"{_AMOUNTS} refundAmount {UNREADABLE}",
        "this refund is of the whole payment; `/refunds` takes an `amount`",
    ),
    ("POST .*/refunds", f"{_AMOUNTS} refundAmount", "give `amount`, in atomic units, in the body"),
    ("POST .*/refunds", "idempotencyKey", "it belongs in the header `Idempotency-Key`"),
    (".*/top-ups", f"{_AMOUNTS} {UNREADABLE}", "give `amount`, in atomic units, in the query"),
    (
        "POST .*/refunds?",
        f"{_ELSEWHERE} {_MEMOS} {_ASSETS}",
        "a refund goes to the payer, as it was paid",
    ),
    (".*/wallet-changes/.*", _ELSEWHERE, "a change stays as it was asked for: its id names it"),
    (".*/(cancel|retry)", f"{_AMOUNTS} {_ELSEWHERE} {UNREADABLE}", "a payment's terms are fixed"),
    (
        "POST .*/payouts",
        f"{_AMOUNTS} {_ELSEWHERE} {_MEMOS} {_ASSETS} settlementIds {UNREADABLE}",
        "this pays all that has accrued, to the merchant's wallet",
    ),
    (_MERCHANT, _MEMOS, "no payout carries a memo; on Stellar, give the M address that holds it"),
    (_MERCHANT, _ASSETS, "merchants are paid in USDC"),
    (_MERCHANT, "splits wallets", "a merchant is paid at one wallet"),
    ("POST /register", f"prices {_FEES}", "the operator sets the prices"),
    (_MERCHANT, _FEES, "a merchant's own fees belong in `prices`"),
    (_MERCHANT, "limits largestPayment dailyVolume", "limits are in the configuration"),
    (_MERCHANT, "webhook webhookUrl callbackUrl", "add a webhook endpoint once it is registered"),
    ("POST /register", f"payout {_POLICY} payUnclaimed keyless discoverable", "ask the operator"),
    (_MERCHANT, _POLICY, "it belongs in `payout`"),
    (_MERCHANT, "schedule interval", "payouts follow `threshold` and `maxAgeSeconds`"),
    ("POST /merchants", "suspended", "suspend the merchant once it is registered"),
    (_MERCHANT, f"scopes {_RIGHTS}", "the first key is a full one; add a scoped key afterwards"),
    ("POST .*/keys", _RIGHTS, "name what the key may do in `scopes`"),
    ("POST .*/keys", "key keyId replace", "name the key that it replaces in `replaces`"),
    ("POST .*/keys", _ENDS, "a key works until it is replaced or revoked"),
    (".*/(hold|release)", _AMOUNTS, "a hold covers all of the money"),
    (".*/(pause|hold)|PUT /denied/.*", _ENDS, "it holds until it is lifted"),
    (
        "POST /merchants/.*/(pause|resume|hold|release)|.* /denied/.*",
        "network",
        "it covers every network",
    ),
    ("POST /networks/.*|.* /denied/.*", "merchantId", "it covers every merchant"),
    ("(POST|PATCH) .*/webhooks.*", "secret headers", "deliveries are signed with our own secret"),
    ("(POST|PATCH) .*/webhooks.*", "events eventTypes", "name the events in `types`"),
    ("POST .*/secret", "overlapSeconds", "the overlap cannot be chosen"),
    (".*/replay", "since until url", "a replay cannot be narrowed or sent elsewhere"),
    (".*/bridge/fees|.*/mpp/charge", _ASSETS, "amounts are in USDC"),
    (".*/mpp/charge", f"{_ELSEWHERE} {_MEMOS}", "a charge is paid as `/mpp/config` says"),
)


class UnreadField(NamedTuple):
    # With its parents, as in `payout.schedule`.
    path: str
    value: object

    @property
    def name(self) -> str:
        return self.path[:MAX_NAME_CHARACTERS]


def in_query(query: Mapping[str, str], kind: Any) -> list[UnreadField]:
    return list(_unread(query, kind))


def is_verbatim(name: str, kind: Any) -> bool:
    """Whether the query `kind` takes this parameter as it is given, and checks it itself."""
    return name in getattr(kind, "verbatim", ())


def in_body(body: bytes, kind: Any) -> list[UnreadField]:
    """Returns the body's unread fields. Bad JSON raises `ValueError`, unless `kind` is None."""
    try:
        given = bodies.decode(body.strip() or b"{}", object)
    except ValueError:
        if kind is not None:
            raise
        given = body
    if isinstance(given, dict):
        return list(_unread(given, kind))
    return [UnreadField(UNREADABLE, given)] if given and kind is None else []


def why_refused(field: UnreadField, route: str, *kinds: Any) -> str | None:
    """Returns why the field cannot be ignored, or None. `route` is a method and a path."""
    value = field.value.strip().lower() if isinstance(field.value, str) else field.value
    if value is None or value == "":
        return None
    name = _folded(field.path.rpartition(".")[2])
    for kind, place in zip(kinds, ("body", "query"), strict=True):
        for known in _fields(kind):
            if _folded(known) == _folded(field.path):
                return f"this route reads it only as `{known}`, in the {place}"
    # These ask for what happens anyway.
    if value is False or value in ("false", "usdc"):
        return None
    return _unsupported(route).get(name)


def _unread(given: Mapping[str, object], kind: Any, parents: str = "") -> Iterator[UnreadField]:
    known = _fields(kind)
    for name, value in given.items():
        if name not in known:
            yield UnreadField(parents + name, value)
        elif known[name] and isinstance(value, dict):
            yield from _unread(value, known[name], f"{parents}{name}.")


@cache
def _fields(kind: Any) -> dict[str, Any]:
    """Returns each field's name on the wire, with the struct that it holds, if any."""
    shape = inspect.type_info(kind)
    if not isinstance(shape, inspect.StructType):
        return {}
    return {field.encode_name: _struct_in(field.type) for field in shape.fields}


def _struct_in(shape: inspect.Type) -> Any:
    options = shape.types if isinstance(shape, inspect.UnionType) else (shape,)
    return next((each.cls for each in options if isinstance(each, inspect.StructType)), None)


@cache
def _unsupported(route: str) -> dict[str, str]:
    """Returns, by field name, why the route refuses it. The first row that fits counts."""
    return {
        _folded(name): answer
        for pattern, names, answer in reversed(_UNSUPPORTED)
        if re.fullmatch(pattern, route)
        for name in names.split()
    }


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()
