"""Lets pulls that come close together wait for each other, so that they share a transaction."""

import asyncio
import math
from collections.abc import Callable
from typing import Final, Generic, TypeVar

from tollway.loops import wait_for

# A burst has ended once no pull has come for this long.
QUIET_SECONDS: Final = 0.05
MAX_WAIT_SECONDS: Final = 2

_Pull = TypeVar("_Pull")


def longest_wait(block_seconds: float) -> float:
    return min(block_seconds / 2, MAX_WAIT_SECONDS)


class Gathering(Generic[_Pull]):
    """A lone pull never waits. Any other waits for at most half a block."""

    def __init__(
        self, enough: int, block_seconds: float, awaits_block: Callable[[_Pull], bool]
    ) -> None:
        self._enough = enough
        self._block_seconds = block_seconds
        self._longest = longest_wait(block_seconds)
        self._awaits_block = awaits_block
        self._waiting: list[_Pull] = []
        self._has_any = asyncio.Event()
        self._has_enough = asyncio.Event()
        self._first_at = self._last_at = -math.inf
        self._taken: list[_Pull] = []
        self._taken_at = -math.inf

    def add(self, pull: _Pull) -> None:
        self._last_at = asyncio.get_running_loop().time()
        if not self._waiting:
            self._first_at = self._last_at
        self._waiting.append(pull)
        self._mark()

    async def take(self, most: int) -> list[_Pull]:
        """Waits until some pulls should be sent, and returns them."""
        loop = asyncio.get_running_loop()
        await self._has_any.wait()
        while not self._has_enough.is_set() and self._expects_more(loop.time()):
            await wait_for(self._has_enough, QUIET_SECONDS / 2)
        self._taken, self._waiting = self._waiting[:most], self._waiting[most:]
        self._taken_at = loop.time()
        self._mark()
        return self._taken

    def _expects_more(self, now: float) -> bool:
        since_taken = now - self._taken_at
        if since_taken < self._longest and any(map(self._awaits_block, self._taken)):
            return True
        # Callers that were answered together come back together, and the first is not alone.
        follows_many = len(self._taken) > 1 and since_taken < 2 * self._block_seconds
        is_burst = len(self._waiting) > 1 or follows_many
        ends_at = min(self._last_at + QUIET_SECONDS, self._first_at + self._longest)
        return is_burst and now < ends_at

    def _mark(self) -> None:
        for event, least in ((self._has_any, 1), (self._has_enough, self._enough)):
            event.set() if len(self._waiting) >= least else event.clear()
