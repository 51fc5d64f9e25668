"""One five-step saga that does nothing, on Tollway, DBOS and Temporal."""

import asyncio
import json
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.measuring import cpu_seconds
from tests.support.environments import python_with
from tests.support.world import ARBITRUM, BASE, open_world
from tollway.devnet.cache import cached
from tollway.devnet.packages import from_conda
from tollway.devnet.supervisor import Program

PROGRAMS = Path(__file__).with_name("programs")
TEMPORAL = "temporalio-cli=1.7"
MAX_ANSWER_BYTES = 2**26


@dataclass
class Run:
    per_second: float
    cpu_ms: float
    latencies: list


@dataclass
class Engine:
    """Programs that run sagas when told to, and the servers whose CPU counts as theirs."""

    world: object
    programs: list
    servers: tuple
    callers: int

    async def run(self, sagas, callers=None):
        programs = self.programs[: callers or None]
        order = {"sagas": sagas // len(programs), "callers": callers or self.callers}
        cpu, began = self._cpu(), time.perf_counter()
        latencies = []
        for program in programs:
            program.stdin.write(json.dumps(order).encode() + b"\n")
        for program in programs:
            latencies += json.loads(await program.stdout.readline())
        seconds, count = time.perf_counter() - began, len(latencies)
        return Run(count / seconds, (self._cpu() - cpu) * 1e3 / count, latencies)

    def _cpu(self):
        servers = cpu_seconds(self.world)
        own = sum(sum(psutil.Process(p.pid).cpu_times()[:2]) for p in self.programs)
        return own + sum(servers[name] for name in self.servers)


@asynccontextmanager
async def _program(python, name, *arguments):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        python, PROGRAMS / name, *arguments, stdin=pipe, stdout=pipe, limit=MAX_ANSWER_BYTES
    )
    try:
        yield process
    finally:
        process.kill()
        await process.wait()


def saga_world(folder):
    return open_world(folder, settings={}, networks=(BASE, ARBITRUM), services=("coordinator",))


@asynccontextmanager
async def tollway(world):
    async with _program(sys.executable, "tollway_sagas.py", world.stack.config_file) as program:
        yield Engine(world, [program], ("postgres", "nats", "coordinator-0"), callers=500)


@asynccontextmanager
async def dbos(world):
    """A process for each core, on Tollway's own PostgreSQL server."""
    python, url = await _peers_python(), world.stack.database.rpartition("/")[0] + "/dbos"
    async with AsyncExitStack() as exits:
        engine = Engine(world, [], ("postgres",), callers=16)
        for name in ("first", "second"):
            program = _program(python, "dbos_sagas.py", url, name)
            engine.programs.append(await exits.enter_async_context(program))
            await engine.run(2)  # The first makes the schema, alone.
        yield engine


@asynccontextmanager
async def temporal(world):
    """Its development server, on SQLite: no package of the server for PostgreSQL can be had."""
    folder = await asyncio.to_thread(cached, "temporal-1.7", lambda to: from_conda(TEMPORAL, to))
    supervisor = world.stack.supervisor
    port = supervisor.listeners.port("temporal")
    command = [
        *(str(folder / "env/bin/temporal"), "server", "start-dev", "--headless"),
        *("--ip", "127.0.0.1", "--port", str(port), "--log-level", "error"),
        *("--db-filename", str(world.stack.dir / "temporal.db")),
        *("--sqlite-pragma", "journal_mode=WAL"),
        *("--dynamic-config-value", "frontend.enableServerVersionCheck=false"),
    ]
    supervisor.add(Program(name="temporal", command=command))

    async def announced():
        return f":{port}" in supervisor.log("temporal").read_text()

    await supervisor.until("temporal", announced)
    try:
        async with _program(await _peers_python(), "temporal_sagas.py", f"127.0.0.1:{port}") as one:
            yield Engine(world, [one], ("temporal",), callers=32)
    finally:
        await supervisor.stop("temporal")


async def _peers_python():
    return await asyncio.to_thread(python_with, PROGRAMS / "requirements.lock")
