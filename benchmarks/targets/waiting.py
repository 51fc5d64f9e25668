"""What it costs to wait for finality, on the mainnet profile.

The wait's CPU is that of a load which waits, less that of the same load on a twin stack where each
block is final at once. So it holds going to sleep and waking. The twin rests during the wait, and
shows what an idle stack uses in the same seconds, which is left out.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass

from benchmarks.callers import together
from benchmarks.targets.markets import (
    NETWORKS,
    NO_AUDIT,
    finalize_at_once,
    finalize_late,
    mainnet_market,
)
from benchmarks.targets.run import Target, expect, short, table
from benchmarks.targets.usage import Meter, used_in
from tests.support.mainnet import MAINNET
from tests.support.world import BASE

CPU = Target("CPU to wait 15 minutes for finality, with PostgreSQL and NATS", "{} ms a payment", 1)
CALLS = Target("RPC calls with 12,000 pulls waiting", "{} a second", 10)
TARGETS = (CPU, CALLS)

PULLS = 12_000
WAIT_SECONDS = MAINNET.finality_seconds
WINDOW_SECONDS = 60
# From the last reply until its pull has gone to sleep.
FALLING_ASLEEP_SECONDS = 6
# A window of the whole wait ends this long before the first pull is final.
MARGIN_SECONDS = 30


@dataclass
class Holding:
    """Of pulls that are asleep for the whole wait, above what an idle stack uses."""

    cpu_seconds_a_payment: float
    calls_a_second: float


async def measure(run):
    count, audit = run.sized(PULLS), {} if run.whole else NO_AUDIT
    async with (
        mainnet_market(run.folder / "waiting", audit) as market,
        mainnet_market(run.folder / "waiting-twin", audit) as twin,
    ):
        await together(_prepare(run, each) for each in (market, twin))
        sending = await leave_waiting(market, count)
        seconds = WAIT_SECONDS - sending.seconds - MARGIN_SECONDS
        if not run.whole:
            # Or autovacuum might clear up after the load inside a window that is scaled up.
            await together(each.world.sql("VACUUM ANALYZE") for each in (market, twin))
            seconds = run.seconds(WINDOW_SECONDS)
        asleep, idle = await together(
            [watch(run, market, CALLS, count, seconds), used_in(twin.world, seconds)]
        )

        meter = Meter(market.world)
        if not run.whole:
            await market.world.proxies[BASE].tag.finalize()
        await market.until_final()
        waking = meter.read()

        for each in (market, twin):
            finalize_at_once(each.world)
        bodies = await twin.sign(count)
        meter = Meter(twin.world)
        await twin.send("settle", bodies)
        await twin.until_final()
        without_a_wait = meter.read()
        await together(each.pay_out() for each in (market, twin))
    _report(run, count, idle, sending, asleep, waking, without_a_wait)


async def _prepare(run, market):
    finalize_at_once(market.world)
    await market.warm_up(run.sized(300))
    await finalize_late(market.world)


async def leave_waiting(market, count, callers=None):
    bodies = await market.sign(count)
    meter = Meter(market.world)
    await market.send("settle", bodies, callers)
    await asyncio.sleep(FALLING_ASLEEP_SECONDS)
    return meter.read()


async def watch(run, market, target, count, seconds):
    """Records the calls in a window through which every pull is on the chain, and none is final."""
    used = await used_in(market.world, seconds)
    await market.check_pulled()
    waiting = await market.pulls_not_final()
    expect(waiting == count, f"{waiting} pulls of {count} were still waiting")
    detail = f"{count:,} pulls, both chains, {used.seconds:.0f} s, {used.cores:.1%} of a core"
    run.record(target, used.calls.total() / used.seconds, detail)
    return used


def _report(run, count, idle, sending, asleep, waking, without_a_wait):
    def ms(used, times=1):
        return Counter({n: cpu * times * 1e3 / count for n, cpu in used.cpu_above(idle).items()})

    # A difference below zero is noise, and must not pay for another part of the wait.
    held = +ms(asleep, WAIT_SECONDS / asleep.seconds)
    extra = ms(sending).total() + ms(waking).total() - ms(without_a_wait).total()
    total = held.total() + max(extra, 0)
    with_idle = total + idle.cores * WAIT_SECONDS * 1e3 / count
    run.record(CPU, total, f"above idle; {short(with_idle)} with idle shared among {count:,}")
    stages = {
        "Sending, and going to sleep": ms(sending),
        f"Asleep, scaled up from {asleep.seconds:.0f} s": held,
        "Waking, until final": ms(waking),
        "Less the same load, final at once": ms(without_a_wait, -1),
    }
    rows = (
        [stage, *(f"{each:.2f}" for each in (*map(cpu.__getitem__, idle.cpu), cpu.total()))]
        for stage, cpu in stages.items()
    )
    at_rest = " and ".join(short(idle.calls_on(network) / idle.seconds) for network in NETWORKS)
    run.note(
        "Waiting",
        table(["CPU ms a payment, above idle", *idle.cpu, "All"], *rows),
        f"Idle on the mainnet profile, over {idle.seconds:.0f} s: {idle.cores:.1%} of a core, and "
        f"{at_rest} calls a second on the two chains. With pulls asleep, the calls were mostly "
        f"{asleep.commonest_calls()}. Waking took {waking.seconds:.0f} s and "
        f"{short(waking.calls.total() / count)} calls a payment.",
    )
    more_calls = asleep.calls.total() / asleep.seconds - idle.calls.total() / idle.seconds
    run.holding = Holding(held.total() / 1e3, max(more_calls, 0))
