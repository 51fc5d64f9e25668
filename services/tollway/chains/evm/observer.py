"""Follows transactions from their first block to their last, at a few requests per block."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Final, cast

from cachetools import LRUCache
from msgspec.structs import replace

from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.heads import Tips
from tollway.chains.evm.multicall import share_of
from tollway.chains.evm.node import Block, Receipt
from tollway.chains.evm.schemes.registry import scheme_of
from tollway.chains.evm.treasury.reverts import RevertCheck
from tollway.chains.ports import Attempt, Depth, Mined, TransactionStatus, Unavailable, Unseen, Void
from tollway.messages.calls import Burn, Call, Mint, Proof, Pull, Transfer, Upkeep

# About 3 KB each. One that falls out is fetched again.
MAX_RECEIPTS: Final = 10_000
# A longer receipt counts as several.
LOGS_PER_RECEIPT: Final = 8

DISPLACED: Final = Void("another transaction used its nonce")
NO_RECEIPT: Final = Unseen("its nonce is used, and no node shows by which transaction")


class Observer:
    def __init__(self, client: EvmClient) -> None:
        self._client = client
        self._reverts = RevertCheck(client)
        self._one_at_a_time = asyncio.Lock()
        # Every receipt here is in `_head` or in an ancestor of it.
        self._receipts: LRUCache[str, Receipt] = LRUCache(MAX_RECEIPTS, _size)
        # By an attempt's id: what it proves in that very receipt, which every block asks again.
        self._proofs: LRUCache[str, tuple[Receipt, Proof | None]] = LRUCache(MAX_RECEIPTS)
        self._head: Block | None = None
        # For attempts without a receipt: a block by which their nonce was used up.
        self._displaced_by: LRUCache[str, Block] = LRUCache(MAX_RECEIPTS)

    async def observe(self, attempts: Sequence[Attempt]) -> Mapping[str, TransactionStatus]:
        if not attempts:
            return {}
        async with self._one_at_a_time:
            tips = await self._client.heads.tips()
            await self._follow(tips.head)
            missing, far = await self._fetch_receipts(attempts, tips.head)
            unlinked = await self._drop_abandoned(attempts, tips.final)
            statuses = {
                a.id: await self._status(a, tips, a.signed.tx_hash not in unlinked)
                for a in attempts
            }
            for attempt in attempts:
                # Not even a seller is answered on a receipt that may be of an abandoned fork.
                if receipt := far.get(attempt.signed.tx_hash):
                    mined = self._own(receipt, attempt, tips)
                    statuses[attempt.id] = replace(mined, depth=Depth.INCLUDED)
            for attempt in await self._displaced(missing, tips):
                with suppress(Unavailable):
                    statuses[attempt.id] = await self._without_receipt(attempt, tips)
            for attempt in attempts:
                status = statuses[attempt.id]
                # The sender journals it now and asks no more, or else needs another backend's.
                is_final = isinstance(status, Mined) and status.depth is Depth.FINAL
                if is_final or (isinstance(status, Unseen) and status.is_in_block):
                    self._receipts.pop(attempt.signed.tx_hash, None)
                    self._proofs.pop(attempt.id, None)
            return statuses

    async def find(self, call: Call) -> Mined | Void | None:
        if not isinstance(call, Pull | Mint):
            return None
        spending = await self._client.finder.spending(call)
        ancestry, tips = self._client.ancestry, spending.tips
        if receipt := spending.receipt:
            mined = self._mined(receipt, self._client.calls.proof(receipt, call), tips)
            is_final = mined.depth is Depth.FINAL
            if is_final and not await ancestry.confirmed(tips.final, [receipt]):
                return None
            if mined.proof:
                return mined
            if isinstance(call, Pull) and is_final and await self._is_final_twice(receipt, tips):
                return Void("the authorization was cancelled, or spent on another transfer")
        if spending.ruled_out_by and await self._is_final_block(spending.ruled_out_by, tips):
            return Void("its nonce was invalidated, or spent in a way that shows no such transfer")
        if isinstance(call, Pull) and not spending.is_spent and await self._has_expired(call, tips):
            return Void("the authorization expired unused")
        return None

    async def _has_expired(self, pull: Pull, tips: Tips) -> bool:
        """Whether the head descends from both final blocks, and both are past the pull's time."""
        expires_at = scheme_of(pull.payment).validity.stop
        for final in (tips.final, self._client.heads.second_final(tips)):
            if final is None or final.timestamp < expires_at:
                return False
            if not await self._client.ancestry.is_under(tips.head, final.number, final.hash):
                return False
        return True

    async def _is_final_block(self, block: Block, tips: Tips) -> bool:
        for final in (tips.final, self._client.heads.second_final(tips)):
            if final is None or final.number < block.number:
                return False
            if not await self._client.ancestry.is_under(final, block.number, block.hash):
                return False
        return True

    async def _is_final_twice(self, receipt: Receipt, tips: Tips) -> bool:
        """Whether the second final block also holds a receipt that `tips.final` holds."""
        second = self._client.heads.second_final(tips)
        return bool(second and await self._client.ancestry.confirmed(second, [receipt]))

    async def _drop_abandoned(self, attempts: Sequence[Attempt], final: Block) -> set[str]:
        """Forgets receipts at a final height whose block the final one does not descend from.

        Returns the hashes of those of which that is not known yet.
        """
        held = [self._receipts.get(attempt.signed.tx_hash) for attempt in attempts]
        deep = [receipt for receipt in held if receipt and receipt.block_number <= final.number]
        hashes = await self._client.ancestry.hashes_so_far(final, (r.block_number for r in deep))
        for receipt in deep:
            if hashes.get(receipt.block_number, receipt.block_hash) != receipt.block_hash:
                self._receipts.pop(receipt.transaction_hash, None)
        return {receipt.transaction_hash for receipt in deep if receipt.block_number not in hashes}

    async def _follow(self, head: Block) -> None:
        """Moves to a new head, and forgets the receipts in blocks that it has replaced."""
        old, node = self._head, self._client.node
        if old and self._receipts and not await node.is_under(head, old.number, old.hash):
            # They lie on one chain, so below the first block that still stands, all do.
            blocks = {(r.block_number, r.block_hash) for r in self._receipts.values()}
            for number, block_hash in sorted(blocks, reverse=True):
                if await node.is_under(head, number, block_hash):
                    break
                for receipt in [r for r in self._receipts.values() if r.block_number == number]:
                    del self._receipts[receipt.transaction_hash]
        self._head = head

    async def _fetch_receipts(
        self, attempts: Sequence[Attempt], head: Block
    ) -> tuple[list[Attempt], dict[str, Receipt]]:
        """Fetches receipts for used nonces.

        Returns the attempts at those that still have none, and by hash the receipts whose block the
        headers from the head down have not reached yet.
        """
        due = self._without_winner(attempts)
        # A count can spare many questions for receipts, but never a lone one.
        if len({a.signed.tx_hash for a in due}) > 1:
            counts = await self._client.node.counts(list({a.signed.signer for a in due}))
            due = [
                a for a in due if a.signed.slot is None or a.signed.slot < counts[a.signed.signer]
            ]
        receipts = await self._client.node.receipts(dict.fromkeys(a.signed.tx_hash for a in due))
        numbers = (receipt.block_number for receipt in receipts.values())
        hashes = await self._client.ancestry.hashes_so_far(head, numbers)
        self._receipts.update(
            {h: r for h, r in receipts.items() if hashes.get(r.block_number) == r.block_hash}
        )
        missing = [a for a in self._without_winner(due) if a.signed.tx_hash not in receipts]
        far = {
            h: r
            for h, r in receipts.items()
            if r.block_number <= head.number and r.block_number not in hashes
        }
        return missing, far

    def _without_winner(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """The attempts for whose nonce no receipt is held, their own or a rival's."""
        won = {_slot(a) for a in attempts if a.signed.tx_hash in self._receipts}
        return [a for a in attempts if _slot(a) not in won]

    async def _status(self, attempt: Attempt, tips: Tips, is_linked: bool) -> TransactionStatus:
        if (receipt := self._receipts.get(attempt.signed.tx_hash)) is None:
            return Unseen()
        mined = self._own(receipt, attempt, tips)
        if not is_linked:
            return replace(mined, depth=Depth.ANSWER)
        # These are signed again after a final revert, and nothing on chain refuses a second one.
        if mined.failure and isinstance(attempt.call, Transfer | Burn):
            return await self._reverted_payout(receipt, mined, tips)
        is_left_out = not (mined.proof or mined.failure or attempt.signed.filler)
        if is_left_out and mined.depth is Depth.FINAL and attempt.is_shared:
            return await self._left_out(attempt, mined, tips)
        return mined

    async def _left_out(self, member: Attempt, mined: Mined, tips: Tips) -> Mined | Unseen:
        """A member that fails leaves no log. But a node may drop logs, so the token is asked."""
        tx_hash = member.signed.tx_hash
        try:
            spending = await self._client.finder.spending(cast(Pull, member.call), tips)
        except Unavailable:
            return replace(mined, depth=Depth.ANSWER)
        spent_in = spending.receipt and spending.receipt.transaction_hash
        if spending.is_unexplained or spent_in == tx_hash:
            doubt = "its receipt lacks this pull, but no other transaction is seen to have spent it"
            return Unseen(doubt, is_in_block=True)
        return replace(mined, failure="it failed within a shared transaction")

    async def _reverted_payout(self, receipt: Receipt, mined: Mined, tips: Tips) -> Mined | Unseen:
        if mined.depth is not Depth.FINAL:
            await self._reverts.read_early(receipt, tips)
            return mined
        with suppress(Unavailable):
            if await self._is_final_twice(receipt, tips):
                if not (doubt := await self._reverts.doubt(receipt, tips)):
                    return mined
                return Unseen(f"its receipt says that it reverted, but {doubt}", is_in_block=True)
        return replace(mined, depth=Depth.ANSWER)

    def _own(self, receipt: Receipt, attempt: Attempt, tips: Tips) -> Mined:
        known = self._proofs.get(attempt.id)
        if known is None or known[0] is not receipt:
            known = self._proofs[attempt.id] = receipt, self._proof_in(receipt, attempt)
        mined = self._mined(receipt, known[1], tips)
        return replace(mined, cost=share_of(mined.cost, attempt.place, attempt.signed.members))

    def _proof_in(self, receipt: Receipt, attempt: Attempt) -> Proof | None:
        calls = self._client.calls
        if attempt.signed.filler:
            return None
        if not attempt.is_shared and calls.needs_calldata(attempt.call):
            # The hash is of what we signed, so no node need be asked for the calldata.
            receipt = replace(receipt, sent=calls.invocation(attempt.call))
        return calls.proof(receipt, attempt.call)

    def _mined(self, receipt: Receipt, proof: Proof | None, tips: Tips) -> Mined:
        client, number = self._client, receipt.block_number
        return Mined(
            depth=tips.depth(number, client.network.answer_depth),
            proof=proof,
            failure=None if receipt.status else "the transaction reverted",
            cost=receipt.cost if client.accounts.is_ours(receipt.sender) else 0,
            final_in_seconds=max(0, number - tips.final.number) * client.network.block_seconds,
            height=int(number),
            block_hash=receipt.block_hash,
        )

    async def _displaced(self, attempts: Sequence[Attempt], tips: Tips) -> list[Attempt]:
        """Those that have lost their nonce. The members of a transaction share one question."""
        lost = set()
        for tx_hash, attempt in {a.signed.tx_hash: a for a in attempts}.items():
            with suppress(Unavailable):
                if await self._lost_its_nonce(attempt, tips):
                    lost.add(tx_hash)
        return [attempt for attempt in attempts if attempt.signed.tx_hash in lost]

    async def _lost_its_nonce(self, attempt: Attempt, tips: Tips) -> bool:
        """Whether a final block has used the attempt's nonce, and the node has no receipt."""
        client, signed = self._client, attempt.signed
        if signed.slot is None:
            return False
        block = self._displaced_by.get(signed.tx_hash)
        if block is None:
            if await client.node.count(signed.signer, tips.head) <= signed.slot:
                return False
            block = self._displaced_by[signed.tx_hash] = tips.head
        if block.number > tips.final.number:
            return False
        if not await client.ancestry.is_under(tips.final, block.number, block.hash):
            del self._displaced_by[signed.tx_hash]
            return False
        return not await client.node.receipts([signed.tx_hash], under=tips.final)

    async def _without_receipt(self, attempt: Attempt, tips: Tips) -> Void | Unseen:
        """The status of an attempt whose nonce is used for good, and which has no receipt."""
        # A node can mislay a receipt, so its absence alone ends only what moves no money.
        if attempt.signed.filler or isinstance(attempt.call, Upkeep):
            return DISPLACED
        if not isinstance(attempt.call, Pull | Mint):
            # If another hash has the nonce, the guard halts on it, and accounting ends this one.
            return NO_RECEIPT
        # Under the same tips: fresh ones may come from a backend that has not seen the nonce used.
        client = self._client
        spending = await client.finder.spending(attempt.call, tips)
        if receipt := spending.receipt:
            is_ours = receipt.transaction_hash == attempt.signed.tx_hash
            if is_ours or not await client.ancestry.confirmed(tips.head, [receipt]):
                return Unseen()
        elif spending.is_unexplained:
            return NO_RECEIPT
        return DISPLACED if await client.heads.head_is_on_chain(tips) else Unseen()


def _size(receipt: Receipt) -> int:
    return min(max(1, len(receipt.logs) // LOGS_PER_RECEIPT), MAX_RECEIPTS)


def _slot(attempt: Attempt) -> tuple[str, int | str]:
    signed = attempt.signed
    return signed.signer, signed.tx_hash if signed.slot is None else signed.slot
