"""What a long screening list costs /verify, and what reading one costs the event loop.

Gateways with and without the list share one stack, and take short turns in a shuffled order. So
whatever else the machine does falls on both alike.
"""

import argparse
import asyncio
import random
import tempfile
import time
from pathlib import Path
from statistics import fmean, stdev

import uvloop

from benchmarks.measuring import drive, signed
from tests.support.gateways import replicas
from tests.support.screening import publish, sdn_xml
from tests.support.world import BASE, open_world
from tollway.clock import wall_clock
from tollway.screening.list_file import ListFile

# Two processes with the same settings differ a little, so each side has more than one.
GATEWAYS_A_SIDE = 2
CALLS_A_TURN = 40


async def time_reading(what, path):
    listed, longest = ListFile(path, 86400, wall_clock), 0
    began = last = time.perf_counter()
    reading = asyncio.create_task(listed.refresh())
    while not reading.done():
        await asyncio.sleep(0.001)
        longest, last = max(longest, time.perf_counter() - last), time.perf_counter()
    print(
        f"{what}, {path.stat().st_size / 1e6:.0f} MB, {len(listed.accounts):,} addresses: "
        f"read in {last - began:.2f} s, and the loop waited at most {longest * 1000:.0f} ms"
    )


async def take_turns(seller, bodies, gateways, options):
    """Gives, for each round, the seconds that each gateway took."""
    rounds, deadline = [], time.monotonic() + options.seconds
    while time.monotonic() < deadline or len(rounds) < 3:
        took = {}
        for gateway in random.sample(gateways, len(gateways)):
            url = f"{gateway.url}/verify"
            took[gateway.name], _ = await drive(url, seller.key, bodies, options.callers, "isValid")
        rounds.append([took[gateway.name] for gateway in gateways])
    # The first warms them up.
    return rounds[1:]


def report(rounds):
    plain = [fmean(seconds[:GATEWAYS_A_SIDE]) for seconds in rounds]
    listed = [fmean(seconds[GATEWAYS_A_SIDE:]) for seconds in rounds]
    extra = [(after - before) / fmean(plain) for before, after in zip(plain, listed, strict=True)]
    print(f"/verify with no list: {CALLS_A_TURN / fmean(plain):.0f} a second")
    print(f"/verify with the list: {CALLS_A_TURN / fmean(listed):.0f} a second")
    margin = 2 * stdev(extra) / len(extra) ** 0.5
    print(f"A call takes {fmean(extra):+.1%} longer, ± {margin:.1%} over {len(rounds)} rounds")


async def measure(folder, options):
    addresses = [f"0x{random.randbytes(20).hex()}" for _ in range(options.addresses)]
    publish(path := folder / "list", *addresses)
    await time_reading("Plain", path)
    ids = [("Digital Currency Address - ETH", address) for address in addresses[:1000]]
    (folder / "SDN.XML").write_text(sdn_xml(ids + [("Passport", "1")] * 85_000))
    await time_reading("Shaped as SDN.XML", folder / "SDN.XML")

    async with open_world(folder / "stack", networks=(BASE,), block_seconds=1) as world:
        seller = await world.seller(BASE)
        barred = await world.sign(await world.seller(BASE), BASE)
        publish(path, *addresses[1:], barred.seller.wallet)
        sides = [{}] * GATEWAYS_A_SIDE + [{"screening": {"listFile": str(path)}}] * GATEWAYS_A_SIDE
        async with replicas(world, *sides) as gateways:
            for gateway, side in zip(gateways, sides, strict=True):
                reply = await gateway.serving(barred).verify()
                if reply.get("invalidReason") != ("kyt_risk_detected" if side else None):
                    raise RuntimeError(f"{gateway.name} does not screen as it was set to: {reply}")
            bodies = await signed(world, seller, CALLS_A_TURN)
            report(await take_turns(seller, bodies, gateways, options))


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--addresses", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=100)
    parser.add_argument("--callers", type=int, default=20)
    with tempfile.TemporaryDirectory() as folder:
        await measure(Path(folder), parser.parse_args(arguments))


if __name__ == "__main__":
    uvloop.run(main())
