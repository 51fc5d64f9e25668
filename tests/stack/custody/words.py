"""Stories run on all families at once, since they mostly wait."""

import asyncio

from tests.stack.audit import operating
from tests.support.journaling import journaled_command
from tests.support.wallets import send_usdc
from tests.support.world import until

_output = asyncio.Lock()


async def on_each_family(world, story):
    async with asyncio.TaskGroup() as stories:
        for network in world.chains:
            stories.create_task(story(world, network))


async def tollway(world, *words):
    async with _output:
        return await operating.tollway(world, *words)


async def done(world, *words):
    status, reply = await tollway(world, *words, "--json")
    assert status == 0, reply
    return reply


async def journaled(world, command, *words):
    async with _output:
        return await journaled_command(world, command, *words)


async def refusal(world, *words):
    status, message = await tollway(world, *words)
    assert status == 1, message
    return message


async def listed(world, network, tx_hash, status="open"):
    """Waits until the transaction's deposit is listed with the status, and gives it."""

    async def found():
        page = await done(world, "deposits", "list", "--all", "--network", network)
        return [d for d in page["items"] if (d["txHash"], d["status"]) == (tx_hash, status)]

    return (await until(found, f"a deposit that is {status} on {network}"))[0]


async def deposit(world, network, key, amount):
    """Sends USDC to the current treasury, and gives the deposit once it is listed."""
    treasury = (await world.seller(network)).pay_to[network]
    return await listed(
        world, network, await send_usdc(world.chains[network], key, treasury, amount)
    )
