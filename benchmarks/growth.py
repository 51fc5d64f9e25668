"""How the mesh holds up as waits, history and time pile up, and what a second replica adds."""

import argparse
import asyncio
import re
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import uvloop
from msgspec.structs import replace

from benchmarks import seeding
from benchmarks.measuring import BATCHING, CENT, all_settled, drive, families, signed
from tests.support.world import ARBITRUM, BASE, open_world
from tollway.config.load import load_settings
from tollway.saga.commands import command_for
from tollway.saga.records import Payout
from tollway.saga.table import State
from tollway.store import sagas
from tollway.store.attestations import Poll, Polls
from tollway.store.database import open_database

EVM = {"networks": (BASE, ARBITRUM), "block_seconds": 1}
# Copied rows have no transactions behind them, so a scheduled audit would have much to say.
NO_AUDIT = {"audit": {"periodSeconds": 10**8}}
QUEUES = ("outbox", "unrecorded", "signals", "attestation_polls")


async def settle_rate(world, seller, count, runs=3):
    rates = []
    for _ in range(runs):
        bodies = await signed(world, seller, count)
        seconds, _ = await drive(f"{seller.url}/settle", seller.key, bodies, 700, "success")
        rates.append(count / seconds)
    return median(rates)


async def seconds_to_mint(world, seller):
    async def one(number):
        await asyncio.sleep(number * 0.37)
        began = time.perf_counter()
        await (await world.pay(seller, BASE, CENT)).reaches("settled")
        return time.perf_counter() - began

    return median(await asyncio.gather(*map(one, range(30))))


async def attestations(folder, scale):
    """New payments, without and with 50,000 burns that Iris never attests."""
    waiting, count = round(50_000 * scale), round(3000 * scale)
    async with open_world(folder, settings=NO_AUDIT, **EVM) as world:
        batching, single = (
            await world.seller(ARBITRUM, payout=BATCHING),
            await world.seller(ARBITRUM),
        )

        async def measure(what):
            rate, wait = (
                await settle_rate(world, batching, count),
                await seconds_to_mint(world, single),
            )
            print(f"{what}: {rate:.0f} /settle a second, {wait:.2f} s from /settle to settled")

        await measure("none waiting")
        await _leave_waiting(world, single, waiting)
        began = time.perf_counter()
        await measure(f"{waiting} waiting")
        [[asked, polls]] = await world.sql(
            """SELECT count(*), sum(polls) FROM attestation_polls
               WHERE polls > 0 AND attested IS NULL"""
        )
        pace, iris = asked / (time.perf_counter() - began), await world.stack.steer_iris()
        print(f"{polls} polls reached {asked} of them: all in {waiting / pace / 60:.0f} min")
        print(f"Iris saw at most {iris['peakPerSecond']} a second, and refused {iris['refused']}")


async def _leave_waiting(world, seller, count):
    settings = load_settings(world.stack.config_file, {})
    [[id]] = await world.sql("SELECT min(id) FROM payouts WHERE merchant_id = $1", seller.id)
    async with open_database(settings.database, "bench") as database:
        [real], polls = await sagas.load(database, [id]), Polls(database, [BASE])
        stuck = replace(real, state=State.ATTESTING, attested=None, arrival=None)
        for start in range(0, count, 1000):
            copies = [
                replace(
                    stuck,
                    id=f"pay_{n:032x}",
                    sequence=-1 - n,
                    departure=replace(
                        real.departure, tx_hash=f"0x{n:064x}", event_id=f"0x{n:064x}"
                    ),
                )
                for n in range(start, min(start + 1000, count))
            ]
            await sagas.insert(database, Payout, copies)
            await polls.register([Poll(command_for(copy, 10), "") for copy in copies])
    await world.sql("VACUUM ANALYZE")


async def history(folder, scale):
    """The rate with 100,000 and with a million settlements stored."""
    async with open_world(folder, settings=NO_AUDIT, **EVM) as world:
        seller, stored = await world.seller(ARBITRUM, payout=BATCHING), 0
        original = await world.pay(seller, BASE, CENT)
        await original.reaches("settled")
        for size in (round(100_000 * scale), round(1_000_000 * scale)):
            await seeding.copy_settlement(world, original.id, range(stored, size))
            stored = size
            rate = await settle_rate(world, seller, round(3000 * scale))
            print(f"{stored} stored: {rate:.0f} /settle a second")


