"""Checks a payout's revert against the treasury's logs and balance.

Some nodes make a receipt by running the transaction again, and have called a success a revert.
"""

from contextlib import suppress
from typing import Final

from cachetools import LRUCache

from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.heads import Tips
from tollway.chains.evm.node import BlockHash, Receipt
from tollway.chains.evm.treasury.history import HistoryReader
from tollway.chains.ports import Unavailable

MAX_BLOCKS: Final = 10_000

NO_STATE: Final = "no node shows the treasury's balance around its block"
CONTRADICTED: Final = "the treasury's logs and balance do not fit that"


class RevertCheck:
    def __init__(self, client: EvmClient) -> None:
        self._client = client
        self._history = HistoryReader(client)
        # By block hash: what the block added to the treasury's USDC.
        self._changes: LRUCache[str, int] = LRUCache(MAX_BLOCKS)

    async def read_early(self, receipt: Receipt, tips: Tips) -> None:
        """Reads the balances now, since a node may prune them before the block is final."""
        if receipt.block_hash not in self._changes:
            await self._read_change(receipt, tips)

    async def doubt(self, receipt: Receipt, tips: Tips) -> str | None:
        """Why a revert in a final block is not proven, or None if it is."""
        movements = await self._history.movements_in(receipt.block_number, tips.final)
        if any(movement.tx_hash == receipt.transaction_hash for movement in movements):
            return CONTRADICTED
        logged = sum(movement.amount for movement in movements)
        if self._changes.get(receipt.block_hash) != logged:
            await self._read_change(receipt, tips)
        if (change := self._changes.get(receipt.block_hash)) is None:
            return NO_STATE
        return None if change == logged else CONTRADICTED

    async def _read_change(self, receipt: Receipt, tips: Tips) -> None:
        client, block, parent = self._client, receipt.block_hash, receipt.block_number - 1
        balance = client.calls.usdc.balance_of(client.accounts.treasury)
        with suppress(Unavailable):
            hashes = await client.ancestry.hashes(tips.head, [parent])
            before = await client.node.view(balance, BlockHash(hashes[parent]))
            self._changes[block] = await client.node.view(balance, BlockHash(block)) - before
