"""`/settle` runs out of time, with `cancelUnsignedPulls`."""

import asyncio

from tests.support.books import attempts, journaled, open_books, signed
from tests.support.gateways import replicas
from tests.support.processes import frozen
from tests.support.world import BASE, until


async def late_answer(payment):
    """On a busy machine, the database too can be slower than a hasty replica."""

    async def answered():
        status, reply = await payment.seller.api("POST", "/settle", payment.body)
        return status == 200 and reply["errorReason"] != "unexpected_settle_error" and reply

    return await until(answered, "an answer")


async def test_an_unsigned_pull_is_refused_for_good_and_a_signed_one_is_pending(mesh):
    settings = {"gateway": {"settleWaitSeconds": 2, "cancelUnsignedPulls": True}}
    async with replicas(mesh, settings) as [hasty], open_books(mesh) as books:
        with frozen(mesh, "puller"):
            unsigned, taken_up = [await books.accepted(await books.sign(BASE, BASE)) for _ in "ab"]
            for payment, suffix in ((unsigned, ""), (taken_up, "/mpp")):
                await books.hang_up(payment)
                at_another_replica = asyncio.create_task(payment.answer())
                reply = await late_answer(hasty.serving(payment, suffix))
                assert await at_another_replica == reply
                assert (reply["errorReason"], reply["transaction"]) == ("transaction_failed", "")
                assert "no transaction was signed" in reply["errorMessage"]
                assert (await payment.status())["error"] == "PULL_CANCELLED"
                assert not (await payment.verify())["isValid"]
        await mesh.base.submit(taken_up)
        await taken_up.reaches("refunded")

        with mesh.base.dropping():
            slow = await books.accepted(await books.sign(BASE, BASE))
            await signed(slow, "pull")
            reply = await late_answer(hasty.serving(slow))
            hashes = [attempt["tx_hash"] for attempt in await attempts(slow, "pull")]
            assert reply["errorReason"] == "settlement_pending"
            assert reply["transaction"] in hashes
        await slow.reaches("settled")

    assert not await attempts(unsigned, "pull")
    assert (await journaled(unsigned, "cancel"))["sender"] == "the gateway"
