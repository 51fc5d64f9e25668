"""The little of the ABI that the hot path needs: functions and events of one-word arguments."""

from functools import cache

from tollway.chains.evm import addresses
from tollway.chains.evm.hashing import keccak

# A number, an address, or bytes that are already encoded.
Word = int | str | bytes


@cache
def topic(signature: str) -> bytes:
    return keccak(signature.encode())


def selector(signature: str) -> bytes:
    return topic(signature)[:4]


def words(*values: Word) -> bytes:
    return b"".join(map(word, values))


def word(value: Word) -> bytes:
    if isinstance(value, int):
        return value.to_bytes(32)
    return addresses.padded(value) if isinstance(value, str) else value


def calldata(signature: str, *arguments: Word) -> bytes:
    return selector(signature) + words(*arguments)
