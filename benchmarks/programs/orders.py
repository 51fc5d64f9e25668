"""How the benchmark talks to a saga program: one JSON line in, one out."""

import asyncio
import json
import sys
import time


async def serve(run_saga, finish=None):
    """An order is a number of sagas and of callers. The answer is each saga's time."""
    while line := await asyncio.to_thread(sys.stdin.readline):
        order = json.loads(line)
        waiting, latencies = iter(range(order["sagas"])), []
        alone = order["callers"] == 1

        async def call(waiting=waiting, latencies=latencies, alone=alone):
            for _ in waiting:
                began = time.perf_counter()
                await run_saga()
                if finish and alone:
                    await finish()
                latencies.append(time.perf_counter() - began)

        await asyncio.gather(*(call() for _ in range(order["callers"])))
        if finish:
            await finish()
        print(json.dumps(latencies), flush=True)
