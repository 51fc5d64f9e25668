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
from tollway.chains.rpc import RpcError

MAX_BLOCKS: Final = 10_000


class RevertCheck:
    def __init__(self, client: EvmClient) -> None:
        self._client = client
        self._history = HistoryReader(client)
        self._changes: LRUCache[str, int] = LRUCache(MAX_BLOCKS)

    async def balance_change(self, receipt: Receipt, tips: Tips) -> int | None:
        """What the receipt's block added to the treasury's USDC, or None if its state is pruned.

        The answer is kept, since a node may prune the state before the block is final.
        """
        client, block, parent = self._client, receipt.block_hash, receipt.block_number - 1
        if block not in self._changes:
            balance = client.calls.usdc.balance_of(client.accounts.treasury)
            hashes = await client.ancestry.hashes(tips.head, [parent])
            with suppress(RpcError):
                before = await client.node.view(balance, BlockHash(hashes[parent]))
                self._changes[block] = await client.node.view(balance, BlockHash(block)) - before
        return self._changes.get(block)

    async def is_contradicted(self, receipt: Receipt, tips: Tips) -> bool:
        """Whether the logs of a final block name the transaction, or miss some of its movements."""
        movements = await self._history.movements_in(receipt.block_number, tips.final)
        if any(movement.tx_hash == receipt.transaction_hash for movement in movements):
            return True
        change = await self.balance_change(receipt, tips)
        return change is not None and change != sum(movement.amount for movement in movements)
