"""More processes on the stack, each with settings and a clock of its own."""

import asyncio
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import count

import aiohttp

from tests.support.gateways import Replica
from tests.support.processes import variant
from tests.support.world import PATIENCE_SECONDS, until
from tollway.devnet import files

# The services take the time from this one function.
SKEWED = """
import datetime, tollway.clock
true_time = tollway.clock.wall_clock
tollway.clock.wall_clock = lambda: true_time() + datetime.timedelta(seconds={})
import tollway.__main__
"""

_numbers = count(1)


def skewed(command, seconds):
    return [sys.executable, "-c", SKEWED.format(seconds), *command[command.index("tollway") + 1 :]]


@dataclass
class Pod(Replica):
    world: object
    ops: str
    process: asyncio.subprocess.Process

    async def readiness(self):
        with suppress(aiohttp.ClientError):
            return (await self.world.request("GET", f"{self.ops}/readyz"))[1].get("reason", "ready")
        return "not listening"

    async def says(self, words):
        async def said():
            assert self.process.returncode is None, await self.end()
            return words == await self.readiness()

        await until(said, f"{self.name} to say {words}")
        return self

    async def end(self):
        """Its exit status, and what it wrote to standard error."""
        _, errors = await asyncio.wait_for(self.process.communicate(), PATIENCE_SECONDS)
        return self.process.returncode, errors.decode()


@asynccontextmanager
async def pod(world, service, changes=None, *, skew_seconds=0):
    name, address = f"pod-{next(_numbers)}", world.stack.supervisor.listeners.address
    ops, seller, admin = (address(f"{name}-{port}") for port in ("ops", "seller", "admin"))
    own = {"ops": {"listen": ops}, "gateway": {"listen": seller, "adminListen": admin}}
    command = variant(world, service, name, files.merged(own, changes or {})).command
    if skew_seconds:
        command = skewed(command, skew_seconds)
    with world.stack.supervisor.log(name).open("w") as log:
        process = await asyncio.create_subprocess_exec(
            *command, stdout=log, stderr=asyncio.subprocess.PIPE
        )
    try:
        yield Pod(name, f"http://{seller}", world, f"http://{ops}", process)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def refusal(payment):
    reply = await payment.verify()
    return "" if reply["isValid"] else f"{reply['invalidReason']}: {reply['invalidMessage']}"


async def verified(payment, words=""):
    """Waits for /verify to refuse it with these words, or without any, to pass it.

    The treasuries close quickly here: after an earlier test, or for a moment on a busy machine.
    """
    said = [None]

    async def heard():
        said[0] = await refusal(payment)
        return words in said[0] if words else not said[0]

    await until(heard, lambda: f"{words!r}; it hears {said}")
    return payment


async def accepted(payment):
    async def succeeds():
        reply = await payment.answer()
        assert reply["success"] or reply["errorReason"] == "treasury_unavailable", reply
        return reply["success"]

    await until(succeeds, "the treasury to open")
    return payment
