"""The submitter for keys that are kept elsewhere, and so can be slow, throttled or away.

A round waits only briefly for a signer, so it still reports what has landed. The signing goes on
behind it, and ends as any does: the bytes are stored first, or never sent.
"""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from datetime import timedelta
from typing import Any, Final

from cachetools import TTLCache

from tollway.chains.ports import Attempt, Chain, SignerUnavailable
from tollway.chains.sender.attempts import AttemptStore
from tollway.chains.sender.submitter import (
    REMEMBERED_BROADCASTS,
    SENT,
    Drafted,
    Submitter,
    Unsigned,
)
from tollway.clock import Clock
from tollway.loops import log_failure

PATIENCE_SECONDS: Final = 3
PAUSE_AFTER_FAILURE: Final = timedelta(seconds=1)
MAX_BATCH: Final = 256
# A draft that has waited longer is dropped, and a later round makes it anew.
DRAFT_LIFE: Final = timedelta(seconds=10)


class RemoteSubmitter(Submitter):
    def __init__(
        self, chain: Chain[Any], store: AttemptStore, clock: Clock, resend_seconds: float
    ) -> None:
        super().__init__(chain, store, clock, resend_seconds)
        # A batch is signed whole or not at all, so one above a signer's quota would never be.
        self._batch_size = MAX_BATCH
        self._paused_until = clock()
        self._turn = asyncio.Lock()
        # Rounds draft an effect again until they read its attempt. The store would refuse the copy,
        # but only once it had cost a signature, and its whole batch another.
        self._in_hand: set[str] = set()
        self._sent: TTLCache[tuple[str, int], None] = TTLCache(
            REMEMBERED_BROADCASTS, DRAFT_LIFE.seconds
        )
        # What has outlasted its round.
        self._late_batches: set[asyncio.Task[Any]] = set()
        self._late_repricings: set[asyncio.Task[Any]] = set()

    async def send_fresh(self, drafts: Sequence[Drafted]) -> Mapping[str, str | Unsigned]:
        waits: dict[str, str | Unsigned] = {drafted.order.key: Unsigned() for drafted in drafts}
        new = [d for d in drafts if d.order.key not in self._in_hand and _id(d) not in self._sent]
        if new:
            self._in_hand.update(drafted.order.key for drafted in new)
            await _briefly(self._send_in_turn(new, waits), self._late_batches)
        return dict(waits)

    async def send_again(self, unsent: Sequence[tuple[Attempt, int]]) -> None:
        if unsent:
            await _briefly(super().send_again(unsent), self._late_repricings)

    def close(self) -> None:
        for task in self._late_batches | self._late_repricings:
            task.cancel()

    async def _send_in_turn(
        self, drafts: Sequence[Drafted], waits: dict[str, str | Unsigned]
    ) -> None:
        rest, stale_at = drafts, self._clock() + DRAFT_LIFE
        try:
            async with self._turn:
                while rest and self._paused_until <= self._clock() < stale_at:
                    batch, rest = rest[: self._batch_size], rest[self._batch_size :]
                    waits |= await self._send_batch(batch)
        finally:
            self._in_hand.difference_update(drafted.order.key for drafted in drafts)

    async def _send_batch(self, batch: Sequence[Drafted]) -> Mapping[str, str | Unsigned]:
        try:
            waits = await super().send_fresh(batch)
        except SignerUnavailable as error:
            log_failure("signing", error)
            self._paused_until = self._clock() + PAUSE_AFTER_FAILURE
            self._batch_size = max(len(batch) // 2, 1)
            return {}
        self._batch_size = min(self._batch_size + len(batch), MAX_BATCH)
        self._sent.update({_id(d): None for d in batch if str(waits[d.order.key]).startswith(SENT)})
        return waits

    async def _repriced(self, attempt: Attempt, number: int) -> Attempt:
        if self._late_repricings or self._clock() < self._paused_until:
            return attempt
        return await super()._repriced(attempt, number)


def _id(drafted: Drafted) -> tuple[str, int]:
    return drafted.order.key, drafted.number


async def _briefly(work: Coroutine[Any, Any, None], late: set[asyncio.Task[Any]]) -> None:
    """Waits a while for the work. If that is not enough, it goes on as one of `late`."""

    def end(task: asyncio.Task[None]) -> None:
        late.remove(task)
        if not task.cancelled() and (error := task.exception()):
            log_failure("sending what was signed late", error)

    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=PATIENCE_SECONDS)
    except asyncio.CancelledError:
        task.cancel()
        raise
    if task.done():
        task.result()
    else:
        late.add(task)
        task.add_done_callback(end)
