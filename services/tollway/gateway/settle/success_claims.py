"""Hands each payment's one success to one caller that is still connected."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, Final

from msgspec.structs import replace

from tollway.chains.ports import Refusal
from tollway.clock import Clock
from tollway.gateway.settle.admission import final_refusal
from tollway.loops import Batcher, Outage, log_failure, wait_for
from tollway.saga.records import Settlement
from tollway.saga.table import CLAIMABLE
from tollway.store import settlements
from tollway.store.database import Database

# How often the rows of all waiting calls are read, in case an announcement is lost.
POLL_SECONDS: Final = 1
# How long a repeat leaves the success to the call that came first, which may be on another replica.
HEAD_START_SECONDS: Final = 0.25
# How long to keep trying to say how a reply ended while the database is away.
GIVE_BACK_SECONDS: Final = 3600
# Between two records of replies, so that a busy gateway makes few. An idle one records at once.
RECORD_PAUSE_SECONDS: Final = 0.05
DRAIN_SECONDS: Final = 10


class PullPending:
    """The outcome of a call that stopped waiting while the pull may still land."""


class SuccessClaims:
    def __init__(self, database: Database, clock: Clock, grace_seconds: float) -> None:
        self.find = Batcher(partial(settlements.find, database))
        self._claim = Batcher[tuple[str, str], Settlement | None](
            lambda pairs: settlements.claim(database, pairs, clock())
        )
        # By settlement: what wakes each call, and whether its caller is still connected.
        self._waiters = defaultdict[str, dict[asyncio.Event, Callable[[], bool]]](dict)
        self._polling: asyncio.Task[None] | None = None
        self._database = database
        self._grace_end: Clock = lambda: clock() + timedelta(seconds=grace_seconds)
        self._writes: set[asyncio.Task[None]] = set()
        self._unrecorded: set[str] = set()
        self._recording: asyncio.Task[None] | None = None

    def wake(self, announcement: bytes) -> None:
        self._wake(announcement.decode(errors="replace").split())

    async def claim(
        self,
        id: str,
        *,
        first: bool,
        deadline: float,
        is_connected: Callable[[], bool],
        caller: str = "",
    ) -> Settlement | Refusal | PullPending:
        """Waits for the pull. Returns the settlement if this caller got its one success.

        `deadline` is on the loop's clock. Whoever passes a `caller` from `settlements.new_caller`
        must follow a success with `reply_written` or `reply_not_written`.
        """
        loop, announced = asyncio.get_running_loop(), asyncio.Event()
        # Kept across tries, so that a claim whose reply was lost is still ours.
        caller = caller or secrets.token_hex(8)
        ours = settlements.claim_of(caller)
        # The latest claim, for as long as it may have been won without the caller hearing of it.
        in_doubt: asyncio.Future[Settlement | None] | None = None
        self._waiters[id][announced] = is_connected
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            if first:
                await wait_for(announced, deadline - loop.time())
            while is_connected():
                announced.clear()
                row = None
                with suppress(Outage):
                    row = None if first else await self.find(id)
                    if is_open := row is not None and row.claim is None and row.state in CLAIMABLE:
                        await asyncio.sleep(HEAD_START_SECONDS)
                    is_ours = row is not None and row.claim == ours
                    if row is not None and is_ours and (refusal := _withdrawn(row)):
                        return refusal
                    if first or is_open or is_ours:
                        if not is_connected():
                            break
                        # What was read before the claim says nothing of how the claim ended.
                        row, in_doubt = None, self._claim.submit((id, caller))
                        row = await asyncio.shield(in_doubt)
                        # Only a read can say why a claim that is ours may not be told.
                        first = first and row is not None
                if row is not None and row.claim == ours:
                    if not is_connected():
                        break
                    in_doubt = None
                    return row
                if row is not None:
                    in_doubt = None
                    if refusal := final_refusal(row):
                        return refusal
                if loop.time() >= deadline:
                    break
                await wait_for(announced, deadline - loop.time())
            return PullPending()
        finally:
            del self._waiters[id][announced]
            if not self._waiters[id]:
                del self._waiters[id]
            if in_doubt:
                self._in_background(self._give_back(id, caller, in_doubt))

    def reply_written(self, id: str) -> None:
        """Records, in the background, that the success was written to the seller's socket."""
        self._unrecorded.add(id)
        if self._recording is None or self._recording.done():
            self._recording = self._in_background(self._record())

    def reply_not_written(self, id: str, caller: str) -> None:
        """Gives the claim back. Call it only for a success of which no byte was written."""
        self._in_background(self._give_back(id, caller))

    async def drain(self) -> None:
        if self._writes:
            await asyncio.wait(self._writes, timeout=DRAIN_SECONDS)

    def _wake(self, ids: Iterable[str]) -> None:
        for id in ids:
            for waiter in self._waiters.get(id, ()):
                waiter.set()

    async def _poll(self) -> None:
        """Wakes the calls whose caller has left, or whose pull was decided without a word."""
        while self._waiters:
            await asyncio.sleep(POLL_SECONDS)
            for calls in self._waiters.values():
                for waiter, is_connected in calls.items():
                    if not is_connected():
                        waiter.set()
            try:
                if ids := list(self._waiters):
                    self._wake(await settlements.decided(self._database, ids))
            except Exception as error:
                log_failure("reading the pulls that calls wait for", error)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._writes.add(task := asyncio.create_task(work))
        task.add_done_callback(self._writes.discard)
        return task

    async def _record(self) -> None:
        while self._unrecorded:
            ids, self._unrecorded = self._unrecorded, set()
            await _persist(
                "recording replies", partial(settlements.record_replies, self._database, ids)
            )
            await asyncio.sleep(RECORD_PAUSE_SECONDS)

    async def _give_back(
        self, id: str, caller: str, claiming: asyncio.Future[Settlement | None] | None = None
    ) -> None:
        """Frees a claim that reached no seller, so a repeat may have it, or the buyer a refund."""
        if claiming:
            with suppress(Outage):
                await claiming
        await _persist(
            f"giving back the claim of {id}",
            lambda: settlements.give_back(self._database, id, caller, self._grace_end()),
        )


def _withdrawn(settlement: Settlement) -> Refusal | None:
    """Returns why a success is not repeated even to its own key, as after a refund, or None."""
    return final_refusal(replace(settlement, claim=None))


async def _persist(what: str, write: Callable[[], Awaitable[None]]) -> None:
    try:
        async with asyncio.timeout(GIVE_BACK_SECONDS):
            while True:
                with suppress(Outage):
                    return await write()
                await asyncio.sleep(POLL_SECONDS)
    except Exception as error:
        log_failure(what, error)
