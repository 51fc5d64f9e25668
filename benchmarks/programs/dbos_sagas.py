"""Five steps that do nothing, as a DBOS workflow on threads."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS
from orders import serve

THREADS = 16

DBOS(
    config={
        "name": "bench",
        "system_database_url": sys.argv[1],
        "executor_id": sys.argv[2],
        "sys_db_pool_size": THREADS + 4,
        "enable_otlp": False,
        "log_level": "WARNING",
    }
)


@DBOS.step()
def step(name):
    return name


@DBOS.workflow()
def saga():
    for name in ("pull", "burn", "attestation", "mint", "record"):
        step(name)


async def main():
    with ThreadPoolExecutor(THREADS) as threads:
        await serve(lambda: asyncio.get_running_loop().run_in_executor(threads, saga))


DBOS.launch()
asyncio.run(main())
DBOS.destroy()
