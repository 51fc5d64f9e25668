"""Reads from the chain what became of a transaction, a pull or a mint."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Final

from cachetools import LRUCache, TTLCache
from solders.message import to_bytes_versioned
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from tollway.chains.cctp import Message
from tollway.chains.ports import Attempt, Depth, Mined, TransactionStatus, Unavailable, Unseen, Void
from tollway.chains.rpc.errors import Throttled
from tollway.chains.solana import errors
from tollway.chains.solana.addresses import Addresses, parse_address
from tollway.chains.solana.blocks import BlockSearch, SearchTarget, SearchUnfinished
from tollway.chains.solana.calls import Prover
from tollway.chains.solana.cctp import Cctp
from tollway.chains.solana.keys import Signers, fee_payer_of, hash_by_signing, is_repeatable
from tollway.chains.solana.node import TIP_SECONDS, Node, SignatureStatus, Tip
from tollway.chains.solana.receipts import Receipt
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.transactions import LAST_HEIGHT, last_height_of, unsigned_pull
from tollway.loops import Batcher
from tollway.messages.calls import Call, Mint, Payment, Proof, Pull

log = logging.getLogger(__name__)

EXPIRED: Final = Void("its blockhash expired before it landed")
NO_RECEIPT: Final = Unseen(
    "it has landed, but the node does not show its receipt", is_in_block=True
)
# How far a block's time may be from our clock.
CLOCK_SKEW_SECONDS: Final = 600
# How long one look goes on reading blocks. Other payments wait for it, and the next look goes on.
READING_SECONDS: Final = 1.5
MAX_KEYLESS_SEARCHES: Final = 64
REMEMBERED_PULLS: Final = 20_000

# A call, and where its transaction can land, if that is known.
WatchedCall = tuple[Call, SearchTarget | None]


class Observer:
    def __init__(self, network: SolanaNetwork, node: Node, signers: Signers) -> None:
        self._network = network
        self._ours = Addresses.of(network)
        self._cctp = Cctp(self._ours)
        self._prover = Prover(network)
        self._node = node
        self._signers = signers
        self._blocks = BlockSearch(node)
        self._keyless: LRUCache[str, BlockSearch] = LRUCache(MAX_KEYLESS_SEARCHES)
        # By payment: the hash that its pull was signed under, which spares a call to the key.
        self._pull_hashes: LRUCache[str, str] = LRUCache(REMEMBERED_PULLS)
        self._tips: TTLCache[str, Tip] = TTLCache(maxsize=1, ttl=TIP_SECONDS)
        # A round asks about each pull that lingers, and one call answers for all.
        self._status_of_one = Batcher(self._statuses_of_each)

    async def observe(self, attempts: Sequence[Attempt]) -> dict[str, TransactionStatus]:
        for attempt in attempts:
            if isinstance(attempt.call, Pull):
                self._pull_hashes[attempt.call.payment.identity] = attempt.signed.tx_hash
        return await self._statuses({a.signed.tx_hash: (a.call, _target_of(a)) for a in attempts})

    async def _statuses_of_each(
        self, asked: Sequence[tuple[str, WatchedCall]]
    ) -> list[TransactionStatus]:
        statuses = await self._statuses(dict(asked))
        return [statuses[tx_hash] for tx_hash, _ in asked]

    async def _statuses(self, watched: Mapping[str, WatchedCall]) -> dict[str, TransactionStatus]:
        statuses, slot = await self._node.statuses(list(watched), search_history=False)
        results: dict[str, TransactionStatus] = {
            each: Unseen(is_in_block=bool(status and status.final))
            for each, status in statuses.items()
        }
        results |= await self._landed(statuses, watched)
        unseen = {each: watched[each] for each, status in statuses.items() if status is None}
        if any(self._may_be_overdue(target, slot) for _, target in unseen.values()):
            results |= await self._statuses_of_unseen(unseen)
        return results

    def _may_be_overdue(self, target: SearchTarget | None, slot: int) -> bool:
        """Judges by a recent tip, since no slot adds more than one block."""
        if target is None or (tip := self._tips.get("tip")) is None:
            return True
        return tip.block_height + max(0, slot - tip.absolute_slot) > target.last_height

    async def _landed(
        self, statuses: Mapping[str, SignatureStatus | None], watched: Mapping[str, WatchedCall]
    ) -> dict[str, TransactionStatus]:
        # Until its block is final there is no receipt, and a fork may still drop it.
        final = [each for each, status in statuses.items() if status and status.final]
        receipts = zip(final, await self._node.receipts(final), strict=True)
        return {each: self._mined(found, watched[each][0]) for each, found in receipts if found}

    async def _statuses_of_unseen(
        self, unseen: Mapping[str, WatchedCall]
    ) -> dict[str, TransactionStatus]:
        """The statuses of overdue transactions. Only blocks can show that one has not landed."""
        tip = self._tips["tip"] = await self._node.tip()
        old = [each for each, (_, target) in unseen.items() if not target or target.is_overdue(tip)]
        statuses: Mapping[str, SignatureStatus | None] = {}
        slot, landed = tip.absolute_slot, dict[str, TransactionStatus]()
        # A node without history must not hold up the transactions that need none.
        with suppress(Unavailable):
            statuses, slot = await self._node.statuses(old, search_history=True)
            landed = await self._landed(statuses, unseen)
        final = [each for each, status in statuses.items() if status and status.final]
        results = dict[str, TransactionStatus].fromkeys(final, NO_RECEIPT) | landed
        if slot < tip.absolute_slot:
            # A backend that is up to date may spare us the blocks.
            return results
        overdue = {
            each: target for each in old if each not in landed and (target := unseen[each][1])
        }
        deadline = monotonic() + READING_SECONDS
        # Newest first: blocks that no node has any more must not use up the time.
        for tx_hash, target in sorted(overdue.items(), key=lambda each: -each[1].last_height):
            call, is_target = unseen[tx_hash][0], tx_hash.__eq__
            result = await self._search(self._blocks, target, call, is_target, tip, deadline)
            if isinstance(result, Void) and statuses.get(tx_hash):
                doubt = "the node has its status, but no block that holds it"
                results[tx_hash] = Unseen(doubt, is_in_block=tx_hash in final)
            elif isinstance(result, Mined) or tx_hash not in final:
                results[tx_hash] = result
        return results

    async def _search(
        self,
        blocks: BlockSearch,
        target: SearchTarget,
        call: Call,
        is_target: Callable[[str], bool],
        tip: Tip,
        deadline: float,
    ) -> TransactionStatus:
        slot = None
        try:
            if (slot := await blocks.search(target, tip, deadline)) is None:
                return EXPIRED
            receipts = (await self._node.full_block(slot)).receipts
        except SearchUnfinished as gap:
            return Unseen(doubt=str(gap))
        except Unavailable as gap:
            if not isinstance(gap, Throttled):
                self._node.rpc.move_on()
            log.debug("on %s a search of the blocks stopped: %s", self._network.id, gap)
            return Unseen(doubt=str(gap)) if slot is None else NO_RECEIPT
        for receipt in receipts:
            if is_target(receipt.tx_hash):
                return self._mined(receipt, call)
        return NO_RECEIPT

    def _mined(self, receipt: Receipt, call: Call) -> Mined:
        meta, is_ours = receipt.meta, self._ours.is_ours(parse_address(receipt.signers[0]))
        return Mined(
            depth=Depth.FINAL,
            proof=self._prover.proof(receipt, call),
            failure=None if meta.err is None else errors.cause(meta.err, meta.log_messages),
            cost=receipt.cost if is_ours else 0,
            opened_for=self._prover.opened_for(receipt, call) if is_ours else None,
        )

    async def find_pull(self, call: Pull) -> Mined | Void | None:
        payment = call.payment
        signer = self._signers.gas.get(fee_payer_of(payment))
        has_one_hash = signer is not None and is_repeatable(signer)
        tx_hash = self._pull_hashes.get(payment.identity) if signer else None
        if signer and has_one_hash and not tx_hash:
            message = unsigned_pull(payment, signer).message
            tx_hash = self._pull_hashes[payment.identity] = await hash_by_signing(signer, message)
        result = await self._status_of_pull(call, tx_hash) if tx_hash else None
        # Where a pull can have many hashes, the end of one says nothing of the others.
        if result is None or (isinstance(result, Void) and not has_one_hash):
            result = await self._status_without_key(call)
        match result:
            case Mined(failure=str(failure)):
                # The chain runs a message once, even if it fails.
                return Void(f"it failed on chain: {failure}")
            case Mined(proof=Proof()) | Void():
                return result
            case _:
                return None

    async def _status_of_pull(self, call: Pull, tx_hash: str) -> TransactionStatus:
        return await self._status_of_one((tx_hash, (call, _target_of_pull(call.payment, tx_hash))))

    async def _status_without_key(self, call: Pull) -> TransactionStatus:
        """The status of a pull whose hash is not known, found by verifying signatures."""
        payment, tip = call.payment, await self._node.tip()
        message = VersionedTransaction.from_bytes(payment.authorization).message
        signed, fee_payer = to_bytes_versioned(message), message.account_keys[0]

        def is_target(tx_hash: str) -> bool:
            return Signature.from_string(tx_hash).verify(fee_payer, signed)

        since = payment.checked_at.timestamp() - CLOCK_SKEW_SECONDS if payment.checked_at else 0
        source = self._ours.tokens_of(parse_address(payment.payer))
        async for entry in self._node.listing(source, tip.absolute_slot):
            if is_target(entry.signature):
                return await self._status_of_pull(call, entry.signature)
            if entry.block_time is not None and entry.block_time < since:
                break
        if not (target := _target_of_pull(payment, None)).is_overdue(tip):
            return Unseen()
        blocks = self._keyless.setdefault(payment.identity, BlockSearch(self._node, only=is_target))
        deadline = monotonic() + READING_SECONDS
        return await self._search(blocks, target, call, is_target, tip, deadline)

    async def find_mint(self, call: Mint) -> Mined | None:
        nonce = self._cctp.used_nonce(Message.decode(call.message))
        snapshot = await self._node.snapshot(nonce, final=True)
        if not self._cctp.made(*snapshot.accounts):
            return None
        async for entry in self._node.listing(nonce, snapshot.slot):
            if entry.err is None:
                [receipt] = await self._node.receipts([entry.signature])
                if receipt is not None and (mined := self._mined(receipt, call)).proof:
                    return mined
        raise Unavailable("the message was delivered, but the node's history does not show how")


def _blockhash(raw: bytes) -> str:
    return str(VersionedTransaction.from_bytes(raw).message.recent_blockhash)


def _target_of(attempt: Attempt) -> SearchTarget | None:
    """What to search the blocks for. None for an adopted transaction: only its hash is stored."""
    signed = attempt.signed
    if not signed.raw or (last := signed.notes.get(LAST_HEIGHT)) is None:
        return None
    if isinstance(attempt.call, Pull):
        return _target_of_pull(attempt.call.payment, signed.tx_hash)
    return SearchTarget(
        tx_hash=signed.tx_hash, blockhash=_blockhash(signed.raw), last_height=int(last)
    )


def _target_of_pull(payment: Payment, tx_hash: str | None) -> SearchTarget:
    return SearchTarget(
        tx_hash=tx_hash,
        blockhash=_blockhash(payment.authorization),
        last_height=last_height_of(payment),
        first_seen=payment.checked_at.timestamp() if payment.checked_at else None,
    )
