"""Hands a call to the pullers, and waits until it is in a block or has failed."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Final

from tollway.bus.connection import Bus
from tollway.cache import Recent
from tollway.chains.ports import Refusal
from tollway.loops import Batcher, Outage, wait_for
from tollway.messages.envelopes import CHANNEL_CALLS_ASKED_SUBJECT
from tollway.operations.errors import busy
from tollway.saga.channels.calls import CallStatus, ChannelCall
from tollway.store.channels import calls
from tollway.store.database import Database

# How often a waiting request reads the row, in case the puller's announcement is lost.
POLL_SECONDS: Final = 1
# For one merchant and network.
MAX_SENDING: Final = 2000
COUNT_FRESH_SECONDS: Final = 0.5


class Outcomes:
    def __init__(self, database: Database, bus: Bus) -> None:
        self._database = database
        self._bus = bus
        self._waiters = defaultdict[str, set[asyncio.Event]](set)
        self._find = Batcher(partial(calls.find, database))
        self._put = Batcher(self._put_all)
        self._sending = Recent[tuple[str, str], int](
            lambda whose: calls.count_sending(database, *whose), COUNT_FRESH_SECONDS
        )

    def wake(self, announcement: bytes) -> None:
        for id in announcement.decode(errors="replace").split():
            for waiter in self._waiters.get(id, ()):
                waiter.set()

    async def standing(self, id: str) -> ChannelCall | None:
        """Returns the call, unless it is unknown or has failed. Then it may be asked for anew."""
        call = await self._find(id)
        return call if call and call.status is not CallStatus.FAILED else None

    async def check_room(self, merchant_id: str, network: str) -> None:
        if await self._sending((merchant_id, network)) >= MAX_SENDING:
            raise busy("overloaded", "too many of this merchant's channel calls wait; try again")

    async def begin(self, call: ChannelCall) -> None:
        """A repeat changes nothing while the first is under way."""
        await self._put(call)

    async def of(self, call: ChannelCall, *, is_new: bool = False) -> ChannelCall:
        """Returns the call once it is at `answerDepth`, however late. Raises `Refusal`.

        With `is_new`, it begins the call first.
        """
        announced = asyncio.Event()
        self._waiters[call.id].add(announced)
        try:
            if is_new and await self._put(call):
                await wait_for(announced, POLL_SECONDS)
            while True:
                announced.clear()
                with suppress(Outage):
                    call = await self._find(call.id) or call
                if call.status is CallStatus.FAILED:
                    raise Refusal(call.reason_code, call.reason)
                if call.status is not CallStatus.SENDING:
                    return call
                await wait_for(announced, POLL_SECONDS)
        finally:
            self._waiters[call.id].discard(announced)
            if not self._waiters[call.id]:
                del self._waiters[call.id]

    async def _put_all(self, batch: list[ChannelCall]) -> list[bool]:
        begun = await calls.put(self._database, *batch)
        for network in {call.network for call in batch if call.id in begun}:
            await self._bus.announce(CHANNEL_CALLS_ASKED_SUBJECT, network.encode())
        return [call.id in begun for call in batch]
