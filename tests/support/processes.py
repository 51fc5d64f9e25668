"""Freezes and stops services, and runs more of them with settings of their own."""

import asyncio
import os
import signal
from contextlib import asynccontextmanager, contextmanager

import tomli_w

from tollway.devnet import files
from tollway.devnet.supervisor import Program


def freeze(world, *names):
    for name in names:
        os.kill(world.stack.supervisor.pid(name), signal.SIGSTOP)


def thaw(world, *names):
    for name in names:
        if pid := world.stack.supervisor.pid(name):
            os.kill(pid, signal.SIGCONT)


@contextmanager
def frozen(world, *services):
    """Every replica of each."""
    names = [name for service in services for name in world.stack.replicas(service)]
    freeze(world, *names)
    try:
        yield
    finally:
        thaw(world, *names)


@asynccontextmanager
async def stopped(world, name):
    await world.stack.stop(name)
    try:
        yield
    finally:
        await world.stack.start(name)


@asynccontextmanager
async def killed(world, *services):
    """The first replica of each, with no time to drain."""
    await asyncio.gather(*(world.stack.kill(f"{name}-0", hold=True) for name in services))
    yield
    await asyncio.gather(*(world.stack.start(f"{name}-0") for name in services))


def variant(world, service, name, changes):
    """The service as a program whose configuration differs from the stack's."""
    stack = world.stack
    config = tomli_w.dumps(files.merged(stack.config, changes))
    path = files.write_private(stack.dir / f"{name}.toml", config)
    return Program(name=name, command=[*stack.command("run", service)[:-1], str(path)])
