"""How many payments a second the whole mesh settles, how quickly it answers, and in what memory."""

import argparse
import asyncio
import json
import tempfile
import time
from pathlib import Path
from statistics import quantiles

import aiohttp
import psutil
import uvloop

from tests.support.world import ARBITRUM, BASE, open_world, until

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


def cpu_seconds(world):
    def spent(process):
        times = process.cpu_times()
        return times.user + times.system + times.children_user + times.children_system

    return {name: sum(map(spent, family)) for name, family in families(world).items()}


def families(world):
    supervisor = world.stack.supervisor
    parents = {name: psutil.Process(supervisor.pid(name)) for name in supervisor.names}
    return {name: [parent, *parent.children()] for name, parent in parents.items()}


def report(what, seconds, latencies):
    cuts = quantiles(latencies, n=100, method="inclusive")
    rate = len(latencies) / seconds
    print(f"{what:34}{rate:8.0f}/s  p50 {cuts[49] * 1e3:5.0f} ms  p99 {cuts[98] * 1e3:5.0f} ms")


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


async def measure(world, options):
    count, callers = options.payments, options.callers
    seller = await world.seller(ARBITRUM, payout=BATCHING)
    bodies = await signed(world, seller, count)
    settle = f"{seller.url}/settle"

    report("/verify", *await drive(f"{seller.url}/verify", seller.key, bodies, 64, "isValid"))
    before = cpu_seconds(world)
    report(
        "/settle, batching merchant", *await drive(settle, seller.key, bodies, callers, "success")
    )
    await all_settled(world)
    after = cpu_seconds(world)

    single = await world.seller(ARBITRUM)
    bodies, began = await signed(world, single, count // 6), time.perf_counter()
    timing = await drive(f"{single.url}/settle", single.key, bodies, callers, "success")
    report("/settle, a payout each", *timing)
    await all_settled(world)
    print(f"{'  until the last was minted':34}{len(bodies) / (time.perf_counter() - began):8.0f}/s")
    quote = int((await world.quote(BASE, ARBITRUM, CENT))["sellerReceives"])
    if await single.balance() != quote * len(bodies):
        raise RuntimeError("the chain does not show the seller paid")

    bodies = await signed(world, seller, max(count // 100, 3))
    report("/settle, one at a time", *await drive(settle, seller.key, bodies, 1, "success"))
    await all_settled(world)

    idle_from = cpu_seconds(world)
    await asyncio.sleep(options.idle_seconds)
    idle_to = cpu_seconds(world)
    print(f"\n{'':24}{'CPU ms a batched payment':>26}{'idle % of a core':>18}{'peak MB':>9}")
    for name, [process, *_] in families(world).items():
        per_payment = (after[name] - before[name]) * 1e3 / count
        idle = (idle_to[name] - idle_from[name]) * 100 / options.idle_seconds
        print(f"{name:24}{per_payment:26.2f}{idle:18.1f}{peak_megabytes(process):9.0f}")


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status")
    if not status.exists():
        return process.memory_info().rss / 2**20
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments", type=int, default=6000)
    parser.add_argument("--callers", type=int, default=600)
    parser.add_argument("--block-time", type=float, default=1)
    parser.add_argument("--idle-seconds", type=float, default=20)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        stack = {"networks": (BASE, ARBITRUM), "block_seconds": options.block_time}
        async with open_world(Path(folder), settings={}, **stack) as world:
            await measure(world, options)


if __name__ == "__main__":
    uvloop.run(main())
