"""How many payments a second the whole mesh settles, how quickly it answers, and in what memory."""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

import uvloop

from benchmarks.measuring import (
    BATCHING,
    CENT,
    all_settled,
    cpu_seconds,
    drive,
    families,
    peak_megabytes,
    percentile,
    signed,
)
from tests.support.world import ARBITRUM, BASE, open_world


def report(what, seconds, latencies):
    p50, p99 = (percentile(latencies, rank) * 1e3 for rank in (50, 99))
    rate = len(latencies) / seconds
    print(f"{what:34}{rate:8.0f}/s  p50 {p50:5.0f} ms  p99 {p99:5.0f} ms")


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
