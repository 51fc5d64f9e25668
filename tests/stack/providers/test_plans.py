"""All services share one plan on each chain. Judged by the wallets."""

import asyncio

import pytest

from tests.support.metered import FREE_PLAN, UNBATCHED_PLAN
from tests.support.world import BASE, SOLANA, STELLAR, open_world, until

PAYMENTS = 30
# From each family to the next, so that every chain has pulls, burns and mints.
ROUTES = {BASE: SOLANA, SOLANA: STELLAR, STELLAR: BASE}
PATIENCE_SECONDS = 400


async def buyers_hold(world, network):
    chain = world.chains[network]
    wallets = map(chain.local.address_of, chain.genesis.buyer_keys)
    return sum([await chain.balance(wallet) for wallet in wallets])


async def present(payment):
    """As a stock seller does: once, and again only while it is pending."""
    status, reply = await payment.seller.api("POST", "/settle", payment.body)
    if status == 200 and reply.get("errorReason") == "settlement_pending":
        reply = await payment.answer()
    return reply


async def pay_at_once(world, source, destination):
    sellers = [await world.seller(source), await world.seller(destination)]
    before = await buyers_hold(world, source)
    payments = [await world.sign(sellers[n % 2], source) for n in range(PAYMENTS)]

    replies = await asyncio.gather(*map(present, payments))

    paid = [p for p, reply in zip(payments, replies, strict=True) if reply.get("success")]
    refusals = [reply for reply in replies if not reply.get("success")]
    print(source, len(paid), "paid; refused:", refusals)
    assert len(paid) >= PAYMENTS // 2, refusals
    for seller in sellers:
        due = sum([await payment.quote() for payment in paid if payment.seller is seller])

        async def is_paid(seller=seller, due=due):
            return await seller.balance() >= due

        await until(is_paid, f"the payouts from {source}", PATIENCE_SECONDS)
        assert await seller.balance() == due
    return before - sum(payment.amount for payment in paid)


@pytest.mark.parametrize("plan", [FREE_PLAN, UNBATCHED_PLAN], ids=["metered", "no batches"])
async def test_thirty_payments_at_once_are_paid_or_never_pulled(tmp_path, plan):
    async with open_world(tmp_path, networks=list(ROUTES), plan=plan, settings={}) as world:
        left = await asyncio.gather(*(pay_at_once(world, *route) for route in ROUTES.items()))

        async def is_quiet():
            return not await world.sql("SELECT FROM payouts WHERE state <> 'settled'")

        await until(is_quiet, "the last payouts", PATIENCE_SECONDS)
        status, report = await world.cli("audit", "--json")
        assert status == 0, report
        assert [await buyers_hold(world, network) for network in ROUTES] == left
        for network, provider in world.proxies.items():
            assert provider.refused.total(), f"{network} never met a limit"
