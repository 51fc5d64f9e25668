"""The newest block and the newest final one. Nothing here asks the node unless someone waits."""

import asyncio
import math
from contextlib import suppress
from functools import cached_property
from time import monotonic
from typing import Any, Final

from cachetools import FIFOCache
from msgspec import Struct

from tollway.cache import Shared
from tollway.chains.cadence import Cadence
from tollway.chains.evm.ancestry import Ancestry
from tollway.chains.evm.node import Block, Node
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.ports import Depth, Unavailable
from tollway.chains.rpc import StallWatch
from tollway.chains.rpc.subscription import Subscription
from tollway.clock import Clock
from tollway.loops import wait_for

# A wait for a block ends after a block time and a second, but within these bounds.
LONGEST_WAIT_SECONDS: Final = 2
LONGEST_WAIT_ON_SLOW_CHAINS_SECONDS: Final = 5
# The head that a wait ended with serves the next question for tips, if that comes this soon.
POLLED_HEAD_LASTS_SECONDS: Final = 0.25
# Where finality is this far, a round that follows a poll takes a final tag of up to this age.
# Such rounds look for inclusion, for which a seller waits.
FAR_FINALITY_SECONDS: Final = 300
FAR_TAG_LASTS_SECONDS: Final = 30
# Whoever has not asked for tips for this many waits follows nothing, and has missed no block.
IDLE_AFTER_WAITS: Final = 2
# While a subscription keeps up, a block is asked for unannounced this share of a block time late.
PUSH_GRACE_SHARE: Final = 0.25
NEW_HEADS: Final = ("eth_subscribe", ["newHeads"])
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
        self._tag_serves_until = -math.inf
        self._announced = -1
        self._cadence = Cadence(network.block_seconds, network.poll_seconds)
        self._longest_wait = max(
            LONGEST_WAIT_SECONDS,
            min(network.block_seconds + 1, LONGEST_WAIT_ON_SLOW_CHAINS_SECONDS),
        )
        self._is_urgent = False
        self._replan = asyncio.Event()
        self._asked_at = self._answered_at = self._followed_at = -math.inf
        self._newest: Block | None = None
        # Until when `_newest` may serve once in place of a question.
        self._newest_serves_until = -math.inf
        self._stalls = StallWatch()
        # The height that was last pushed. It only says when to ask.
        self._pushed: int | None = None

    @cached_property
    def _subscription(self) -> Subscription | None:
        socket = self._node.rpc.socket
        return Subscription(socket, NEW_HEADS, self._note_push) if socket else None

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

    async def next_block(self, *, is_urgent: bool = True) -> None:
        """Returns once there is a new block, or after a few seconds without one.

        An urgent wait sees it within `pollSeconds`. Any other may take a block time longer.
        """
        if is_urgent:
            self.hurry()
        await self._next.get()

    def hurry(self) -> None:
        """Makes the wait for the next block urgent, even if it has begun."""
        self._is_urgent = True
        self._replan.set()

    def age_seconds(self, block: Block) -> float:
        return self._clock().timestamp() - block.timestamp

    async def _poll(self) -> None:
        began = monotonic()
        if self._subscription:
            self._subscription.keep_open()
        was_idle = began - self._followed_at > IDLE_AFTER_WAITS * self._longest_wait
        if was_idle or self._announced < 0:
            self._announced = self._height
        deadline = began + self._longest_wait
        while self._height <= self._announced and (now := monotonic()) < deadline:
            if (ask_at := self._next_question()) > now:
                self._replan.clear()
                await wait_for(self._replan, min(ask_at, deadline) - now)
            else:
                with suppress(Unavailable):
                    await self.latest()
        if self._height > self._announced:
            # The next urgent wait is cheap only once two blocks have been timed.
            self._is_urgent &= not self._cadence.knows_pace
        elif self._newest and self._newest.number < self._height:
            self._cadence.step_back(self._newest.number)
        self._announced = self._height
        self._followed_at = monotonic()
        self._newest_serves_until = self._answered_at + POLLED_HEAD_LASTS_SECONDS

    @property
    def _height(self) -> int:
        return self._cadence.height

    def _next_question(self) -> float:
        pause = POLL_SECONDS_WHEN_LIMITED if self._node.rpc.is_rate_limited else 0
        # The cadence knows only of questions that were answered.
        soonest = self._asked_at + max(pause, self._network.poll_seconds)
        if self._pushed is None or self._pushed < self._height:
            return max(soonest, self._cadence.next_question(is_urgent=self._is_urgent))
        if self._pushed > self._height:
            return soonest
        grace = PUSH_GRACE_SHARE * self._network.block_seconds
        return max(soonest, self._cadence.next_question(is_urgent=False) + grace)

    def _note_push(self, header: Any) -> None:
        self._pushed = None if header is None else int(header["number"], 16)
        self._replan.set()

    async def _fetch_latest(self) -> Block:
        asked_at = self._asked_at = monotonic()
        self._newest = None
        head = self._newest = await self._node.block("latest")
        self._answered_at = monotonic()
        self._cadence.note(head.number, asked_at, self._answered_at)
        self._replan.set()
        self.ancestry.remember(head)
        self.ancestry.block_hashes.note_head(head)
        is_current = self.age_seconds(head) < LAGGING_AFTER_SECONDS
        patience = STALLED_AFTER * max(1, self._network.block_seconds)
        if self._stalls.is_stalled(head.number if is_current else -1, patience):
            self._node.move_on()
        return head

    async def _fetch_tips(self) -> Tips:
        now = self._followed_at = monotonic()
        polled = self._newest if now < self._newest_serves_until else None
        self._newest_serves_until = -math.inf
        last = self._last_tips
        if polled and last and now < self._tag_serves_until and last.final.number < polled.number:
            return Tips(polled, last.final)
        head = polled or await self.latest()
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
            wait_seconds = (head.number - final.number) * self._network.block_seconds
            lasts = FAR_TAG_LASTS_SECONDS if wait_seconds >= FAR_FINALITY_SECONDS else 0
            self._tag_serves_until = monotonic() + lasts
            # A head that is not above the final block came from a backend that lags, or has forked.
            return Tips(head if final.number < head.number else final, final)
        return Tips(head, await self.ancestry.block_under(head, max(0, head.number - depth + 1)))
