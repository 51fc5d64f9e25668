"""How long each page and form of the console takes with a million settlements stored."""

import argparse

import uvloop

from benchmarks.console_cases import CASES, subjects
from benchmarks.crowding import add_crowds, add_waiting_pulls
from benchmarks.serving import HEADING, RUNS, open_planted, slow_paths
from tests.ecosystem.console.client import Client
from tests.ecosystem.console.crawling import ROUTES, route_of
from tests.ecosystem.console.samples import add_samples

LIMIT_MS = 200


def routes_without_a_case():
    return sorted(set(ROUTES) - {route_of(case) for case in CASES})


async def slow_pages(world, title, runs):
    values = await subjects(world)
    paths = [f"/console{case.format_map(values)}" for case in CASES]
    headers = {"Cookie": (await Client(world).sign_in("on-call")).cookie}
    print(f"\n{title}\n{HEADING}")
    return [f"{title}: {path}" for path in await slow_paths(world, paths, headers, LIMIT_MS, runs)]


async def measure(settlements, merchants, runs):
    """Gives the pages that are too slow."""
    crowd, waiting = settlements // 200, settlements // 10
    async with open_planted(settlements, merchants) as world:
        await add_samples(world)
        await add_crowds(world, crowd)
        slow = await slow_pages(world, f"With {crowd:,} of each thing that piles up", runs)
        await add_waiting_pulls(world, waiting)
        return slow + await slow_pages(world, f"And {waiting:,} pulls that await finality", runs)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settlements", type=int, default=1_000_000)
    parser.add_argument("--merchants", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=RUNS)
    options = parser.parse_args()
    if missing := routes_without_a_case():
        raise SystemExit(f"benchmarks/console_cases.py has no case for {', '.join(missing)}")
    if slow := await measure(options.settlements, options.merchants, options.runs):
        raise SystemExit("\n".join([f"\nThese medians reach {LIMIT_MS} ms:", *slow]))
    print(f"\nEvery median is under {LIMIT_MS} ms.")


if __name__ == "__main__":
    uvloop.run(main())
