"""The search of the blocks on a chain that skips slots, which the local one never does."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from math import inf
from random import Random

import pytest

from tollway.chains.solana.blocks import BlockSearch, SearchTarget
from tollway.chains.solana.node import Block, Tip


class SkippingNode:
    """The block at each height holds one transaction, named after it."""

    def __init__(self, random, height):
        gaps = random.choices((1, 2, 5, 300), weights=(900, 50, 49, 1), k=height + 1)
        self.slot_at = list(accumulate(gaps))
        self.read = 0

    async def slots(self, first, last):
        return self.slot_at[bisect_left(self.slot_at, first) : bisect_right(self.slot_at, last)]

    async def blocks(self, slots):
        self.read += len(slots)
        heights = {slot: bisect_left(self.slot_at, slot) for slot in slots}
        return {
            slot: Block(f"hash {h}", f"hash {h - 1}", self.slot_at[h - 1], h, [f"in {h}"])
            for slot, h in heights.items()
        }


@pytest.mark.parametrize("seed", range(5))
async def test_every_block_of_a_window_is_searched_and_few_others(seed):
    random = Random(seed)
    node = SkippingNode(random, 50_000)
    blocks, tip = BlockSearch(node), Tip(node.slot_at[-1], 50_000)
    born = random.randrange(100, 49_000)

    async def search(tx_hash):
        sought = SearchTarget(tx_hash=tx_hash, blockhash=f"hash {born}", last_height=born + 150)
        return await blocks.search(sought, tip, inf)

    assert await search("in none") is None
    for height in range(born + 1, born + 152):
        assert await search(f"in {height}") == node.slot_at[height]
    assert node.read < 300


@pytest.mark.parametrize("blocks_after", [5, 100, 4000])
async def test_a_window_before_a_restart_of_the_cluster_is_searched(blocks_after):
    node = SkippingNode(Random(0), 0)
    node.slot_at = [*range(1000), *range(6000, 6000 + blocks_after)]
    tip = Tip(node.slot_at[-1], len(node.slot_at) - 1)
    sought = SearchTarget(tx_hash="in none", blockhash="hash 700", last_height=850)

    assert await BlockSearch(node).search(sought, tip, inf) is None
