"""Reads a block's ancestors from its own state, where EIP-2935 keeps the last thousands.

The question names the block by its hash, so the answer is true whichever backend gives it.
"""

import math
from time import monotonic
from typing import Final

from cachetools import LRUCache

from tollway.chains.evm.node import Block, Invocation, Node
from tollway.chains.ports import Unavailable

# The same on Arbitrum, whose contract counts that chain's own blocks.
HISTORY_CONTRACT: Final = "0x0000F90827F1C53a10cb7A02335B175320002935"
# Some nodes keep the state of only half a minute.
MAX_HEAD_AGE_SECONDS: Final = 5
MAX_REMEMBERED: Final = 10_000


class BlockHashes:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._head: Block | None = None
        self._head_at = -math.inf
        self._known: LRUCache[tuple[str, int], str] = LRUCache(MAX_REMEMBERED)
        # Whether the contract could not tell when it was last asked.
        self.has_failed = False

    def note_head(self, head: Block) -> None:
        self._head, self._head_at = head, monotonic()

    async def ancestor(self, top: Block, number: int) -> str | None:
        """The hash of `top`'s ancestor at this height. None if the contract cannot tell."""
        if (known := self._known.get((top.hash, number))) is not None:
            return known
        self.has_failed = True
        try:
            head = await self._head_above(top)
            # A hash that we know also shows that the contract is the one that we take it for.
            check = (top.number - 1, top.parent_hash) if head is top else (top.number, top.hash)
            questions = [Invocation(HISTORY_CONTRACT, n.to_bytes(32)) for n in (check[0], number)]
            shown, found = await self._node.views(questions, head)
        except Unavailable:  # There is no contract, the block is beyond it, or the backend lags.
            return None
        # It holds zero for the blocks before it was installed.
        if shown != int(check[1], 16) or not found:
            return None
        self.has_failed = False
        self._known[top.hash, number] = f"0x{found:064x}"
        return self._known[top.hash, number]

    async def _head_above(self, top: Block) -> Block:
        """The state of `top` may be pruned. A head that descends from it has the same ancestors."""
        if (head := self._head) is None or monotonic() - self._head_at > MAX_HEAD_AGE_SECONDS:
            self.note_head(head := await self._node.block("latest"))
        return head if head.number > top.number else top
