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
# The parts of a stage run together. `history` only fills its databases until `backlog` has ended,
# and the last stage leaves most of the machine idle.
STAGES = (
    ("backlog", "history"),
    ("cpu",),
    ("peers",),
    ("waiting",),
    ("lone", "gas", "sooner", "bill"),
)
# A part that hangs must leave time for the others.
PART_SECONDS = 600


async def measure(run, name):
    """Gives whether the part ran to its end."""
    began, folder = time.perf_counter(), run.folder
    seconds = PART_SECONDS * (2 if name == "history" else 1)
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
    ended = []
    for stage in STAGES:
        tasks = {name: asyncio.create_task(measure(run, name)) for name in stage if name in names}
        await asyncio.gather(*(task for name, task in tasks.items() if name != "history"))
        run.alone.set()
        ended += await asyncio.gather(*tasks.values())
    return all(ended)


async def main(arguments=None):
    """Gives the exit status: 1 if a part failed. A missed target is no failure."""
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="these parts")
    parser.add_argument("--scale", type=float, default=1, help="of the sizes and windows")
    parser.add_argument("--whole", action="store_true", help="wait out finality: over an hour")
    parser.add_argument("--shared-buffers", default="2GB", help="PostgreSQL's, in `history`")
    options = parser.parse_args(arguments)
    names = {*options.only, *(["waiting"] if "bill" in options.only else [])}
    with tempfile.TemporaryDirectory() as folder:
        run = Run(Path(folder), options.scale, options.whole, options.shared_buffers)
        has_ended = await measure_all(run, names)
    targets = [target for name in PARTS if name in names for target in PARTS[name].TARGETS]
    print("\n# Results")
    print(f"\n{HEADING}", *(run.rows.get(target, Row(target)) for target in targets), sep="\n")
    print("", *run.notes, sep="\n\n")
    return 0 if has_ended else 1


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))
