"""Steers PostgreSQL's planner where its estimates are known to be wrong."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tollway.store.database import Connection, Database


@asynccontextmanager
async def grouping_by_hash(database: Database) -> AsyncIterator[Connection]:
    """Opens a transaction for sums over the pulls that wait for finality.

    The planner expects few of them, and would sort them all, on disk, to make a few groups.
    """
    async with database.transaction() as connection:
        await connection.execute("SET LOCAL enable_sort = off")
        yield connection
