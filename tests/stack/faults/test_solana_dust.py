"""Dust, a reward and a restart of the database, behind a plan that refuses member by member."""

import asyncio

from solders.pubkey import Pubkey
from solders.system_program import transfer

from tests.support.metered import Plan
from tests.support.world import SOLANA, open_world, until
from tollway.devnet.solana.faucet import FAUCET, mint_to
from tollway.devnet.solana.local import by_faucet

FENCE_HAS_BEGUN = "SELECT FROM attempts WHERE effect_key LIKE '%fence:%:0' AND ending = 'landed'"


async def test_sellers_are_still_paid_and_the_audit_passes(tmp_path):
    async with open_world(tmp_path, networks=[SOLANA], plan=Plan(calls_per_second=50)) as world:
        chain, seller = world.chains[SOLANA], await world.seller(SOLANA)
        usdc, treasury = map(Pubkey.from_string, (chain.network.usdc, chain.network.treasury))
        lamport = transfer({"from_pubkey": FAUCET.pubkey(), "to_pubkey": treasury, "lamports": 1})
        dust = [lamport, mint_to(usdc, treasury, 1)]
        await asyncio.gather(*(by_faucet(chain.rpc, dust) for _ in range(120)))
        await chain.rpc.call("payReward", [str(treasury), 1])
        await world.stack.stop("postgres")
        await world.stack.start("postgres")

        payment = await world.pay(seller, SOLANA, 250_000)
        # The fence's second transaction would wait half a minute for the first's blockhash.
        await until(lambda: world.sql(FENCE_HAS_BEGUN), "the fence's first transaction")
        await chain.rpc.call("skipAhead", [151])
        await payment.reaches("settled")

        assert await seller.balance() == 249_200
        status, report = await world.cli("audit", "--json")
        assert status == 0, report
        assert world.proxies[SOLANA].refused["rate"]
