"""A refund sent at any moment of a payout ends with exactly one of the two on chain."""

import asyncio

from tests.faults.books import all_reach, attempts, holds, journaled, open_books, signed
from tests.support.world import ARBITRUM, BASE


def transfer_and_burn(books):
    return asyncio.gather(books.accrued(BASE, BASE), books.accrued(BASE, ARBITRUM))


async def ask_for_refunds(payments):
    for payment in payments:
        assert (await payment.signal("refund"))[0] == 202


async def assert_too_late(payments):
    await all_reach(payments, "settled")
    for payment in payments:
        assert "already left" in (await journaled(payment, "refund_refused"))["detail"]
        assert not await attempts(payment, "refund")


async def test_a_refund_beats_a_payout_that_the_burner_is_about_to_sign(mesh):
    signing, refunded = [], asyncio.Event()

    async def hold_the_signer(call, forward):
        reply = await forward(call)
        if call["method"] == "eth_getTransactionCount" and call["params"][1] == "pending":
            signing.append(call)
            await refunded.wait()
        return reply

    async with open_books(mesh) as books:
        payments = await transfer_and_burn(books)
        with mesh.base.proxy.using(hold_the_signer):
            await books.release(*payments)
            await holds(lambda: signing, "a burner that is about to sign")
            await ask_for_refunds(payments)
            await all_reach(payments, "refunding", "REFUND_PENDING")
            refunded.set()
        await all_reach(payments, "refunded")


async def test_a_refund_waits_for_a_signed_payout_and_is_refused_when_it_lands(mesh):
    base = mesh.base
    async with open_books(mesh) as books:
        mined, pooled, unsent = await asyncio.gather(*(transfer_and_burn(books) for _ in range(3)))
        async with base.halted():
            await books.release(*mined)
            await asyncio.gather(*map(base.pooled, mined, ("transfer", "burn")))
            await base.mine()
            await books.release(*pooled)
            await asyncio.gather(*map(base.pooled, pooled, ("transfer", "burn")))
            with base.dropping():
                await books.release(*unsent)
                await asyncio.gather(*map(signed, unsent, ("transfer", "burn")))
                await ask_for_refunds([*mined, *pooled, *unsent])
                # By now the coordinator has considered the refunds many times.
                await unsent[0].reaches("TRANSFER_PENDING")
        await assert_too_late([*mined, *pooled, *unsent])


async def test_a_held_refund_goes_ahead_once_the_payout_has_died(mesh):
    base = mesh.base
    async with open_books(mesh) as books:
        payments = await transfer_and_burn(books)
        with base.dropping():
            await books.release(*payments)
            firsts = await asyncio.gather(*map(signed, payments, ("transfer", "burn")))
            await ask_for_refunds(payments)
            await base.usdc("pause()")
        try:
            await all_reach(payments, "REFUND_PENDING")
        finally:
            await base.usdc("unpause()")
        await all_reach(payments, "refunded")

    for first in firsts:
        receipt = await base.rpc.call("eth_getTransactionReceipt", [first["tx_hash"]])
        assert receipt["status"] == "0x0"


async def test_refunds_that_race_their_payouts_never_pay_both(mesh):
    async def race(number):
        payment = await books.accrued(BASE, (BASE, ARBITRUM)[number % 2])
        await mesh.admin("POST", f"/merchants/{payment.seller.id}/payouts")
        await asyncio.sleep(number * 0.06)
        assert (await payment.signal("refund"))[0] in (202, 409)

    async with open_books(mesh) as books:
        await asyncio.gather(*map(race, range(20)))
