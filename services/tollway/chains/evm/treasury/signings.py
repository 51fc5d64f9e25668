"""Every final transaction that the treasury's key authorized.

USDC's logs show those that moved or approved money, whoever sent them. The account's nonce shows
whether there were others, such as one that reverted. Every log, count and block is tied to the
final block by its hash.
"""

from collections.abc import Sequence
from typing import Final

from cachetools import LRUCache
from msgspec.structs import replace

from tollway.chains.evm import addresses
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.heads import Tips
from tollway.chains.evm.logs import LogReader, log_filter
from tollway.chains.evm.node import Block, BlockHash, NodeBehind, StatePruned
from tollway.chains.evm.treasury.cursor import Cursor
from tollway.chains.evm.treasury.glances import Glances
from tollway.chains.evm.treasury.nonces import SignedNonces, nonces_used_at, signed_nonces
from tollway.chains.evm.usdc import APPROVAL, TRANSFER
from tollway.chains.ports import SignedHashes
from tollway.chains.rpc import RpcError

# The size of a page when the node has no old state, so that whole blocks must be read.
BLOCKS_PER_SCAN: Final = 50
# A busy chain's block is most of a megabyte.
BLOCKS_PER_REQUEST: Final = 5
TRANSACTIONS_PER_REQUEST: Final = 25
MAX_REMEMBERED: Final = 20_000

# A block's number and a transaction's hash.
_Place = tuple[int, str]


