"""CPU for a payment, beside the release. Both meet the same callers, chains and servers."""

import asyncio
from contextlib import AsyncExitStack
from statistics import median

from benchmarks.callers import together
from benchmarks.targets.markets import as_init_writes, local_market
from benchmarks.targets.run import Target, expect, short, spread, table
from benchmarks.targets.usage import Meter
from tests.release.source import source_of

RELEASE = "2148b2f"
CPU = Target(f"CPU for a payment, all processes, beside `{RELEASE}`", "{}× less", 1.9, True)
TARGETS = (CPU,)

PAYMENTS = 4500
# With more, the slower gateway would turn some away, and be charged for their return.
CALLERS = 900
AS_INIT, DEFAULTS = "As `tollway init` sets it", "With the defaults"
# What the release's own local stack wrote. It refuses settings that came later.
RELEASED_SECTIONS = ("database", "nats", "gateway", "iris", "networks")
RELEASED_NETWORK_KEYS = (
    *("rpcUrls", "treasury", "treasuryKey", "gasAddresses", "gasKeys"),
    *("eip712Name", "blockSeconds", "finalDepth", "treasuryWatchSeconds"),
)


async def measure(run):
    source = await asyncio.to_thread(source_of, RELEASE) / "services"
    sides = {
        AS_INIT: {"settings": as_init_writes()},
        DEFAULTS: {"settings": {"roles": {"enabled": False}}},
        f"`{RELEASE}`": {"settings": _as_released, "env": {"PYTHONPATH": str(source)}},
    }
    async with AsyncExitStack() as exits:
        markets = [
            await exits.enter_async_context(local_market(run.folder / f"cpu-{number}", **side))
            for number, side in enumerate(sides.values())
        ]
        await _check_schema(markets[-1].world, source)
        await together(market.warm_up(run.sized(400)) for market in markets)
        turn = asyncio.Lock()
        runs = await together(_runs(run, market, turn) for market in markets)
    totals = [[each.total() for each in side] for side in runs]
    ours, plain, released = map(median, totals)
    detail = (
        f"{short(ours)} ms against {short(released)}, as `tollway init` sets it; "
        f"{short(released / plain)}× with the defaults"
    )
    run.record(CPU, released / ours, detail)
    rows = [
        [name, *(f"{median(each[name] for each in side):.2f}" for side in runs)]
        for name in runs[0][0]
    ]
    rows.append(["**All**", *map(spread, totals)])
    run.note("Where the time goes", table(["CPU ms a payment", *sides], *rows))


async def _runs(run, market, turn):
    """CPU ms a payment by process, from /settle until the seller is paid.

    The sides take turns at the load. One's payout, which is mostly waiting, overlaps the next.
    """
    count, runs = run.sized(PAYMENTS), []
    for _ in run.rounds(3):
        async with turn:
            bodies = await market.sign(count)
            meter = Meter(market.world)
            await market.send("settle", bodies, CALLERS)
        await market.pay_out()
        runs.append(used := meter.read().cpu)
        for name in used:
            used[name] *= 1e3 / count
    return runs


def _as_released(config):
    for section in config.keys() - RELEASED_SECTIONS:
        del config[section]
    for network in config["networks"].values():
        for key in network.keys() - RELEASED_NETWORK_KEYS:
            del network[key]
    return {}


async def _check_schema(world, source):
    """Today's services would not start on the release's schema."""
    released = len(list((source / "tollway/store/migrations").glob("*.sql")))
    [[applied]] = await world.sql("SELECT count(*) FROM migrations")
    expect(applied == released, "it was not the release that ran")
