"""What the refund forms do, against what their pages said."""

import asyncio

import asyncpg

from tests.ecosystem.console.client import Client, fields_in, text_of
from tests.ecosystem.console.test_payment import bought, returned
from tests.stack.payouts.words import HOLD
from tests.support.refunds import Refund, refund
from tests.support.world import BASE, until


async def test_a_form_refunds_only_a_payment_that_has_no_more_refunds_than_it_showed(live):
    seller, client = await live.seller(BASE, payout=HOLD), await Client(live).sign_in("on-call")
    payment = await bought(live, seller)
    path = f"/settlements/{payment.id}/refunds"

    async def send(html, amount):
        return await client.post(path, **fields_in(html) | {"amount": amount})

    tabs = [await client.html(path) for _ in range(4)]
    replies = await asyncio.gather(*(send(tab, "0.02") for tab in tabs))
    assert sorted(reply.status for reply in replies) == [303, 409, 409, 409]

    tab = await client.html(path)
    await refund(payment, 1_000)
    refused = await send(tab, "0.03")
    assert refused.status == 409
    again = await refused.text()
    assert "Its refunds have changed since this form was opened" in text_of(again)
    assert "with refunds of 0.021 USDC" in text_of(again)
    assert (await send(again, "0.03")).status == 303

    made = (await live.admin("GET", path))[1]["items"]
    await asyncio.gather(*(Refund(payment, each["refundId"]).reaches("refunded") for each in made))
    assert await returned(payment) == 51_000


async def test_a_second_click_that_is_refused_says_what_the_first_did(live):
    seller, client = await live.seller(BASE, payout=HOLD), await Client(live).sign_in("on-call")
    path = f"/settlements/{(await bought(live, seller)).id}/refunds"
    form = fields_in(await client.html(path))
    assert (await client.post(path, **form | {"amount": "0.06"})).status == 303

    async def says_so():
        edited = await client.post(path, **form | {"amount": "0.06x"})
        return edited.status == 400 and "A refund of 0.06 USDC" in await edited.text()

    # The database goes away just as the notice is to be marked as read.
    blocker = await asyncpg.connect(live.stack.database)
    await blocker.execute("BEGIN; SELECT FROM console_submissions WHERE unread FOR UPDATE")
    click = asyncio.create_task(says_so())
    cut = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE $1 = ANY(pg_blocking_pids(pid))"""
    await until(lambda: live.sql(cut, blocker.get_server_pid()), "the page to wait for the lock")
    await blocker.close()
    assert await click
    assert await says_so()
    assert "A refund of 0.06 USDC" not in await client.html(path)


async def test_a_whole_refund_passes_the_denial_of_its_sellers_wallet_as_its_form_says(live):
    seller, client = await live.seller(BASE, payout=HOLD), await Client(live).sign_in("on-call")
    payment = await (await bought(live, seller)).accrues()
    await live.admin("PUT", f"/denied/{seller.wallet}", {"reason": "a sanctions hit"})
    try:
        assert "Its hold does not stop this refund" in await client.text(f"/refund/{payment.id}")
        await client.post(f"/refund/{payment.id}")
        await payment.reaches("refunded")
    finally:
        await live.admin("DELETE", f"/denied/{seller.wallet}")
    assert await returned(payment) == payment.amount
