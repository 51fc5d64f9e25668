"""Finds the transaction, by anyone, that spent an authorization or delivered a message.

State says whether it happened, and logs only say where. So logs that come back empty prove nothing,
and the search goes on.
"""

from typing import Final

from cachetools import LRUCache
from msgspec import Struct

from tollway.chains.cctp import Message
from tollway.chains.evm.calldata_search import CalldataSearch
from tollway.chains.evm.calls import Calls
from tollway.chains.evm.cctp import MESSAGE_RECEIVED
from tollway.chains.evm.heads import Heads, Tips
from tollway.chains.evm.logs import LogReader, log_filter
from tollway.chains.evm.node import Block, Invocation, Node, NodeBehind, Receipt
from tollway.chains.evm.schemes.batch import claim
from tollway.chains.evm.schemes.ports import SpentQuery
from tollway.chains.evm.schemes.registry import scheme_of
from tollway.chains.evm.settings import EvmNetwork
from tollway.messages.calls import Mint, Pull

PAGES_PER_CALL: Final = 8
MAX_SEARCHES: Final = 10_000
# The anchor may have come from a node that was ahead of the one that checked the payment.
ANCHOR_MARGIN_BLOCKS: Final = 32


class Spending(Struct, frozen=True):
    """Whether an authorization or CCTP message is spent, as of `tips`."""

    tips: Tips
    is_spent: bool
    # The canonical transaction that spent it, once that is found.
    receipt: Receipt | None = None
    # Instead, where no log names it: no block up to this one shows its pull, and no later one can.
    ruled_out_by: Block | None = None

    @property
    def is_unexplained(self) -> bool:
        return self.is_spent and not (self.receipt or self.ruled_out_by)


class _Search(Struct):
    """How far a search of logs has gone back from the head. One that fails doubles its depth."""

    depth: int
    unread: range = range(0)
    tx_hash: str | None = None


class Finder:
    def __init__(self, network: EvmNetwork, calls: Calls, node: Node, heads: Heads) -> None:
        self._span = network.log_span_blocks
        self._calls = calls
        self._node = node
        self._heads = heads
        self._logs = LogReader(node, network.log_span_blocks)
        self._by_calldata = CalldataSearch(network, calls, node, heads.ancestry)
        self._searches: LRUCache[tuple[Invocation, int], _Search] = LRUCache(MAX_SEARCHES)

    async def spending(self, call: Pull | Mint, tips: Tips | None = None) -> Spending:
        if tx_hash := claim.transaction_of(call):
            return await self._made_in(tx_hash, tips or await self._heads.tips())
        query, anchor = self._query(call), call.payment.anchor if isinstance(call, Pull) else 0
        tips = tips or await self._heads.tips()
        head = tips.head
        # Unspent at the head means unspent at the final block, whose state a node may have pruned.
        if not await self._node.view(query.state, head) & query.mask:
            return Spending(tips, is_spent=False)
        if query.in_calldata and isinstance(call, Pull):
            earliest = max(0, anchor - ANCHOR_MARGIN_BLOCKS) if anchor else None
            found = await self._by_calldata.find(call.payment, head, earliest)
            if isinstance(found, Block):
                return Spending(tips, is_spent=True, ruled_out_by=found)
            return Spending(tips, is_spent=True, receipt=found)
        since_anchor = max(0, head.number - anchor) + ANCHOR_MARGIN_BLOCKS
        first = _Search(since_anchor if anchor else self._span)
        search = self._searches.setdefault((query.state, query.mask), first)
        return Spending(tips, is_spent=True, receipt=await self._locate(query, search, head))

    async def _made_in(self, tx_hash: str, tips: Tips) -> Spending:
        if (receipt := await self._node.receipt_under(tips.head, tx_hash)) is None:
            raise NodeBehind(f"the node has no receipt for the claim in {tx_hash}")
        return Spending(tips, is_spent=True, receipt=receipt)

    async def _locate(self, query: SpentQuery, search: _Search, head: Block) -> Receipt | None:
        if search.tx_hash and (receipt := await self._confirm(query, search.tx_hash, head)):
            return receipt
        search.tx_hash = await self._sweep(query, search, head)
        return await self._confirm(query, search.tx_hash, head) if search.tx_hash else None

    async def _sweep(self, query: SpentQuery, search: _Search, head: Block) -> str | None:
        for _ in range(PAGES_PER_CALL):
            unread = search.unread
            if not unread or unread[-1] > head.number:
                unread = range(max(0, head.number - search.depth), head.number + 1)
            read, logs = await self._logs.page([query.filter], unread, head, from_end=True)
            if logs:
                search.unread = range(0)
                return logs[0].transaction_hash
            search.unread = unread[: -len(read)]
            if not search.unread:
                search.depth = min(2 * search.depth, head.number + 1)
                if unread.start == 0:
                    break
        return None

    async def _confirm(self, query: SpentQuery, tx_hash: str, head: Block) -> Receipt | None:
        receipt = await self._node.receipt_under(head, tx_hash)
        return receipt if receipt and any(map(query.is_event, receipt.logs)) else None

    def _query(self, call: Pull | Mint) -> SpentQuery:
        if isinstance(call, Pull):
            return scheme_of(call.payment).spent_query(self._calls.usdc)
        cctp, nonce = self._calls.cctp, Message.decode(call.message).nonce
        return SpentQuery(
            state=cctp.is_delivered(nonce),
            filter=log_filter(cctp.accounts.transmitter, MESSAGE_RECEIVED, None, nonce),
            is_event=lambda log: cctp.is_delivery(log, nonce),
        )
