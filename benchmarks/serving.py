"""A gateway over a large planted database, and how long it takes to answer."""

import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median

import asyncpg

from tests.ecosystem.console.conftest import ACCESS, ENV
from tests.ecosystem.console.seeding import LARGE_TABLES, seed
from tests.support.world import open_world

# More than five, after which PostgreSQL may stop planning for the values at hand.
RUNS = 11
HEADING = f"{'first':>7}{'median':>7}{'worst':>7} ms"


@asynccontextmanager
async def open_planted(settlements, merchants):
    options = {"services": ["gateway"], "block_seconds": 5, "env": ENV}
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(Path(folder), settings=ACCESS, **options) as world:
            print(f"Planting {settlements:,} settlements of {merchants:,} merchants", flush=True)
            connection = await asyncpg.connect(world.stack.database)
            # These are planted sooner without a log, and are read no faster.
            for table in LARGE_TABLES:
                await connection.execute(f"ALTER TABLE {table} SET UNLOGGED")
            await seed(connection, settlements, merchants, world.chains)
            await connection.execute("VACUUM")
            await connection.close()
            yield world


async def time_path(world, path, headers, runs=RUNS):
    """Prints a line under `HEADING`, and gives the median.

    The time covers any redirect. A download is as long as its period, so only its start counts.
    """
    spent = []
    for _ in range(runs):
        began = time.perf_counter()
        async with world.http.get(world.stack.admin + path, headers=headers) as response:
            is_download = "attachment" in response.headers.get("Content-Disposition", "")
            body = await (response.content.readany() if is_download else response.read())
        spent.append((time.perf_counter() - began) * 1e3)
        if response.status != 200 or response.url.name == "sign-in":
            raise RuntimeError(f"{path}: {response.status} from {response.url}: {body[-1500:]}")
    print(f"{spent[0]:7.0f}{median(spent):7.0f}{max(spent):7.0f}    {path}", flush=True)
    return median(spent)


async def slow_paths(world, paths, headers, limit_ms, runs=RUNS):
    return [path for path in paths if await time_path(world, path, headers, runs) >= limit_ms]
