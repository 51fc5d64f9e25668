"""Answers that may be a little old, asked for once however many callers wait."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from time import monotonic
from typing import Any, Final, Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

MAX_ENTRIES: Final = 10_000


class Answer(Generic[_Value]):
    """One question's outcome, which may be yet to come. A waiter that gives up cancels nothing.

    An event does that at less cost than an `asyncio.shield` for each waiter.
    """

    def __init__(self, asking: Awaitable[_Value]) -> None:
        self._asked_at = monotonic()
        self._future = asyncio.ensure_future(asking)
        self._has_come = asyncio.Event()
        self._has_failed = False
        self._future.add_done_callback(self._note_outcome)

    @property
    def has_come(self) -> bool:
        return self._future.done()

    def stands(self, max_age_seconds: float) -> bool:
        return not self._has_failed and monotonic() - self._asked_at < max_age_seconds

    async def get(self) -> _Value:
        if not self._future.done():
            await self._has_come.wait()
        return self._future.result()

    def _note_outcome(self, future: asyncio.Future[_Value]) -> None:
        self._has_failed = future.cancelled() or future.exception() is not None
        self._has_come.set()


class Shared(Generic[_Value]):
    """One cached value. It is fetched on demand, never twice at once. A failure is not kept."""

    def __init__(self, fetch: Callable[[], Coroutine[Any, Any, _Value]]) -> None:
        self._fetch = fetch
        self._answer: Answer[_Value] | None = None

    async def get(self, max_age_seconds: float = 0) -> _Value:
        answer = self._answer
        if answer is None or (answer.has_come and not answer.stands(max_age_seconds)):
            answer = self._answer = Answer(self._fetch())
        return await answer.get()


class Recent(Generic[_Key, _Value]):
    """Values by key, each cached for some seconds. A failure is not kept."""

    def __init__(self, ask: Callable[[_Key], Awaitable[_Value]], seconds: float) -> None:
        self._ask = ask
        self._seconds = seconds
        # Oldest first. A payment reads a dozen of these, and `TTLCache` is slow.
        self._answers = OrderedDict[_Key, Answer[_Value]]()

    async def __call__(self, key: _Key) -> _Value:
        return await self.answer(key).get()

    def answer(self, key: _Key) -> Answer[_Value]:
        """Starts to ask, if need be, and does not wait."""
        if (answer := self._answers.get(key)) is None or not answer.stands(self._seconds):
            self.put(key, answer := Answer(self._ask(key)))
        return answer

    def put(self, key: _Key, answer: Answer[_Value]) -> None:
        answers = self._answers
        answers.pop(key, None)
        while answers and not next(iter(answers.values())).stands(self._seconds):
            answers.popitem(last=False)
        if len(answers) >= MAX_ENTRIES:
            answers.popitem(last=False)
        answers[key] = answer

    def forget(self) -> None:
        self._answers.clear()
