"""Whether a treasury may take more payments."""

from typing import Final

from tollway.cache import Recent
from tollway.chains.ports import Refusal
from tollway.clock import Clock
from tollway.config.settings import Settings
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
        if row is None or row.unknown:
            why = "is halted" if row else "has not been opened by a burner yet"
            raise Refusal("treasury_unavailable", f"the treasury on {network} {why}")
        if self._close_after_seconds is None:
            return
        found = (await self._progress(self._database)).get(network)
        if found and (stall := found.stall_beyond(self._close_after_seconds)):
            detail = f"the treasury on {network} cannot pay out: {found.describe(stall)}"
            raise Refusal("treasury_unavailable", detail)
