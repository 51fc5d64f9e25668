"""Measures each of Tollway's targets on the local stack, and prints it as met or missed."""

import argparse
import asyncio
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

import uvloop

from benchmarks.callers import REPEATED
from benchmarks.targets import backlog, bill, cpu, gas, history, lone, peers, sooner, waiting
from benchmarks.targets.run import HEADING, Row, Run

# In the order of the table.
PARTS = {
    part.__name__.rpartition(".")[2]: part
    for part in (waiting, backlog, lone, cpu, peers, gas, history, sooner, bill)
}
# These count calls, gas or blocks, so they run while `history` fills its databases.
WHILE_FILLING = (("lone", "gas", "sooner"), ("backlog",))
IN_TURN = ("cpu", "peers", "waiting", "bill")
# A part that hangs must leave time for the others.
PART_SECONDS = 600


async def measure(run, name):
    """Gives whether the part ran to its end."""
    began, folder = time.perf_counter(), run.folder
    # `history` also waits for those that run while it fills.
    seconds = PART_SECONDS * (1 + len(WHILE_FILLING) if name == "history" else 1)
    try:
        async with asyncio.timeout(None if run.whole else seconds):
            await PARTS[name].measure(run)
    except Exception:
        traceback.print_exc()
        kept = Path(tempfile.mkdtemp(prefix=f"tollway-bench-{name}-"))
        for logs in folder.glob(f"{name}*/logs"):
            shutil.copytree(logs, kept / logs.parent.name)
        print(f"{name} failed. Its logs are in {kept}", file=sys.stderr)
        return False
    finally:
        again = f". Requests made again: {dict(REPEATED)}" if REPEATED else ""
        print(f"{name} took {time.perf_counter() - began:.0f} s{again}", file=sys.stderr)
        REPEATED.clear()
    return True


async def measure_all(run, names):
    async def together():
        ended = []
        for group in WHILE_FILLING:
            ended += await asyncio.gather(*(measure(run, name) for name in group if name in names))
        run.alone.set()
        return all(ended)

    filling = [measure(run, "history")] if "history" in names else []
    ended = await asyncio.gather(together(), *filling)
    return all(ended + [await measure(run, name) for name in IN_TURN if name in names])


async def main(arguments=None):
    """Gives the exit status: 1 if a part failed. A missed target is no failure."""
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="these parts")
    parser.add_argument("--scale", type=float, default=1, help="of the sizes and windows")
    parser.add_argument("--whole", action="store_true", help="wait out finality: over an hour")
    options = parser.parse_args(arguments)
    names = {*options.only, *(["waiting"] if "bill" in options.only else [])}
    with tempfile.TemporaryDirectory() as folder:
        run = Run(Path(folder), options.scale, options.whole)
        has_ended = await measure_all(run, names)
    targets = [target for name in PARTS if name in names for target in PARTS[name].TARGETS]
    print("\n# Results")
    print(f"\n{HEADING}", *(run.rows.get(target, Row(target)) for target in targets), sep="\n")
    print("", *run.notes, sep="\n\n")
    return 0 if has_ended else 1


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))
