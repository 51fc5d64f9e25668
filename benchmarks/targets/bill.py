"""A month's bill, from steady traffic on the mainnet profile with a shorter wait for finality."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from benchmarks.callers import Caller, together
from benchmarks.compare import VERDICTS
from benchmarks.targets.markets import (
    NETWORKS,
    finalize_at_once,
    finalize_late,
    mainnet_market,
)
from benchmarks.targets.run import expect, short, table
from benchmarks.targets.usage import Meter, gas_of, receipts_since
from tests.support.gas import heights
from tests.support.mainnet import MAINNET

TARGETS = ()

MONTH_SECONDS = 30 * 86400
SLOW, FAST, FASTEST = 1, 100, 1000
# One payout and one audit fall in it.
WINDOW_SECONDS = 60
# Long enough for a pull to go to sleep, and short enough for a whole payout to fit in the window.
PROFILE = replace(MAINNET, finality_seconds=16)
LEAD_IN_SECONDS = PROFILE.finality_seconds + 6
FORMULA = """\
A month is 30 days on two EVM chains, idle costs included. Each payment is a `/verify` and a \
`/settle`, and one merchant is paid across chains once a minute. The rows for {slow} and {fast:,} \
a second are {seconds:.0f} s of such traffic, with finality after {finality} s. To each is added \
the rest of the wait, as measured above: {calls} calls a second, for the second chain, and {ms} ms \
of CPU a payment. The last row continues the line through the other two."""


@dataclass
class Second:
    """What one second of steady traffic uses."""

    calls: float
    gas: float
    cores: float


async def measure(run):
    expect(run.holding, "the bill needs the part `waiting`")
    rates = SLOW, run.sized(FAST)
    slow, fast = await together(_steady(run, rate) for rate in rates)
    times = (FASTEST - rates[1]) / (rates[1] - rates[0])
    pairs = zip(vars(slow).values(), vars(fast).values(), strict=True)
    fastest = Second(*(high + (high - low) * times for low, high in pairs))
    rows = map(_row, [run.holding] * 3, (*rates, FASTEST), (slow, fast, fastest))
    heading = (
        *("Payments a second", "RPC calls a month, millions", "A payment"),
        *("Gas a month, billions", "A payment", "Cores"),
    )
    formula = FORMULA.format(
        slow=rates[0],
        fast=rates[1],
        seconds=WINDOW_SECONDS,
        finality=PROFILE.finality_seconds,
        calls=short(run.holding.calls_a_second),
        ms=short(run.holding.cpu_seconds_a_payment * 1e3),
    )
    run.note("A month's bill", table(heading, *rows), formula)


def _row(holding, rate, second):
    calls = second.calls + holding.calls_a_second
    cores = second.cores + rate * holding.cpu_seconds_a_payment
    figures = (
        *(calls * MONTH_SECONDS / 1e6, calls / rate),
        *(second.gas * MONTH_SECONDS / 1e9, second.gas / rate, cores),
    )
    return f"{rate:,}", *map(short, figures)


async def _steady(run, rate):
    audit = {"audit": {"periodSeconds": WINDOW_SECONDS}}
    async with mainnet_market(run.folder / f"bill-{rate}", audit, profile=PROFILE) as market:
        world, seller = market.world, market.seller
        finalize_at_once(world)
        await market.warm_up()
        # The window's payout is then of about a minute's payments.
        await market.send(
            "settle", await market.sign(rate * (WINDOW_SECONDS - LEAD_IN_SECONDS // 2))
        )
        bodies = await market.sign(rate * (LEAD_IN_SECONDS + WINDOW_SECONDS))
        await finalize_late(world)
        _, second = await together([_offer(market, seller, bodies, rate), _window(world, seller)])
        finalize_at_once(world)
        await market.pay_out()
    return second


async def _window(world, seller):
    await asyncio.sleep(LEAD_IN_SECONDS)
    held = await seller.balance()
    before, meter = await heights(world, NETWORKS), Meter(world)
    await together([seller.pay_now(), asyncio.sleep(WINDOW_SECONDS)])
    used, receipts = meter.read(), await receipts_since(world, before)
    expect(await seller.balance() > held, "no payout arrived within the window")
    return Second(used.calls.total() / used.seconds, gas_of(receipts) / used.seconds, used.cores)


async def _offer(market, seller, bodies, rate):
    """Each payment starts on time, however the others fare."""
    path, began = urlsplit(seller.url).path, time.perf_counter()
    # Used in turn, so that the gateway closes none as idle.
    free = deque()

    async def pay(body):
        caller = free.popleft() if free else await Caller.open(seller.url, seller.key)
        for route, verdict in VERDICTS.items():
            await caller.succeed(f"{path}/{route}", body, verdict)
        market.sold += 1
        free.append(caller)

    async with asyncio.TaskGroup() as group:
        for number, body in enumerate(bodies):
            await asyncio.sleep(began + number / rate - time.perf_counter())
            group.create_task(pay(body))
    for caller in free:
        caller.close()
    late = time.perf_counter() - began - len(bodies) / rate
    expect(late < 5 * PROFILE.block_seconds, f"the stack fell {late:.0f} s behind {rate} a second")
