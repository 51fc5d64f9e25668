"""A `KeySigner` for a remote key. It passes on no signature that it has not checked."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Final

from prometheus_client import Gauge, Histogram

from tollway.chains.ports import KeySigner, SignerUnavailable, Unavailable
from tollway.chains.remote_keys import RemoteKey
from tollway.chains.signing import SIGNING_SECONDS

# Just inside the limit for a whole batch, so that the key which hangs is the one that is named.
CALL_SECONDS: Final = SIGNING_SECONDS - 1
# A check takes about 0.1 ms, so other tasks get a turn every few milliseconds.
CHECKS_PER_TURN: Final = 25
# No chain takes a signature of this for that of a transaction.
PROBE: Final = sha256(b"Tollway checks that this key can sign").digest()

FAILING: Final = Gauge(
    "tollway_signer_failing", "1 while a remote key's last call failed", ["network", "address"]
)
DURATION: Final = Histogram(
    "tollway_signer_seconds",
    "How long a remote key took over a batch",
    ["network"],
    buckets=(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 15),
)


class RemoteSigner(ABC):
    """Each family's `keys` module adds its address, and its form of a signature."""

    def __init__(self, network_id: str, key: RemoteKey, address: str) -> None:
        self.address = address
        self.is_failing = False
        # Whether a message always gets the same signature. Only `probe` can show that.
        self.is_repeatable = False
        self._has_differed = False
        self._network_id = network_id
        self._key = key

    @abstractmethod
    def checked(self, message: bytes, signature: bytes) -> bytes | None:
        """The signature as the chain takes it, or None unless it is this key's for the message."""

    async def sign(self, messages: Sequence[bytes]) -> list[bytes]:
        try:
            with DURATION.labels(self._network_id).time():
                async with asyncio.timeout(CALL_SECONDS):
                    replies = await self._key.sign(messages)
            signatures = await self._all_checked(messages, replies)
        except Exception as error:
            self._note(is_failing=True)
            why = _words_for(error)
            raise SignerUnavailable(f"the signer of {self.address} failed: {why}") from None
        self._note(is_failing=False)
        return signatures

    async def probe(self) -> None:
        """Raises `SignerUnavailable` unless the key signs, and rightly."""
        # Two calls, since a signer might answer equal messages of one batch only once.
        if await self.sign([PROBE]) != await self.sign([PROBE]):
            self._has_differed = True
        self.is_repeatable = not self._has_differed

    async def _all_checked(
        self, messages: Sequence[bytes], replies: Sequence[bytes]
    ) -> list[bytes]:
        if len(replies) != len(messages):
            raise Unavailable(f"it gave {len(replies)} signatures for {len(messages)} messages")
        signatures: list[bytes] = []
        for message, reply in zip(messages, replies, strict=True):
            if len(reply) != 64 or (signature := self.checked(message, reply)) is None:
                raise Unavailable("it gave a wrong signature")
            signatures.append(signature)
            if len(signatures) % CHECKS_PER_TURN == 0:
                await asyncio.sleep(0)
        return signatures

    def _note(self, *, is_failing: bool) -> None:
        self.is_failing = is_failing
        FAILING.labels(self._network_id, self.address).set(is_failing)


def is_failing(signer: KeySigner) -> bool:
    return isinstance(signer, RemoteSigner) and signer.is_failing


def working(addresses: Sequence[str], signers: Mapping[str, KeySigner]) -> Sequence[str]:
    """Those whose keys are not failing, or else all. One that fails would fail their batch too."""
    return [address for address in addresses if not is_failing(signers[address])] or addresses


def _words_for(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {CALL_SECONDS} s"
    # The text of an error that no client expected might quote a credential.
    return str(error) if isinstance(error, Unavailable) else type(error).__name__
