"""The only module that touches a private key on Solana. All others sign through `sign_messages`.

For a `KeySigner`, the address is the public key in base58. A message is a transaction's whole
message, not a hash, and a signature is its 64 bytes of Ed25519. A pull is found on chain by
signing it again, unless a remote signer has shown that its signatures differ each time.
"""

import asyncio
import zlib
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Final

import msgspec
from base58 import b58decode
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from tollway.chains.ports import Keys, KeySigner, Misconfigured, Refusal, SignerUnavailable
from tollway.chains.remote_keys import RemoteKey
from tollway.chains.remote_signer import RemoteSigner, is_failing
from tollway.chains.signing import sign_batched
from tollway.chains.solana.addresses import Addresses
from tollway.chains.solana.event_seed import EventSeed
from tollway.messages.calls import Payment

# The services use only signers. The devnet, which makes its own keys, also passes keypairs.
Key = KeySigner | Keypair

# A round waits for `hash_by_signing`, and has other payments to report.
LOOK_UP_SECONDS: Final = 3


class MemorySigner:
    """The `KeySigner` for a key that this process holds."""

    def __init__(self, keypair: Keypair) -> None:
        self.address = str(keypair.pubkey())
        self._keypair = keypair

    async def sign(self, messages: Sequence[bytes]) -> list[bytes]:
        return [bytes(self._keypair.sign_message(message)) for message in messages]


class SolanaRemoteSigner(RemoteSigner):
    def __init__(self, network_id: str, key: RemoteKey) -> None:
        if len(key.public_key) != 32:
            raise Misconfigured("the signer's public key is not one of Ed25519")
        self._public_key = Pubkey(key.public_key)
        super().__init__(network_id, key, str(self._public_key))

    def checked(self, message: bytes, signature: bytes) -> bytes | None:
        is_valid = Signature.from_bytes(signature).verify(self._public_key, message)
        return signature if is_valid else None


def is_repeatable(signer: KeySigner) -> bool:
    """Whether a message always gets the same signature, as in RFC 8032."""
    return signer.is_repeatable if isinstance(signer, RemoteSigner) else True


def parse_key(text: str) -> Keypair:
    """The keypair in a secret: base58 from a wallet, or the JSON array of `solana-keygen`."""
    text = text.strip()
    try:
        if text.startswith("["):
            return Keypair.from_bytes(bytes(msgspec.json.decode(text, type=list[int])))
        return Keypair.from_bytes(b58decode(text))
    except (ValueError, msgspec.DecodeError):
        # The cause is dropped because it may quote the key.
        raise Misconfigured("a Solana key is 64 bytes, in base58 or as a JSON array") from None


def _signer(key: str | Key) -> KeySigner:
    key = parse_key(key) if isinstance(key, str) else key
    return MemorySigner(key) if isinstance(key, Keypair) else key


def _signer_in(setting: str, key: str | Key) -> KeySigner:
    try:
        return _signer(key)
    except Misconfigured as error:
        raise Misconfigured(f"{setting}: {error}") from None


def address_of(key: Key) -> Pubkey:
    try:
        return Pubkey.from_string(_signer(key).address)
    except ValueError:
        raise Misconfigured("the address of a Solana signer is 32 bytes in base58") from None


def first_gas_signer(keys: Keys, network: str) -> KeySigner:
    if not keys.gas:
        raise Misconfigured(f'networks."{network}".gasKeys: expected at least one key')
    return _signer_in(f"{network}: gasKeys", keys.gas[0])


def event_seed_of(keys: Keys) -> EventSeed | None:
    """The seed that is set, or else that of a treasury's key in memory."""
    if seed := keys.event_seed:
        return EventSeed.parse(seed) if isinstance(seed, str) else EventSeed.of_secret(seed)
    treasury = _signer_in("treasuryKey", keys.treasury) if keys.treasury else None
    if isinstance(treasury, MemorySigner):
        return EventSeed.of_secret(treasury._keypair.secret())
    return None


