"""What the stand-ins for the two clouds share: keys, a quota, and ways to fail."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from base58 import b58decode
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import PublicFormat
from stellar_sdk import StrKey

from tollway.chains.remote_keys import Curve

ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
# By a network's namespace: the 32 bytes in a private key's usual text.
SECRET_OF = {
    "eip155": lambda text: bytes.fromhex(text.removeprefix("0x")),
    "solana": lambda text: b58decode(text)[:32],
    "stellar": StrKey.decode_ed25519_secret_seed,
}


class Key:
    def __init__(self, curve, secret=None):
        """`secret` is 32 bytes. Without it the key is new."""
        self.curve, self.enabled, self.allowed = curve, True, True
        if curve is Curve.ED25519:
            kind = ed25519.Ed25519PrivateKey
            self._key = kind.from_private_bytes(secret) if secret else kind.generate()
        elif secret:
            self._key = ec.derive_private_key(int.from_bytes(secret), ec.SECP256K1())
        else:
            self._key = ec.generate_private_key(ec.SECP256K1())

    def public(self, encoding):
        return self._key.public_key().public_bytes(encoding, PublicFormat.SubjectPublicKeyInfo)

    def sign(self, message, *, low_s=False):
        """Ed25519 over the message, or ECDSA over it as a digest: in DER, and never repeatable."""
        if self.curve is Curve.ED25519:
            return self._key.sign(message)
        signature = self._key.sign(message, ec.ECDSA(utils.Prehashed(SHA256())))
        r, s = utils.decode_dss_signature(signature)
        return utils.encode_dss_signature(r, min(s, ORDER - s) if low_s else s)


@dataclass
class Conditions:
    """A test sets the first four, and reads the rest."""

    delay_seconds: float = 0
    calls_per_second: int = 1000
    # How many of the next calls end in the server's own error.
    stumbles: int = 0
    # Each call waits until this many are in hand.
    gather: int = 1

    served: int = 0
    throttled: int = 0
    _times: deque = field(default_factory=deque)
    _arrived: int = 0
    _gathered: asyncio.Event = field(default_factory=asyncio.Event)

    async def fault(self):
        """Returns "throttled", "internal" or None, when the call's time has passed."""
        if self.gather > 1:
            self._arrived += 1
            if self._arrived >= self.gather:
                self._gathered.set()
            await self._gathered.wait()
        await asyncio.sleep(self.delay_seconds)
        now = time.monotonic()
        while self._times and self._times[0] < now - 1:
            self._times.popleft()
        if len(self._times) >= self.calls_per_second:
            self.throttled += 1
            return "throttled"
        self._times.append(now)
        if self.stumbles:
            self.stumbles -= 1
            return "internal"
        self.served += 1
        return None
