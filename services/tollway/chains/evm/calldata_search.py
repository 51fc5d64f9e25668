"""Finds what spent a payment that no log names, by the state and the transactions of blocks.

The state says in which block it was spent. That block either has the pull among its transactions,
or shows that the payment was spent on something else. Where a node has pruned that state, the
payer's transfers say where to look. Logs can be missing, so every block that could have taken the
pull is read too.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from typing import Final

from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from tollway.chains.evm import addresses
from tollway.chains.evm.ancestry import Ancestry
from tollway.chains.evm.calls import Calls
from tollway.chains.evm.logs import LogReader, log_filter
from tollway.chains.evm.node import (
    At,
    Block,
    BlockHash,
    Log,
    Node,
    NodeBehind,
    Receipt,
    StatePruned,
)
from tollway.chains.evm.schemes.ports import SpentQuery
from tollway.chains.evm.schemes.registry import scheme_of
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.usdc import TRANSFER, Moved
from tollway.messages.calls import Payment, Pull

# Whole blocks are large, so a long search goes on at the next call.
BLOCKS_PER_CALL: Final = 32
PAGES_PER_CALL: Final = 8
MAX_SEARCHES: Final = 10_000


class _Search(Struct, frozen=True):
    """No block after `last` can hold the pull. It reads from there down, by parent hashes."""

    last: Block
    unread: range
    next_hash: str
    # The blocks whose transfers are still to be asked for.
    unasked: range = range(0)
    # What `last` added to the payer's balance, if the state has shown that the pull is only there.
    balance_change: int | None = None
    receipt: Receipt | None = None


class CalldataSearch:
    def __init__(self, network: EvmNetwork, calls: Calls, node: Node, ancestry: Ancestry) -> None:
        self._calls = calls
        self._node = node
        self._ancestry = ancestry
        self._logs = LogReader(node, network.log_span_blocks)
        # The backend that passed the payment's dry run may have been this far behind.
        self._lag_blocks = int(network.max_head_age_seconds / network.block_seconds)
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
        for _ in range(PAGES_PER_CALL):
            if search.receipt or not search.unasked:
                break
            search = self._searches[key] = await self._follow_logs(search, payment, query)
        for number in search.unread[::-1][:BLOCKS_PER_CALL]:
            if search.receipt:
                break
            block = await self._node.block(number)
            if block.hash != search.next_hash:
                raise NodeBehind("the node gave a block of an abandoned fork")
            receipt = await self._pull_in(block, payment, query, search.balance_change)
            unread = range(search.unread.start, number)
            search = replace(search, unread=unread, next_hash=block.parent_hash, receipt=receipt)
            self._searches[key] = search
        return search.receipt or (None if search.unread or search.unasked else search.last)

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
        parent = BlockHash(last.parent_hash)
        if await is_spent(last) and await is_spent(parent) is False:
            balance = self._calls.usdc.balance_of(payment.payer)
            change = await node.view(balance, last) - await node.view(balance, parent)
            only = range(last.number, last.number + 1)
            return _Search(last, only, last.hash, balance_change=change)
        if first is None or first > head.number:
            return None
        last = await node.block(await _earliest(is_late, head.number), under=head)
        unasked = range(max(0, first - self._lag_blocks), last.number + 1)
        return _Search(last, range(first, last.number + 1), last.hash, unasked)

    async def _follow_logs(self, search: _Search, payment: Payment, query: SpentQuery) -> _Search:
        """Looks for the pull in one page of the payer's transfers to the payee, newest first."""
        node, usdc = self._node, self._calls.usdc
        parties = map(addresses.padded, (payment.payer, payment.pay_to))
        filters = [log_filter(usdc.address, TRANSFER, *parties)]
        read, logs = await self._logs.page(filters, search.unasked, search.last, from_end=True)
        equal = [moved for moved in usdc.moves(reversed(logs)) if moved.amount == payment.amount]
        transactions = await node.transactions(dict.fromkeys(map(_transaction_of, equal)))
        sent = {t.hash: t.call for t in transactions if query.in_calldata in t.call.data}
        receipts = await node.receipts(sent)
        for tx_hash, call in sent.items():
            if tx_hash not in receipts:
                raise NodeBehind(f"the node has no receipt of {tx_hash}")
            receipt = replace(receipts[tx_hash], sent=call)
            is_pull = self._calls.proof(receipt, Pull(payment))
            if is_pull and await self._ancestry.confirmed(search.last, [receipt]):
                return replace(search, receipt=receipt)
        return replace(search, unasked=search.unasked[: -len(read)])

    async def _pull_in(
        self, block: Block, payment: Payment, query: SpentQuery, balance_change: int | None
    ) -> Receipt | None:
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
        if receipts:
            await self._check_receipts(block, receipts, payment.payer, balance_change)
        return None

    async def _check_receipts(
        self, block: Block, receipts: Mapping[str, Receipt], payer: str, balance_change: int | None
    ) -> None:
        """Raises `NodeBehind` unless the receipts fit the payer's logs and its balance.

        Some nodes make a receipt by running the transaction again, and call a success a revert.
        """
        usdc, topic = self._calls.usdc, addresses.padded(payer)

        def moves(logs: Iterable[Log]) -> list[Moved]:
            return [m for m in usdc.moves(logs) if payer in (m.sender, m.recipient)]

        filters = [log_filter(usdc.address, TRANSFER, *t) for t in ([topic], [None, topic])]
        logged = moves(await self._node.logs(filters, range(block.number, block.number + 1), block))
        shown = moves(log for receipt in receipts.values() for log in receipt.logs)
        lacking = Counter(map(_transaction_of, logged)) - Counter(map(_transaction_of, shown))
        shown += [moved for moved in logged if _transaction_of(moved) not in receipts]
        added = sum(m.amount * ((m.recipient == payer) - (m.sender == payer)) for m in shown)
        if lacking.keys() & receipts.keys() or balance_change not in (None, added):
            detail = "do not fit the payer's logs and balance"
            raise NodeBehind(f"the receipts of block {block.number} {detail}")


def _transaction_of(moved: Moved) -> str:
    return moved.log.transaction_hash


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
