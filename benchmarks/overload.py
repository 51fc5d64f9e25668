"""Offers a gateway ten times what its chain can take. Shows its memory, and that none is lost.

Small blocks make the chain the narrow place, so the result does not depend on this machine's speed.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import aiohttp
import psutil
import uvloop

from tests.support.world import BASE, open_world, until

CENT = 10_000
# What one pull uses, roughly. The report gives the rate that the chain really took.
PULL_GAS = 86_000
# The least that leaves room for any one transaction of ours.
LEAST_PULLS_PER_BLOCK = 5
BACKLOG_SECONDS = 10
SAMPLES = 12


async def offer(world, seller, per_second, seconds, answers, refusal_seconds):
    """Sends at a fixed rate, whatever the answers."""
    headers = {"Authorization": f"Bearer {seller.key}", "Content-Type": "application/json"}
    payments = [
        await world.sign(seller, BASE, CENT, timeout=1800) for _ in range(int(per_second * seconds))
    ]
    bodies = [json.dumps(payment.body) for payment in payments]

    async def send(http, body):
        reason = "settlement_pending"
        while reason == "settlement_pending":
            began = time.perf_counter()
            async with http.post(f"{seller.url}/settle", data=body, headers=headers) as response:
                reply = await response.json()
            reason = reply.get("error") or reply.get("errorReason")
        if response.status in (429, 503) and "Retry-After" in response.headers:
            refusal_seconds.append(time.perf_counter() - began)
        answers[reason or "success"] += 1

    gateway = psutil.Process(world.stack.supervisor.pid("gateway-0"))
    print(f"{'seconds':>8}{'offered':>9}{'successes':>11}{'turned away':>13}{'gateway MB':>12}")
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector) as http, asyncio.TaskGroup() as calls:
        began, successes = time.perf_counter(), []
        for number, body in enumerate(bodies, 1):
            await asyncio.sleep(began + number / per_second - time.perf_counter())
            calls.create_task(send(http, body))
            if number % (len(bodies) // SAMPLES) == 0:
                at, megabytes = time.perf_counter() - began, gateway.memory_info().rss / 2**20
                successes.append((at, answers["success"]))
                counts = f"{number:9}{answers['success']:11}{len(refusal_seconds):13}"
                print(f"{at:8.0f}{counts}{megabytes:12.1f}")
    (first_at, first), (last_at, last) = successes[1], successes[-1]
    pulled = (last - first) / (last_at - first_at)
    print(f"\noffered {len(bodies) / last_at:.0f}/s, pulled {pulled:.1f}/s")


async def measure(world, pulls_per_second, seconds):
    chain = world.chains[BASE]
    # Paid directly, so that payouts take none of the blocks' room.
    seller = await world.seller(BASE)
    seller.pay_to = {BASE: seller.wallet}
    await chain.rpc.call("evm_setBlockGasLimit", [hex(pulls_per_second * PULL_GAS)])
    answers, refusal_seconds = Counter(), []
    await offer(world, seller, 10 * pulls_per_second, seconds, answers, refusal_seconds)

    async def all_settled():
        return not await world.sql("SELECT FROM settlements WHERE state <> 'settled' LIMIT 1")

    await until(all_settled, "every accepted payment to settle")
    [[accepted]] = await world.sql("SELECT count(*) FROM settlements")
    on_chain = await seller.balance() // CENT
    print(f"answers: {dict(answers)}")
    print(f"a refusal took {median(refusal_seconds) * 1e3:.0f} ms (median)")
    print(f"accepted {accepted}, told of success {answers['success']}, paid on chain {on_chain}")
    if not accepted == answers["success"] == on_chain:
        raise RuntimeError("not every accepted payment settled")


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pulls-per-second", type=int, default=40)
    parser.add_argument("--seconds", type=int, default=120)
    options = parser.parse_args(arguments)
    rate = max(options.pulls_per_second, LEAST_PULLS_PER_BLOCK)
    settings = {"limits": {"maxBacklog": rate * BACKLOG_SECONDS}}
    with tempfile.TemporaryDirectory() as folder:
        stack = {"networks": (BASE,), "block_seconds": 1}
        async with open_world(Path(folder), settings=settings, **stack) as world:
            await measure(world, rate, options.seconds)


if __name__ == "__main__":
    uvloop.run(main())
