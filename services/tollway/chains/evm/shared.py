"""One answer from a node, shared by all who want it at about the same time."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Shared(Generic[T]):
    """Fetches only on demand, and never twice at once. A failure is not kept."""

    def __init__(self, fetch: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._fetch = fetch
        self._task: asyncio.Task[T] | None = None
        self._asked_at = -math.inf

    async def get(self, max_age_seconds: float = 0) -> T:
        task = self._task
        if task is None or (task.done() and monotonic() - self._asked_at >= max_age_seconds):
            self._asked_at = monotonic()
            task = self._task = asyncio.create_task(self._fetch())
            task.add_done_callback(self._forget_failure)
        # One caller that gives up must not cancel the others' answer.
        return await asyncio.shield(task)

    def _forget_failure(self, task: asyncio.Task[T]) -> None:
        if (task.cancelled() or task.exception()) and self._task is task:
            self._task = None
