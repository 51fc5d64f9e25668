"""Two shapes of background work: a loop that outlives errors, and a group commit."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Generic, NoReturn, TypeVar

log = logging.getLogger(__name__)

_In = TypeVar("_In")
_Out = TypeVar("_Out")


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Waits until the event is set, or the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def repeat(
    work: Callable[[], Awaitable[bool | None]], seconds: float, wake: asyncio.Event | None = None
) -> NoReturn:
    """Runs `work` again at once while it returns True, else after a pause or when woken."""
    wake = wake or asyncio.Event()
    while True:
        wake.clear()
        try:
            if await work():
                continue
        except Exception as error:
            log_failure(_name_of(work), error)
        await wait_for(wake, seconds)


async def cancel_until_ended(tasks: Collection[asyncio.Task[Any]], seconds: float) -> None:
    """Cancels the tasks, and again after each pause those that still run.

    A library can swallow a cancellation, or turn it into an error that a loop outlives.
    """
    for task in tasks:
        if not task.cancelling():
            task.cancel()
    while tasks:
        _, tasks = await asyncio.wait(tasks, timeout=seconds)
        for task in tasks:
            task.cancel()


def _name_of(work: object) -> str:
    return getattr(work.func if isinstance(work, partial) else work, "__qualname__", "a loop")


class Outage(Exception):
    """Something that we depend on is away. It is expected, so it is logged without a traceback."""


def log_failure(what: str, error: BaseException) -> None:
    if isinstance(error, Outage):
        log.warning("%s failed: %s", what, error)
    else:
        log.error("%s failed", what, exc_info=error)


class Batcher(Generic[_In, _Out]):
    """Serves concurrent callers with one call. A lone caller never waits for others."""

    def __init__(
        self, work: Callable[[list[_In]], Awaitable[Sequence[_Out]]], limit: int = 500
    ) -> None:
        self._work = work
        self._limit = limit
        self._waiting: list[tuple[_In, asyncio.Future[_Out]]] = []
        self._task: asyncio.Task[None] | None = None

    async def __call__(self, item: _In) -> _Out:
        return await self.submit(item)

    def submit(self, item: _In) -> asyncio.Future[_Out]:
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[: self._limit], self._waiting[self._limit :]
            await self._serve([(item, future) for item, future in batch if not future.done()])

    async def _serve(self, batch: list[tuple[_In, asyncio.Future[_Out]]]) -> None:
        if not batch:
            return
        try:
            results = await self._work([item for item, _ in batch])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, Outage):
                # One bad item must not fail the others.
                for one in batch:
                    await self._serve([one])
                return
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
