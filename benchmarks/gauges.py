"""What one reading of the recorder's gauges costs with a million settlements stored."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import uvloop

from benchmarks.seeding import HASH, ID, copy_rows
from tests.support.world import BASE, open_world
from tollway.config.connections import Database
from tollway.devnet.stack import SERVICES
from tollway.store import gauges
from tollway.store.database import open_database


async def milliseconds(world):
    spent = []
    async with open_database(Database(url=world.stack.database), "benchmark") as database:
        for _ in range(15):
            began = time.perf_counter()
            await gauges.state_counts(database)
            await gauges.obstacles(database)
            spent.append((time.perf_counter() - began) * 1e3)
    return median(spent)


async def measure(world, count):
    payment = await world.pay(await world.seller(BASE), BASE)
    await payment.reaches("settled")
    for service in SERVICES:
        await world.stack.stop(f"{service}-0")
    print(f"1 settled: {await milliseconds(world):.1f} ms")

    original, numbers = f"id = '{payment.id}'", range(count)
    copy = {"id": ID.format(prefix="stl"), "pull_tx": HASH}
    payout_id = ID.format(prefix="pay")
    await copy_rows(world, "payouts", "true", numbers, id=payout_id, sequence="-1 - n")
    await copy_rows(world, "settlements", original, numbers, **copy, payout_id=payout_id)
    print(f"{count:,} settled: {await milliseconds(world):.1f} ms")

    numbers = range(count, count + count // 10)
    waiting = {"state": "'accruing'", "payout_id": "NULL"}
    await copy_rows(world, "settlements", original, numbers, **copy, **waiting)
    print(f"and {len(numbers):,} accruing: {await milliseconds(world):.1f} ms")


async def main(count):
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(Path(folder), networks=[BASE]) as world:
            await measure(world, count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settlements", type=int, default=1_000_000)
    uvloop.run(main(parser.parse_args().settlements))
