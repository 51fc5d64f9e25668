"""Whether one block descends from another, by parent hashes alone.

A backend that is stuck on an abandoned fork gives that fork's blocks by number. A header's link to
its parent is true whichever backend gave it.
"""

from typing import Final

from cachetools import LRUCache

from tollway.chains.evm.node import Block, Node, NodeBehind
from tollway.chains.rpc import MAX_BATCH

# Further back than this, the node's word on a block's number is taken.
MAX_LINKS: Final = 8192


class Ancestry:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._parents: LRUCache[str, str] = LRUCache(2 * MAX_LINKS)

    def remember(self, block: Block) -> None:
        self._parents[block.hash] = block.parent_hash

    async def is_under(self, top: Block, number: int, block_hash: str) -> bool:
        """Whether that block is `top` or an ancestor of it."""
        if not 0 <= top.number - number <= MAX_LINKS:
            return await self._node.is_under(top, number, block_hash)
        self.remember(top)
        reached = top.hash
        for height in range(top.number, number, -1):
            if reached not in self._parents:
                unread = range(height, max(number, height - MAX_BATCH), -1)
                for block in await self._node.blocks_it_has(unread):
                    self.remember(block)
            if reached not in self._parents:
                raise NodeBehind(f"the node does not have block {height} as we saw it")
            reached = self._parents[reached]
        return reached == block_hash
