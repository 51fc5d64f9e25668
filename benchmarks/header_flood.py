"""The gateway's memory while connections send requests that never end, and whether it still pays.

The flood comes from another process, and each connection that is closed is opened again.
"""

import argparse
import asyncio
import gzip
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import uvloop
from yarl import URL

from benchmarks.measuring import CENT, in_another_process, peak_megabytes
from tests.support.world import BASE, open_world

GET = b"GET /supported HTTP/1.1\r\nHost: x\r\n"
POST = b"POST /register HTTP/1.1\r\nHost: x\r\n"
LINE = b"X-Filler: " + b"a" * 7990 + b"\r\n"
BOMB = gzip.compress(bytes(50_000_000))
FLOODS = {
    "headers": GET + LINE * 125,
    "headers-within-limit": GET + LINE * 8,
    "bodies": POST + b"Content-Length: 250000\r\n\r\n" + b" " * 249_999,
    "trailers": POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\n" + LINE * 120,
    "compressed": POST + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(BOMB) + BOMB,
    "idle": GET + b"\r\n",
    "idle-after-large": GET + LINE * 8 + b"\r\n",
    "silent": b"",
}
RECONNECT_SECONDS = 1


async def flood(port, kind, connections):
    async def hold():
        while True:
            with suppress(OSError):
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
                try:
                    writer.write(FLOODS[kind])
                    await reader.read()
                finally:
                    writer.transport.abort()
            await asyncio.sleep(RECONNECT_SECONDS)

    await asyncio.gather(*(hold() for _ in range(connections)))


async def measure(world, options):
    seller = await world.seller(BASE)
    await world.pay(seller, BASE, CENT)
    gateway = psutil.Process(world.stack.supervisor.pid("gateway-0"))
    print(f"at rest {peak_megabytes(gateway):.0f} MB")
    print(f"{'flood':22}{'peak MB so far':>15}{'payments':>10}{'slowest s':>11}")
    for kind in options.kinds:
        with in_another_process(flood, URL(seller.url).port, kind, options.connections):
            end, latencies = time.perf_counter() + options.seconds, []
            while (began := time.perf_counter()) < end:
                await world.pay(seller, BASE, CENT)
                latencies.append(time.perf_counter() - began)
        print(f"{kind:22}{peak_megabytes(gateway):15.0f}{len(latencies):10}{max(latencies):11.1f}")


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=FLOODS, default=list(FLOODS))
    parser.add_argument("--connections", type=int, default=400)
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(Path(folder), settings={}, networks=(BASE,)) as world:
            await measure(world, options)


if __name__ == "__main__":
    uvloop.run(main())
