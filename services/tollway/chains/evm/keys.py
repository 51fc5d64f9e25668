"""The only EVM code that reads a private key. All other code signs through a `KeySigner`.

On EVM a message is a 32-byte Keccak digest, which is signed as it is. A signature is 65 bytes of
ECDSA over secp256k1: r, s in the lower half of its range, and the recovery id, 0 or 1.
"""

import re
from collections.abc import Sequence
from typing import Final

from coincurve import PrivateKey

from tollway.chains.evm import addresses
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.transactions import with_pauses
from tollway.chains.ports import Keys, KeySigner, Misconfigured

_SECRET: Final = re.compile(r"(?:0[xX])?([0-9a-fA-F]{64})")


class MemorySigner:
    """The `KeySigner` for a secret that this process holds."""

    def __init__(self, secret: str) -> None:
        if not (match := _SECRET.fullmatch(secret.strip())):
            raise ValueError("expected a private key of 64 hex digits")
        self._key = PrivateKey(bytes.fromhex(match[1]))
        self.address = addresses.of_public_key(self._key.public_key)

    async def sign(self, messages: Sequence[bytes]) -> list[bytes]:
        return [self.sign_digest(message) async for message in with_pauses(messages)]

    def sign_digest(self, digest: bytes) -> bytes:
        return self._key.sign_recoverable(digest, hasher=None)


def signers_of(keys: Keys, network_id: str, accounts: Accounts) -> dict[str, KeySigner]:
    """A signer for each key, by address. Raises `Misconfigured` for one that the settings lack."""
    given = [("gasKeys", key, accounts.gas) for key in keys.gas]
    if keys.treasury:
        given.append(("treasuryKey", keys.treasury, (accounts.treasury,)))
    signers = {}
    for setting, key, expected in given:
        where = f"{network_id}: {setting}"
        try:
            signer = MemorySigner(key) if isinstance(key, str) else key
        except ValueError:
            raise Misconfigured(f"{where}: expected a private key of 64 hex digits") from None
        if (address := addresses.address(signer.address)) not in expected:
            raise Misconfigured(f"{where}: a key is for {address}, not {' or '.join(expected)}")
        signers[address] = signer
    return signers
