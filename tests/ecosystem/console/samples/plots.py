"""The sums for the plots, as a recorder would keep them, and a draft of the present month."""

from datetime import UTC, datetime

from tests.ecosystem.console.browsing import MARKUP
from tests.support.world import BASE
from tollway.config.connections import Database
from tollway.operations.reports import stored
from tollway.operations.reports.months import Month
from tollway.store.database import open_database
from tollway.store.series.keeping import fill

# In a month's first hours the planted traffic alone would not fill a page of its report.
SALES = """INSERT INTO ledger (at, reference, kind, network, merchant_id, source, destination,
                               amount, decimals)
           SELECT $1, gen_random_uuid(), 'direct', $2, id, 'buyers', 'delivered', 10000, 6
           FROM generate_series(0, 59) k JOIN merchants ON id = 'mer_' || k"""


async def add(world):
    networks = {id: chain.network for id, chain in world.chains.items()}
    async with open_database(Database(url=world.stack.database), "samples") as database:
        await fill(database)
        await database.execute(SALES, now := datetime.now(UTC), BASE)
        await stored.make(database, networks, Month.of(now), "on-call")
        sql = """UPDATE report_draft_merchants
                 SET figures = figures || jsonb_build_object('name', $1::text)
                 WHERE merchant_id = 'mer_0'"""
        await database.execute(sql, MARKUP)
