"""Finds what spent a payment that no log names, by the state and the transactions of blocks.

The state says in which block it was spent. That block either has the pull among its transactions,
or shows that the payment was spent on something else. Where a node has pruned that state, every
block that could have taken the pull is read.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from tollway.chains.evm.calls import Calls
from tollway.chains.evm.node import At, Block, BlockHash, Node, NodeBehind, Receipt, StatePruned
from tollway.chains.evm.schemes.ports import SpentQuery
from tollway.chains.evm.schemes.registry import scheme_of
from tollway.messages.calls import Payment, Pull

# Whole blocks are large, so a long search goes on at the next call.
BLOCKS_PER_CALL: Final = 32
MAX_SEARCHES: Final = 10_000


class _Search(Struct, frozen=True):
    """No block after `last` can hold the pull. It reads from there down, by parent hashes."""

    last: Block
    unread: range
    next_hash: str
    receipt: Receipt | None = None


class CalldataSearch:
    def __init__(self, calls: Calls, node: Node) -> None:
        self._calls = calls
        self._node = node
        self._searches: LRUCache[bytes, _Search] = LRUCache(MAX_SEARCHES)

    async def find(
        self, payment: Payment, head: Block, first: int | None
    ) -> Receipt | Block | None:
        """For a payment that is spent at `head`: its pull, or a block that rules one out.

        None while the search goes on. `first` is a height before which it was not spent, if known.
        """
        query, key = scheme_of(payment).spent_query(self._calls.usdc), payment.authorization
        search = self._searches.get(key)
        if not (search and await self._node.is_under(head, search.last.number, search.last.hash)):
            if (search := await self._start(payment, query, head, first)) is None:
                return None
            self._searches[key] = search
        for number in search.unread[::-1][:BLOCKS_PER_CALL]:
            if search.receipt:
                break
            block = await self._node.block(number)
            if block.hash != search.next_hash:
                raise NodeBehind("the node gave a block of an abandoned fork")
            receipt = await self._pull_in(block, payment, query)
            unread = range(search.unread.start, number)
            search = self._searches[key] = _Search(search.last, unread, block.parent_hash, receipt)
        return search.receipt or (None if search.unread else search.last)

    async def _start(
        self, payment: Payment, query: SpentQuery, head: Block, first: int | None
    ) -> _Search | None:
        node, stop = self._node, scheme_of(payment).validity.stop

        async def is_spent(at: At) -> bool | None:
            with suppress(StatePruned):
                return bool(await node.view(query.state, at) & query.mask)
            return None

        async def is_late(number: int) -> bool:
            return (await node.block(number, under=head)).timestamp >= stop

        # Heights may be answered from another fork, so only the state by hash counts.
        last = await node.block(await _earliest(is_spent, head.number), under=head)
        if await is_spent(last) and await is_spent(BlockHash(last.parent_hash)) is False:
            return _Search(last, range(last.number, last.number + 1), last.hash)
        if first is None or first > head.number:
            return None
        last = await node.block(await _earliest(is_late, head.number), under=head)
        return _Search(last, range(first, last.number + 1), last.hash)

    async def _pull_in(self, block: Block, payment: Payment, query: SpentQuery) -> Receipt | None:
        [transactions] = (await self._node.transactions_of({block.number: block.hash})).values()
        if not transactions and block.logs_bloom.strip("0x"):
            raise NodeBehind(f"the node gave block {block.number} without its transactions")
        sent = {
            each.hash: each.call for each in transactions if query.in_calldata in each.call.data
        }
        receipts = await self._node.receipts(sent)
        for tx_hash, call in sent.items():
            if (receipt := receipts.get(tx_hash)) is None or receipt.block_hash != block.hash:
                raise NodeBehind(f"the node has no receipt of {tx_hash} in block {block.number}")
            if self._calls.proof(receipt := replace(receipt, sent=call), Pull(payment)):
                return receipt
        return None


async def _earliest(holds: Callable[[int], Awaitable[bool | None]], top: int) -> int:
    """The first height from which something holds, or else `top`. Recent ones take few calls."""
    step = 1
    while top - step >= 0 and await holds(top - step):
        top, step = top - step, 2 * step
    below = max(top - step, -1)
    while top - below > 1:
        middle = (top + below) // 2
        below, top = (below, middle) if await holds(middle) else (middle, top)
    return top
