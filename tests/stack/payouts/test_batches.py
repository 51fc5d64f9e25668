"""Policies on real chains. Here a pull costs 500 and 0.3%, a bridge 2,000 and a transfer 300."""

import asyncio
from datetime import datetime, timedelta

import pytest

from tests.stack.payouts.words import (
    HOLD,
    balance_shows,
    every,
    get,
    pay_each,
    settled,
)
from tests.support.gas import gas_since, heights
from tests.support.processes import stopped
from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR, until

BRIDGE, TRANSFER = 2000, 300


def net(*amounts, scale=1):
    return sum(amount - amount * 30 // 10_000 - 500 * scale for amount in amounts)


async def test_two_hundred_cents_cross_for_little_more_than_their_pulls(batching):
    seller = await batching.seller(ARBITRUM, payout=HOLD | {"threshold": net(10_000) * 200})
    before = await heights(batching, [BASE, ARBITRUM])

    payouts = await settled(await pay_each(seller, BASE, [10_000] * 200))

    spent = await gas_since(batching, before)
    (base_gas, base_count), (mint_gas, _) = spent[BASE], spent[ARBITRUM]
    # Not by transactions: a treasury's one approval may fall into these blocks too.
    chain = batching.chains[ARBITRUM]
    to_seller = [None, None, "0x" + seller.wallet[2:].lower().zfill(64)]
    since = hex(before[ARBITRUM])
    wanted = {"address": chain.network.usdc, "fromBlock": since, "topics": to_seller}
    mints = len({log["transactionHash"] for log in await chain.rpc.call("eth_getLogs", [wanted])})
    print(f"{(base_gas + mint_gas) / 200:.0f} gas a payment")
    assert await seller.balance() == net(10_000) * 200 - BRIDGE
    assert len(payouts) == mints == 1
    assert base_count > 200
    assert base_gas + mint_gas <= 92_000 * 200


async def test_batches_on_solana_and_stellar_carry_their_dust(batching):
    async def sell(source, destination):
        scale, seller_scale = (10 if network == STELLAR else 1 for network in (source, destination))
        bridged = source != destination
        fee, grain = (BRIDGE * scale, scale) if bridged else (TRANSFER * scale, 1)
        seller = await batching.seller(destination, payout=HOLD)
        due = 0
        for amounts in ([100_004, 100_003], [100_009]):
            payments = await pay_each(seller, source, amounts)
            await seller.pay_now()
            assert len(await settled(payments)) == 1

            due += net(*amounts, scale=scale) - fee
            dust = due % grain
            assert await seller.balance() == (due - dust) * seller_scale // scale
            await balance_shows(seller, source, owed=dust, inFlight=0, paid=due - dust)
        second, first = await every(seller, "/payouts")
        assert second["dustIn"] == first["dustOut"] == ("7" if grain > 1 else "0")

    routes = [(STELLAR, BASE), (STELLAR, SOLANA), (STELLAR, STELLAR), (BASE, STELLAR)]
    routes += [(SOLANA, BASE), (SOLANA, STELLAR), (SOLANA, SOLANA), (BASE, SOLANA)]
    await asyncio.gather(*(sell(*route) for route in routes))


async def test_a_threshold_is_met_to_the_unit(batching):
    seller = await batching.seller(BASE, payout=HOLD | {"threshold": net(9000, 9000, 502)})
    payments = await pay_each(seller, BASE, [9000, 9000])
    await balance_shows(seller, BASE, owed=18_000)
    payments += await pay_each(seller, BASE, [502])
    assert len(await settled(payments)) == 1
    assert await seller.balance() == net(9000, 9000, 502) - TRANSFER


async def test_age_makes_a_batch_due(batching):
    seller = await batching.seller(BASE, payout=HOLD | {"maxAgeSeconds": 3})
    await settled(await pay_each(seller, BASE, [9000]))
    assert await waited(seller) >= timedelta(seconds=3)
    assert await seller.balance() == net(9000) - TRANSFER


async def test_the_command_pays_now_and_only_once(batching):
    seller = await batching.seller(BASE, payout=HOLD)
    payments = await pay_each(seller, BASE, [9000, 8000])
    assert (await batching.cli("merchants", "pay-now", seller.id))[0] == 0
    assert len(await settled(payments)) == 1

    later = await pay_each(seller, BASE, [7000])
    await balance_shows(seller, BASE, owed=7000)
    later += await pay_each(seller, BASE, [6000])
    await seller.pay_now()
    assert len(await settled(later)) == 1
    assert await seller.balance() == net(9000, 8000, 7000, 6000) - 2 * TRANSFER


async def test_a_batch_below_its_fee_waits_and_is_then_paid_by_the_operator(batching):
    seller = await batching.seller(ARBITRUM, payout=HOLD | {"threshold": 1})
    await settled(await pay_each(seller, BASE, [1000]))
    assert await waited(seller) >= timedelta(seconds=8)
    assert await seller.balance() == net(1000)


async def test_payments_below_the_routes_fee_are_accepted_for_a_batch_alone(batching):
    immediate, seller = (
        await batching.seller(ARBITRUM),
        await batching.seller(ARBITRUM, payout=HOLD),
    )
    for who, amount in ((immediate, 1000), (seller, 501)):
        reply = await (await batching.sign(who, BASE, amount)).settle()
        assert reply["errorReason"] == "amount_below_fees"
    payments = await pay_each(seller, BASE, [1000] * 5)
    await seller.pay_now()
    await settled(payments)
    assert await seller.balance() == 5 * net(1000) - BRIDGE


async def test_a_batch_above_the_burn_limit_is_split(batching):
    seller = await batching.seller(BASE, payout=HOLD)
    payments = await pay_each(seller, ARBITRUM, [400_000] * 5)
    await seller.pay_now()
    assert len(await settled(payments)) == 3
    assert max(int(payout["amount"]) for payout in await every(seller, "/payouts")) <= 1_000_000
    assert await seller.balance() == 5 * net(400_000) - 3 * BRIDGE


async def test_ending_a_policy_pays_what_it_held_as_one(batching):
    seller = await batching.seller(BASE, payout=HOLD)
    held = await pay_each(seller, BASE, [9000] * 3)
    await balance_shows(seller, BASE, owed=27_000)
    await batching.admin("PATCH", f"/merchants/{seller.id}", {"payout": None})
    assert len(await settled(held)) == 1
    assert await seller.balance() == 3 * net(9000) - TRANSFER


async def waited(seller):
    """From its one payment's acceptance to its payout."""
    [payout], [payment] = await every(seller, "/payouts"), await every(seller, "/settlements")
    made, accepted = (datetime.fromisoformat(item["createdAt"]) for item in (payout, payment))
    return made - accepted


async def test_a_refund_or_a_new_wallet_voids_a_payout_and_the_others_are_still_paid(batching):
    policy = HOLD | {"threshold": 3 * net(9000)}
    refunding, moving = [await batching.seller(ARBITRUM, payout=policy) for _ in range(2)]
    new_wallet = await batching.chains[BASE].new_wallet()

    async def voided():
        return all([await every(s, "/payouts?status=voided") for s in (refunding, moving)])

    async with stopped(batching, "burner-0"):
        returned, *kept = await pay_each(refunding, BASE, [9000] * 3)
        moved = await pay_each(moving, BASE, [9000] * 3)
        first = (await returned.reaches("burning"))["payoutId"]
        await moved[0].reaches("burning")
        payer_had = await batching.chains[BASE].balance(returned.payer)

        assert (await refunding.api("POST", f"/settlements/{returned.id}/refund"))[0] == 202
        change = {"network": BASE, "wallet": new_wallet}
        assert (await batching.admin("PATCH", f"/merchants/{moving.id}", change))[0] == 200
        await until(voided)

    await returned.reaches("refunded")
    assert first not in await settled(kept + moved)
    assert await batching.chains[BASE].balance(returned.payer) == payer_had + 9000
    assert await refunding.balance() == 2 * net(9000) - BRIDGE
    assert await moving.balance() == 0
    assert await batching.chains[BASE].balance(new_wallet) == 3 * net(9000) - TRANSFER
    assert len((await get(refunding, f"/payouts/{first}/members"))["items"]) == 3
    await balance_shows(refunding, BASE, owed=0, inFlight=0, refunded=9000)
    assert (await refunding.api("POST", f"/settlements/{kept[0].id}/refund"))[0] == 409


@pytest.mark.parametrize(
    ("change", "field"),
    [
        *(({"threshold": bad}, "threshold") for bad in ("0", -1, "1.5", "ten", 10**17, None)),
        *(({"maxAgeSeconds": bad}, "maxAgeSeconds") for bad in (0, -5, 10**9, "soon", None)),
    ],
)
async def test_an_impossible_policy_is_refused_by_field(batching, change, field):
    seller = await batching.seller(BASE)
    status, problem = await batching.admin(
        "PATCH", f"/merchants/{seller.id}", {"payout": HOLD | change}
    )
    assert status == 400
    assert field in problem["message"]
