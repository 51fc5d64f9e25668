"""The secret from which each burn gets its event account.

An account's key is an HMAC-SHA256 under the treasury's secret. HMAC uses its key only to reach two
states of the hash (RFC 2104, section 4), so those states give the same accounts, and the secret
cannot be found from them. They are the seed. No library starts SHA-256 from a given state, so its
compression function (FIPS 180-4) is written out here.
"""

import re
import secrets
import struct
from math import isqrt
from typing import Final, Self

from msgspec import Struct

from tollway.chains.ports import Misconfigured

_BLOCK: Final = 64
_WORD: Final = 2**32 - 1
_PRIMES: Final = [n for n in range(2, 312) if all(n % d for d in range(2, n))]
# The first 32 bits after the point, of the square roots and of the cube roots of the first primes.
_START: Final = struct.pack(">8I", *(isqrt(prime << 64) & _WORD for prime in _PRIMES[:8]))
_ROUNDS: Final = [int(prime ** (1 / 3) * 2**32) & _WORD for prime in _PRIMES]


class EventSeed(Struct, frozen=True):
    inner: bytes
    outer: bytes

    @classmethod
    def of_secret(cls, secret: bytes) -> Self:
        """The seed that gives the same keys as an HMAC under this secret."""
        key = secret if len(secret) <= _BLOCK else _finish(_START, secret, hashed=0)
        blocks = (bytes(byte ^ pad for byte in key.ljust(_BLOCK, b"\0")) for pad in (0x36, 0x5C))
        return cls(*(_compress(_START, block) for block in blocks))

    @classmethod
    def new(cls) -> Self:
        return cls.of_secret(secrets.token_bytes(32))

    @classmethod
    def parse(cls, text: str) -> Self:
        # The prefix keeps a private key, which also has 64 bytes, from being taken for a seed.
        if not (match := re.fullmatch(r"seed-([0-9a-f]{64})([0-9a-f]{64})", text.strip().lower())):
            raise Misconfigured("eventSeed: expected what `tollway solana event-seed` prints")
        return cls(bytes.fromhex(match[1]), bytes.fromhex(match[2]))

    def reveal(self) -> str:
        return f"seed-{self.inner.hex()}{self.outer.hex()}"

    def derive(self, label: bytes) -> bytes:
        return _finish(self.outer, _finish(self.inner, label))

    def __repr__(self) -> str:
        return "EventSeed(…)"


def _finish(state: bytes, rest: bytes, hashed: int = _BLOCK) -> bytes:
    """The SHA-256 of a message whose first `hashed` bytes led to this state."""
    bits = 8 * (hashed + len(rest))
    padded = rest + b"\x80" + bytes(-(len(rest) + 9) % _BLOCK) + bits.to_bytes(8)
    for start in range(0, len(padded), _BLOCK):
        state = _compress(state, padded[start : start + _BLOCK])
    return state


def _compress(state: bytes, block: bytes) -> bytes:
    words = list(struct.unpack(">16I", block))
    for _ in range(48):
        x, y = words[-15], words[-2]
        mixed = (_turn(x, 7) ^ _turn(x, 18) ^ x >> 3) + (_turn(y, 17) ^ _turn(y, 19) ^ y >> 10)
        words.append((words[-16] + words[-7] + mixed) & _WORD)
    before = a, b, c, d, e, f, g, h = struct.unpack(">8I", state)
    for constant, word in zip(_ROUNDS, words, strict=True):
        first = h + (_turn(e, 6) ^ _turn(e, 11) ^ _turn(e, 25)) + (e & f ^ ~e & g) + constant + word
        second = (_turn(a, 2) ^ _turn(a, 13) ^ _turn(a, 22)) + (a & b ^ a & c ^ b & c)
        a, b, c, d, e, f, g, h = (first + second) & _WORD, a, b, c, (d + first) & _WORD, e, f, g
    after = zip(before, (a, b, c, d, e, f, g, h), strict=True)
    return struct.pack(">8I", *((old + new) & _WORD for old, new in after))


def _turn(word: int, bits: int) -> int:
    return (word >> bits | word << 32 - bits) & _WORD
