"""Lets the loops that are mostly idle share one poll."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from functools import wraps
from typing import Final

from tollway.loops import wait_for
from tollway.store.pending_work import WorkKind

# A loop runs this often even if the poll shows nothing for it.
UNASKED_SECONDS: Final = 10

Work = Callable[[], Awaitable[bool | None]]


class WorkPoll:
    def __init__(self, find: Callable[[], Awaitable[Collection[WorkKind]]]) -> None:
        self._find = find
        self._is_pending = {kind: asyncio.Event() for kind in WorkKind}

    async def poll(self) -> None:
        pending = await self._find()
        for kind, is_pending in self._is_pending.items():
            if kind in pending:
                is_pending.set()
            else:
                is_pending.clear()

    def when(self, kind: WorkKind, work: Work) -> Work:
        """Returns `work`, made to wait until it may have something to do."""

        @wraps(work)
        async def waiting_first() -> bool | None:
            await wait_for(self._is_pending[kind], UNASKED_SECONDS)
            return await work()

        return waiting_first
