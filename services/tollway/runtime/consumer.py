"""The loop that takes messages, keeps them alive while they are handled, and acknowledges them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, Generic, Protocol, TypeVar

import msgspec

from tollway.loops import Outage, log_failure, repeat
from tollway.messages.envelopes import NewerVersion, OutgoingMessage, Reader

log = logging.getLogger(__name__)

MAX_IN_HAND: Final = 2000
MAX_FETCH: Final = 500
# A message that was delivered this often is probably what crashes its workers.
MAX_DELIVERIES: Final = 25
PAUSE_AFTER_OUTAGE_SECONDS: Final = 0.5
# During an outage a message is kept for this many pauses. Then it is left for redelivery.
MAX_PAUSES: Final = 60

_M = TypeVar("_M")
Park = Callable[[OutgoingMessage, str], Awaitable[None]]


class Delivery(Protocol):
    @property
    def letter(self) -> OutgoingMessage: ...
    @property
    def count(self) -> int: ...
    async def finish(self) -> None: ...
    async def heartbeat(self) -> None: ...
    async def hand_back(self) -> None: ...


class Inbox(Protocol):
    async def take(self, most: int) -> Sequence[Delivery]: ...
    async def close(self) -> None: ...


class Consumer(Generic[_M]):
    """Handles messages concurrently. Once cancelled, it hands back the unfinished ones."""

    def __init__(
        self,
        inbox: Inbox,
        reader: Reader[_M],
        handle: Callable[[_M, str], Awaitable[None]],
        park: Park,
        ack_wait_seconds: float,
    ) -> None:
        self._inbox = inbox
        self._reader = reader
        self._handle = handle
        self._park = park
        self._heartbeat_seconds = ack_wait_seconds / 3
        self._in_hand: dict[Delivery, None] = {}
        self._has_room = asyncio.Event()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._tasks.create_task(repeat(self._heartbeat, self._heartbeat_seconds))
                await repeat(self._take, PAUSE_AFTER_OUTAGE_SECONDS)
        finally:
            await self._inbox.close()
            for delivery in self._in_hand:
                await delivery.hand_back()

    async def _take(self) -> bool:
        while len(self._in_hand) >= MAX_IN_HAND:
            self._has_room.clear()
            await self._has_room.wait()
        for delivery in await self._inbox.take(min(MAX_IN_HAND - len(self._in_hand), MAX_FETCH)):
            self._in_hand[delivery] = None
            self._tasks.create_task(self._handle_with_retries(delivery))
        return True

    async def _heartbeat(self) -> None:
        for delivery in list(self._in_hand):
            await delivery.heartbeat()

    async def _handle_with_retries(self, delivery: Delivery) -> None:
        for pauses in range(MAX_PAUSES):
            try:
                await self._handle_or_park(delivery)
            except Exception as error:
                if not pauses:
                    log_failure(delivery.letter.message_id, error)
                await asyncio.sleep(PAUSE_AFTER_OUTAGE_SECONDS)
            else:
                await delivery.finish()
                break
        del self._in_hand[delivery]
        self._has_room.set()

    async def _handle_or_park(self, delivery: Delivery) -> None:
        letter = delivery.letter
        if delivery.count > MAX_DELIVERIES:
            return await self._park(letter, f"it was delivered {delivery.count} times")
        try:
            message = self._reader.read(letter.body)
        except NewerVersion as newer:
            return log.warning("dropping %s: %s is newer than ours", letter.message_id, newer)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return await self._park(letter, f"it cannot be read: {error}")
        try:
            await self._handle(message, letter.traceparent)
        except Outage:
            raise
        except Exception as error:
            log_failure(letter.message_id, error)
            await self._park(letter, f"{type(error).__name__}: {error}")
