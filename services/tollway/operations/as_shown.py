"""Keeps a form from acting on a hold, a pause or a denial other than the one that it showed."""

from hashlib import sha256

import msgspec

from tollway.operations.errors import ApiError
from tollway.store.controls import Bar
from tollway.store.holds import Hold


def fingerprint(standing: Bar | Hold | None) -> str:
    """It changes with the reason too, since a second cause comes as a new reason."""
    return sha256(msgspec.json.encode(standing)).hexdigest()[:16]


def require_as_shown(standing: Bar | Hold | None, shown: str | None) -> None:
    """`shown` is a fingerprint, or None from a caller that showed nothing. Raises `ApiError`."""
    if shown not in (None, fingerprint(standing)):
        why = "someone has placed, reworded or ended this since you opened the form: read it first"
        raise ApiError(409, "changed_meanwhile", why)
