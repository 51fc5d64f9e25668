"""Lets the loops that are mostly idle share one poll."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from functools import wraps
from typing import Final

from tollway.loops import wait_for
from tollway.store.chores import Chore

# A loop runs this often even if the poll shows nothing for it.
UNASKED_SECONDS: Final = 10

Work = Callable[[], Awaitable[bool | None]]


class Chores:
    def __init__(self, find: Callable[[], Awaitable[Collection[Chore]]]) -> None:
        self._find = find
        self._is_pending = {chore: asyncio.Event() for chore in Chore}

    async def poll(self) -> None:
        pending = await self._find()
        for chore, is_pending in self._is_pending.items():
            if chore in pending:
                is_pending.set()
            else:
                is_pending.clear()

    def when(self, chore: Chore, work: Work) -> Work:
        """Returns `work`, made to wait until it may have something to do."""

        @wraps(work)
        async def waiting_first() -> bool | None:
            await wait_for(self._is_pending[chore], UNASKED_SECONDS)
            return await work()

        return waiting_first
