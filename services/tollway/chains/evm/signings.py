"""Every final transaction that the treasury's key authorized.

USDC's logs show those that moved or approved money, whoever sent them. The account's nonce shows
whether there were others, such as one that reverted.
"""

from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from tollway.chains.evm import addresses
from tollway.chains.evm.cursor import Cursor
from tollway.chains.evm.heads import Tips
from tollway.chains.evm.link import Link
from tollway.chains.evm.logs import LogReader, log_filter
from tollway.chains.evm.node import Block
from tollway.chains.evm.transactions import signer_of
from tollway.chains.evm.usdc import APPROVAL, TRANSFER
from tollway.chains.ports import Signings
from tollway.chains.rpc import RpcError

# The size of a page when the node has no old state, so that whole blocks must be read.
BLOCKS_PER_SCAN: Final = 50

# A block's number and a transaction's hash.
_Place = tuple[int, str]


class SigningsReader:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._treasury = link.accounts.treasury
        self._logs = LogReader(link.node, link.network.log_span_blocks)
        owner = addresses.padded(self._treasury)
        self._filters = [log_filter(link.accounts.usdc, (TRANSFER, APPROVAL), owner)]

    async def page(self, cursor: Cursor) -> Signings:
        tips = await self._link.heads.tips()
        unread = cursor.final_blocks_after(tips)
        blocks, logs = await self._logs.page(self._filters, unread, tips.final)
        logged: dict[str, int] = {
            log.transaction_hash: log.block_number
            for log in logs
            if log.topics[0] == APPROVAL or any(log.data)
        }
        sent = await self._link.node.transactions(logged)
        own = [logged[each.hash] for each in sent if each.sender == self._treasury]
        try:
            others, used = await self._unlogged(blocks, cursor.nonces_used, own, tips)
        except RpcError:  # The node has pruned the state of these blocks.
            blocks = blocks[:BLOCKS_PER_SCAN]
            others, used = await self._scan(blocks, cursor.nonces_used, tips.final)
        places = [(number, tx_hash) for tx_hash, number in logged.items() if number in blocks]
        ordered = sorted(places + others, key=lambda place: place[0])
        return Signings(
            tx_hashes=list(dict.fromkeys(tx_hash for _, tx_hash in ordered)),
            cursor=str(replace(cursor, block=cursor.block + len(blocks), nonces_used=used)),
            caught_up=len(blocks) == len(unread),
        )

    async def _unlogged(
        self, blocks: range, before: int, own: Sequence[int], tips: Tips
    ) -> tuple[list[_Place], int]:
        node, explained = self._link.node, before + len(own)
        if not blocks or await node.count(self._treasury, tips.head) == explained:
            return [], explained
        after = await node.count(self._treasury, blocks[-1])
        return await self._bisect(blocks, before, after, own, tips.final), after

    async def _bisect(
        self, blocks: range, before: int, after: int, own: Sequence[int], final: Block
    ) -> list[_Place]:
        """Reads the blocks in which the count rose by more than the logs explain."""
        if after - before <= sum(number in blocks for number in own):
            return []
        if len(blocks) == 1:
            return (await self._scan(blocks, before, final))[0]
        early, late = blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :]
        between = await self._link.node.count(self._treasury, early[-1])
        return [
            *await self._bisect(early, before, between, own, final),
            *await self._bisect(late, between, after, own, final),
        ]

    async def _scan(self, blocks: range, used: int, final: Block) -> tuple[list[_Place], int]:
        places = []
        for number in blocks:
            for transaction in await self._link.node.transactions_in(number, final):
                nonces = [transaction.nonce] if transaction.sender == self._treasury else []
                delegations = transaction.authorization_list or ()
                nonces += [d.nonce for d in delegations if signer_of(d) == self._treasury]
                # A stranger can repeat a delegation that is used up, to no effect.
                if nonces and max(nonces) >= used:
                    places.append((number, transaction.hash))
                    used = max(nonces) + 1
        return places, used
