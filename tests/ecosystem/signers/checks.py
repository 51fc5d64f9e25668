"""Judges a signer's answers with other code than the stand-ins sign with."""

import os

from coincurve import PublicKey
from nacl.signing import VerifyKey

from tollway.chains.remote_keys import Curve


def messages(curve, count):
    """Digests, or for Ed25519 also the longest message that Solana has."""
    sizes = (32,) if curve is Curve.SECP256K1 else (32, 1232)
    return [os.urandom(sizes[number % len(sizes)]) for number in range(count)]


async def signs(key, curve, count=4):
    batch = messages(curve, count)
    for message, signature in zip(batch, await key.sign(batch), strict=True):
        if curve is Curve.ED25519:
            VerifyKey(key.public_key).verify(message, signature)
            continue
        recover = PublicKey.from_signature_and_message
        found = [recover(signature + bytes([id]), message, hasher=None) for id in (0, 1)]
        assert key.public_key in [each.format(compressed=False) for each in found]
