"""The only EVM code that reads a private key. All other code signs through a `KeySigner`.

On EVM a message is a 32-byte Keccak digest, which is signed as it is. A signature is 65 bytes of
ECDSA over secp256k1: r, s in the lower half of its range, and the recovery id, 0 or 1.
"""

import re
from collections.abc import Sequence
from typing import Final

from coincurve import PrivateKey, PublicKey
from coincurve.utils import GROUP_ORDER_INT

from tollway.chains.evm import addresses
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.transactions import with_pauses
from tollway.chains.ports import Keys, KeySigner, Misconfigured
from tollway.chains.remote_keys import RemoteKey
from tollway.chains.remote_signer import RemoteSigner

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


class EvmRemoteSigner(RemoteSigner):
    def __init__(self, network_id: str, key: RemoteKey) -> None:
        try:
            address = addresses.of_public_key(PublicKey(key.public_key))
        except ValueError:
            raise Misconfigured("the signer's public key is not one of secp256k1") from None
        super().__init__(network_id, key, address)

    def checked(self, message: bytes, signature: bytes) -> bytes | None:
        r, s = signature[:32], int.from_bytes(signature[32:])
        if not 0 < s < GROUP_ORDER_INT:
            return None
        # Nodes refuse a high s. No signer gives the recovery id, so both are tried.
        low = r + min(s, GROUP_ORDER_INT - s).to_bytes(32)
        both = (low + b"\0", low + b"\1")
        return next((one for one in both if addresses.recover(message, one) == self.address), None)


def signer_of(key: str | KeySigner, where: str) -> KeySigner:
    try:
        return MemorySigner(key) if isinstance(key, str) else key
    except ValueError:
        raise Misconfigured(f"{where}: expected a private key of 64 hex digits") from None


def signers_of(keys: Keys, network_id: str, accounts: Accounts) -> dict[str, KeySigner]:
    """A signer for each key, by address. Raises `Misconfigured` for one that the settings lack."""
    given = [("gasKeys", key, accounts.gas) for key in keys.gas]
    if keys.treasury:
        given.append(("treasuryKey", keys.treasury, (accounts.treasury,)))
    signers = {}
    for setting, key, expected in given:
        where = f"{network_id}: {setting}"
        signer = signer_of(key, where)
        if (address := addresses.address(signer.address)) not in expected:
            raise Misconfigured(f"{where}: a key is for {address}, not {' or '.join(expected)}")
        signers[address] = signer
    return signers
