"""Fills in and signs CCTP messages, as Circle's attesters do."""

from functools import cache
from typing import Final

from coincurve import PrivateKey
from eth_hash.auto import keccak
from msgspec.structs import replace

from tollway.chains.cctp import STANDARD, Message

THRESHOLD: Final = 2


@cache
def _keys(generation: int) -> dict[str, PrivateKey]:
    """The attesters' keys by ascending address. Anyone can derive them: for local chains only."""
    seeds = (f"tollway devnet attester {generation}.{n}".encode() for n in range(THRESHOLD))
    keys = (PrivateKey(keccak(seed)) for seed in seeds)
    by_address = {"0x" + keccak(k.public_key.format(False)[1:])[12:].hex(): k for k in keys}
    return dict(sorted(by_address.items()))


def attesters(generation: int = 0) -> tuple[str, ...]:
    """The attesters' addresses. Local chains trust generation 0; another stands for a rotation."""
    return tuple(_keys(generation))


def sign(message: bytes, generation: int = 0) -> bytes:
    digest = keccak(message)
    signatures = (key.sign_recoverable(digest, hasher=None) for key in _keys(generation).values())
    return b"".join(signature[:64] + bytes([signature[64] + 27]) for signature in signatures)


def nonce_of(source_domain: int, tx_hash: str, index: int = 0) -> bytes:
    """A burn's nonce, made from its place on the chain, since equal burns have equal bytes."""
    return keccak(f"{source_domain}/{tx_hash}/{index}".encode())


def attest(
    sent: bytes,
    tx_hash: str,
    index: int = 0,
    *,
    finality: int = STANDARD,
    fee: int = 0,
    expiration_block: int = 0,
    generation: int = 0,
) -> tuple[bytes, bytes]:
    """The message to mint with and its attestation, for a message as the source chain sent it."""
    message = Message.decode(sent)
    filled = replace(
        message,
        nonce=nonce_of(message.source_domain, tx_hash, index),
        finality_threshold_executed=finality,
        fee_executed=fee,
        expiration_block=expiration_block,
    ).encode()
    return filled, sign(filled, generation)
