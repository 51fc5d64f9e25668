"""Deletes old journal detail, signed bytes, channel calls' signatures and parked messages."""

import asyncio
from datetime import datetime, timedelta
from typing import Final

from tollway.config.settings import Retention
from tollway.loops import repeat
from tollway.runtime.process import Process
from tollway.store import retention
from tollway.store.database import Database

BATCH: Final = 500
# Between the batches of a backlog, so that payments keep the database.
PAUSE_SECONDS: Final = 0.1


async def start(process: Process) -> None:
    settings = process.settings.retention

    async def retain() -> bool:
        more = await sweep(process.database, settings, process.clock())
        await asyncio.sleep(PAUSE_SECONDS)
        return more

    if settings.enabled:
        process.spawn(repeat(retain, settings.every_seconds))


async def sweep(database: Database, settings: Retention, now: datetime, batch: int = BATCH) -> bool:
    """Deletes one batch of each kind. True while there may be more."""
    detail, parked = timedelta(days=settings.detail_days), timedelta(days=settings.parked_days)
    # A saga that is stuck for weeks need not be looked at in every sweep.
    again_at = now + detail / 100
    looked_at = await retention.trim_sagas(database, now - detail, again_at, now, batch)
    calls = await retention.trim_channel_calls(database, now - detail, now, batch)
    return (
        max(looked_at, calls, await retention.forget_parked(database, now - parked, batch)) >= batch
    )
