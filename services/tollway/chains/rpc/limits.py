"""Learns a provider's limits from what it answers and refuses. Pure: the time is passed in."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Final, Self

from msgspec import Struct

from tollway.chains.network import Network

# Providers cap a batch, commonly at 100 requests.
MAX_BATCH: Final = 100
# A limit that has not been met for this long may have been lifted.
FORGET_SECONDS: Final = 30

# The rate is judged by the requests of this many seconds.
WINDOW_SECONDS: Final = 2
# Any provider refuses a call now and then. Only this share of them, in two requests, is a limit.
LEAST_REFUSED_SHARE: Final = 0.1
LEAST_CALLS_PER_SECOND: Final = 1
# After a cut the rate rises by a call a second each second, the same in every process, which evens
# it out among those that share a plan. Once this long has gone by, it rises ever faster.
SLOW_RISE_SECONDS: Final = 4


class StatedLimits(Struct, frozen=True, kw_only=True):
    """What the operator knows of a plan. Lower limits are still learned."""

    batch_size: int = MAX_BATCH
    calls_per_second: float = math.inf
    # By the method's name in lower case.
    method_calls_per_second: Mapping[str, float] = {}

    @classmethod
    def of(cls, network: Network) -> Self:
        by_method = network.rpc_method_calls_per_second
        return cls(
            batch_size=network.rpc_batch_size,
            calls_per_second=network.rpc_calls_per_second or math.inf,
            method_calls_per_second={name.lower(): rate for name, rate in by_method.items()},
        )


class SizeLimit:
    """Finds by bisection how much one request may hold, such as calls or blocks."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._passed = 0
        self._refused: int | None = None
        self._refused_at = -math.inf

    def size(self, now: float) -> int:
        if self._refused is None:
            return self._most
        if now - self._refused_at > FORGET_SECONDS:
            return min(self._most, max(self._refused, 2 * self._passed))
        # The last fifth is not worth the refusals that finding it would take.
        if self._refused - self._passed <= self._passed // 4:
            return self._passed
        return max(1, (self._passed + self._refused) // 2)

    def note_pass(self, size: int) -> None:
        self._passed = max(self._passed, size)
        if self._refused is not None and size >= self._refused:
            self._refused = None

    def note_refusal(self, size: int, named: int | None, now: float) -> None:
        if named is not None and 0 < named < size:
            self._passed, size = named, named + 1
        elif size <= self._passed:
            self._passed = 0
        elif self._refused is not None and now - self._refused_at <= FORGET_SECONDS:
            size = min(size, self._refused)
        self._refused, self._refused_at = size, now

    def forget(self) -> None:
        """For refusals that turned out not to be about the size."""
        self._refused = None


class RateLimit:
    """Falls to what a provider has just let through, and rises again while nothing is refused."""

    def __init__(self, most: float) -> None:
        self._most = most
        self._cut_to = most
        self._cut_at = -math.inf
        # For each request: when it was answered, and how many of its calls passed and were refused.
        self._recent: deque[tuple[float, int, int]] = deque()

    def per_second(self, now: float) -> float:
        if (age := now - self._cut_at) > FORGET_SECONDS:
            return self._most
        return min(self._most, self._cut_to + age + (age / SLOW_RISE_SECONDS) ** 3)

    def note(self, passed: int, refused: int, now: float) -> None:
        self._recent.append((now, passed, refused))
        while self._recent[0][0] < now - WINDOW_SECONDS:
            self._recent.popleft()

    def cut(self, sent_at: float, now: float, *, yields: bool = False) -> bool:
        """Lowers the rate after a refusal, by more if it `yields`. Returns whether it did."""
        # A request that left before the last cut says nothing of the new rate.
        if sent_at < self._cut_at:
            return False
        passed = sum(calls for _, calls, _ in self._recent)
        refusals = [calls for _, _, calls in self._recent if calls]
        offered = passed + sum(refusals)
        if len(refusals) < 2 or sum(refusals) < LEAST_REFUSED_SHARE * offered:
            return False
        rate = min(self.per_second(now), offered)
        kept = min(0.8 * rate, max(0.5 * rate, 0.9 * passed / WINDOW_SECONDS))
        kept = kept / 3 if yields else kept
        self._cut_to, self._cut_at = max(LEAST_CALLS_PER_SECOND, kept), now
        return True
