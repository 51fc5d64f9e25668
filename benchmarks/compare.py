"""Tollway beside Temporal, DBOS and the x402 package's facilitator, on one machine in one run."""

import argparse
import asyncio
import math
import tempfile
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from statistics import median

import uvloop

from benchmarks import facilitators, sagas
from benchmarks.measuring import all_settled, drive, percentile, signed

SAGAS_PER_RUN = {sagas.temporal: 200, sagas.dbos: 1000, sagas.tollway: 5000}
# Fifty payments this far apart never overlap, and arrive at every fiftieth of a 1 s block.
LONE_PAYMENT_SECONDS = 1.38
BAR_COLUMNS = 40
VERDICTS = {"verify": "isValid", "settle": "success"}


@dataclass
class Row:
    work: str
    ours: list
    beside: str
    theirs: list
    # How many times better than the other we mean to be.
    target: float
    less_is_better: bool = False

    @property
    def ratio(self):
        ratio = median(self.ours) / median(self.theirs)
        return 1 / ratio if self.less_is_better else ratio


class Comparison:
    def __init__(self, folder, options):
        self._folder = folder
        self._options = options

    def _sized(self, count):
        return max(round(count * self._options.scale), 4)

    async def _repeated(self, measure):
        return [await measure() for _ in range(self._options.runs)]

    async def sagas(self):
        runs, waits = {}, {}
        async with sagas.saga_world(self._folder / "sagas") as world:
            for open_engine, count in SAGAS_PER_RUN.items():
                async with open_engine(world) as engine:
                    size = self._sized(count)
                    await engine.run(size // 4 + 2)
                    runs[open_engine] = await self._repeated(lambda n=size, e=engine: e.run(n))
                    if open_engine is sagas.tollway:
                        waits = await self._one_at_a_time(engine)
        ours = runs[sagas.tollway]
        cpu = [[run.cpu_ms for run in of] for of in (ours, runs[sagas.temporal])]
        rates = [[run.per_second for run in of] for of in (ours, runs[sagas.dbos])]
        return [
            Row("Saga: CPU ms, with servers", cpu[0], "Temporal", cpu[1], 25, less_is_better=True),
            Row("Sagas a second", rates[0], "DBOS", rates[1], 3),
            *(Row(what, p99, "75 ms", [75], 1, less_is_better=True) for what, p99 in waits.items()),
        ]

    async def _one_at_a_time(self, engine):
        async def p99():
            return percentile((await engine.run(self._sized(200), callers=1)).latencies, 99) * 1e3

        warm = await self._repeated(p99)
        await asyncio.sleep(60 * self._options.scale)
        return {"One saga: p99 ms": warm, "The same after a minute idle": [await p99()]}

    async def payments(self):
        async with facilitators.one_key_world(self._folder / "plain") as (world, seller):
            verifies = await self._rates(world, seller, "verify", 3000, 64)
            settles = await self._rates(world, seller, "settle", 3000, 700)
            await all_settled(world)
            p99 = await self._repeated(lambda: self._unloaded(world, seller))
            await all_settled(world)
            async with facilitators.reference(world) as other:
                their_verifies = await self._rates(world, other, "verify", 400, 64)
                their_settles = await self._rates(world, other, "settle", 320, 64)
        async with (
            facilitators.span_sink() as (env, received),
            facilitators.one_key_world(self._folder / "traced", env) as (world, seller),
        ):
            traced = await self._rates(world, seller, "settle", 3000, 700)
        if not received:
            raise RuntimeError("the traced services exported no span")
        return [
            Row("/verify a second", verifies, "x402 package", their_verifies, 8),
            Row("/settle a second", settles, "x402 package", their_settles, 6),
            Row("One /settle: p99 ms", p99, "a block + 150 ms", [1150], 1, less_is_better=True),
            Row("/settle a second, traced", traced, "not traced", settles, 0.75),
        ]

    async def _unloaded(self, world, seller):
        async def settle(number, body):
            await asyncio.sleep(number * LONE_PAYMENT_SECONDS)
            return (await drive(f"{seller.url}/settle", seller.key, [body], 1, "success"))[0]

        bodies = await signed(world, seller, self._sized(50))
        return percentile(await asyncio.gather(*starmap(settle, enumerate(bodies))), 99) * 1e3

    async def _rates(self, world, seller, route, count, callers):
        async def rate(count=count):
            bodies = await signed(world, seller, self._sized(count))
            url = f"{seller.url}/{route}"
            seconds, _ = await drive(url, seller.key, bodies, callers, VERDICTS[route])
            return len(bodies) / seconds

        await rate(count // 20)
        return await self._repeated(rate)


def figure(values):
    digits = 1 if median(values) < 20 else 0
    middle, least, most = (f"{pick(values):.{digits}f}" for pick in (median, min, max))
    return f"{middle} ({least} to {most})" if len(values) > 1 else middle


def show(rows):
    print("| Work | Tollway | Beside | | Ratio | Target |\n|---|---|---|---|---|---|")
    for row in rows:
        verdict = "met" if row.ratio >= row.target else "missed"
        cells = (row.work, figure(row.ours), row.beside, figure(row.theirs), f"{row.ratio:.2f}")
        print(f"| {' | '.join(cells)} | {row.target:g}: {verdict} |")
    print(f"\n{'':30}{'the target':>{BAR_COLUMNS // 2 + 5}}")
    for row in rows:
        length = min(math.ceil(row.ratio / row.target * BAR_COLUMNS / 2), BAR_COLUMNS)
        bar = ("█" * length).ljust(BAR_COLUMNS)
        print(f"{row.work:30}{bar[: BAR_COLUMNS // 2]}│{bar[BAR_COLUMNS // 2 :]}".rstrip())


async def compare(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of every size and wait")
    parser.add_argument("--only", choices=("sagas", "payments"))
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(Path(folder), options)
        parts = [options.only] if options.only else ["sagas", "payments"]
        return [row for part in parts for row in await getattr(comparison, part)()]


if __name__ == "__main__":
    show(uvloop.run(compare()))
