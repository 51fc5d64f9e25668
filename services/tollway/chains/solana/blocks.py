"""Looks for a transaction in the final blocks themselves: the only proof that it is dead.

A null status or a short listing may be a backend's failure, and balances that add up may hide two
transactions that cancel out. A block comes whole or not at all, and names its parent's hash. So the
unbroken run of blocks after a transaction's blockhash settles it, whichever backend gave each.
"""

import asyncio
from array import array
from bisect import bisect_left
from collections.abc import Callable
from time import monotonic
from typing import Final

from cachetools import FIFOCache
from msgspec import Struct
from msgspec.structs import replace

from tollway.chains.ports import Unavailable
from tollway.chains.solana.node import (
    BLOCKHASH_BLOCKS,
    MAX_SKIPPED_SLOTS,
    SEARCHED_SLOTS,
    Block,
    Node,
    Tip,
)

# A blockhash is 0 blocks old in the block after its own, and is taken until it is 150 old. That is
# one block past the `lastValidBlockHeight` that nodes give.
LIFE_BLOCKS: Final = BLOCKHASH_BLOCKS + 1
# A pull's last height is an estimate, so its blockhash is looked for this far down.
MAX_DEPTH: Final = 5 * BLOCKHASH_BLOCKS
# Providers take no more in one batch of such calls.
BLOCKS_PER_REQUEST: Final = 10
# Each takes 8 bytes a transaction.
REMEMBERED_BLOCKS: Final = 2048
# A search that falls out starts again from its last height.
REMEMBERED_SEARCHES: Final = 10_000


class SearchTarget(Struct, frozen=True, kw_only=True):
    # None if it is unknown: the search's `only` filter then recognizes the transaction.
    tx_hash: str | None
    blockhash: str
    last_height: int
    # For a pull, whose blockhash may be of a fork that was dropped: when we first saw it.
    first_seen: float | None = None

    def is_overdue(self, tip: Tip) -> bool:
        return tip.block_height > self.last_height


class SearchUnfinished(Exception):
    """The blocks read so far neither show the transaction nor rule it out. The text says why."""


class _CachedBlock(Struct, frozen=True):
    slot: int
    # Without its signatures.
    header: Block
    # The signatures' hashes, sorted. Two that are equal could only make a dead transaction wait.
    digests: "array[int]"

    def holds(self, tx_hash: str | None) -> bool:
        if tx_hash is None:
            return bool(self.digests)
        place = bisect_left(self.digests, digest := hash(tx_hash))
        return place < len(self.digests) and self.digests[place] == digest


class BlockSearch:
    """Searches final blocks. They are cached, so searches resume and share the cost."""

    def __init__(self, node: Node, only: Callable[[str], bool] | None = None) -> None:
        self._node = node
        self._only = only
        self._by_height: FIFOCache[int, _CachedBlock] = FIFOCache(REMEMBERED_BLOCKS)
        self._moved_up: FIFOCache[SearchTarget, int] = FIFOCache(REMEMBERED_SEARCHES)
        self._searching = asyncio.Lock()

    async def search(self, target: SearchTarget, tip: Tip, deadline: float) -> int | None:
        """The slot that holds an overdue transaction, or None if none does and none ever can.

        Raises `SearchUnfinished` or `Unavailable`. Nothing more is read after `deadline`.
        """
        # One at a time, or each could push the others' blocks out before any had finished.
        async with self._searching:
            return await self._search(target, tip, deadline)

    async def _search(self, target: SearchTarget, tip: Tip, deadline: float) -> int | None:
        top = self._moved_up.get(target, target.last_height + 1)
        while top <= tip.block_height:
            child = None
            for height in range(top, max(top - MAX_DEPTH, -1), -1):
                block = await self._at(height, tip, deadline)
                if child and child.previous_blockhash != block.header.blockhash:
                    self._by_height.clear()
                    raise Unavailable(
                        f"the blocks at heights {height} and {height + 1} do not join"
                    )
                if block.holds(target.tx_hash):
                    return block.slot
                if (child := block.header).blockhash == target.blockhash:
                    break
            else:
                # Only we can send a pull, so it is in no block from before we saw it.
                start, seen = block.header.block_time, target.first_seen
                end = (await self._at(top, tip, deadline)).header.block_time
                if start is None or end is None or seen is None or start >= seen:
                    detail = f"no block from height {height} to {top} has its blockhash"
                    raise SearchUnfinished(detail)
                if end > seen:
                    return None
                # Its last height came from a short fork, so its blockhash may be further up.
                height = self._moved_up[target] = top
            if height + LIFE_BLOCKS <= top:
                return None
            top = height + LIFE_BLOCKS
        raise SearchUnfinished(f"it can land until height {top}, which is not final yet")

    async def _at(self, height: int, tip: Tip, deadline: float) -> _CachedBlock:
        while (block := self._by_height.get(height)) is None:
            if monotonic() > deadline:
                raise SearchUnfinished(f"the block at height {height} has not been read yet")
            await self._read_towards(height, tip)
        return block

    async def _read_towards(self, height: int, tip: Tip) -> None:
        """Caches some blocks at or below the height. Skipped slots can make it miss that one."""
        above = min((each for each in self._by_height if each > height), default=None)
        if above is None or above > tip.block_height:
            latest = tip.absolute_slot - (tip.block_height - height)
        else:
            latest = self._by_height[above].header.parent_slot - (above - 1 - height)
        slots = await self._node.slots(max(0, latest - SEARCHED_SLOTS), latest)
        if not slots:
            slots = await self._node.slots(max(0, latest - MAX_SKIPPED_SLOTS), latest)
        known = {block.slot for block in self._by_height.values()}
        slots = [slot for slot in slots[-BLOCKS_PER_REQUEST:] if slot not in known]
        shown = await self._node.blocks(slots)
        blocks = {slot: each for slot, each in shown.items() if isinstance(each, Block)}
        if not blocks:
            why = f": {shown[slots[-1]]}" if slots else ""
            raise Unavailable(f"the node does not show the block at height {height}{why}")
        for slot, block in blocks.items():
            signatures = block.signatures
            if self._only:
                signatures = await asyncio.to_thread(list, filter(self._only, signatures))
            digests = array("q", sorted(map(hash, signatures)))
            self._by_height[block.block_height] = _CachedBlock(
                slot, replace(block, signatures=[]), digests
            )
