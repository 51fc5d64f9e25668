"""Decides what each burn's attestation says, and remembers it over a restart."""

import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from tollway.chains.cctp import FAST, STANDARD, Message
from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc, RpcError
from tollway.devnet.attester import attest, nonce_of
from tollway.devnet.iris.behaviour import Behaviour
from tollway.devnet.iris.finality import is_final
from tollway.devnet.ports import LocalChain
from tollway.saga.fees import MIN_FEE_SCALE

SCHEMA: Final = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS burns (nonce BLOB PRIMARY KEY, burn BLOB NOT NULL);
"""


class Source(msgspec.Struct, frozen=True):
    network: str
    local: LocalChain
    rpc: JsonRpc


class Burn(msgspec.Struct, frozen=True, kw_only=True):
    domain: int
    tx_hash: str
    index: int
    sent: bytes
    # When it was first seen, or a re-attestation was asked for. None once that is signed.
    waiting_since: float | None
    message: bytes | None = None
    attestation: bytes | None = None
    generation: int = 0
    delay_reason: str | None = None

    @property
    def nonce(self) -> bytes:
        return nonce_of(self.domain, self.tx_hash, self.index)


class Attestations:
    def __init__(
        self,
        sources: Mapping[int, Source],
        memory: Path,
        tagged_node: Callable[[str], JsonRpc | None] = lambda _: None,
    ) -> None:
        """`tagged_node` gives, for a network, any node whose `finalized` tag says what is final."""
        self._tagged_node = tagged_node
        self.sources = sources
        self.behaviour = Behaviour()
        self._database = sqlite3.connect(memory, isolation_level=None)
        self._database.executescript(SCHEMA)

    async def burns_in(self, domain: int, tx_hash: str) -> list[Burn]:
        """A transaction's burns in log order. Empty until it lands, or while its chain is down."""
        if tx_hash.startswith("0x"):
            tx_hash = tx_hash.lower()
        burns: list[Burn] = []
        while known := self.recall(nonce_of(domain, tx_hash, len(burns))):
            burns.append(known)
        if not burns or burns[0].message is None:
            # Until it is signed, a reorganisation can still take it away.
            sent = await self._sent(domain, tx_hash)
            burns = [self._notice(domain, tx_hash, *each) for each in enumerate(sent)]
        return [await self._sign_if_due(burn) for burn in burns]

    def recall(self, nonce: bytes) -> Burn | None:
        row = self._database.execute("SELECT burn FROM burns WHERE nonce = ?", [nonce]).fetchone()
        return msgspec.msgpack.decode(row[0], type=Burn) if row else None

    def reattest(self, burn: Burn) -> bool:
        """Asks for a new attestation; the old one is served meanwhile. False if it is final."""
        is_standard = burn.message and not Message.decode(burn.message).expiration_block
        if is_standard and burn.generation == self.behaviour.attester_generation:
            return False
        self._remember(replace(burn, waiting_since=burn.waiting_since or time.time()))
        return True

    async def min_fee_parts(self, domain: int) -> int:
        source = self.sources[domain]
        return await source.local.min_fee_parts(source.network, source.rpc)

    async def _sent(self, domain: int, tx_hash: str) -> Sequence[bytes]:
        source = self.sources[domain]
        try:
            return await source.local.burn_messages(source.network, source.rpc, tx_hash)
        except (Unavailable, ValueError):
            return ()

    def _notice(self, domain: int, tx_hash: str, index: int, sent: bytes) -> Burn:
        if known := self.recall(nonce_of(domain, tx_hash, index)):
            return known
        message = Message.decode(sent)
        is_short = message.min_finality_threshold <= FAST and message.max_fee < self._fee(message)
        return self._remember(
            Burn(
                domain=domain,
                tx_hash=tx_hash,
                index=index,
                sent=sent,
                waiting_since=time.time(),
                delay_reason="insufficient_fee" if is_short else None,
            )
        )

    async def _sign_if_due(self, burn: Burn) -> Burn:
        behaviour, sent = self.behaviour, Message.decode(burn.sent)
        if burn.waiting_since is None or time.time() < burn.waiting_since + behaviour.delay_seconds:
            return burn
        # What is signed again is signed as a standard one.
        is_fast = sent.min_finality_threshold <= FAST and not (burn.delay_reason or burn.message)
        if not (is_fast or await self._is_final(burn)):
            return burn
        finality, fee, expiration = STANDARD, 0, 0
        if burn.message:
            fee = Message.decode(burn.message).fee_executed
        else:
            try:
                fee = await self._min_fee(sent)
                height = await self._height(sent.destination_domain) if is_fast else 0
            except Unavailable:
                return burn
            if (latest := self.recall(burn.nonce)) and latest != burn:
                return latest  # Another request signed it meanwhile.
            if is_fast:
                finality, fee = FAST, max(fee, self._fee(sent))
                expiration = height + behaviour.expiry_blocks
            fee = min(fee, sent.max_fee)
        generation = behaviour.attester_generation
        message, attestation = attest(
            burn.sent,
            burn.tx_hash,
            burn.index,
            finality=finality,
            fee=fee,
            expiration_block=expiration,
            generation=generation,
        )
        signed = replace(burn, message=message, attestation=attestation, generation=generation)
        return self._remember(replace(signed, waiting_since=None))

    async def _is_final(self, burn: Burn) -> bool:
        source = self.sources[burn.domain]
        tagged = self._tagged_node(source.network)
        try:
            return await is_final(source.network, source.rpc, tagged, burn.tx_hash)
        except (Unavailable, RpcError):
            return False

    async def _min_fee(self, message: Message) -> int:
        """What the source's messenger asks of every burn, of either speed."""
        parts = message.max_fee and await self.min_fee_parts(message.source_domain)
        return parts and max(1, message.amount * parts // MIN_FEE_SCALE)

    async def _height(self, domain: int) -> int:
        destination = self.sources.get(domain)
        return await destination.local.height(destination.rpc) if destination else 0

    def _fee(self, message: Message) -> int:
        return int(message.amount * Decimal(str(self.behaviour.fast_fee_bps)) // 10_000)

    def _remember(self, burn: Burn) -> Burn:
        row = (burn.nonce, msgspec.msgpack.encode(burn))
        self._database.execute("INSERT OR REPLACE INTO burns VALUES (?, ?)", row)
        return burn
