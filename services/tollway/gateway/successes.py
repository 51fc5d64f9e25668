"""Hands each payment's one success to one caller that is still there to hear it."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Final

from tollway.chains.ports import Refusal
from tollway.clock import Clock
from tollway.gateway.admission import lost_cause
from tollway.loops import Batcher, Outage, wait_for
from tollway.saga.records import Settlement
from tollway.saga.table import CLAIMABLE
from tollway.store import claims
from tollway.store.database import Database

# In case the coordinator's announcement is lost.
POLL_SECONDS: Final = 1
# How long a repeat leaves the success to the call that came first, which may be on another replica.
HEAD_START_SECONDS: Final = 0.25


class Pending:
    """The pull may still land."""


class Successes:
    def __init__(self, database: Database, clock: Clock) -> None:
        self.find = Batcher(partial(claims.find, database))
        self._claim = Batcher[tuple[str, str], Settlement | None](
            lambda pairs: claims.claim(database, pairs, clock())
        )
        self._waiters = defaultdict[str, set[asyncio.Event]](set)

    def wake(self, announcement: bytes) -> None:
        for id in announcement.decode(errors="replace").split():
            for waiter in self._waiters.get(id, ()):
                waiter.set()

    async def claim(
        self, id: str, *, first: bool, deadline: float, is_connected: Callable[[], bool]
    ) -> Settlement | Refusal | Pending:
        """The settlement, if this caller got the success. `deadline` is on the loop's clock."""
        loop, news = asyncio.get_running_loop(), asyncio.Event()
        # Kept across tries, so that a claim whose reply was lost is still ours.
        caller = secrets.token_hex(8)
        self._waiters[id].add(news)
        try:
            if first:
                await wait_for(news, min(POLL_SECONDS, deadline - loop.time()))
            while is_connected():
                news.clear()
                try:
                    row = await self._try(id, caller, first, is_connected)
                except Outage:
                    row = None
                if row is not None and row.claim == caller:
                    return row
                if row is not None and (refusal := lost_cause(row)):
                    return refusal
                if loop.time() >= deadline:
                    break
                await wait_for(news, min(POLL_SECONDS, deadline - loop.time()))
            return Pending()
        finally:
            self._waiters[id].discard(news)
            if not self._waiters[id]:
                del self._waiters[id]

    async def _try(
        self, id: str, caller: str, first: bool, is_connected: Callable[[], bool]
    ) -> Settlement | None:
        if not first:
            row = await self.find(id)
            if row is None or row.claim is not None or row.state not in CLAIMABLE:
                return row
            await asyncio.sleep(HEAD_START_SECONDS)
        return await self._claim((id, caller)) if is_connected() else None
