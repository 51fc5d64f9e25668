"""A merchant as the text of a form's fields, and back. Pure."""

import re
from collections.abc import Collection, Mapping
from typing import Final, NamedTuple, TypeVar

import msgspec

from tollway.gateway.console.durations import DAY, UNITS, exactly
from tollway.gateway.console.rendering import visible
from tollway.operations.amounts import parse_decimal, parse_usdc
from tollway.operations.errors import ApiError, bad_request
from tollway.operations.merchants import DESTINATION, MerchantChange, MerchantView, NewMerchant
from tollway.saga.fees import MAX_AMOUNT
from tollway.spreadsheet import Number

_T = TypeVar("_T")
Fields = Mapping[str, str]

# A hidden field with this before another's name has what that one held when the form was opened.
WAS: Final = "was."
TITLES: Final = {
    "name": "Name",
    "network": "Network",
    "wallet": "Wallet",
    "threshold": "Threshold",
    "maxFeeBps": "Fee limit",
    "maxAgeSeconds": "Longest wait",
    "platformBps": "Your share",
    "marginPercent": "Margin on costs",
    "pull": "Fee per payment",
    "transfer": "Fee per payout on one chain",
    "bridge": "Fee per payout across chains",
    "rent": "Fee for opening a token account",
    "payUnclaimed": "Pay out, rather than refund, a payment that its seller never claims",
    "keyless": "Let its URL work without a key",
    "discoverable": "List its resources in the public catalogue",
    "suspended": "Suspend it, so that new payments are refused",
}
_TEXTS: Final = ("name", "network", "wallet")
_FLAGS: Final = ("payUnclaimed", "keyless", "discoverable", "suspended")
# The API takes each of these whole.
_GROUPS: Final = {
    "payout": ("threshold", "maxFeeBps", "maxAgeSeconds"),
    "prices": ("platformBps", "marginPercent", "pull", "transfer", "bridge", "rent"),
}
_MAX_WAIT_DAYS: Final = 366


class _Range(NamedTuple):
    unit: str
    decimals: int
    least: int
    most: int


_FEE: Final = _Range("USDC", 6, 0, 10**12 - 1)
_RANGES: Final = {
    "threshold": _Range("USDC", 6, 1, MAX_AMOUNT),
    "maxFeeBps": _Range("%", 2, 1, 10_000),
    "platformBps": _Range("%", 2, 0, 5000),
    "marginPercent": _Range("%", 0, 0, 1000),
    **dict.fromkeys(("pull", "transfer", "bridge", "rent"), _FEE),
}


def fields_of(merchant: MerchantView) -> dict[str, str]:
    """Returns every field as a browser would send it back untouched."""
    given = msgspec.to_builtins(merchant)
    fields = {name: str(visible(given[name])).strip() for name in _TEXTS}
    for group, names in _GROUPS.items():
        fields |= {name: _write(name, given.get(group, {}).get(name)) for name in names}
    return fields | {name: "true" if given.get(name) else "" for name in _FLAGS}


def edits_in(entered: Fields) -> dict[str, str]:
    """Returns the fields that differ from what the form was opened with."""
    typed = {name: entered.get(name, "").strip() for name in TITLES}
    return {name: text for name, text in typed.items() if text != entered.get(WAS + name, text)}


def new_merchant(entered: Fields) -> NewMerchant:
    """Raises `ApiError`."""
    fields = {name: entered.get(name, "").strip() for name in TITLES}
    if not fields["network"]:
        raise bad_request("Network: choose the one on which it is paid")
    return _request(NewMerchant, fields, TITLES.keys() - {"suspended"})


def change_of(entered: Fields, current: Fields) -> MerchantChange:
    """Returns what the operator has edited, on top of the merchant as it is. Raises `ApiError`."""
    if not (edits := edits_in(entered)):
        raise bad_request("every field is as it was")
    # A wallet means nothing without its network.
    affected = edits.keys() | (DESTINATION if edits.keys() & DESTINATION else set())
    if theirs := [
        f"{TITLES[name]}, to “{current[name] or 'nothing'}”"
        for name in sorted(affected)
        if current[name] not in (entered.get(WAS + name), entered.get(name, "").strip())
    ]:
        message = f"since you opened the form, someone has changed {'; '.join(theirs)}"
        raise ApiError(409, "merchant_changed", f"{message}. Check, and save again to go ahead")
    return _request(MerchantChange, {**current, **edits}, edits)


def _request(kind: type[_T], fields: Fields, sent: Collection[str]) -> _T:
    # Pasted text has no-break spaces, which pages would spell out.
    body: dict[str, object] = {n: " ".join(fields[n].split()) for n in _TEXTS if n in sent}
    body |= {name: bool(fields[name]) for name in _FLAGS if name in sent}
    for group, names in _GROUPS.items():
        if any(name in sent for name in names):
            body[group] = {n: _read(n, fields[n]) for n in names if fields[n]} or None
    if body.get("payout") and not fields["maxAgeSeconds"]:
        raise bad_request("Longest wait: payouts in batches need one")
    if body.get("payout") and not (fields["threshold"] or fields["maxFeeBps"]):
        raise bad_request("Threshold: payouts in batches need one, or a fee limit")
    try:
        return msgspec.convert(body, kind)
    except msgspec.ValidationError as error:
        wrong_name = "$.name" in str(error) and "Name: expected one line of at most 200 characters"
        raise bad_request(wrong_name or str(error)) from None


def _write(name: str, value: str | int | None) -> str:
    if value is None:
        return ""
    if name == "maxAgeSeconds":
        return exactly(int(value))
    return f"{Number.of(str(value), _RANGES[name].decimals).normalize():f}"


def _read(name: str, text: str) -> int:
    if name == "maxAgeSeconds":
        return _read_wait(text)
    unit, decimals, least, most = _RANGES[name]
    parse = parse_usdc if unit == "USDC" else parse_decimal
    if not least <= (value := parse(TITLES[name], text.removesuffix(unit), decimals)) <= most:
        span = f"{_write(name, least)} to {_write(name, most)} {unit}"
        raise bad_request(f"{TITLES[name]}: expected {span}")
    return value


def _read_wait(text: str) -> int:
    if match := re.fullmatch(r"([0-9]{1,9}) *(?!ms)([a-z]+?)s?", text.lower()):
        for unit in UNITS:
            seconds = int(match[1]) * unit.seconds
            if unit.name.startswith(match[2]) and 0 < seconds <= _MAX_WAIT_DAYS * DAY.seconds:
                return seconds
    expected = f"a time of up to {_MAX_WAIT_DAYS} days, such as 90 minutes, 12 hours or 7 days"
    raise bad_request(f"Longest wait: expected {expected}")
