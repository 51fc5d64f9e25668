"""Dumps and restores a stack's database with PostgreSQL's own tools."""

import asyncio
import os

from tests.support.world import SOLANA, until
from tollway.devnet import programs
from tollway.devnet.evm.calls import call


async def postgres_tool(world, name, *arguments):
    found = programs.postgres()
    process = await asyncio.create_subprocess_exec(
        *(found.bin / name, f"--dbname={world.stack.database}", *arguments),
        env=os.environ | found.env,
        stderr=asyncio.subprocess.PIPE,
    )
    _, errors = await process.communicate()
    assert not process.returncode or b"deadlock" in errors, errors.decode()
    return not process.returncode


async def dump(world, file):
    assert await postgres_tool(world, "pg_dump", "--format=custom", f"--file={file}")


async def restore(world, file):
    await until(lambda: postgres_tool(world, "pg_restore", "--clean", "--single-transaction", file))
    # As in a dump that is hours old, every step is overdue.
    await world.sql("UPDATE payouts SET due_at = now() WHERE due_at IS NOT NULL")


async def histories_read(world):
    """Until every burner has waited out what may be in flight, and caught up."""

    async def read():
        sql = "SELECT network FROM treasuries WHERE cleared_epoch <> database_epoch()"
        waiting = {row["network"] for row in await world.sql(sql)}
        if SOLANA in waiting:
            await world.chains[SOLANA].rpc.call("skipAhead", [10])
        return not waiting

    await until(read, "the burners to read their treasuries' history")


async def approvals_landed(world):
    """Until each EVM treasury has sent its one approval, so that it lands inside no test.

    A burner tries at its start, which may be before the treasury is open, and then every minute.
    """

    async def landed():
        query = "SELECT FROM attempts WHERE effect_key LIKE '%:approve:%' AND ending = 'landed'"
        return len(await world.sql(query)) == treasuries

    treasuries = sum(1 + len(chain.genesis.spare_treasuries) for chain in world.chains.values())
    await histories_read(world)
    await world.stack.kill("burner-0")
    await world.stack.start("burner-0")
    await until(landed, "each treasury's approval")


async def send_forgotten_bump(chain, nonce, wallet, amount, **fees):
    """The first treasury's payout at `nonce`, under a hash that the journal does not have."""
    treasury = chain.genesis.treasury
    transfer = call(chain.network.usdc, "transfer(address,uint256)", wallet, amount)
    bump = transfer | {"from": treasury, "nonce": hex(nonce)} | fees
    await chain.rpc.call("anvil_impersonateAccount", [treasury])
    return await chain.rpc.call("eth_sendTransaction", [bump])
