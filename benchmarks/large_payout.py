"""A payout with very many members: how long each stage takes, and what it holds up meanwhile.

The members are copies of one real payment, made by SQL. All that follows is the real services'.
The treasury lacks their money at first, so the payout cannot be signed and a refund can void it.
"""

import argparse
import asyncio
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import asyncpg
import nats
import psutil
import uvloop

from tests.support.accruals import clone_accrual, fund
from tests.support.receiver import LOOPBACK_WEBHOOKS, open_receiver
from tests.support.world import ARBITRUM, BASE, open_world, until

CENT = 10_000
HOLD = {"threshold": 10**15, "maxAgeSeconds": 86_400}
# The copies would fail an audit.
SETTINGS = {**LOOPBACK_WEBHOOKS, "audit": {"periodSeconds": 86_400}}
PATIENCE_SECONDS = 900
SENT = 2000


class Bench:
    def __init__(self, world, database, bystander):
        self.world, self.database, self.bystander = world, database, bystander
        self.largest_message = 0

    async def hear(self, message):
        headers = sum(len(name) + len(value) for name, value in (message.headers or {}).items())
        self.largest_message = max(self.largest_message, len(message.data) + headers)

    async def true(self, sql, *arguments):
        return await until(lambda: self.database.fetchval(sql, *arguments), sql, PATIENCE_SECONDS)

    def cpu_seconds(self):
        """Of PostgreSQL and the services that see members. A busy machine does not stretch it."""
        total = 0
        for name in ("postgres", "coordinator-0", "recorder-0", "gateway-0"):
            parent = psutil.Process(int(self.world.stack.supervisor.pid_file(name).read_text()))
            for process in (parent, *parent.children()):
                with suppress(psutil.NoSuchProcess):
                    total += sum(process.cpu_times()[:4])
        return total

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

        self.largest_message, began, cpu = 0, time.perf_counter(), self.cpu_seconds()
        probes = asyncio.gather(longest(self.ping), longest(self.pay))
        yield
        seconds, cpu = time.perf_counter() - began, self.cpu_seconds() - cpu
        over.set()
        ping, payment = await probes
        print(
            f"| {members:,} | {name} | {seconds:.1f} s | {cpu:.1f} s | {ping * 1000:.0f} ms "
            f"| {payment:.1f} s | {self.largest_message:,} B |",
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
            receiver.open.clear()
            async with self.stage(members, "bridge, record, and queue a webhook each"):
                await fund(world, ARBITRUM, (members - 1) * CENT)
                await world.admin("POST", f"/settlements/{second}/retry")
                await self.true("SELECT state = 'settled' FROM payouts WHERE id = $1", second)
                await self.true("SELECT NOT EXISTS (SELECT FROM webhook_changes)")
            sql = "SELECT count(*) FROM webhook_deliveries WHERE endpoint_id = $1"
            queued = await self.database.fetchval(sql, receiver.endpoint_id)
            async with self.stage(members, f"send {min(queued, SENT):,} of them"):
                receiver.open.set()
                await receiver.hears("settlement.settled", min(queued, SENT))
            await seller.api("DELETE", f"/webhooks/{receiver.endpoint_id}")

        async with self.stage(members, "statement"):
            _, statement = await seller.api("GET", "/statement")
        _, shown = await seller.api("GET", f"/payouts/{second}")
        paid = await seller.balance() == int(shown["amount"])
        if not paid or queued != members - 1 or len(statement["lines"]) < members:
            raise RuntimeError(f"the wallet, the webhooks or the statement do not match {shown}")


async def main(sizes):
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(Path(folder), settings=SETTINGS, networks=[BASE, ARBITRUM]) as world:
            database = await asyncpg.connect(world.stack.database)
            bench = Bench(world, database, await world.seller(BASE))
            bus = await nats.connect(world.stack.nats)
            await bus.subscribe("tollway.>", cb=bench.hear)
            await bench.pay()
            print("| Members | Stage | Time | CPU | Worst ping | Worst payment | Top message |")
            print("|---:|---|---:|---:|---:|---:|---:|")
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
