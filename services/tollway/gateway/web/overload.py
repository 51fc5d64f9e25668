"""Limits on concurrent work. Past one, the caller gets a 503 and nothing is stored."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final
from weakref import WeakValueDictionary

from tollway.cache import Recent
from tollway.gateway.web.shares import Shares, has_backlog_room
from tollway.operations.errors import busy
from tollway.store import limits
from tollway.store.database import Database

QUEUE_WAIT_SECONDS: Final = 2
BACKLOG_FRESH_SECONDS: Final = 0.25


class ConcurrencyLimit:
    """Admits `width` callers at once. Others queue briefly, and then get a 503."""

    def __init__(self, width: int, what: str) -> None:
        self._places = asyncio.Semaphore(width)
        self._what = what

    async def __aenter__(self) -> None:
        try:
            async with asyncio.timeout(QUEUE_WAIT_SECONDS if self._places.locked() else None):
                await self._places.acquire()
        except TimeoutError:
            raise busy("overloaded", f"too many {self._what} at once; try again") from None

    async def __aexit__(self, *_: object) -> None:
        self._places.release()


class FairLimit:
    """A `ConcurrencyLimit` in which each holder has a share, and waits only behind its own."""

    def __init__(self, width: int, what: str) -> None:
        self._shares = Shares(width)
        self._what = what
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def place(self, holder: str) -> AsyncIterator[None]:
        if self._shares.has_room(holder):
            self._shares.add(holder, 1)
        else:
            await self._wait(holder)
        try:
            yield
        finally:
            self._release(holder)

    async def _wait(self, holder: str) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(holder, deque()).append(granted)
        try:
            async with asyncio.timeout(QUEUE_WAIT_SECONDS):
                await granted
        except BaseException as error:
            if not granted.cancelled():
                self._release(holder)
            if isinstance(error, TimeoutError):
                raise busy("overloaded", f"too many {self._what} at once; try again") from None
            raise

    def _release(self, holder: str) -> None:
        self._shares.add(holder, -1)
        while self._waiting:
            least = min(self._waiting, key=self._shares.held.__getitem__)
            if not self._shares.has_room(least):
                return
            queue = self._waiting.pop(least)
            if not (granted := queue.popleft()).done():
                granted.set_result(None)
                self._shares.add(least, 1)
            if queue:
                self._waiting[least] = queue


class Backlog:
    """Limits the payments that await their pull: the database's count, plus ours since then."""

    def __init__(self, database: Database, most: int) -> None:
        self._database = database
        self._most = most
        # By network, and then by merchant.
        self._storing = defaultdict[str, Counter[str]](Counter)
        # Each count that a caller may still read. A new payment is added to all of them.
        self._counts = defaultdict[str, WeakValueDictionary[int, Counter[str]]](WeakValueDictionary)
        self._counted = Recent(self._count, BACKLOG_FRESH_SECONDS)

    async def check(self, network: str, merchant_id: str = "") -> None:
        if not has_backlog_room(await self._counted(network), merchant_id, self._most):
            raise busy("backlog_full", f"too many payments await their pull on {network}")

    @asynccontextmanager
    async def place(self, network: str, merchant_id: str = "") -> AsyncIterator[None]:
        """Counts a payment while it is being stored, before the database can."""
        await self.check(network, merchant_id)
        for count in (self._storing[network], *self._counts[network].values()):
            count[merchant_id] += 1
        try:
            yield
        finally:
            self._storing[network][merchant_id] -= 1

    async def _count(self, network: str) -> Counter[str]:
        self._storing[network] = +self._storing[network]
        count = self._storing[network].copy()
        self._counts[network][id(count)] = count
        count.update(await limits.backlog_by_merchant(self._database, network))
        return count
