"""A payout with very many members: how long each stage takes, and what it holds up meanwhile.

The members are copies of one real payment, made by SQL. All that follows is the real services'.
The treasury lacks their money at first, so the payout cannot be signed and a refund can void it.
"""

import argparse
import asyncio
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg
import nats
import uvloop

from tests.support.accruals import clone_accrual, fund
from tests.support.receiver import LOOPBACK_WEBHOOKS, open_receiver
from tests.support.world import ARBITRUM, BASE, open_world, until

CENT = 10_000
HOLD = {"threshold": 10**15, "maxAgeSeconds": 86_400}
# The copies would fail an audit.
SETTINGS = {**LOOPBACK_WEBHOOKS, "audit": {"periodSeconds": 86_400}}
PATIENCE_SECONDS = 900


class Bench:
    def __init__(self, world, database, bystander):
        self.world, self.database, self.bystander = world, database, bystander
        self.largest_message = 0

    async def hear(self, message):
        headers = sum(len(name) + len(value) for name, value in (message.headers or {}).items())
        self.largest_message = max(self.largest_message, len(message.data) + headers)

    async def true(self, sql, *arguments):
        return await until(lambda: self.database.fetchval(sql, *arguments), sql, PATIENCE_SECONDS)

    async def ping(self):
        async with self.world.http.get(f"{self.world.stack.ops['coordinator-0']}/healthz"):
            pass

    async def pay(self):
        await (await self.world.pay(self.bystander, BASE)).reaches("settled")

    @asynccontextmanager
    async def stage(self, members, name):
        """Pings the coordinator's event loop, and makes immediate payments, all the while."""
        over = asyncio.Event()

        async def longest(probe):
            worst = 0
            while not over.is_set():
                began = time.perf_counter()
                await probe()
                worst = max(worst, time.perf_counter() - began)
                await asyncio.sleep(0.02)
            return worst

        self.largest_message, began = 0, time.perf_counter()
        probes = asyncio.gather(longest(self.ping), longest(self.pay))
        yield
        seconds = time.perf_counter() - began
        over.set()
        ping, payment = await probes
        print(
            f"| {members:,} | {name} | {seconds:.1f} s | {ping * 1000:.0f} ms | {payment:.1f} s "
            f"| {self.largest_message:,} B |",
            flush=True,
        )

    async def run(self, members):
        world = self.world
        seller = await world.seller(BASE, payout=HOLD)
        payment = await world.pay(seller, ARBITRUM, CENT)
        await self.true("SELECT state = 'accruing' FROM settlements WHERE id = $1", payment.id)
        await clone_accrual(world, payment, members - 1)
        await self.true("SELECT NOT EXISTS (SELECT FROM unrecorded)")
        payout = "SELECT id FROM payouts WHERE merchant_id = $1 AND members = $2"

        async with self.stage(members, "make"):
            await world.admin("POST", f"/merchants/{seller.id}/payouts")
            await self.true(payout, seller.id, members)
        async with self.stage(members, "void, and make again"):
            await payment.signal("refund")
            second = await self.true(payout, seller.id, members - 1)

        async with open_receiver() as receiver:
            await receiver.subscribe(seller, types=["settlement.settled"])
            async with self.stage(members, "bridge and record"):
                await fund(world, ARBITRUM, (members - 1) * CENT)
                await world.admin("POST", f"/settlements/{second}/retry")
                await self.true("SELECT state = 'settled' FROM payouts WHERE id = $1", second)

            async def all_heard():
                return len(receiver.requests) >= members - 1 <= len(receiver.events())

            async with self.stage(members, "a webhook for each"):
                await until(all_heard, "the webhooks", PATIENCE_SECONDS)

        async with self.stage(members, "statement"):
            _, statement = await seller.api("GET", "/statement")
        _, shown = await seller.api("GET", f"/payouts/{second}")
        if await seller.balance() != int(shown["amount"]) or len(statement["lines"]) < members:
            raise RuntimeError(f"the wallet or the statement does not match {shown}")


async def main(sizes):
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(Path(folder), settings=SETTINGS, networks=[BASE, ARBITRUM]) as world:
            database = await asyncpg.connect(world.stack.database)
            bench = Bench(world, database, await world.seller(BASE))
            bus = await nats.connect(world.stack.nats)
            await bus.subscribe("tollway.>", cb=bench.hear)
            await bench.pay()
            print("| Members | Stage | Time | Slowest ping | Slowest payment | Largest message |")
            print("|---:|---|---:|---:|---:|---:|")
            async with bench.stage(0, "nothing"):
                await asyncio.sleep(5)
            for members in sizes:
                await bench.run(members)
            await bus.close()
            await database.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, nargs="+", default=[10_000, 100_000])
    uvloop.run(main(parser.parse_args().members))
