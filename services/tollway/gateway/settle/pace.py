"""How fast pulls may be started on a network without a queue forming. It is pure.

Pulls land in the order of their nonces, so a queue on the chain delays everyone alike. A queue
shows in the quickest pull of a round: without one, some pull just catches its block. Each replica
judges by its own pulls, and all see the same queue, so they need not agree on anything.
"""

import math
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

# Shorter blocks do not make a payment quicker: the sender polls for them.
LEAST_BLOCK_SECONDS: Final = 0.5
FIRST_PULLS_PER_BLOCK: Final = 64
LEAST_PULLS_PER_BLOCK: Final = 1
# The delay that a queue may add, as a part of a payment's usual time.
TOLERATED_DELAY: Final = 0.2
# The rate grows by this part after one round without a queue, by twice as much after the next...
GROWTH_STEP: Final = 0.025
MOST_GROWTH_STEPS: Final = 16


class Round(Struct, frozen=True, kw_only=True):
    seconds: float
    pulls: int
    quickest_seconds: float
    # Whether a payment had to wait. If none did, they may all have come just after a block.
    was_limited: bool


class Pace(Struct, frozen=True, kw_only=True):
    block_seconds: float
    per_second: float
    # What the quickest successful pull took of late, which is the time with no wait at all.
    base_seconds: float = 0
    calm_rounds: int = MOST_GROWTH_STEPS

    @classmethod
    def first(cls, block_seconds: float) -> "Pace":
        seconds = max(block_seconds, LEAST_BLOCK_SECONDS)
        return cls(block_seconds=seconds, per_second=FIRST_PULLS_PER_BLOCK / seconds)

    @property
    def tolerated_seconds(self) -> float:
        return TOLERATED_DELAY * (self.base_seconds + self.block_seconds / 2)

    @property
    def round_seconds(self) -> float:
        return self.base_seconds + 1.5 * self.block_seconds

    @property
    def burst(self) -> float:
        return max(1, self.per_second * self.tolerated_seconds)

    @property
    def most_under_way(self) -> int:
        """Ends a flood early on a chain that has stopped, where no round ever ends."""
        return math.ceil(self.per_second * (self.base_seconds + 2 * self.block_seconds))

    def after(self, last: Round) -> "Pace":
        landed_per_second = last.pulls / last.seconds
        delay = last.quickest_seconds - self.base_seconds
        # Even with no queue, the last pull before a block comes a little early.
        gap = 0.75 / self.per_second if last.was_limited else self.block_seconds
        if delay > self.tolerated_seconds + gap:
            # Slow enough to empty the queue in a few rounds.
            draining = landed_per_second * (1 - min(delay / (2 * last.seconds), 0.5))
            rate = max(min(draining, self.per_second), self.per_second / 2)
            least = LEAST_PULLS_PER_BLOCK / self.block_seconds
            return replace(self, per_second=max(rate, least), calm_rounds=0)
        steps = min(self.calm_rounds + 1, MOST_GROWTH_STEPS)
        grown = self.per_second * (1 + GROWTH_STEP * steps)
        # A rate that nothing has tried grows no further than the first one.
        tried = 2 * landed_per_second if last.was_limited else 0
        ceiling = max(tried, FIRST_PULLS_PER_BLOCK / self.block_seconds)
        rate = max(self.per_second, landed_per_second, min(grown, ceiling))
        return replace(self, per_second=rate, calm_rounds=steps)
