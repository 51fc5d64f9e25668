"""Tollway and the x402 SDKs' facilitators, each with one gas key, on one anvil."""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import mkdtemp

from aiohttp import web

from benchmarks.measuring import BATCHING
from benchmarks.sagas import PROGRAMS
from tests.ecosystem.sdks.market import HOSTS
from tests.ecosystem.sdks.node import beside_node_modules
from tests.support.world import ARBITRUM, BASE, open_world
from tollway.devnet.servers import answers
from tollway.devnet.supervisor import Program

# The options of each. viem can gather JSON-RPC calls into batches, as Tollway does.
SDKS = {"Python": [], "TypeScript": [], "TypeScript, batching": ["--batch"]}


def keep_one_gas_key(config, folder):
    """Edits the configuration, and leaves the other key to the SDKs."""
    table = config["networks"][BASE]
    table["gasAddresses"] = table["gasAddresses"][:1]
    keys = folder / "first-gas-key"
    with open(table["gasKeys"].removeprefix("file:")) as all_keys:
        keys.write_text(all_keys.read().replace(",", " ").split()[0])
    table["gasKeys"] = f"file:{keys}"


@asynccontextmanager
async def one_key_world(folder, env=None):
    def first_key_only(config):
        keep_one_gas_key(config, folder)
        return {}

    stack = {"networks": (BASE, ARBITRUM), "block_seconds": 1, "env": env or {}}
    async with open_world(folder, settings=first_key_only, **stack) as world:
        yield world, await world.seller(ARBITRUM, payout=BATCHING)


@asynccontextmanager
async def reference(world, sdk="Python"):
    """Gives a seller that uses it, and is paid directly."""
    chain, supervisor = world.chains[BASE], world.stack.supervisor
    port = supervisor.listeners.port("reference")
    program = await asyncio.to_thread(_program, sdk, world.stack.dir)
    command = [*program, BASE, chain.url, str(port), *SDKS[sdk]]
    env = {"GAS_KEY": chain.genesis.gas_keys[1]}
    supervisor.add(Program(name="reference", command=command, env=env))
    url = f"http://127.0.0.1:{port}"
    await supervisor.until("reference", lambda: answers(world.http, f"{url}/supported"))
    seller = await world.seller(BASE)
    seller.url, seller.pay_to = url, {BASE: seller.wallet}
    try:
        yield seller
    finally:
        await supervisor.stop("reference")


def _program(sdk, folder):
    if sdk == "Python":
        return sys.executable, str(PROGRAMS / "x402_facilitator.py")
    scripts = (PROGRAMS / "x402_facilitator.mjs", HOSTS / "loopback.mjs")
    return "node", beside_node_modules(HOSTS / "node", scripts, Path(mkdtemp(dir=folder)))[0]


@asynccontextmanager
async def span_sink():
    """A collector that takes spans and drops them. Gives the environment, and the bytes so far."""
    received = []

    async def take(request):
        received.append(len(await request.content.read()))
        return web.Response()

    runner = web.ServerRunner(web.Server(take))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": url}, received
    finally:
        await runner.cleanup()
