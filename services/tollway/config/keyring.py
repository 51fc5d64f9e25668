"""Encrypts webhook secrets for the database, under the keys in `webhooks.encryptionKeys`."""

import secrets
from collections.abc import Sequence
from typing import Final

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from tollway.config.secrets import ConfigError, reveal

MIN_KEY_CHARACTERS: Final = 32
# A stored secret is either `whsec_…` or `sealed1:KEY_ID:HEX`. The second is never valid base64, so
# a recorder from before encryption fails and tries again, rather than sign with it.
_SEALED: Final = "sealed1:"
_NONCE_BYTES: Final = 12
_KEY_BYTES: Final = 32
_ID_BYTES: Final = 4
PLAIN: Final = ""


def key_id_sql(column: str) -> str:
    """The id of the key that a stored secret needs, or `PLAIN`."""
    return f"split_part({column}, ':', 2)"


class Keyring:
    """The first key encrypts, and any decrypts. With none, secrets are stored as they are."""

    def __init__(self, references: Sequence[str] = ()) -> None:
        self._ciphers: dict[str, AESGCM] = {}
        for number, reference in enumerate(references):
            if len(key := reveal(reference)) < MIN_KEY_CHARACTERS:
                raise ConfigError(
                    f"webhooks.encryptionKeys[{number}]: expected at least {MIN_KEY_CHARACTERS} "
                    "random characters, as from `openssl rand -hex 32`"
                )
            hkdf = HKDF(SHA256(), _KEY_BYTES + _ID_BYTES, None, b"tollway webhook secrets")
            derived = hkdf.derive(key.encode())
            self._ciphers[derived[_KEY_BYTES:].hex()] = AESGCM(derived[:_KEY_BYTES])
        self.current_id = next(iter(self._ciphers), PLAIN)
        self.readable_ids = [PLAIN, *self._ciphers]

    def encrypt(self, secret: str, merchant_id: str) -> str:
        """The result opens only for this merchant, so a copy in another's row signs nothing."""
        if self.current_id == PLAIN:
            return secret
        nonce, cipher = secrets.token_bytes(_NONCE_BYTES), self._ciphers[self.current_id]
        sealed = nonce + cipher.encrypt(nonce, secret.encode(), merchant_id.encode())
        return f"{_SEALED}{self.current_id}:{sealed.hex()}"

    def decrypt(self, stored: str, merchant_id: str) -> str:
        """Raises `KeyError` for an unknown key, and `InvalidTag` for a secret that was altered."""
        if not stored.startswith(_SEALED):
            return stored
        _, key_id, text = stored.split(":")
        sealed, cipher = bytes.fromhex(text), self._ciphers[key_id]
        nonce, body = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        return cipher.decrypt(nonce, body, merchant_id.encode()).decode()
