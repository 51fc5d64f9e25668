"""How fast pulls may be started on a network without a queue forming. It is pure.

A queue on the chain delays everyone. It shows in the quickest pull of a round: without one, some
pull just catches its block. Where a chain lets new pulls pass old ones, it shows in their mean.
Each replica judges by its own pulls, and all see the same queue, so they need agree on nothing.
"""

import math
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

# Shorter blocks do not make a payment quicker: the sender polls for them.
LEAST_BLOCK_SECONDS: Final = 0.5
FIRST_PULLS_PER_BLOCK: Final = 64
LEAST_PULLS_PER_BLOCK: Final = 1
LEAST_UNDER_WAY: Final = 8
BURST_BLOCKS: Final = 0.2
# What a queue may add to every pull, and to their mean, as parts of a pull's usual time.
TOLERATED_DELAY: Final = 0.2
TOLERATED_MEAN_DELAY: Final = 0.4
# So few pulls make no queue, and none outlasts so many rounds at the slowest pace.
LIGHT_PULLS: Final = 2
DRAINING_ROUNDS: Final = 5
JITTER_WEIGHT: Final = 0.2
# The rate grows by this part after one round without a queue, by twice as much after the next...
GROWTH_STEP: Final = 0.025
MOST_GROWTH_STEPS: Final = 16


class Round(Struct, frozen=True, kw_only=True):
    seconds: float
    pulls: int
    quickest_seconds: float
    mean_seconds: float
    # Whether a payment had to wait. If none did, they may all have come just after a block.
    was_limited: bool
    ended_idle: bool = False


class Pace(Struct, frozen=True, kw_only=True):
    block_seconds: float
    per_second: float
    # What the quickest successful pull took of late, which is the time with no wait at all.
    base_seconds: float = 0
    # What an erratic node adds to the mean. It is learned from rounds that can have no queue.
    jitter_seconds: float = 0
    slowest_rounds: int = 0
    calm_rounds: int = MOST_GROWTH_STEPS
    # How long the puller may keep a pull back to share a transaction. That is no queue.
    gather_seconds: float = 0

    @classmethod
    def first(cls, block_seconds: float, gather_seconds: float = 0) -> "Pace":
        seconds = max(block_seconds, LEAST_BLOCK_SECONDS)
        rate = FIRST_PULLS_PER_BLOCK / seconds
        return cls(block_seconds=seconds, per_second=rate, gather_seconds=gather_seconds)

    @property
    def usual_seconds(self) -> float:
        return self.base_seconds + self.jitter_seconds + self.block_seconds / 2

    @property
    def round_seconds(self) -> float:
        return self.base_seconds + self.gather_seconds + 1.5 * self.block_seconds

    @property
    def burst(self) -> float:
        return max(1, self.per_second * self.block_seconds * BURST_BLOCKS)

    @property
    def most_under_way(self) -> int:
        """For each merchant. It ends a flood on a chain that has stopped, where no round ends."""
        pulls = self.per_second * (self.round_seconds + 2 * self.jitter_seconds)
        return max(math.ceil(pulls), LEAST_UNDER_WAY)

    def after(self, last: Round) -> "Pace":
        is_slowest = self.per_second * self.block_seconds < 2 * LEAST_PULLS_PER_BLOCK
        slowest_rounds = self.slowest_rounds + 1 if is_slowest else 0
        is_light = last.ended_idle and last.pulls <= LIGHT_PULLS and not last.was_limited
        had_no_queue = slowest_rounds > DRAINING_ROUNDS or is_light
        excess = last.mean_seconds - self.usual_seconds
        change = JITTER_WEIGHT * excess if had_no_queue else min(JITTER_WEIGHT * excess / 4, 0)
        return replace(
            self._with_rate_after(last),
            slowest_rounds=slowest_rounds,
            jitter_seconds=max(self.jitter_seconds + change, 0),
        )

    def queue_seconds(self, last: Round) -> float:
        """Returns how long a queue the round shows, or 0 for one that is tolerated."""
        # Even with no queue, the last pull before a block comes a little early.
        gap = 0.75 / self.per_second if last.was_limited else self.block_seconds
        gap += self.gather_seconds
        delays = (
            (last.quickest_seconds - self.base_seconds - self.jitter_seconds, TOLERATED_DELAY),
            (last.mean_seconds - self.usual_seconds, TOLERATED_MEAN_DELAY),
        )
        return max((d for d, part in delays if d > part * self.usual_seconds + gap), default=0)

    def _with_rate_after(self, last: Round) -> "Pace":
        landed_per_second = last.pulls / last.seconds
        if delay := self.queue_seconds(last):
            # Slow enough to empty the queue in a few rounds.
            draining = landed_per_second * (1 - min(delay / (2 * last.seconds), 0.5))
            rate = min(draining, self.per_second)
            if delay < self.block_seconds:
                # It may be chance, as when a burst comes just after a block.
                rate = max(rate, self.per_second / 2)
            least = LEAST_PULLS_PER_BLOCK / self.block_seconds
            return replace(self, per_second=max(rate, least), calm_rounds=0)
        steps = min(self.calm_rounds + 1, MOST_GROWTH_STEPS)
        grown = self.per_second * (1 + GROWTH_STEP * steps)
        # A rate that nothing has tried grows no further than the first one.
        tried = 2 * landed_per_second if last.was_limited else 0
        ceiling = max(tried, FIRST_PULLS_PER_BLOCK / self.block_seconds)
        rate = max(self.per_second, landed_per_second, min(grown, ceiling))
        return replace(self, per_second=rate, calm_rounds=steps)
