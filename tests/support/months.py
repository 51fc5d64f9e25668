"""Services have no test mode, so a month ends by moving their rows into the past."""

from datetime import UTC, datetime

import asyncpg

NOVEMBER, DECEMBER = "2024-11", "2024-12"
_TIMES = {
    "ledger": "at",
    "gas_ledger": "at",
    "coin_prices": "at",
    "movements": "seen_at",
    "treasuries": "opened_at",
}


async def end_november_at(database_url, moment, *, but=()):
    """Moves the books as one, so that what was before `moment` is in November."""
    connection = await asyncpg.connect(database_url)
    shift = moment - datetime(2024, 12, 1, tzinfo=UTC)
    async with connection.transaction():
        await connection.execute("SET LOCAL session_replication_role = replica")
        await connection.execute("SET LOCAL timezone = 'UTC'")
        for table, time in _TIMES.items():
            if table not in but:
                await connection.execute(
                    f"UPDATE {table} SET {time} = {time} - $1::interval", shift
                )
        await connection.execute(
            """UPDATE audited_postings a SET digest = posting_digest(l)
               FROM ledger l WHERE l.id = a.id"""
        )
    await connection.close()
