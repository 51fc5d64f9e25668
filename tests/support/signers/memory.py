"""A `RemoteKey` in this process, for tests of what stands above the clients."""

import hashlib
import secrets

from cryptography.hazmat.primitives.serialization import Encoding, load_der_public_key
from nacl import bindings as sodium

from tests.support.signers.keys import Key
from tollway.chains.remote_keys import Curve
from tollway.signers.der import plain_public_key, plain_signature


class PlainKey:
    def __init__(self, curve, secret=None):
        self._key, self._curve = Key(curve, secret), curve
        self.public_key = plain_public_key(
            load_der_public_key(self._key.public(Encoding.DER)), curve
        )

    async def sign(self, messages):
        return [plain_signature(self._key.sign(message), self._curve) for message in messages]


class HedgedKey(PlainKey):
    """Ed25519 with a random nonce, as threshold signers make it: valid, and never the same."""

    def __init__(self, secret):
        super().__init__(Curve.ED25519, secret)
        number = int.from_bytes(hashlib.sha512(secret).digest()[:32], "little")
        self._scalar = _reduced((number & (2**254 - 8) | 2**254).to_bytes(64, "little"))

    async def sign(self, messages):
        return [self._signature(message) for message in messages]

    def _signature(self, message):
        nonce = _reduced(secrets.token_bytes(64))
        point = sodium.crypto_scalarmult_ed25519_base_noclamp(nonce)
        challenge = _reduced(hashlib.sha512(point + self.public_key + message).digest())
        product = sodium.crypto_core_ed25519_scalar_mul(challenge, self._scalar)
        return point + sodium.crypto_core_ed25519_scalar_add(nonce, product)


_reduced = sodium.crypto_core_ed25519_scalar_reduce
