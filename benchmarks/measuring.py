"""Load, and what it costs."""

import asyncio
import json
import multiprocessing
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import quantiles

import asyncpg
import psutil
import uvloop

from benchmarks.callers import drive as drive
from tests.support.world import BASE, until

CENT = 10_000
BATCHING = {"threshold": 10**12, "maxAgeSeconds": 10}
# Each has a partial index.
NOT_FINAL = "settlements WHERE payout_id IS NULL AND state <> 'accruing'"
ACCRUING = "settlements WHERE state = 'accruing'"
UNSETTLED = "payouts WHERE state <> 'settled'"


@contextmanager
def in_another_process(load, *arguments):
    """Runs an async function until the block ends, where it cannot delay the measuring loop."""
    process = multiprocessing.get_context("spawn").Process(target=_run, args=(load, arguments))
    process.start()
    try:
        yield
        if not process.is_alive():
            raise RuntimeError("the load ended before the measurement did")
    finally:
        process.kill()
        process.join()


def _run(load, arguments):
    uvloop.run(load(*arguments))


def cpu_seconds(world):
    def spent(process):
        times = process.cpu_times()
        return times.user + times.system + times.children_user + times.children_system

    while True:
        # The time of a child that has just ended passes to its parent, so all is read again.
        with suppress(psutil.NoSuchProcess):
            return {name: sum(map(spent, family)) for name, family in families(world).items()}


def families(world):
    supervisor = world.stack.supervisor
    pids = {name: supervisor.pid(name) for name in supervisor.names}
    parents = {name: psutil.Process(pid) for name, pid in pids.items() if pid}
    return {name: [parent, *parent.children()] for name, parent in parents.items()}


async def signed(world, seller, count):
    payments = [await world.sign(seller, BASE, CENT, timeout=1800) for _ in range(count)]
    return [json.dumps(payment.body) for payment in payments]


async def all_settled(world, seconds=900):
    await until_none(world, NOT_FINAL, ACCRUING, UNSETTLED, seconds=seconds)


async def until_none(world, *kinds, seconds=900):
    """Waits until there are no such rows. It asks cheaply, as PostgreSQL's CPU is measured."""
    query = "SELECT " + " OR ".join(f"EXISTS (SELECT FROM {kind})" for kind in kinds)
    by_index = {"enable_seqscan": "off", "enable_bitmapscan": "off", "jit": "off"}
    connection = await asyncpg.connect(world.stack.database, server_settings=by_index)

    async def done():
        is_left = await connection.fetchval(query)
        await asyncio.sleep(0.2 if is_left else 0)
        return not is_left

    try:
        await until(done, f"no more {' or '.join(kinds)}", seconds)
    finally:
        await connection.close()


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status")
    if not status.exists():
        return process.memory_info().rss / 2**20
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024


def percentile(values, rank):
    return quantiles(values, n=100, method="inclusive")[rank - 1]
