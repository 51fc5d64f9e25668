"""Proves that one block is an ancestor of another, by parent hashes or by its own state.

A backend that is stuck on an abandoned fork gives that fork's blocks, logs and receipts by number.
A header's parent hash is true whichever backend gave it.
"""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Final

from cachetools import FIFOCache

from tollway.chains.evm.block_hashes import BlockHashes
from tollway.chains.evm.node import Block, Node, NodeBehind, Receipt
from tollway.chains.ports import Unavailable
from tollway.chains.rpc import MAX_BATCH

# A block with so many linked on top of it is taken to be on the chain, so the walk to an old block
# need not start at the top. Only a node that has left its network has a fork this long.
LONGEST_FORK: Final = 4096
TRIES: Final = 2
# Whole headers, of about a kilobyte each.
REMEMBERED_BLOCKS: Final = 1024
# Past this many headers that are not read yet, the chain's state is asked instead. That takes two
# or three calls, which are lost if it cannot tell, so after a failure walks are longer.
SHORT_WALK: Final = 6
LONGEST_WALK: Final = 32
# Under a rate limit, fewer headers are asked for at once, so that a refusal loses less.
HEADERS_WHEN_LIMITED: Final = 20
# A walk can then take minutes. Whoever moves money waits only this long for it, and asks again.
PATIENCE_SECONDS: Final = 1


class Ancestry:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._parents: FIFOCache[str, str] = FIFOCache(4 * LONGEST_FORK)
        self._heights: FIFOCache[int, bool] = FIFOCache(4 * LONGEST_FORK)
        self._blocks: FIFOCache[str, Block] = FIFOCache(REMEMBERED_BLOCKS)
        self.block_hashes = BlockHashes(node)
        self._one_reader = asyncio.Lock()
        self._reading: set[object] = set()
        self._long_walk: asyncio.Task[None] | None = None

    def remember(self, block: Block) -> None:
        self._parents[block.hash] = block.parent_hash
        self._heights[block.number] = True
        self._blocks[block.hash] = block

    async def block_under(self, top: Block, number: int) -> Block:
        """The ancestor of `top` at this height."""
        wanted = (await self.hashes(top, [number]))[number]
        if (block := self._blocks.get(wanted)) is None:
            self.remember(block := await self._node.block(number))
        if block.hash != wanted:
            raise NodeBehind(f"the node has another block {number} than its head has")
        return block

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
        wanted = {number for number in numbers if number <= top.number}
        found = await self.hashes_so_far(top, wanted)
        if unreached := wanted - found.keys():
            raise Unavailable(f"the headers down to block {min(unreached)} are still being read")
        return found

    async def hashes_so_far(self, top: Block, numbers: Iterable[int]) -> dict[int, str]:
        """As `hashes`, but without those that a rate limit keeps out of reach for now."""
        self.remember(top)
        found: dict[int, str] = {}
        if not (wanted := sorted({n for n in numbers if n <= top.number}, reverse=True)):
            return found
        rpc, walk = self._node.rpc, asyncio.create_task(self._walk(top, wanted, found))
        try:
            while not (await asyncio.wait([walk], timeout=PATIENCE_SECONDS))[0]:
                # Headers that were read are kept. An answer of the chain's state is for one top.
                if walk in self._reading and rpc.is_rate_limited and not rpc.is_for_history:
                    self._let_finish(walk)
                    return dict(found)
            walk.result()
            return found
        finally:
            if walk is not self._long_walk:
                walk.cancel()

    def _let_finish(self, walk: asyncio.Task[None]) -> None:
        """One walk at a time goes on behind its caller, and leaves the next one its headers."""
        if self._long_walk is None or self._long_walk.done():
            self._long_walk = walk
            walk.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def _walk(self, top: Block, numbers: Iterable[int], found: dict[int, str]) -> None:
        height, reached = int(top.number), top.hash
        for number in numbers:
            while height > number:
                if reached in self._parents:
                    height, reached = height - 1, self._parents[reached]
                elif self._is_far(height, number) and (
                    known := await self.block_hashes.ancestor(top, number)
                ):
                    height, reached = number, known
                # A round number, so that neighbours share the headers that were read.
                elif (start := (number // LONGEST_FORK + 2) * LONGEST_FORK) < height:
                    height, reached = start, (await self._node.block(start)).hash
                else:
                    await self._read(reached, self._unread(height, number))
            found[number] = reached

    def _is_far(self, height: int, number: int) -> bool:
        unread = (each for each in range(height, number, -1) if each not in self._heights)
        most = LONGEST_WALK if self.block_hashes.has_failed else SHORT_WALK
        return next(islice(unread, most, None), None) is not None

    def _unread(self, height: int, number: int) -> list[int]:
        """The heights to ask for next. Below the first, those that were read before are skipped."""
        most = HEADERS_WHEN_LIMITED if self._node.rpc.is_rate_limited else MAX_BATCH
        below = range(height - 1, number, -1)[: most - 1]
        # After a reorganisation, what was read before is of no use.
        if height in self._heights:
            return [height, *below]
        return [height, *(each for each in below if each not in self._heights)]

    async def _read(self, wanted: str, heights: Sequence[int]) -> None:
        self._reading.add(walk := asyncio.current_task())
        try:
            async with self._one_reader:
                # A long walk meets many backends, and one null must not end it.
                for _ in range(TRIES):
                    if wanted in self._parents:
                        return
                    for block in await self._node.blocks_it_has(heights):
                        self.remember(block)
        finally:
            self._reading.discard(walk)
        if wanted not in self._parents:
            raise NodeBehind(f"the node does not have block {heights[0]} as we saw it")
