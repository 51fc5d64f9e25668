"""Load, and what it costs."""

import asyncio
import json
import multiprocessing
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import quantiles

import aiohttp
import psutil
import uvloop

from tests.support.world import BASE, until

CENT = 10_000
BATCHING = {"threshold": 10**12, "maxAgeSeconds": 10}


async def drive(url, key, bodies, callers, verdict):
    """Each caller sends its next body when it has its answer. Gives seconds, and the latencies."""
    waiting, latencies = iter(bodies), []
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    async def call(http):
        for body in waiting:
            began = time.perf_counter()
            async with http.post(url, data=body, headers=headers) as response:
                reply = await response.json()
            if not reply.get(verdict):
                raise RuntimeError(f"a payment was refused: {reply}")
            latencies.append(time.perf_counter() - began)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        began = time.perf_counter()
        await asyncio.gather(*(call(http) for _ in range(callers)))
        return time.perf_counter() - began, latencies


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


async def all_settled(world):
    async def done():
        [[open_sagas]] = await world.sql(
            """SELECT (SELECT count(*) FROM settlements WHERE state <> 'in_payout')
                    + (SELECT count(*) FROM payouts WHERE state <> 'settled')"""
        )
        await asyncio.sleep(0.2 if open_sagas else 0)
        return not open_sagas

    await until(done, "every payout", seconds=900)


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status")
    if not status.exists():
        return process.memory_info().rss / 2**20
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024


def percentile(values, rank):
    return quantiles(values, n=100, method="inclusive")[rank - 1]
