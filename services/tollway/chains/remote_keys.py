"""The shape of a key that is kept outside this process. `tollway.signers` has the clients."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol


class Curve(StrEnum):
    SECP256K1 = "secp256k1"
    ED25519 = "Ed25519"


class RemoteKey(Protocol):
    """One version of one key. It knows nothing of chains, and its answers are not yet trusted."""

    @property
    def public_key(self) -> bytes:
        """Read once, when the key is opened: 65 bytes that start with 4, or Ed25519's 32."""

    async def sign(self, messages: Sequence[bytes]) -> list[bytes]:
        """A signature of 64 bytes for each, in order. The round trips overlap.

        On secp256k1 a message is a digest, and a signature is r and s, with s in either half.
        Raises `Unavailable` with the signer's own words, even for what an operator must mend.
        """
