"""Who takes processes down during the storm, and when."""

import asyncio
import shutil
from collections import Counter
from contextlib import asynccontextmanager, nullcontext

from tests.support.world import SOLANA, holds, until

# A payment is not pulled while one of these is away.
INTAKE_SERVICES = ("gateway", "coordinator", "puller")
SERVERS = ("nats", "postgres")
DELAYED_PULLS = """SELECT FROM settlements s
                   WHERE network = $1 AND state IN ('new', 'pulling')
                     AND created_at < now() - interval '3 seconds'
                     AND NOT EXISTS (SELECT FROM attempts WHERE effect_key = s.id || ':pull')"""


def service_of(name):
    return name.rstrip("-0123456789")


class Killer:
    """Kills at once, even the last replica of a service."""

    def __init__(self, world, random):
        self.kills = Counter()
        self.spared = set()
        self._world = world
        self._stack = world.stack
        self._random = random
        self._due = []

    async def kill_one(self):
        # Everything dies once before anything dies twice.
        if not self._due:
            self._due = [*SERVERS, *self._stack.ops]
            self._random.shuffle(self._due)
        if (name := self._due.pop()) not in self.spared:
            await self.kill(name)

    async def kill(self, name):
        async with self._turn_of(name):
            await holds(lambda: self._stack.supervisor.pid(name), f"{name} to be restarted")
            await self._stack.kill(name)
        self.kills[service_of(name)] += 1

    async def delete_the_streams(self):
        async with self._turn_of("nats"):
            await self._stack.kill("nats", hold=True)
            shutil.rmtree(self._stack.dir / "nats")
            await self._stack.start("nats")

    async def deploy(self):
        await self._stack.restart(turn_of=self._turn_of)

    def _turn_of(self, name):
        return nullcontext()


class PacedKiller(Killer):
    """Kills as much, but never keeps a payment from its pull for as long as the payment lasts.

    One on Solana lasts 30 s, and must be refused after that. A busy machine can take as long to
    start a process, and a lost command takes 20 s to be issued again.
    """

    def __init__(self, world, random):
        super().__init__(world, random)
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def _turn_of(self, name):
        service = service_of(name)
        if service not in (*INTAKE_SERVICES, *SERVERS):
            yield
            return
        others = set(self._stack.replicas(service)) - {name} if service in INTAKE_SERVICES else ()
        async with self._turn:
            for other in others:
                await self._stack.supervisor.until_ready(other)
            await until(self._no_pull_is_delayed, "the delayed pulls to be signed")
            yield

    async def _no_pull_is_delayed(self):
        return await self._world.sql_or_none(DELAYED_PULLS, SOLANA) == []
