"""RPC calls for a payment that has no other to share them with, and for none at all."""

import asyncio
from statistics import median

from benchmarks.measuring import all_settled
from benchmarks.targets.markets import (
    NETWORKS,
    as_init_writes,
    finalize_at_once,
    finalize_late,
    local_market,
    mainnet_market,
)
from benchmarks.targets.run import Target, expect, short
from benchmarks.targets.usage import Meter, used_in
from tests.support.mainnet import MAINNET
from tests.support.world import ARBITRUM, BASE

LONE = Target("RPC calls for a lone payment with its payout", "{}", 60)
IDLE = Target("RPC calls while idle, for each EVM chain", "{} a second", 0.5)
TARGETS = (LONE, IDLE)

IDLE_SECONDS = 60
# After a payout, until nothing of it is left to do.
CALMING_SECONDS = 5


async def measure(run):
    folder = run.folder / "lone"
    async with local_market(folder, as_init_writes(), payout=None, proxied=True) as market:
        await market.warm_up()
        payments = [await _lone_payment(market) for _ in run.rounds(3)]
        calls = [used.calls.total() for used in payments]
        run.record(LONE, median(calls), f"{min(calls)} to {max(calls)}; 1 s blocks, final after 3")
        await asyncio.sleep(run.seconds(CALMING_SECONDS))
        idle = await used_in(market.world, run.seconds(IDLE_SECONDS))
        run.record(IDLE, _busier_chain(idle), f"the busier of two, over {idle.seconds:.0f} s")
        run.note(
            "A lone payment", f"The last one's calls were mostly {payments[-1].commonest_calls()}."
        )
    if run.whole:
        await _on_the_whole_profile(run)


async def _on_the_whole_profile(run):
    async with mainnet_market(run.folder / "lone-mainnet", payout=None) as market:
        world = market.world
        finalize_at_once(world)
        await market.warm_up()
        await finalize_late(world)
        await asyncio.sleep(CALMING_SECONDS)
        idle = await used_in(world, MAINNET.finality_seconds)
        used = await _lone_payment(market)
    above_idle = used.calls.total() - idle.calls.total() * used.seconds / idle.seconds
    run.note(
        "A lone payment on the whole mainnet profile",
        f"It takes {used.seconds / 60:.0f} minutes until "
        f"its books close. The nodes get {used.calls.total():,} calls in that time, "
        f"{above_idle:,.0f} more than when idle: mostly {used.commonest_calls()}. "
        f"Idle, the busier chain gets {short(_busier_chain(idle))} a second.",
    )


async def _lone_payment(market):
    """From /verify until its payout is settled, with whatever else the services ask meanwhile."""
    bodies = await market.sign(1)
    meter = Meter(market.world)
    await market.send("verify", bodies)
    await market.send("settle", bodies)
    await all_settled(market.world, seconds=5 * MAINNET.finality_seconds)
    used = meter.read()
    await market.check_paid()
    sent = [used.calls[network, "eth_sendRawTransaction"] for network in (BASE, ARBITRUM)]
    expect(sent[0] >= 2 and sent[1] >= 1, "the pull, burn and mint did not pass the counter")
    return used


def _busier_chain(used):
    return max(map(used.calls_on, NETWORKS)) / used.seconds
