"""Limits on concurrent work. Past one, the caller gets a 503 and nothing is stored."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final

from tollway.cache import Recent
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


class Backlog:
    """Limits the payments that await their pull: the database's count, plus ours since then."""

    def __init__(self, database: Database, most: int) -> None:
        self._database = database
        self._most = most
        self._begun, self._ended = Counter[str](), Counter[str]()
        self._counted = Recent(self._count, BACKLOG_FRESH_SECONDS)

    async def check(self, network: str) -> None:
        if await self._counted(network) + self._begun[network] >= self._most:
            raise busy("backlog_full", f"too many payments await their pull on {network}")

    @asynccontextmanager
    async def place(self, network: str) -> AsyncIterator[None]:
        """Counts a payment while it is being stored, before the database can."""
        await self.check(network)
        self._begun[network] += 1
        try:
            yield
        finally:
            self._ended[network] += 1

    async def _count(self, network: str) -> int:
        ended = self._ended[network]
        return await limits.backlog(self._database, network) - ended