class SigningsReader:
    def __init__(self, client: EvmClient) -> None:
        self._client = client
        self._treasury = client.accounts.treasury
        self._logs = LogReader(client.node, client.network.log_span_blocks)
        owner = addresses.padded(self._treasury)
        self._filters = [log_filter(client.accounts.usdc, (TRANSFER, APPROVAL), owner)]
        self.glances = Glances(client, self._filters)
        # Whether the node had no state at the block where a page last ended.
        self._lacks_old_state = False
        # By hash, so true for good. A page that fails does not have to ask for them again.
        self._senders: LRUCache[str, tuple[str, int]] = LRUCache(MAX_REMEMBERED)
        self._counts: LRUCache[str, int] = LRUCache(MAX_REMEMBERED)
        self._signed_in: LRUCache[str, list[SignedNonces]] = LRUCache(MAX_REMEMBERED)

    async def page(self, cursor: Cursor) -> SignedHashes:
        self.glances.stop()
        tips = await self._client.heads.tips()
        unread = cursor.final_blocks_after(tips)
        blocks, logs = await self._logs.pages(self._filters, unread, tips.final)
        hashes = await self._client.ancestry.hashes(tips.final, (log.block_number for log in logs))
        if any(log.block_hash != hashes.get(log.block_number) for log in logs):
            raise NodeBehind("the node gave logs of an abandoned fork")
        logged: dict[str, int] = {
            log.transaction_hash: log.block_number
            for log in logs
            if log.topics[0] == APPROVAL or any(log.data)
        }
        own = [logged[tx_hash] for tx_hash in await self._sent_by_treasury(list(logged))]
        blocks, others, used = await self._others(blocks, cursor.nonces_used, own, tips)
        if is_caught_up := len(blocks) == len(unread):
            self.glances.note_reading(tips.final.number, tips.head.number)
        places = [(number, tx_hash) for tx_hash, number in logged.items() if number in blocks]
        ordered = sorted(places + others, key=lambda place: place[0])
        return SignedHashes(
            tx_hashes=list(dict.fromkeys(tx_hash for _, tx_hash in ordered)),
            cursor=str(replace(cursor, block=cursor.block + len(blocks), nonces_used=used)),
            caught_up=is_caught_up,
        )

    async def _others(
        self, blocks: range, before: int, own: Sequence[int], tips: Tips
    ) -> tuple[range, list[_Place], int]:
        """The blocks that were searched, what their logs do not show, and the nonces used then."""
        logged = before + len(own)
        was_pruned = self._lacks_old_state
        if not blocks or (was_pruned and await self._is_all_that_is_final(logged, tips)):
            return blocks, [], logged
        try:
            others, used = await self._unlogged(blocks, before, own, tips)
            self._lacks_old_state = False
        except StatePruned:
            self._lacks_old_state = True
            if not was_pruned and await self._is_all_that_is_final(logged, tips):
                return blocks, [], logged
            blocks = blocks[:BLOCKS_PER_SCAN]
            others, used = await self._scan(blocks, before, tips.final)
        return blocks, others, used

    async def _sent_by_treasury(self, tx_hashes: Sequence[str]) -> dict[str, int]:
        """The nonces of those that the treasury sent itself, by hash."""
        unread = [tx_hash for tx_hash in tx_hashes if tx_hash not in self._senders]
        senders = {tx_hash: self._senders.get(tx_hash) for tx_hash in tx_hashes}
        for start in range(0, len(unread), TRANSACTIONS_PER_REQUEST):
            some = unread[start : start + TRANSACTIONS_PER_REQUEST]
            for each in await self._client.node.transactions(some):
                senders[each.hash] = self._senders[each.hash] = each.sender, each.nonce
        return {h: sent[1] for h, sent in senders.items() if sent and sent[0] == self._treasury}

    async def _is_all_that_is_final(self, used: int, tips: Tips) -> bool:
        """Whether the final block has used no more nonces than these. It needs no old state."""
        client = self._client
        count = await client.node.count(self._treasury, tips.head)
        is_all = count == used or (count > used and await self._is_used_after_final(used, tips))
        return is_all and await client.heads.head_is_on_chain(tips)

    async def _is_used_after_final(self, nonce: int, tips: Tips) -> bool:
        """Whether logs lead to a transaction with this nonce, between the final block and head."""
        recent = range(tips.final.number + 1, tips.head.number + 1)
        _, logs = await self._logs.page(self._filters, recent, tips.head)
        first = next((log for log in logs if any(log.data)), None)
        if first is None or first.block_number not in recent:
            return False
        sent = await self._sent_by_treasury([first.transaction_hash])
        return sent.get(first.transaction_hash) == nonce and await self._client.ancestry.is_under(
            tips.head, first.block_number, first.block_hash
        )

    async def _is_all_so_far(self, used: int, tips: Tips) -> bool:
        client = self._client
        is_all = await client.node.count(self._treasury, tips.head) == used
        return is_all and await client.heads.head_is_on_chain(tips)

    async def _unlogged(
        self, blocks: range, before: int, own: Sequence[int], tips: Tips
    ) -> tuple[list[_Place], int]:
        # For a backlog this spares the headers between it and the final block.
        if blocks[-1] < tips.final.number and await self._is_all_so_far(before + len(own), tips):
            return [], before + len(own)
        after = await self._count_at(blocks[-1], tips.final)
        if not after and (before or own):
            raise StatePruned(RpcError(0, "a backend takes the treasury for unused"))
        return await self._bisect(blocks, before, after, own, tips.final), after

    async def _count_at(self, number: int, final: Block) -> int:
        hashes = await self._client.ancestry.hashes(final, [number])
        if not self._counts.get(block := hashes[number]):
            self._counts[block] = await nonces_used_at(self._client, BlockHash(block))
        return self._counts[block]

    async def _bisect(
        self, blocks: range, before: int, after: int, own: Sequence[int], final: Block
    ) -> list[_Place]:
        """The treasury's transactions in blocks where its nonce rose more than logs explain."""
        if after - before <= sum(number in blocks for number in own):
            return []
        if len(blocks) == 1:
            return (await self._scan(blocks, before, final))[0]
        early, late = blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :]
        between = await self._count_at(early[-1], final)
        return [
            *await self._bisect(early, before, between, own, final),
            *await self._bisect(late, between, after, own, final),
        ]

    async def _scan(self, blocks: range, used: int, final: Block) -> tuple[list[_Place], int]:
        places, hashes = [], await self._client.ancestry.hashes(final, blocks)
        unread = [number for number in blocks if hashes[number] not in self._signed_in]
        chain_id = self._client.network.chain_id
        for start in range(0, len(unread), BLOCKS_PER_REQUEST):
            some = {number: hashes[number] for number in unread[start:][:BLOCKS_PER_REQUEST]}
            for number, transactions in (await self._client.node.transactions_of(some)).items():
                found = (signed_nonces(each, self._treasury, chain_id) for each in transactions)
                self._signed_in[hashes[number]] = [each for each in found if each]
        for number in blocks:
            for signed in self._signed_in[hashes[number]]:
                # A stranger can repeat a delegation that is used up, to no effect.
                if signed.highest >= used:
                    places.append((number, signed.tx_hash))
                    used = signed.used_after(used)
        return places, used
