"""Tells addresses by their form alone, for lists that do not say which chain each is on.

It loads no family's SDK, since a list names chains that a process does not serve.
"""

import re
from base64 import b32decode, b32encode
from binascii import crc_hqx
from typing import Final

from base58 import b58decode

_EVM: Final = re.compile(r"(?:0[xX])?([0-9a-fA-F]{40})")
_STELLAR: Final = re.compile(r"[GC][A-Z2-7]{55}|M[A-Z2-7]{68}")
_BASE58: Final = re.compile(r"[1-9A-HJ-NP-Za-km-z]{32,44}")
_STELLAR_ACCOUNT_VERSION: Final = b"\x30"

# What an address looks like once it is cut short or mistyped. Other chains' must not match.
_DAMAGED: Final = {
    "an EVM address has 0x and 40 hex digits": re.compile(
        r"0[xX](?![0-9a-fA-F]{64}$)([0-9a-fA-F]*|.{20,})"
    ),
    "a Stellar address has 56 or 69 characters": re.compile(r"[GCM][A-D][A-Z0-9]{18,}"),
    "a Solana address keeps its letter case": re.compile(
        r"(?![a-z]+1)[1-9a-z]{43,44}|[1-9A-Z]{43,44}"
    ),
}


def account_of(word: str) -> str | None:
    """Returns one spelling for all addresses of an account, or None if the word is no address."""
    if evm := _EVM.fullmatch(word):
        return "0x" + evm[1].lower()
    if _STELLAR.fullmatch(capitals := word.upper()):
        return without_muxed_id(capitals)
    # Bitcoin's and Tron's addresses are base58 too, and shorter.
    if _BASE58.fullmatch(word) and (len(word) > 42 or len(b58decode(word)) == 32):
        return word
    return None


def why_damaged(word: str) -> str | None:
    """Says what is wrong with a word that was meant as an address, and would match no one."""
    if _EVM.fullmatch(word):
        return None
    if _STELLAR.fullmatch(capitals := word.upper()):
        data = _base32(capitals)
        return None if data == _with_checksum(data[:-2]) else "the Stellar checksum is wrong"
    return next((why for why, form in _DAMAGED.items() if form.fullmatch(word)), None)


def without_muxed_id(address: str) -> str:
    """Whoever holds a Stellar account's key holds all its M addresses, so they count as one."""
    if not (address.startswith("M") and _STELLAR.fullmatch(address)):
        return address
    return b32encode(_with_checksum(_STELLAR_ACCOUNT_VERSION + _base32(address)[1:33])).decode()


def _base32(text: str) -> bytes:
    return b32decode(text + "=" * (-len(text) % 8))


def _with_checksum(data: bytes) -> bytes:
    return data + crc_hqx(data, 0).to_bytes(2, "little")
