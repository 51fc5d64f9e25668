"""Whether the deny list stops money, and what is held."""

from collections.abc import AsyncIterator
from contextlib import suppress

import asyncpg

from tollway.chains.findings import Finding, ok, warning
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings
from tollway.loops import Outage
from tollway.store import held
from tollway.store.database import open_database
from tollway.store.held import HoldRules


async def check_holds(settings: Settings) -> AsyncIterator[Finding]:
    if settings.holds.deny_list:
        yield ok("deny list", "it holds payouts and refunds")
    else:
        detail = "it refuses new payments only, so a denied address is still paid what it is owed"
        yield warning("deny list", detail, "set holds.denyList = true")
    tallies = []
    # The database's own check says why it cannot be read.
    with suppress(ConfigError, Outage, asyncpg.PostgresError, ValueError):
        async with open_database(settings.database, "check") as database:
            tallies = await held.tallies(database, HoldRules.of(settings))
    if tallies:
        oldest = min(tally.since for tally in tallies)
        count = sum(tally.count for tally in tallies)
        detail = f"money waits on {count} of them, the oldest from {oldest:%Y-%m-%d %H:%M} UTC"
        yield warning("holds", detail, "decide on each in `tollway holds list`")
