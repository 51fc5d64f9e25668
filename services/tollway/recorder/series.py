"""Keeps the sums from which the plots are drawn."""

import asyncio
from typing import Final

from tollway.loops import repeat
from tollway.runtime.process import Process
from tollway.store.series import keeping

EVERY_SECONDS: Final = 15
# Between the pages of a backlog, so that payments keep the database.
PAUSE_SECONDS: Final = 0.1


async def start(process: Process) -> None:
    async def keep_series() -> bool:
        more = await keeping.advance(process.database)
        await asyncio.sleep(PAUSE_SECONDS)
        return more

    process.spawn(repeat(keep_series, EVERY_SECONDS))
