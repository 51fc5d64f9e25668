"""Someone else spends a Permit2 nonce while our own pull waits for a block."""

import asyncio

from tests.stack.settling.test_permit2 import MOST, buyer, spent
from tests.support.gateways import signed, slow_chain
from tests.support.permit2 import sign
from tests.support.world import BASE, until
from tollway.devnet.evm import calls, permit2


async def test_a_strangers_pull_counts_and_an_invalidated_nonce_ends_the_payment(edge):
    rpc, key = edge.chains[BASE].rpc, await buyer(edge)
    sellers = [await edge.seller(BASE) for _ in range(2)]
    taken, dead = [
        await sign(seller, key, MOST, scheme="exact", nonce=nonce)
        for nonce, seller in enumerate(sellers)
    ]

    with slow_chain(edge):
        answers = asyncio.gather(taken.answer(), dead.answer())
        for seller in sellers:
            await signed(edge, seller)
        call = permit2.settle_call(taken.body["paymentPayload"]["payload"])
        receipt = await calls.send_as_stranger(rpc, call)
        for nonce in (0, 1):
            await permit2.invalidate_nonce(rpc, key, nonce)
    won, lost = await answers

    assert (won["success"], won["transaction"]) == (True, receipt["transactionHash"])
    assert not lost["success"]
    await taken.reaches("settled")
    await dead.reaches("PULL_FAILED")
    query = "SELECT FROM settlements WHERE id = $1 AND due_at IS NULL"
    await until(lambda: edge.sql(query, dead.id), "its watch to end")
    assert await spent(taken) == MOST
    assert [await seller.balance() for seller in sellers] == [await taken.quote(), 0]
