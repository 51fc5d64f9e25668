"""What an action came to, and how a session keeps that until a page has shown it."""

import secrets
from typing import Final, Literal

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES: Final = 12


class Detail(msgspec.Struct, frozen=True):
    text: str
    link: str | None = None


class Outcome(msgspec.Struct, frozen=True):
    # Where the browser goes next, as `url` gives it.
    location: str
    # It names its subject, since it is shown on whichever page the session opens next.
    notice: str
    tone: Literal["good", "warn", "bad"] = "good"
    details: tuple[Detail, ...] = ()
    # Such as a new API key.
    secret: str | None = None


def encrypt(outcome: Outcome, key: bytes) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, msgspec.json.encode(outcome), None)


def decrypt(stored: bytes, key: bytes) -> Outcome:
    text = AESGCM(key).decrypt(stored[:_NONCE_BYTES], stored[_NONCE_BYTES:], None)
    return msgspec.json.decode(text, type=Outcome)
