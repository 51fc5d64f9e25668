"""Hands a call to the pullers, and waits until it is in a block or has failed."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Final

from tollway.bus.connection import Bus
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
MAX_SENDING: Final = 500


class Outcomes:
    def __init__(self, database: Database, bus: Bus) -> None:
        self._database = database
        self._bus = bus
        self._waiters = defaultdict[str, set[asyncio.Event]](set)
        self._find = Batcher(partial(calls.find, database))

    def wake(self, announcement: bytes) -> None:
        for waiter in self._waiters.get(announcement.decode(errors="replace"), ()):
            waiter.set()

    async def standing(self, id: str) -> ChannelCall | None:
        """Returns the call, unless it is unknown or has failed. Then it may be asked for anew."""
        call = await self._find(id)
        return call if call and call.status is not CallStatus.FAILED else None

    async def check_room(self, merchant_id: str, network: str) -> None:
        if await calls.count_sending(self._database, merchant_id, network) >= MAX_SENDING:
            raise busy("overloaded", "too many of this merchant's channel calls wait; try again")

    async def of(self, call: ChannelCall, *, is_stored: bool = False) -> ChannelCall:
        """Returns the call once it is at `answerDepth`, however late. Raises `Refusal`."""
        announced = asyncio.Event()
        self._waiters[call.id].add(announced)
        try:
            if not is_stored and await calls.put(self._database, call):
                await self._bus.announce(CHANNEL_CALLS_ASKED_SUBJECT, call.network.encode())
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
