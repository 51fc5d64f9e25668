"""A refund sent at any moment of a payout ends with exactly one of the two on chain."""

import asyncio

from tests.stack.faults.families.chains import (
    NEXT,
    down,
    hasten_expiry,
    is_last_question,
    keeping_sends,
    on_each_family,
    where_transactions_expire,
)
from tests.support.books import all_reach, ask_for_refunds, assert_too_late, open_books, signed
from tests.support.world import holds, until
from tollway.store.attempts import decode_attempt

STEPS = ("transfer", "burn")
RACES = 20


def transfer_and_burn(books, network):
    return asyncio.gather(books.accrued(network, network), books.accrued(network, NEXT[network]))


async def release_into(kept, books, payments):
    """Returns once the broadcast of each payout is kept."""
    await books.release(*payments)
    rows = await asyncio.gather(*map(signed, payments, STEPS))
    raws = [decode_attempt(row["body"]).signed.raw for row in rows]
    await holds(lambda: all(raw in kept for raw in raws), "a broadcast of each payout")


async def has_been_looked_for(payment):
    status = await payment.status()
    return "not in a block" in status.get("reason", "") or status["status"] != "transferring"


@on_each_family
async def test_a_refund_beats_a_payout_that_the_burner_is_about_to_sign(families, network):
    signing, refunded = [], asyncio.Event()

    async def hold_the_signer(call, forward):
        reply = await forward(call)
        if is_last_question(call):
            signing.append(call)
            await refunded.wait()
        return reply

    async with open_books(families) as books:
        payments = await transfer_and_burn(books, network)
        try:
            with families.proxies[network].using(hold_the_signer):
                await books.release(*payments)
                await holds(lambda: signing, "a burner that is about to sign")
                await ask_for_refunds(payments)
                await all_reach(payments, "refunding", "REFUND_PENDING")
        finally:
            refunded.set()
        await all_reach(payments, "refunded")


@on_each_family
async def test_a_refund_is_refused_when_a_payout_lands_while_the_node_is_away(families, network):
    proxy = families.proxies[network]
    async with open_books(families) as books:
        payments = await transfer_and_burn(books, network)
        with keeping_sends(proxy) as kept:
            await release_into(kept, books, payments)
            with down(proxy):
                await ask_for_refunds(payments)
                await kept.deliver()
                # Attempts that run out prove nothing about the signed bytes.
                await all_reach(payments, "TRANSFER_PENDING", "BURN_PENDING", "REFUND_PENDING")
    await assert_too_late(payments)


@where_transactions_expire
async def test_a_held_refund_goes_ahead_only_once_the_payout_has_expired(families, network):
    async with open_books(families) as books:
        payments = await transfer_and_burn(books, network)
        with keeping_sends(families.proxies[network]) as kept:
            await release_into(kept, books, payments)
            await ask_for_refunds(payments)
            # By now the node has said many times that it knows neither transaction.
            await until(lambda: has_been_looked_for(payments[0]), "a look for the transfer")
            # A refund that did not wait must meet a payout that can still land.
            if (await payments[0].status())["status"] == "transferring":
                await hasten_expiry(families, network)
            await all_reach(payments, "refunding", "REFUND_PENDING")
            await kept.deliver()
        await all_reach(payments, "refunded")


@on_each_family
async def test_refunds_that_race_their_payouts_never_pay_both(families, network):
    async def race(number, payment):
        await families.admin("POST", f"/merchants/{payment.seller.id}/payouts")
        await asyncio.sleep(number * 0.06)
        assert (await payment.signal("refund"))[0] in (202, 409)

    async with open_books(families) as books:
        await asyncio.gather(*(transfer_and_burn(books, network) for _ in range(RACES // 2)))
        await asyncio.gather(*map(race, range(RACES), books.payments))
