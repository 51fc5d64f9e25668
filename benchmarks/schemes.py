"""CPU of /verify and /settle for `upto` and for a deposit, beside both x402 SDKs' facilitators."""

import argparse
import json
import secrets
import tempfile
from collections import Counter
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import uvloop

from benchmarks import facilitators
from benchmarks.compare import VERDICTS, figure
from benchmarks.measuring import CENT, all_settled, cpu_seconds, drive
from tests.support.world import BASE
from tollway.devnet.chains import process_name
from tollway.devnet.evm import permit2
from tollway.devnet.evm.bodies import request_body
from tollway.devnet.evm.channels import Channel

TARGET = 5
# All that a request passes through before its reply.
ANSWERING = ("gateway-0", "coordinator-0", "puller-0", "postgres", "nats")
PAYING_OUT = ("burner-0", "attestation-poller-0", "minter-0", "recorder-0")
# The payments in a run, and the callers of /settle.
LOADS = {
    "Tollway": (3000, 700),
    "Python": (320, 64),
    "TypeScript": (768, 256),
    "TypeScript, batching": (768, 256),
}
VERIFY_CALLERS = 64


def upto(key, terms):
    payload = permit2.sign_payment(key, terms)
    return {
        "verify": request_body(terms, payload),
        "settle": request_body(terms, payload, charge=CENT // 2),
    }


def deposit(key, terms):
    channel = Channel(key, terms, salt=secrets.randbits(256))
    return dict.fromkeys(VERDICTS, channel.body(channel.deposit(10 * CENT)))


WORKS = {"upto": ("upto", upto), "deposit": ("batch-settlement", deposit)}


async def signed(world, seller, work, count):
    scheme, sign = WORKS[work]
    _, supported = await seller.api("GET", "/supported")
    [kind] = (k for k in supported["kinds"] if (k["scheme"], k["network"]) == (scheme, BASE))
    terms = world.terms(seller, BASE, CENT, timeout=1800) | {"scheme": scheme}
    terms["extra"] |= kind["extra"] | ({"withdrawDelay": 900} if sign is deposit else {})
    keys = islice(cycle(world.chains[BASE].genesis.buyer_keys), count)
    return [sign(key, terms) for key in keys]


async def run(world, seller, work, count, callers):
    """CPU ms a payment, by stage and process. The last stage ends when nothing is left to do."""
    payments = await signed(world, seller, work, count)
    readings = [cpu_seconds(world)]
    for route, at_once in (("verify", VERIFY_CALLERS), ("settle", callers)):
        bodies = [json.dumps(payment[route]) for payment in payments]
        await drive(f"{seller.url}/{route}", seller.key, bodies, at_once, VERDICTS[route])
        readings.append(cpu_seconds(world))
    await all_settled(world)
    readings.append(cpu_seconds(world))
    stages = zip(("verify", "settle", "after"), readings, readings[1:], strict=False)
    return {
        stage: Counter({name: (end[name] - start[name]) * 1e3 / count for name in start})
        for stage, start, end in stages
    }


async def measure(world, seller, side, options):
    count, callers = LOADS[side]
    count, runs = max(round(count * options.scale), 4), {}
    for work in options.works:
        await run(world, seller, work, count // 4, callers)
        runs[work] = [await run(world, seller, work, count, callers) for _ in range(options.runs)]
    return runs


def total(runs, names, stages=VERDICTS):
    return [sum(run[stage][name] for stage in stages for name in names) for run in runs]


def show(work, ours, theirs):
    def row(what, runs, names, ratio=""):
        parts = (f"{median(total(runs, names, [stage])):.2f}" for stage in VERDICTS)
        print(f"| {what} | {' | '.join(parts)} | {figure(total(runs, names))} | {ratio} |")

    print(f"\n| {work}: CPU ms a payment | /verify | /settle | Both | Ratio |")
    print("|---|---:|---:|---:|---:|")
    row("Tollway", ours, ANSWERING)
    for name in ANSWERING:
        row(f"  {name.removesuffix('-0')}", ours, [name])
    for side, runs in theirs.items():
        ratio = median(total(runs, ["reference"])) / median(total(ours, ANSWERING))
        row(side, runs, ["reference"], f"{ratio:.1f}{'' if ratio >= TARGET else ', missed'}")
    whole = total(ours, ANSWERING + PAYING_OUT, (*VERDICTS, "after"))
    print(f"All services and servers, until nothing is left to pay out: {figure(whole)}")
    sides = {"Tollway": ours} | theirs
    anvil = (f"{side} {median(total(sides[side], [process_name(BASE)])):.1f}" for side in sides)
    print(f"anvil, counted for no one: {'; '.join(anvil)}")


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of every size")
    parser.add_argument("--works", nargs="+", choices=WORKS, default=list(WORKS))
    options, theirs = parser.parse_args(arguments), {}
    with tempfile.TemporaryDirectory() as folder:
        async with facilitators.one_key_world(Path(folder)) as (world, seller):
            chain = world.chains[BASE]
            for key in chain.genesis.buyer_keys:
                await permit2.approve(chain.rpc, key, chain.network.usdc)
            ours = await measure(world, seller, "Tollway", options)
            for side in facilitators.SDKS:
                async with facilitators.reference(world, side) as other:
                    theirs[side] = await measure(world, other, side, options)
    for work in options.works:
        show(work, ours[work], {side: runs[work] for side, runs in theirs.items()})


if __name__ == "__main__":
    uvloop.run(main())
