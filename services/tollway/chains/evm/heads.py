"""The newest block and the newest final one. Nothing here asks the node unless someone waits."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Final

from cachetools import FIFOCache
from msgspec import Struct

from tollway.cache import Shared
from tollway.chains.evm.ancestry import Ancestry
from tollway.chains.evm.node import Block, Node, NodeBehind
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.ports import Depth, Unavailable
from tollway.chains.rpc import StallWatch
from tollway.clock import Clock

LONGEST_WAIT_SECONDS: Final = 2
# Under a rate limit, the calls are better spent on payments.
POLL_SECONDS_WHEN_LIMITED: Final = 1
# A node is left when it shows no new block for this many block times, or seconds if that is more.
STALLED_AFTER: Final = 5
# It is also left when its newest block is this old.
LAGGING_AFTER_SECONDS: Final = 60
# An op-node that has lost its sequencer makes and finalizes empty blocks of its own, 12 hours late.
MAX_HEAD_AGE_SECONDS: Final = 3600
# Enough for a few backends that each name another one.
REMEMBERED_FINAL_BLOCKS: Final = 4


class Tips(Struct, frozen=True):
    """The newest block and the newest final one, read together. `final` is never above `head`."""

    head: Block
    final: Block

    def depth(self, number: int, answer_depth: int) -> Depth:
        if number <= self.final.number:
            return Depth.FINAL
        return Depth.ANSWER if self.head.number - number + 1 >= answer_depth else Depth.INCLUDED


class Heads:
    def __init__(self, network: EvmNetwork, node: Node, clock: Clock) -> None:
        self._network = network
        self._node = node
        self._clock = clock
        self.ancestry = Ancestry(node)
        self._latest = Shared(self._fetch_latest)
        self._tips = Shared(self._fetch_tips)
        self._next = Shared(self._poll)
        self._last_tips: Tips | None = None
        self._tagged_final: FIFOCache[str, Block] = FIFOCache(REMEMBERED_FINAL_BLOCKS)
        self._announced = -1
        self._polled_at = 0.0
        self._stalls = StallWatch()

    async def latest(self, max_age_seconds: float = 0) -> Block:
        return await self._latest.get(max_age_seconds)

    async def recent(self) -> Block:
        """The newest block as of a second ago at most, which will do for prices and the time."""
        return await self.latest(1)

    async def tips(self) -> Tips:
        return await self._tips.get()

    async def head_is_on_chain(self, tips: Tips) -> bool:
        """Whether the head descends from the final block. If not, its state proves nothing."""
        return await self.ancestry.is_under(tips.head, tips.final.number, tips.final.hash)

    def second_final(self, tips: Tips) -> Block | None:
        """Another final block, which must also show a failure before money is sent or given up.

        A node that has just synced may tag its newest block as final, even on a fork. Its tag then
        stands still until true finality passes it.
        """
        if self.age_seconds(tips.head) > MAX_HEAD_AGE_SECONDS:
            return None
        if isinstance(self._network.final_depth, int):
            return tips.final
        others = [block for block in self._tagged_final.values() if block.hash != tips.final.hash]
        return max(others, key=lambda block: block.number, default=None)

    async def next_block(self) -> None:
        await self._next.get()

    def age_seconds(self, block: Block) -> float:
        return self._clock().timestamp() - block.timestamp

    async def _poll(self) -> None:
        deadline, height = monotonic() + LONGEST_WAIT_SECONDS, self._announced
        while monotonic() < deadline:
            if self._node.rpc.is_rate_limited:
                await asyncio.sleep(self._polled_at + POLL_SECONDS_WHEN_LIMITED - monotonic())
            self._polled_at = monotonic()
            with suppress(Unavailable):
                height = await self._node.height()
            if height > self._announced:
                break
            await asyncio.sleep(self._network.poll_seconds)
        self._announced = height

    async def _fetch_latest(self) -> Block:
        head = await self._node.block("latest")
        self.ancestry.remember(head)
        self.ancestry.block_hashes.note_head(head)
        is_current = self.age_seconds(head) < LAGGING_AFTER_SECONDS
        patience = STALLED_AFTER * max(1, self._network.block_seconds)
        if self._stalls.is_stalled(head.number if is_current else -1, patience):
            self._node.move_on()
        return head

    async def _fetch_tips(self) -> Tips:
        head = await self.latest()
        if self._last_tips is None or self._last_tips.head.hash != head.hash:
            self._last_tips = await self._tips_from(head)
        return self._last_tips

    async def _tips_from(self, head: Block) -> Tips:
        depth = self._network.final_depth
        if depth == 1:
            return Tips(head, head)
        if isinstance(depth, str):
            final = await self._node.block(depth, under=head)
            self._tagged_final.setdefault(final.hash, final)
            # A head that is not above the final block came from a backend that lags, or has forked.
            return Tips(head if final.number < head.number else final, final)
        final = await self._node.block(max(0, head.number - depth + 1), under=head)
        if not await self.ancestry.is_under(head, final.number, final.hash):
            raise NodeBehind(f"the node has another block {final.number} than its head has")
        return Tips(head, final)
