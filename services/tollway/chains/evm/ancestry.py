"""Proves that one block is an ancestor of another, by following parent hashes.

A backend that is stuck on an abandoned fork gives that fork's blocks, logs and receipts by number.
A header's parent hash is true whichever backend gave it.
"""

import asyncio
from collections.abc import Collection, Iterable
from typing import Final

from cachetools import FIFOCache

from tollway.chains.evm.node import Block, Node, NodeBehind, Receipt
from tollway.chains.rpc import MAX_BATCH

# A block with so many linked on top of it is taken to be on the chain, so the walk to an old block
# need not start at the top. Only a node that has left its network has a fork this long.
LONGEST_FORK: Final = 4096
TRIES: Final = 2


class Ancestry:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._parents: FIFOCache[str, str] = FIFOCache(4 * LONGEST_FORK)
        self._one_reader = asyncio.Lock()

    def remember(self, block: Block) -> None:
        self._parents[block.hash] = block.parent_hash

    async def is_under(self, top: Block, number: int, block_hash: str) -> bool:
        """Whether the block with this number and hash is `top` or an ancestor of it."""
        return (await self.hashes(top, [number])).get(number) == block_hash

    async def confirmed(self, top: Block, receipts: Collection[Receipt]) -> dict[str, Receipt]:
        """The receipts whose block is `top` or an ancestor of it, by transaction hash."""
        hashes = await self.hashes(top, (receipt.block_number for receipt in receipts))
        return {
            r.transaction_hash: r for r in receipts if hashes.get(r.block_number) == r.block_hash
        }

    async def hashes(self, top: Block, numbers: Iterable[int]) -> dict[int, str]:
        """The block hashes at these heights, on the chain that ends in `top`."""
        self.remember(top)
        found, height, reached = {}, int(top.number), top.hash
        for number in sorted({n for n in numbers if n <= top.number}, reverse=True):
            # A round number, so that neighbours share the headers that were read.
            if (start := (number // LONGEST_FORK + 2) * LONGEST_FORK) < height:
                height, reached = start, (await self._node.block(start)).hash
            while height > number:
                if reached not in self._parents:
                    await self._read(reached, range(height, number, -1)[:MAX_BATCH])
                height, reached = height - 1, self._parents[reached]
            found[number] = reached
        return found

    async def _read(self, wanted: str, heights: range) -> None:
        async with self._one_reader:
            # A long walk meets many backends, and one null must not end it.
            for _ in range(TRIES):
                if wanted in self._parents:
                    return
                for block in await self._node.blocks_it_has(heights):
                    self.remember(block)
        if wanted not in self._parents:
            raise NodeBehind(f"the node does not have block {heights[0]} as we saw it")
