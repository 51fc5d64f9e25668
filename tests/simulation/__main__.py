"""Runs the deterministic simulation."""

import argparse
import gc
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.chance import Violation
from tests.simulation.run import run


def _try(seed, must_restore):
    started = time.process_time()
    try:
        reached, problem = list(+run(seed, must_restore=must_restore).reached), None
    except Violation as violation:
        reached, problem = [], str(violation)
    except Exception as error:
        reached, problem = [], f"seed {seed} raised {error!r}"
    return reached, problem, time.process_time() - started


def main():
    parser = argparse.ArgumentParser(prog="scripts/simulate", description=__doc__)
    parser.add_argument("--seed", type=int, help="replay one run, and print its trace")
    parser.add_argument("--seeds", type=int, default=200, help="how many to run (200)")
    parser.add_argument("--first", type=int, default=0, help="the first of them (0)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (one per core)")
    parser.add_argument("--reached", action="store_true", help="list what the runs reached")
    parser.add_argument("--restores", action="store_true", help="restore a backup in every run")
    options = parser.parse_args()
    if options.seed is not None:
        world = run(options.seed, print, must_restore=options.restores)
        print("passed, with the fingerprint", world.fingerprint)
        return 0
    if min(options.seeds, options.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")

    gc.freeze()
    runs, failures, cpu_seconds = Counter(), 0, 0.0
    with ProcessPoolExecutor(options.jobs) as pool:
        seeds = range(options.first, options.first + options.seeds)
        try_one = partial(_try, must_restore=options.restores)
        for reached, problem, seconds in pool.map(try_one, seeds, chunksize=10):
            runs.update(reached)
            cpu_seconds += seconds
            if problem:
                failures += 1
                print(problem, flush=True)
    if options.reached:
        for what, count in sorted(runs.items()):
            print(f"{count:7} runs  {what}")
    print(f"{options.seeds - failures} of {options.seeds} seeds passed in {cpu_seconds:.0f} CPU s")
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
