"""Whether a treasury may take more payments."""

from typing import Final

from tollway.cache import Recent
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations.treasury.availability import why_closed
from tollway.store import progress, treasuries
from tollway.store.database import Database

HALT_FRESH_SECONDS: Final = 1


class Treasuries:
    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._database = database
        self._rows = Recent(treasuries.load, HALT_FRESH_SECONDS)
        self._progress = Recent(progress.load, HALT_FRESH_SECONDS)
        self._close_after_seconds = settings.health.close_after_seconds

    async def check(self, network: str) -> None:
        """Raises `Refusal` if money that entered the network's treasury could not leave it."""
        row = (await self._rows(self._database)).get(network)
        limit = self._close_after_seconds
        found = None if limit is None else (await self._progress(self._database)).get(network)
        if refusal := why_closed(network, row, found, limit):
            raise refusal
