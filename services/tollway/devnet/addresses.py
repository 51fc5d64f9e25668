"""Addresses of any family, as CCTP carries them."""

from base64 import b32decode
from typing import Final

from base58 import b58decode

STELLAR_ADDRESS_LENGTH: Final = 56


def as_32_bytes(address: str) -> bytes:
    if address.startswith("0x"):
        return int(address, 16).to_bytes(32)
    if len(address) == STELLAR_ADDRESS_LENGTH:
        return b32decode(address)[1:33]
    return b58decode(address)
