"""The `Idempotency-Key` of /settle: the seller's own name for one request. Pure."""

from collections.abc import Container, Iterable, Iterator
from typing import Final

from tollway.gateway.protocols.x402 import PaymentPayload
from tollway.operations.errors import bad_request

HEADER: Final = "Idempotency-Key"
MAX_KEY_LENGTH: Final = 255


def read_key(values: Iterable[str]) -> str | None:
    """Returns the header's key without any quotes, or None if it is blank. Raises `ApiError`."""
    keys = {value.strip().removeprefix('"').removesuffix('"').strip() for value in values} - {""}
    if len(keys) > 1:
        raise bad_request(f"{HEADER}: given more than once")
    for key in keys:
        if len(key) > MAX_KEY_LENGTH or not (key.isascii() and key.isprintable()):
            raise bad_request(f"{HEADER}: expected up to {MAX_KEY_LENGTH} ASCII characters")
    return next(iter(keys), None)


def why_ignored(key: str, payment: PaymentPayload, quantity_fields: Container[str]) -> str | None:
    """Returns why the key is ignored, or None. A buyer who chose it could buy twice."""
    if key.lower() in {*_texts(payment.payload, quantity_fields), *_texts(payment.extensions)}:
        return f"{HEADER}: it is a value that the buyer sent"
    return None


def _texts(value: object, skipped_fields: Container[str] = ()) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip().lower()
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, skipped_fields)
    elif isinstance(value, dict):
        for name, item in value.items():
            if name not in skipped_fields:
                yield from _texts(item, skipped_fields)
