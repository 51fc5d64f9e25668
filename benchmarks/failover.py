"""How long after a standby takes writes payments go on, and payouts, with the default settings."""

import argparse
import asyncio
import tempfile
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.measuring import CENT
from tests.support.databases import open_replicated_world, sql
from tests.support.world import BASE, until

ROUTES = ("name", "hosts", "pgbouncer")
FAULTS = ("read-only", "silent")
PAYMENTS_PER_SECOND = 5
# Payments have gone on once this many, begun one after another, have all succeeded.
IN_A_ROW = 15
HAS_PAID_OUT = """SELECT true FROM payouts, treasuries
                  WHERE cleared_epoch = database_epoch() AND state = 'settled'
                    AND payouts.created_at > to_timestamp({})"""


class Traffic:
    """Begins new payments at a steady rate, and repeats none."""

    def __init__(self, world, seller):
        self._world, self._seller = world, seller
        # When each began, and when it succeeded. None while it waits, and False if it failed.
        self.calls = []

    async def run(self):
        async with asyncio.TaskGroup() as calls:
            while True:
                calls.create_task(self._pay())
                await asyncio.sleep(1 / PAYMENTS_PER_SECOND)

    async def _pay(self):
        payment = await self._world.sign(self._seller, BASE, CENT)
        self.calls.append(call := [time.time(), None])
        reply = {}
        with suppress(aiohttp.ClientError, TimeoutError):
            _, reply = await self._seller.api("POST", "/settle", payment.body)
        call[1] = reply.get("success", False) and time.time()

    async def steady_from(self, moment):
        """When the first of an unbroken run, begun after that moment, had its success."""

        async def run_of_successes():
            ends = [ended for began, ended in self.calls if began > moment]
            runs = (ends[n : n + IN_A_ROW] for n in range(len(ends) - IN_A_ROW + 1))
            return next((run[0] for run in runs if all(run)), None)

        return await until(run_of_successes, "payments to go on")


async def measure(folder, route, fault, outage_seconds):
    options = {"networks": (BASE,), "settings": {}}
    async with open_replicated_world(folder, route, **options) as (world, servers):
        await servers.start_standby()
        traffic = Traffic(world, await world.seller(BASE))
        paying = asyncio.create_task(traffic.run())
        await traffic.steady_from(0)

        await (servers.go_silent if fault == "silent" else servers.turn_read_only)()
        await asyncio.sleep(outage_seconds)
        await servers.promote()
        promoted = time.time()

        async def paid_out():
            await until(lambda: sql(servers.primary, HAS_PAID_OUT.format(promoted)), "a payout")
            return time.time()

        payments, payouts = await asyncio.gather(traffic.steady_from(promoted), paid_out())
        paying.cancel()
        print(f"{route:12}{fault:12}{payments - promoted:9.1f} s{payouts - promoted:9.1f} s")


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--route", choices=ROUTES, action="append")
    parser.add_argument("--fault", choices=FAULTS, action="append")
    parser.add_argument("--outage-seconds", type=float, default=10, help="before the promotion")
    options = parser.parse_args(arguments)
    print(f"{'by':12}{'old primary':12}{'payments':>11}{'payouts':>11}")
    for route, fault in product(options.route or ROUTES, options.fault or FAULTS):
        with tempfile.TemporaryDirectory() as folder:
            await measure(Path(folder), route, fault, options.outage_seconds)


if __name__ == "__main__":
    uvloop.run(main())
