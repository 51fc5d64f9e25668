"""From /settle to the seller's money on another chain, with advances and fast transfers."""

import time
from statistics import median

from benchmarks.targets.markets import (
    NETWORKS,
    finalize_at_once,
    finalize_late,
    mainnet_market,
    on_each_network,
)
from benchmarks.targets.run import Target, expect
from tests.support.wallets import send_usdc
from tests.support.world import BASE, until

SECONDS = Target("`/settle` to the seller's money, with advances and fast transfers", "{} s", 60)
TARGETS = (SECONDS,)

# Circle's own figure for Base.
ATTESTATION_SECONDS = 8
AMOUNT, LIMIT = 10**6, 100 * 10**6
SETTINGS = on_each_network(
    advanceLimit=LIMIT, fastTransfers=True, fastAttestationSeconds=ATTESTATION_SECONDS
)


async def measure(run):
    async with mainnet_market(run.folder / "sooner", SETTINGS, payout=None) as market:
        world = market.world
        finalize_at_once(world)
        await _put_in_own_money(world)
        # The first burn comes with an approval.
        await _seconds_to_pay(market)
        await finalize_late(world)
        final = [await world.proxies[network].head() for network in NETWORKS]
        seconds = [await _seconds_to_pay(market) for _ in run.rounds(3)]
        tags = [await world.proxies[network].tag.height() for network in NETWORKS]
    expect(
        all(tag <= last for tag, last in zip(tags, final, strict=True)), "a payment became final"
    )
    run.record(SECONDS, median(seconds), f"{min(seconds):.1f} to {max(seconds):.1f}")


async def _put_in_own_money(world):
    chain = world.chains[BASE]
    sent = await send_usdc(chain, chain.genesis.buyer_keys[-1], chain.genesis.treasury, LIMIT)

    async def assigned():
        await world.cli("audit")
        return (await world.cli("deposits", "assign", sent, "--operator"))[0] == 0

    await until(assigned, "the operator's deposit")


async def _seconds_to_pay(market):
    seller = market.seller
    held, payment = await seller.balance(), await market.world.sign(seller, BASE, AMOUNT)
    chain = market.world.chains[BASE]
    funds, began = await chain.balance(payment.payer), time.perf_counter()
    await payment.succeeds()

    async def received():
        return await seller.balance() - held

    amount = await until(received, "the seller's money")
    seconds = time.perf_counter() - began
    expect(0.99 * AMOUNT < amount < AMOUNT, f"the seller got {amount} of {AMOUNT}")
    expect(funds - await chain.balance(payment.payer) == AMOUNT, "the buyer did not pay")
    return seconds