def _event_keypair(seed: EventSeed, network: str, effect_key: str) -> Keypair:
    label = f"tollway event account {network} {effect_key}".encode()
    return Keypair.from_seed(seed.derive(label))


async def sign_messages(requests: Sequence[tuple[Key, bytes]]) -> list[Signature]:
    """A signature for each message, in order. Those of a remote signer are verified."""
    pairs = [(_signer(key), message) for key, message in requests]
    signatures = list(map(Signature.from_bytes, await sign_batched(pairs)))
    # A signature is a transaction's hash, so a wrong one would make a landed pull look dead.
    for (signer, message), signature in zip(pairs, signatures, strict=True):
        is_checked = isinstance(signer, MemorySigner | RemoteSigner)
        if not (is_checked or signature.verify(address_of(signer), message)):
            raise SignerUnavailable(f"the signer of {signer.address} gave a wrong signature")
    return signatures


async def hash_by_signing(fee_payer: KeySigner, message: bytes) -> str:
    """The hash of the transaction with this message. A key that is failing is not waited for."""
    if not is_failing(fee_payer):
        with suppress(TimeoutError):
            async with asyncio.timeout(LOOK_UP_SECONDS):
                return str(*await sign_messages([(fee_payer, message)]))
    raise SignerUnavailable(f"the signer of {fee_payer.address} is slow or away")


def _missing(what: str) -> Refusal:
    return Refusal("key_missing", f"this process does not hold {what}", can_heal=True)


def fee_payer_of(payment: Payment) -> Pubkey:
    return VersionedTransaction.from_bytes(payment.authorization).message.account_keys[0]


class Signers:
    """The signers that one process has, checked against the configured addresses."""

    def __init__(self, keys: Keys, ours: Addresses) -> None:
        gas = [_signer_in("gasKeys", key) for key in keys.gas]
        self.gas = {address_of(signer): signer for signer in gas}
        self._treasury = _signer_in("treasuryKey", keys.treasury) if keys.treasury else None
        for address in self.gas.keys() - set(ours.gas):
            raise Misconfigured(f"gasKeys holds the key of {address}, which is not in gasAddresses")
        if self.gas:
            # A buyer may name any of them as its fee payer.
            for address in set(ours.gas) - self.gas.keys():
                raise Misconfigured(f"gasKeys lacks the key of {address}, which is in gasAddresses")
        if self._treasury and (address := address_of(self._treasury)) != ours.treasury:
            raise Misconfigured(f"treasuryKey is the key of {address}, not of {ours.treasury}")
        self._event_seed = event_seed_of(keys)
        if self._treasury and not self._event_seed:
            raise Misconfigured(
                f"eventSeed: the signer of the treasury {ours.treasury} keeps its secret, so it "
                "needs an event seed, which `tollway solana event-seed` prints"
            )

    @property
    def has_treasury(self) -> bool:
        return self._treasury is not None

    def treasury(self) -> KeySigner:
        if self._treasury is None:
            raise _missing("the treasury's key")
        return self._treasury

    def event(self, network: str, effect_key: str) -> KeySigner:
        """The signer of a burn's event account.

        It is the same for every attempt at one effect, and the account can be made only once, so
        the chain itself refuses a second burn. Without the seed no one can take it first.
        """
        if not self._event_seed:
            raise _missing("the treasury's key")
        return MemorySigner(_event_keypair(self._event_seed, network, effect_key))

    def fee_payer(self, payment: Payment) -> KeySigner:
        if (address := fee_payer_of(payment)) not in self.gas:
            raise _missing(f"the key of the fee payer {address}")
        return self.gas[address]

    def any_gas(self, effect_key: str, retired: Container[str] = ()) -> KeySigner:
        """The gas signer for an effect. Effects are spread evenly over the keys."""
        if not (keys := [key for address, key in self.gas.items() if str(address) not in retired]):
            raise _missing("a gas key")
        return keys[zlib.crc32(effect_key.encode()) % len(keys)]
