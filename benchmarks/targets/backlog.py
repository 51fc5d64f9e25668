"""RPC calls with 100,000 pulls waiting. Each is a real /settle, and is on the chain."""

from benchmarks.targets.markets import NO_AUDIT, mainnet_market
from benchmarks.targets.run import Target
from benchmarks.targets.waiting import leave_waiting, watch

CALLS = Target("RPC calls with 100,000 pulls waiting", "{} a second", 10)
TARGETS = (CALLS,)

PULLS = 100_000
WINDOW_SECONDS = 30
# So many callers keep the cores busy through 2 s blocks.
CALLERS = 3000
ROOM = {"limits": {"maxBacklog": 2 * CALLERS}}


async def measure(run):
    count = run.sized(PULLS)
    async with mainnet_market(run.folder / "backlog", NO_AUDIT, ROOM) as market:
        await leave_waiting(market, count, CALLERS)
        await watch(run, market, CALLS, count, run.seconds(WINDOW_SECONDS))
