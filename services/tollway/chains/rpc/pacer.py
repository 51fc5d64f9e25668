"""Lets calls go at a provider's rate, the most urgent first."""

import asyncio
import heapq
import math
from itertools import count
from time import monotonic
from typing import Final

from tollway.chains.rpc.errors import Throttled
from tollway.chains.rpc.limits import RateLimit

# This much of a second's calls may go at once.
BURST_SECONDS: Final = 0.25
MAX_WAITING: Final = 10_000


class Pacer:
    """A token bucket with a queue."""

    def __init__(self, most_per_second: float) -> None:
        # With a burst on top, no second holds more than the limit.
        self.limit = RateLimit(most_per_second / (1 + BURST_SECONDS))
        # The bucket was empty at this time, and has been filling since.
        self._empty_at = -math.inf
        self._waiting: list[tuple[float, int, int, asyncio.Future[None]]] = []
        self._arrivals = count()
        self._timer: asyncio.TimerHandle | None = None

    def burst(self) -> float:
        """How many tokens the bucket holds when it is full."""
        return self.limit.per_second(monotonic()) * BURST_SECONDS

    async def take(self, tokens: int, rank: float) -> None:
        """Returns when the tokens are there, and all that rank lower have had theirs."""
        if not self._waiting and self._try_take(tokens) == 0:
            return
        if len(self._waiting) >= MAX_WAITING:
            raise Throttled(f"{MAX_WAITING} requests already wait for its rate limit")
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (rank, next(self._arrivals), tokens, turn))
        self._release()
        await turn

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._waiting:
            _, _, tokens, turn = self._waiting[0]
            if not turn.done():
                if seconds := self._try_take(tokens):
                    # The rate may rise meanwhile.
                    pause = min(seconds, BURST_SECONDS)
                    self._timer = asyncio.get_running_loop().call_later(pause, self._release)
                    return
                turn.set_result(None)
            heapq.heappop(self._waiting)

    def _try_take(self, tokens: int) -> float:
        """Takes the tokens and returns 0, or returns how long they take to gather."""
        now = monotonic()
        seconds = tokens / self.limit.per_second(now)
        ready_at = max(self._empty_at, now - max(BURST_SECONDS, seconds)) + seconds
        # Timers fire up to a millisecond early.
        if ready_at > now + 0.001:
            return ready_at - now
        self._empty_at = ready_at
        return 0
