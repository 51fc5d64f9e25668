"""Brings the sums up to date, a page of each source at a time.

A page's sums commit together with the progress, so a crash counts nothing twice. The progress's row
lock lets one replica work at a time, and the others pass.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Final

import msgspec
from msgspec import Struct

from tollway.store.database import Connection, Database, record_or_none
from tollway.store.periods import FIRST_PRICE_WAIT
from tollway.store.series import sources, sums
from tollway.store.series.sums import Measure, Span
from tollway.store.statements import horizon

ROWS_PER_PAGE: Final = 5000
# Gas has no ids, so it is read by its time, and a new primary's clock may be behind by this much.
MAX_CLOCK_LAG: Final = timedelta(minutes=10)

_SOURCES: Final = ("ledger", "journal", "gas_ledger", "coin_prices")


class Progress(Struct, frozen=True, kw_only=True):
    ledger_id: int
    journal_id: int
    gas_until: datetime
    reach: datetime
    epoch: str
    first_prices: dict[str, datetime]


async def fill(database: Database) -> None:
    """Sums all that there is, without a pause."""
    while await advance(database):
        pass


async def advance(database: Database, size: int = ROWS_PER_PAGE) -> bool:
    """Sums up to `size` rows of each source. True while there is more."""
    ends = await sources.ends(database)
    # Rows commit in any order. After this, none before the ends is still to come.
    await horizon(database, _SOURCES)
    async with database.transaction() as connection:
        if (done := await _lock_progress(connection)) is None:
            return False
        [(now, epoch)] = await connection.fetch("SELECT clock_timestamp(), database_epoch()")
        if epoch != ends.epoch:  # The ends are another server's.
            return True
        first_prices = await sources.first_prices(connection)
        gas_since = done.gas_until
        if (doubt := gas_in_doubt_since(done, now, epoch, first_prices)) is not None:
            gas_since = Span.HOUR.start_of(doubt)
            await sums.take_back(connection, (Measure.GAS_VALUE, Measure.UNPRICED_COSTS), gas_since)

        postings = await sources.postings(connection, done.ledger_id, ends, size)
        failures = await sources.failures(connection, done.journal_id, ends, size)
        # Another replica may have gone past our ends meanwhile.
        gas_end = max(gas_since, min(ends.now, now))
        gas, gas_until = await sources.gas(connection, gas_since, gas_end, size)
        await sums.add(connection, postings.sums + failures.sums + gas)
        await connection.execute(
            """UPDATE series_progress SET ledger_id = $1, journal_id = $2, gas_until = $3,
                   reach = $4, epoch = $5, first_prices = $6""",
            *(postings.last_id, failures.last_id, gas_until),
            min(postings.reach, failures.reach, gas_until),
            *(epoch, msgspec.json.encode(first_prices).decode()),
        )
    return (
        postings.last_id < ends.ledger_id
        or failures.last_id < ends.journal_id
        or gas_until < gas_end
    )


def gas_in_doubt_since(
    done: Progress, now: datetime, epoch: str, first_prices: Mapping[str, datetime]
) -> datetime | None:
    """Returns from when on the gas that is summed may lack rows, or prices that are known now."""
    times = [
        first - FIRST_PRICE_WAIT
        for network, first in first_prices.items()
        if first != done.first_prices.get(network)
    ]
    if epoch != done.epoch or now < done.gas_until:
        times.append(min(now, done.gas_until) - MAX_CLOCK_LAG)
    return min((time for time in times if time < done.gas_until), default=None)


async def _lock_progress(connection: Connection) -> Progress | None:
    """None while another replica has it."""
    # With the condition, this does not wait for a replica that is updating the row.
    sql = """INSERT INTO series_progress SELECT WHERE NOT EXISTS (SELECT FROM series_progress)
             ON CONFLICT DO NOTHING RETURNING true"""
    if await connection.fetchval(sql):
        await connection.execute("DELETE FROM series")
    sql = "SELECT row_to_json(p) FROM series_progress p FOR UPDATE SKIP LOCKED"
    return await record_or_none(connection, Progress, sql)
