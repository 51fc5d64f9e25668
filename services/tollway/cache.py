"""Answers that may be a little old, asked for once however many callers wait."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from time import monotonic
from typing import Any, Final, Generic, TypeVar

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
        return task.result() if task.done() else await asyncio.shield(task)

    def _forget_failure(self, task: asyncio.Task[_Value]) -> None:
        if (task.cancelled() or task.exception()) and self._task is task:
            self._task = None


class Recent(Generic[_Key, _Value]):
    """Values by key, each cached for some seconds. A failure is not kept."""

    def __init__(self, ask: Callable[[_Key], Awaitable[_Value]], seconds: float) -> None:
        self._ask = ask
        self._seconds = seconds
        # With when each expires, oldest first. A payment reads a dozen, and `TTLCache` is slow.
        self._answers = OrderedDict[_Key, tuple[float, asyncio.Future[_Value]]]()

    async def __call__(self, key: _Key) -> _Value:
        answer = self.answer(key)
        return answer.result() if answer.done() else await asyncio.shield(answer)

    def answer(self, key: _Key) -> asyncio.Future[_Value]:
        """Returns the answer, which may be yet to come. Others share it, so do not cancel it."""
        if (known := self._answers.get(key)) and monotonic() < known[0]:
            return known[1]
        self.put(key, answer := asyncio.ensure_future(self._ask(key)))
        return answer

    def put(self, key: _Key, answer: asyncio.Future[_Value]) -> None:
        answers, now = self._answers, monotonic()
        answers.pop(key, None)
        while answers and (len(answers) >= MAX_ENTRIES or next(iter(answers.values()))[0] <= now):
            answers.popitem(last=False)
        answers[key] = (now + self._seconds, answer)
        answer.add_done_callback(lambda done: self._drop_failure(key, done))

    def forget(self) -> None:
        self._answers.clear()

    def _drop_failure(self, key: _Key, answer: asyncio.Future[_Value]) -> None:
        if answer.cancelled() or answer.exception():
            self._answers.pop(key, None)
