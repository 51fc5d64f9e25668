"""Answers that may be a little old, asked for once however many callers wait."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from time import monotonic
from typing import Any, Final, Generic, TypeVar

from cachetools import TTLCache

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

MAX_ENTRIES: Final = 10_000


class Shared(Generic[_Value]):
    """One cached value. It is fetched on demand, never twice at once. A failure is not kept."""

    def __init__(self, fetch: Callable[[], Coroutine[Any, Any, _Value]]) -> None:
        self._fetch = fetch
        self._task: asyncio.Task[_Value] | None = None
        self._asked_at = -math.inf

    async def get(self, max_age_seconds: float = 0) -> _Value:
        task = self._task
        if task is None or (task.done() and monotonic() - self._asked_at >= max_age_seconds):
            self._asked_at = monotonic()
            task = self._task = asyncio.create_task(self._fetch())
            task.add_done_callback(self._forget_failure)
        # One caller that gives up must not cancel the others' answer.
        return await asyncio.shield(task)

    def _forget_failure(self, task: asyncio.Task[_Value]) -> None:
        if (task.cancelled() or task.exception()) and self._task is task:
            self._task = None


class Recent(Generic[_Key, _Value]):
    """Values by key, each cached for some seconds. A failure is not kept."""

    def __init__(self, ask: Callable[[_Key], Awaitable[_Value]], seconds: float) -> None:
        self._ask = ask
        self._answers: TTLCache[_Key, asyncio.Future[_Value]] = TTLCache(MAX_ENTRIES, seconds)

    async def __call__(self, key: _Key) -> _Value:
        if (answer := self._answers.get(key)) is None:
            answer = self._answers[key] = asyncio.ensure_future(self._ask(key))
            answer.add_done_callback(lambda done: self._drop_failure(key, done))
        return await asyncio.shield(answer)

    def forget(self) -> None:
        self._answers.clear()

    def _drop_failure(self, key: _Key, answer: asyncio.Future[_Value]) -> None:
        if answer.cancelled() or answer.exception():
            self._answers.pop(key, None)
