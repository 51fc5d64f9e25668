"""What PgBouncer in transaction mode costs, beside a direct connection to the same server."""

import argparse
import tempfile
from pathlib import Path

import uvloop

from benchmarks.measuring import BATCHING, all_settled, drive, signed
from benchmarks.settle import report
from tests.support.databases import PGBOUNCERS, open_replicated, start_pgbouncer
from tests.support.world import ARBITRUM, BASE, open_world


async def measure(folder, suite, options):
    async with open_replicated(folder / "servers", failovers=0) as servers:
        url = servers.primary
        if suite:
            url = await start_pgbouncer(servers.supervisor, url, suite)
        stack = {"networks": (BASE, ARBITRUM), "settings": {"database": {"url": url}}}
        async with open_world(folder / "stack", block_seconds=1, **stack) as world:
            world.stack.database = servers.primary
            print(f"Through the PgBouncer of Debian {suite}" if suite else "Direct")
            for what, payout, count, callers in (
                ("batching merchant", {"payout": BATCHING}, options.payments, options.callers),
                ("a payout each", {}, options.payments // 6, options.callers),
            ):
                seller = await world.seller(ARBITRUM, **payout)
                bodies = await signed(world, seller, count)
                timing = await drive(f"{seller.url}/settle", seller.key, bodies, callers, "success")
                report(f"  /settle, {what}", *timing)
                await all_settled(world)


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments", type=int, default=6000)
    parser.add_argument("--callers", type=int, default=600)
    options = parser.parse_args(arguments)
    for suite in (None, *PGBOUNCERS):
        with tempfile.TemporaryDirectory() as folder:
            await measure(Path(folder), suite, options)


if __name__ == "__main__":
    uvloop.run(main())
