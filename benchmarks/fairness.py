"""A quiet merchant's latency alone, and while another merchant floods the same network.

The flood comes from another process. Each of its callers sends its next payment when it has an
answer. With `--pulls-per-block` the chain is the narrow place, and without it this machine is.
"""

import argparse
import asyncio
import tempfile
import time
from collections import Counter
from itertools import cycle
from pathlib import Path
from statistics import mean, median

import aiohttp
import uvloop

from benchmarks.measuring import BATCHING, CENT, in_another_process, percentile, signed
from benchmarks.overload import PULL_GAS
from tests.support.gateways import replicas
from tests.support.world import BASE, open_world, until

BLOCK_SECONDS = 1
# More than this machine settles.
MOST_PER_SECOND = 400
# The flood fills the queues first.
WARM_UP_SECONDS = 10


async def flood(urls, key, bodies, callers):
    waiting = iter(bodies)
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    async def call(http, url):
        for body in waiting:
            while True:
                async with http.post(f"{url}/settle", data=body, headers=headers) as response:
                    await response.read()
                if response.status == 200:
                    break
                await asyncio.sleep(int(response.headers["Retry-After"]))

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(*(call(http, url) for url, _ in zip(cycle(urls), range(callers))))


async def pay_quietly(world, seller, seconds):
    """One payment a second, each at another moment of a block. Gives latencies and answers."""
    moments = [n + n / seconds * BLOCK_SECONDS for n in range(seconds)]
    payments = [await world.sign(seller, BASE, CENT) for _ in moments]

    async def pay(payment, moment):
        await asyncio.sleep(moment)
        began = time.perf_counter()
        _, reply = await seller.api("POST", "/settle", payment.body)
        return time.perf_counter() - began, reply.get("error") or reply.get("errorReason") or "paid"

    latencies, answers = zip(*await asyncio.gather(*map(pay, payments, moments)), strict=True)
    return latencies, Counter(answers)


def report(what, latencies, answers):
    figures = (mean(latencies), median(latencies), percentile(latencies, 95))
    print(f"{what:16}" + "".join(f"{s * 1e3:9.0f}" for s in figures) + f"  {dict(answers)}")
    return figures


async def pulled(world, seller):
    query = "SELECT count(*) FROM settlements WHERE merchant_id = $1 AND pull_tx IS NOT NULL"
    return (await world.sql(query, seller.id))[0][0]


async def measure(world, urls, options):
    busy, quiet = [await world.seller(BASE, payout=BATCHING) for _ in range(2)]
    if options.pulls_per_block:
        gas = hex(options.pulls_per_block * PULL_GAS)
        await world.chains[BASE].rpc.call("evm_setBlockGasLimit", [gas])
    rate = options.pulls_per_block or MOST_PER_SECOND
    bodies = await signed(world, busy, rate * (options.seconds + WARM_UP_SECONDS) + options.callers)

    print(f"{'quiet merchant':16}{'mean ms':>9}{'p50':>9}{'p95':>9}")
    alone = report("alone", *await pay_quietly(world, quiet, options.seconds))
    with in_another_process(flood, urls, busy.key, bodies, options.callers):
        await until(lambda: pulled(world, busy), "the flood")
        await asyncio.sleep(WARM_UP_SECONDS)
        began, before = time.perf_counter(), await pulled(world, busy)
        measuring = asyncio.create_task(pay_quietly(world, quiet, options.seconds))
        await asyncio.sleep(options.seconds)
        per_second = (await pulled(world, busy) - before) / (time.perf_counter() - began)
        flooded = report("under the flood", *await measuring)
    print(f"{'ratio':16}" + "".join(f"{b / a:9.2f}" for a, b in zip(alone, flooded, strict=True)))
    print(f"the flood was pulled at {per_second:.0f}/s")


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, default=600)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--pulls-per-block", type=int)
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--no-fair-shares", action="store_true")
    options = parser.parse_args(arguments)
    settings = {"limits": {"fairShares": not options.no_fair_shares}}
    stack = {"networks": (BASE,), "block_seconds": BLOCK_SECONDS}
    with tempfile.TemporaryDirectory() as folder:
        async with (
            open_world(Path(folder), settings=settings, **stack) as world,
            replicas(world, *[{}] * (options.replicas - 1)) as others,
        ):
            await measure(world, [world.stack.gateway, *(other.url for other in others)], options)


if __name__ == "__main__":
    uvloop.run(main())
