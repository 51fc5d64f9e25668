"""Announces ids on core NATS, many to a message."""

from typing import Final

from tollway.bus.connection import Bus
from tollway.loops import Batcher

MAX_IDS: Final = 500


class Announcer:
    def __init__(self, bus: Bus, subject: str) -> None:
        self._bus = bus
        self._subject = subject
        self._batcher = Batcher(self._announce, MAX_IDS)

    def announce(self, id: str) -> None:
        """Does not wait. Ids that are given in one turn of the event loop go together."""
        self._batcher.submit(id)

    async def _announce(self, ids: list[str]) -> list[str]:
        await self._bus.announce(self._subject, " ".join(ids).encode())
        return ids
