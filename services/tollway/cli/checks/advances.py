"""Whether the operator's own money backs each network's limit for advances."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress

import asyncpg

from tollway.chains.findings import Finding, ok, warning
from tollway.chains.network import Network
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings
from tollway.loops import Outage
from tollway.saga.advances import Exposure
from tollway.store import advances, treasuries
from tollway.store.database import open_database


async def check_advances(settings: Settings, networks: Sequence[Network]) -> AsyncIterator[Finding]:
    findings: list[Finding] = []
    # The database's own check says why it cannot be read.
    with suppress(ConfigError, Outage, asyncpg.PostgresError, ValueError):
        async with open_database(settings.database, "check") as database:
            for roster in (await treasuries.rosters(database, networks)).values():
                findings += findings_of(roster.network, await advances.exposure(database, roster))
    for finding in findings:
        yield finding


def findings_of(network: Network, exposure: Exposure) -> Iterator[Finding]:
    check, limit = f"{network.id} advances", network.advance_limit_units
    if exposure.lost:
        detail = f"{exposure.lost} was advanced on pulls that were reversed"
        yield warning(check, detail, "find out why, and run `tollway treasury write-off`")
    if not limit:
        return
    if (short := limit - exposure.lost - exposure.backing) > 0:
        detail = f"your own {max(exposure.backing, 0)} does not back the limit of {limit}"
        mend = f"send the treasury {short} and run `tollway deposits assign HASH --operator`"
        yield warning(check, detail, f"{mend}, or lower advanceLimit")
    else:
        detail = f"{exposure.at_risk} of {limit} is at risk, backed by your own {exposure.backing}"
        yield ok(check, detail)
