"""Lets a saga sleep while a watcher follows its block, and wakes it when the wait is over."""

from msgspec.structs import replace

from tollway.coordinator.events import MAX_BATCH, EventHandler
from tollway.coordinator.ports import WakeupStore
from tollway.loops import Batcher
from tollway.messages.envelopes import Event, Result
from tollway.messages.outcomes import Waiting
from tollway.messages.steps import effect_key
from tollway.saga.wakeups import WATCHED_SECONDS


class Waker:
    def __init__(self, handler: EventHandler, store: WakeupStore) -> None:
        self._handler = handler
        self._store = store
        self._is_watched = Batcher(self._are_watched)

    async def handle(self, event: Event, _traceparent: str = "") -> None:
        match event:
            case Result(outcome=Waiting(is_watched=True) as waiting):
                # A result can outlive its wait's row, as in a failover. Then no one would wake it.
                if await self._is_watched(effect_key(event.saga_id, event.step)):
                    event = replace(event, outcome=replace(waiting, seconds=WATCHED_SECONDS))
        await self._handler.handle(event)

    async def wake(self) -> bool:
        """Applies the oldest wake-ups. A saga that one fails on is left to its deadline."""
        if wakeups := await self._store.oldest(MAX_BATCH):
            await self._handler.wake([wakeup for wakeup in wakeups if wakeup.step])
            await self._store.forget(wakeups)
        return len(wakeups) == MAX_BATCH

    async def _are_watched(self, keys: list[str]) -> list[bool]:
        watched = await self._store.watched(keys)
        return [key in watched for key in keys]
