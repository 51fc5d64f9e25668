"""A refund meets a payout that is in the mempool, is not final, or reverts."""

import asyncio

from tests.support.books import all_reach, ask_for_refunds, assert_too_late, open_books, signed
from tests.support.world import ARBITRUM, BASE


def transfer_and_burn(books):
    return asyncio.gather(books.accrued(BASE, BASE), books.accrued(BASE, ARBITRUM))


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
