"""Keccak-256. `eth_hash` would choose pycryptodome, which takes eight times as long for a word."""

from sha3 import keccak_256


def keccak(data: bytes) -> bytes:
    digest: bytes = keccak_256(data).digest()
    return digest
