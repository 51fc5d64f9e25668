"""Answers that may be a little old, asked for once however many callers wait."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Final, Generic, TypeVar

from cachetools import TTLCache

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

MAX_ENTRIES: Final = 10_000


class Recent(Generic[_Key, _Value]):
    """Errors are not kept."""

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
