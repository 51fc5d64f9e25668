"""The logs of the blocks that are not final yet, of which a fast chain has thousands."""

import asyncio

from tollway.chains.evm.ancestry import Ancestry
from tollway.chains.evm.heads import Tips
from tollway.chains.evm.logs import Filters, LogReader
from tollway.chains.evm.node import Block, Log


class RecentLogs:
    """Keeps what it has read for as long as those blocks stay on the chain, after a failure too."""

    def __init__(self, reader: LogReader, filters: Filters, ancestry: Ancestry) -> None:
        self._reader = reader
        self._filters = filters
        self._ancestry = ancestry
        self._one_at_a_time = asyncio.Lock()
        # The logs of the blocks in `_read`, on the chain that ends in `_head`.
        self._head: Block | None = None
        self._read = range(0)
        self._logs: list[Log] = []

    async def under(self, tips: Tips) -> list[Log]:
        async with self._one_at_a_time:
            first, head = tips.final.number + 1, tips.head
            if first not in self._read or not await self._is_on_the_same_chain(head):
                self._read = range(first, first)
            self._head, self._read = head, range(first, min(self._read.stop, head.number + 1))
            self._logs = [log for log in self._logs if log.block_number in self._read]
            while unread := range(self._read.stop, head.number + 1):
                part, found = await self._reader.page(self._filters, unread, head)
                self._read, self._logs = range(first, part.stop), self._logs + found
            return self._logs

    def forget(self) -> None:
        """For logs that do not add up, which a backend that lags may have left short."""
        self._head = None

    async def _is_on_the_same_chain(self, head: Block) -> bool:
        if self._head is None:
            return False
        low, high = sorted((self._head, head), key=lambda block: block.number)
        return await self._ancestry.is_under(high, low.number, low.hash)
