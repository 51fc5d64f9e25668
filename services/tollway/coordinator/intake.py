"""Starts the settlements that gateways announce, without waiting for the timer."""

import asyncio
import re
from typing import Final, NoReturn

from tollway.coordinator.events import EventHandler
from tollway.loops import repeat
from tollway.messages.envelopes import Nudge
from tollway.runtime.consumer import PAUSE_AFTER_OUTAGE_SECONDS

# Any more are left to the timer, which finds them by their due time.
MAX_WAITING: Final = 10_000
_ID: Final = re.compile("stl_[0-9a-f]{32}")


class Intake:
    def __init__(self) -> None:
        self._has_heard = asyncio.Event()
        self._waiting: list[str] = []

    def hear(self, announcement: bytes) -> None:
        ids = _ID.findall(announcement.decode(errors="replace"))
        self._waiting += ids[: MAX_WAITING - len(self._waiting)]
        self._has_heard.set()

    async def run(self, handler: EventHandler) -> NoReturn:
        async def start_announced() -> bool:
            await self._has_heard.wait()
            self._has_heard.clear()
            ids, self._waiting = self._waiting, []
            await handler.wake([Nudge(saga_id=id, cause="accepted") for id in ids])
            return True

        await repeat(start_announced, PAUSE_AFTER_OUTAGE_SECONDS)
