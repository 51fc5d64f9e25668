"""The sums for the plots, as a recorder would keep them, and a draft of the present month."""

from datetime import UTC, datetime

from tests.ecosystem.console.browsing import MARKUP
from tollway.config.connections import Database
from tollway.operations.reports import kept
from tollway.operations.reports.months import Month
from tollway.store.database import open_database
from tollway.store.series.keeping import fill


async def add(world):
    networks = {id: chain.network for id, chain in world.chains.items()}
    async with open_database(Database(url=world.stack.database), "samples") as database:
        await fill(database)
        await kept.make(database, networks, Month.of(datetime.now(UTC)), "on-call")
        sql = """UPDATE report_draft_merchants
                 SET figures = figures || jsonb_build_object('name', $1::text)
                 WHERE merchant_id = 'mer_0'"""
        await database.execute(sql, MARKUP)