async def soak(folder, scale):
    """Twenty minutes of steady traffic: memory, the size of the queues, and RPC calls."""
    async with open_world(folder, settings={}, **EVM) as world:
        batching, single = (
            await world.seller(ARBITRUM, payout=BATCHING),
            await world.seller(ARBITRUM),
        )
        services, paid = list(world.stack.ops), 0
        print("minute payments", *(f"{name[:7]:>7}" for name in services), "queues' kB")

        async def sell(seller, count):
            bodies = await signed(world, seller, count)
            await drive(f"{seller.url}/settle", seller.key, bodies, count, "success")
            return count

        for tick in range(1, 11):
            until_time = time.monotonic() + 120 * scale
            while time.monotonic() < until_time:
                paid += sum(await asyncio.gather(sell(batching, 36), sell(single, 4)))
            processes = families(world)
            memory = (f"{processes[name][0].memory_info().rss / 2**20:7.0f}" for name in services)
            sizes = await world.sql("SELECT pg_total_relation_size(unnest($1::text[]))", QUEUES)
            kilobytes = sum(size for [size] in sizes) // 1024
            print(f"{tick * 2 * scale:6.1f} {paid:8}", *memory, f"{kilobytes:10}", flush=True)
        await all_settled(world)
        print("tollway audit exits", (await world.cli("audit"))[0])


async def rpc(folder, scale):
    """JSON-RPC calls, which providers bill by. A batch counts as its members."""
    async with open_world(folder, settings={}, **EVM) as world:
        for what, count, details in (
            ("as the first, with the approval", 1, {}),
            ("alone, with a payout of its own", 1, {}),
            ("among many, with a payout each", round(200 * scale), {}),
            ("among many, in a batch", round(2000 * scale), {"payout": BATCHING}),
        ):
            seller = await world.seller(ARBITRUM, **details)
            bodies, before = await signed(world, seller, count), await _rpc_calls(world)
            await drive(f"{seller.url}/verify", seller.key, bodies, 64, "isValid")
            await drive(f"{seller.url}/settle", seller.key, bodies, 300, "success")
            await all_settled(world)
            calls = await _rpc_calls(world) - before
            most = {method: round(n / count, 1) for method, n in calls.most_common(4)}
            print(f"a payment {what}: {calls.total() / count:.1f} calls, mostly {most}")
        before = await _rpc_calls(world)
        await asyncio.sleep(20 * scale)
        print(f"idle: {(await _rpc_calls(world) - before).total() / 20 / scale:.1f} calls a second")


async def _rpc_calls(world):
    calls = Counter()
    for url in world.stack.ops.values():
        async with world.http.get(f"{url}/metrics") as response:
            pattern = r'tollway_rpc_calls_total\{method="(\w+)".*\} (\S+)'
            for method, count in re.findall(pattern, await response.text()):
                calls[method] += int(float(count))
    return calls


async def replicas(folder, scale):
    """Payouts a second through one burner and through two, when each dry run takes a second."""

    async def slow(call, forward):
        if call["method"] in ("eth_call", "eth_estimateGas") and "0xa9059cbb" in str(
            call["params"]
        ):
            await asyncio.sleep(1)
        return await forward(call)

    stack = {"networks": (BASE,), "block_seconds": 1, "replicas": 2, "proxied": True}
    async with open_world(folder, settings={}, **stack) as world:
        world.proxies[BASE].rules.append(slow)
        for burners in (2, 1):
            if burners == 1:
                await world.stack.stop("burner-1")
            seller = await world.seller(BASE)
            bodies, began = await signed(world, seller, round(1200 * scale)), time.perf_counter()
            await drive(f"{seller.url}/settle", seller.key, bodies, 100, "success")
            await all_settled(world)
            print(f"with {burners}: {len(bodies) / (time.perf_counter() - began):.0f} a second")


PARTS = {part.__name__: part for part in (attestations, history, soak, rpc, replicas)}


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="of every size and wait")
    options = parser.parse_args(arguments)
    for name in options.parts:
        print(f"\n{PARTS[name].__doc__}")
        with tempfile.TemporaryDirectory() as folder:
            await PARTS[name](Path(folder), options.scale)


if __name__ == "__main__":
    uvloop.run(main())
