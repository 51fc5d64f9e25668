"""One key that signs under a different address for each merchant, wherever that key is kept.

A merchant's key is the operator's key times a number that is a hash of both names. So the gateway
derives each address from the public key alone. To sign a digest under a multiple of a key, ECDSA
signs the digest divided by that number, and multiplies `s` by it. So no merchant's private key
ever exists, and an HSM or a KMS needs to hold only one.

Every digest covers the channel's id, which covers its authorizer. So a signature that was made for
one merchant cannot be turned into a useful one for another.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Final, Self

from coincurve import PublicKey
from coincurve.utils import GROUP_ORDER_INT as ORDER

from tollway.chains.channel_ports import reason
from tollway.chains.evm import addresses
from tollway.chains.evm.hashing import keccak
from tollway.chains.ports import KeySigner, Refusal
from tollway.chains.remote_signer import PROBE

MAX_REMEMBERED: Final = 20_000


@lru_cache(MAX_REMEMBERED)
def authorizer(public_key: str, merchant_id: str) -> str:
    point = PublicKey(bytes.fromhex(public_key))
    return addresses.of_public_key(point.multiply(_factor(public_key, merchant_id).to_bytes(32)))


def _factor(public_key: str, merchant_id: str) -> int:
    named = f"Tollway channel authorizer\n{public_key}\n{merchant_id}"
    return int.from_bytes(keccak(named.encode())) % (ORDER - 1) + 1


class EvmAuthorizers:
    def __init__(self, signers: dict[str, KeySigner]) -> None:
        self._signers = signers
        self.public_keys = list(signers)

    @classmethod
    async def of(cls, signers: Sequence[KeySigner]) -> Self:
        by_public_key = {}
        for signer in signers:
            [signature] = await signer.sign([PROBE])
            key = PublicKey.from_signature_and_message(signature, PROBE, hasher=None)
            by_public_key[key.format().hex()] = signer
        return cls(by_public_key)

    def holds(self, merchant_id: str, address: str) -> bool:
        return self._key_for(merchant_id, address) is not None

    async def sign(self, merchant_id: str, address: str, digest: bytes) -> bytes:
        if (key := self._key_for(merchant_id, address)) is None:
            detail = f"no key in authorizerKeys makes {address} this merchant's authorizer"
            # Another replica may have it.
            raise Refusal(reason("authorizer_not_configured"), detail, can_heal=True)
        factor = _factor(key, merchant_id)
        divided = int.from_bytes(digest) * pow(factor, -1, ORDER) % ORDER
        [signature] = await self._signers[key].sign([divided.to_bytes(32)])
        s, parity = int.from_bytes(signature[32:64]) * factor % ORDER, signature[64]
        if s > ORDER // 2:
            s, parity = ORDER - s, parity ^ 1
        return signature[:32] + s.to_bytes(32) + bytes([27 + parity])

    def _key_for(self, merchant_id: str, address: str) -> str | None:
        return next((key for key in self._signers if authorizer(key, merchant_id) == address), None)
