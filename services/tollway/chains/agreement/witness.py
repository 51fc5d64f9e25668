"""Asks one provider in the background, so that a slow one holds up only what waits for its vote."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Final

from cachetools import LRUCache

from tollway.chains.agreement.votes import View
from tollway.chains.ports import Attempt, Chain
from tollway.loops import log_failure
from tollway.messages.calls import Pull

MAX_VIEWS: Final = 20_000

Question = asyncio.Task[None]


class Witness:
    def __init__(self, name: str, chain: Chain[Any]) -> None:
        self.name = name
        self._chain = chain
        # By an attempt's id, or a payment's identity: the provider's last answer.
        self._views: LRUCache[str, View] = LRUCache(MAX_VIEWS)
        self._open: dict[str, Question] = {}

    def view(self, subject: str) -> View:
        return self._views.get(subject, View())

    def observe(self, effects: Sequence[Sequence[Attempt]]) -> Question | None:
        """Starts to ask about each effect's attempts, unless the last question is still open."""
        effects = [each for each in effects if each[0].id not in self._open]
        attempts = [attempt for effect in effects for attempt in effect]

        async def ask() -> None:
            statuses = await self._chain.observe(attempts)
            for effect in effects:
                for attempt in effect:
                    rivals = [statuses[other.id] for other in effect if _are_rivals(attempt, other)]
                    self._views[attempt.id] = View(statuses[attempt.id], rivals)

        return self._start([a.id for a in attempts], ask) if attempts else None

    def find(self, subject: str, pull: Pull) -> Question | None:
        async def ask() -> None:
            self._views[subject] = View(await self._chain.find(pull))

        return None if subject in self._open else self._start([subject], ask)

    def _start(
        self, subjects: Sequence[str], ask: Callable[[], Coroutine[Any, Any, None]]
    ) -> Question:
        def close(question: Question) -> None:
            for subject in subjects:
                self._open.pop(subject, None)
            if not question.cancelled() and (error := question.exception()):
                log_failure(f"asking {self.name} to agree", error)

        question = asyncio.create_task(ask())
        question.add_done_callback(close)
        self._open |= dict.fromkeys(subjects, question)
        return question


def _are_rivals(one: Attempt, other: Attempt) -> bool:
    """A pull's shared transaction and its lone one have two slots, and both get into a block."""
    return one.id != other.id and one.is_shared == other.is_shared
