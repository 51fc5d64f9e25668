"""Hands each payment's one success to one caller that is still there to hear it."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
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
# How long to keep trying to give a claim back while the database is away.
GIVE_BACK_SECONDS: Final = 300


class Pending:
    """The pull may still land."""


class Successes:
    def __init__(self, database: Database, clock: Clock, grace_seconds: float) -> None:
        self.find = Batcher(partial(claims.find, database))
        self._claim = Batcher[tuple[str, str], Settlement | None](
            lambda pairs: claims.claim(database, pairs, clock())
        )
        self._waiters = defaultdict[str, set[asyncio.Event]](set)
        self._database = database
        self._grace_end: Clock = lambda: clock() + timedelta(seconds=grace_seconds)
        self._returning: set[asyncio.Task[None]] = set()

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
        # The latest claim, for as long as it may have been won without the caller hearing of it.
        in_doubt: asyncio.Task[Settlement | None] | None = None
        self._waiters[id].add(news)
        try:
            if first:
                await wait_for(news, min(POLL_SECONDS, deadline - loop.time()))
            while is_connected():
                news.clear()
                row = None
                with suppress(Outage):
                    row = None if first else await self.find(id)
                    if is_open := row is not None and row.claim is None and row.state in CLAIMABLE:
                        await asyncio.sleep(HEAD_START_SECONDS)
                    if (first or is_open) and is_connected():
                        # What was read before the claim says nothing of how the claim ended.
                        row, in_doubt = None, asyncio.create_task(self._claim((id, caller)))
                        row = await asyncio.shield(in_doubt)
                if row is not None and row.claim == caller:
                    if not is_connected():
                        break
                    in_doubt = None
                    return row
                if row is not None:
                    in_doubt = None
                    if refusal := lost_cause(row):
                        return refusal
                if loop.time() >= deadline:
                    break
                await wait_for(news, min(POLL_SECONDS, deadline - loop.time()))
            return Pending()
        finally:
            self._waiters[id].discard(news)
            if not self._waiters[id]:
                del self._waiters[id]
            if in_doubt:
                returning = asyncio.create_task(self._give_back(id, caller, in_doubt))
                self._returning.add(returning)
                returning.add_done_callback(self._returning.discard)

    async def drain(self) -> None:
        if self._returning:
            await asyncio.wait(self._returning, timeout=POLL_SECONDS)

    async def _give_back(
        self, id: str, caller: str, claiming: asyncio.Task[Settlement | None]
    ) -> None:
        """No one was told of this success, so a repeat may have it, or the buyer a refund."""
        with suppress(Outage):
            await claiming
        with suppress(TimeoutError):
            async with asyncio.timeout(GIVE_BACK_SECONDS):
                while True:
                    with suppress(Outage):
                        return await claims.give_back(self._database, id, caller, self._grace_end())
                    await asyncio.sleep(POLL_SECONDS)
