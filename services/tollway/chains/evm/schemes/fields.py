"""Reads the fields of a payload. Each reader raises `Refusal` with the code that it is given."""

import re
from collections.abc import Mapping
from typing import Any, Final

from eth_abi.abi import decode
from eth_abi.exceptions import DecodingError

from tollway.chains.evm import addresses, errors
from tollway.chains.evm.node import Invocation
from tollway.chains.ports import Refusal

# A passkey wallet's signature with its deployment takes about 2 KB.
MAX_SIGNATURE_BYTES: Final = 8192

_ERC_6492_SUFFIX: Final = bytes.fromhex("6492" * 16)
_DECIMAL: Final = re.compile(r"[0-9]{1,78}")
_HEX: Final = re.compile(r"(?:0[xX])?([0-9a-fA-F]*)")


def table(value: object, name: str, code: str = errors.BAD_PAYLOAD) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise Refusal(code, f"{name}: expected an object")
    return value


def address(value: object, name: str, code: str = errors.BAD_PAYLOAD) -> str:
    try:
        return addresses.address(value if isinstance(value, str) else "")
    except ValueError as error:
        raise Refusal(code, f"{name}: {error}") from None


def number(value: object, name: str, code: str = errors.BAD_PAYLOAD, bits: int = 256) -> int:
    if isinstance(value, str) and _DECIMAL.fullmatch(value.strip()):
        value = int(value.strip())
    if type(value) is not int or not 0 <= value < 2**bits:
        raise Refusal(code, f"{name}: expected a whole number that fits a uint{bits}")
    return value


def hex_bytes(
    value: object, name: str, least: int, most: int, code: str = errors.BAD_PAYLOAD
) -> bytes:
    match = _HEX.fullmatch(value.strip()) if isinstance(value, str) else None
    if not match or len(match[1]) % 2 or not least <= len(match[1]) // 2 <= most:
        size = most if least == most else f"at most {most}"
        raise Refusal(code, f"{name}: expected {size} bytes in hex")
    return bytes.fromhex(match[1])


def unwrap(signature: bytes, code: str = errors.SIGNATURE) -> tuple[bytes, Invocation | None]:
    """The signature inside an ERC-6492 wrapper, and the factory call that makes the wallet."""
    if not signature.endswith(_ERC_6492_SUFFIX):
        return signature, None
    try:
        factory, data, inner = decode(["address", "bytes", "bytes"], signature[:-32])
    except (DecodingError, OverflowError):
        raise Refusal(code, "the ERC-6492 wrapper is malformed") from None
    return inner, Invocation(addresses.address(factory), data)
