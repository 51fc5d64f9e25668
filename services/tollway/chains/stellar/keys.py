"""The only code that touches a Stellar private key. All else signs through a `KeySigner`.

A message is the 32-byte hash of a transaction or a fee bump, which covers the network's passphrase.
A signature is the 64 bytes of plain Ed25519 over that message. A signer's address starts with G.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stellar_sdk import FeeBumpTransactionEnvelope, Keypair, StrKey, TransactionEnvelope
from stellar_sdk.decorated_signature import DecoratedSignature

from tollway.chains.ports import Keys, KeySigner, Misconfigured
from tollway.chains.remote_keys import RemoteKey
from tollway.chains.remote_signer import RemoteSigner, working
from tollway.chains.signing import sign_batched
from tollway.chains.stellar.settings import StellarNetwork

Envelope = TransactionEnvelope | FeeBumpTransactionEnvelope


class MemorySigner:
    """A `KeySigner` whose key is in this process."""

    def __init__(self, key: Keypair) -> None:
        self._key = key
        self.address = key.public_key

    async def sign(self, messages: Sequence[bytes]) -> list[bytes]:
        return [self._key.sign(message) for message in messages]


class StellarRemoteSigner(RemoteSigner):
    def __init__(self, network_id: str, key: RemoteKey) -> None:
        if len(key.public_key) != 32:
            raise Misconfigured("the signer's public key is not one of Ed25519")
        super().__init__(network_id, key, StrKey.encode_ed25519_public_key(key.public_key))

    def checked(self, message: bytes, signature: bytes) -> bytes | None:
        return signature if is_valid_signature(self._key.public_key, message, signature) else None


class Signers:
    """The signers that one process has, checked against the configured addresses."""

    def __init__(self, network: StellarNetwork, keys: Keys) -> None:
        self._network = network
        self._treasury: dict[str, KeySigner] = {}
        if keys.treasury is not None:
            with _naming(network, "treasuryKey"):
                self._treasury = _by_address([keys.treasury], (network.treasury,), "treasury")
        with _naming(network, "gasKeys"):
            gas = _by_address(keys.gas, network.gas_addresses, "gasAddresses")
        self._all = gas | self._treasury
        # The accounts that can be a transaction's source.
        self.channels = list(gas or self._treasury)

    def working(self, channels: Sequence[str]) -> Sequence[str]:
        return working(channels, self._all)

    async def sign(self, envelopes: Sequence[Envelope]) -> None:
        """Adds to each envelope the signatures that it needs."""
        needs = [(each, address) for each in envelopes for address in self._sources(each)]
        signatures = await sign_batched([(self._all[a], each.hash()) for each, a in needs])
        for (envelope, address), signature in zip(needs, signatures, strict=True):
            hint = StrKey.decode_ed25519_public_key(address)[-4:]
            envelope.signatures.append(DecoratedSignature(hint, signature))

    def _sources(self, envelope: Envelope) -> list[str]:
        """The addresses that must sign: the channel, then the treasury if the call spends it."""
        if isinstance(envelope, FeeBumpTransactionEnvelope):
            return [envelope.transaction.fee_source.account_id]
        channel, spender = envelope.transaction.source, envelope.transaction.operations[0].source
        if spender is None or spender == channel:
            return [channel.account_id]
        if not self._treasury:
            raise Misconfigured(f"{self._network.id}: set treasuryKey, to spend the treasury")
        return [channel.account_id, spender.account_id]


def is_valid_signature(public_key: bytes, message: bytes, signature: bytes) -> bool:
    try:
        Keypair.from_raw_ed25519_public_key(public_key).verify(message, signature)
    except (TypeError, ValueError):  # A buyer can put a value of any type in either place.
        return False
    return True


def keypair(secret: str, allowed: tuple[str, ...], setting: str) -> Keypair:
    """The key of a secret's text. Raises `Misconfigured` unless the setting allows its address."""
    secret = secret.strip()
    if not StrKey.is_valid_ed25519_secret_seed(secret):
        raise Misconfigured(f"a key for {setting} is not a Stellar secret key (S…)")
    key = Keypair.from_secret(secret)
    _require_allowed(key.public_key, allowed, setting)
    return key


@contextmanager
def _naming(network: StellarNetwork, setting: str) -> Iterator[None]:
    try:
        yield
    except Misconfigured as error:
        raise Misconfigured(f"{network.id}: {setting}: {error}") from None


def _by_address(
    keys: Sequence[str | KeySigner], allowed: tuple[str, ...], setting: str
) -> dict[str, KeySigner]:
    signers = {}
    for key in keys:
        signer = MemorySigner(keypair(key, allowed, setting)) if isinstance(key, str) else key
        _require_allowed(signer.address, allowed, setting)
        signers[signer.address] = signer
    return signers


def _require_allowed(address: str, allowed: tuple[str, ...], setting: str) -> None:
    if address not in allowed:
        raise Misconfigured(f"a key belongs to {address}, which is not in {setting}")
