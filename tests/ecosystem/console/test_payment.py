"""The pages of one payment, payout or refund, and their forms."""

import asyncio
import json
from contextlib import suppress

from playwright.async_api import expect

from tests.ecosystem.console.browsing import (
    AS_TEXT,
    ESCAPE,
    MARKUP,
    check,
    confirm,
    follow,
    notice,
    reach,
    sign_in,
    submit,
    type_into,
)
from tests.ecosystem.console.client import Client, text_of
from tests.ecosystem.console.seeding import settlement_id
from tests.stack.payouts.words import HOLD
from tests.stack.safeguards.acts import blacklisted, new_buyer
from tests.support.journaling import journaled
from tests.support.processes import frozen
from tests.support.refunds import Refund, refund
from tests.support.rpc_proxy import error
from tests.support.world import ARBITRUM, BASE, until

RECEIVE_MESSAGE = "0x57ecfd28"
AMOUNT = 100_000


async def mints_are_paused(call, forward):
    if RECEIVE_MESSAGE in json.dumps(call):
        return error("execution reverted: Pausable: paused", code=3)
    return await forward(call)


def status(page):
    return page.locator("h1 .badge").first


def story(page):
    return page.get_by_role("region", name="What is happening")


async def bought(world, seller, **terms):
    """By a buyer that has nothing else, so that its balance is what came back."""
    return await world.pay(seller, BASE, AMOUNT, key=await new_buyer(world, BASE, AMOUNT), **terms)


async def returned(payment):
    return await payment.world.chains[BASE].balance(payment.payer)


async def fails(world, merchant_id):
    """Spends the attempts of the merchant's open transfer, and gives its id once it has failed."""
    spend = "UPDATE payouts SET attempt = 10 WHERE merchant_id = $1 AND state = 'transferring'"
    find = "SELECT id FROM payouts WHERE merchant_id = $1 AND state = 'transfer_pending'"

    async def failed():
        await world.sql(spend, merchant_id)
        return await world.sql(find, merchant_id)

    return (await until(failed, "a failed transfer"))[0]["id"]


async def click_twice(page, name):
    """The first click acts, but its reply is still on its way when the second comes."""
    has_acted = asyncio.Event()

    async def slow_link(route):
        if route.request.method != "POST" or has_acted.is_set():
            await route.continue_()
        else:
            assert (await route.fetch(max_redirects=0)).status == 303
            has_acted.set()

    await page.route(page.url, slow_link)
    await reach(page.get_by_role("button", name=name))
    async with page.expect_event("load"):
        await page.keyboard.press("Enter")
        await asyncio.wait_for(has_acted.wait(), 120)
        await page.keyboard.press("Enter")
    await page.unroute_all(behavior="ignoreErrors")


async def test_a_failed_mint_explains_itself_and_settles_on_a_retry(live, desktop):
    page, requests, complaints = desktop, [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
    seller = await live.seller(ARBITRUM, name="Tide Tables")
    with live.proxies[ARBITRUM].using(mints_are_paused):
        payment = await live.pay(seller, BASE, 12_500_000)
        failed = await payment.reaches("MINT_PENDING")

    await sign_in(page, live, f"/settlements/{payment.id}")
    await expect(story(page)).to_contain_text("burned on Base Sepolia, and not yet minted")
    await expect(page.locator(".timeline")).to_contain_text("paused")
    await expect(page.locator(".sums")).to_contain_text("The seller gets (expected)")
    burn = await page.get_by_role("link", name=failed["burnTxHash"]).get_attribute("href")
    assert burn == f"https://sepolia.basescan.org/tx/{failed['burnTxHash']}"
    trace_id = (await live.admin("GET", f"/settlements/{payment.id}"))[1]["traceId"]
    assert (await page.get_by_role("link", name=trace_id).get_attribute("href")).endswith(trace_id)
    merchant = page.get_by_role("link", name="Tide Tables")
    await expect(merchant).to_have_attribute("href", f"/console/merchants/{seller.id}")
    assert await seller.balance() == 0

    async with journaled(live, "console /retry/{subject}", "on-call"):
        await confirm(page, "Retry")
    await expect(status(page)).to_have_text("settled")
    await expect(page.locator(".timeline")).to_contain_text("The mint was retried by on-call")
    assert await seller.balance() == await payment.quote()
    first, *taken, total = map(units, await page.locator(".sums dd").all_inner_texts())
    assert (first, first + sum(taken), total) == (payment.amount, total, await seller.balance())
    await expect(page.locator(".sums")).not_to_contain_text("expected")
    assert complaints == []
    assert all(url.startswith(f"{live.stack.admin}/console/") for url in requests)


def units(text):
    whole, _, part = text.partition(".")
    return int(whole + part.ljust(6, "0"))


async def test_a_blacklisted_wallet_is_named_and_a_double_click_refunds_once(live, page):
    seller = await live.seller(BASE)
    await live.admin("POST", f"/merchants/{seller.id}/hold", {"reason": "until it is barred"})
    payment = await bought(live, seller)
    async with blacklisted(live, BASE, seller.wallet):
        await live.admin("POST", f"/merchants/{seller.id}/release", {})
        await sign_in(page, live, f"/payouts/{await fails(live, seller.id)}")
        named = f"Circle had blacklisted the seller's wallet {seller.wallet} on Base Sepolia."
        await expect(story(page)).to_contain_text(named)
        await expect(story(page)).to_contain_text("Blacklistable: account is blacklisted")
        await check(page, "payout-blacklisted")

        await follow(page, "Refund its payment")
        async with journaled(live, "console /refund/{subject}", "on-call"):
            await click_twice(page, "Yes, refund")
        await expect(notice(page)).to_have_count(1)
        await expect(notice(page)).to_contain_text("A refund of all of")
        await expect(status(page)).to_have_text("refunded")
    assert (await returned(payment), await seller.balance()) == (AMOUNT, 0)
    assert [line["event"] for line in await payment.journal()].count("refund_requested") == 1


async def test_a_voided_payout_says_so_and_leads_to_its_successor(live):
    seller, client = await live.seller(BASE, payout=HOLD), await Client(live).sign_in("on-call")
    refunded, kept = await asyncio.gather(bought(live, seller), bought(live, seller))
    await asyncio.gather(refunded.accrues(), kept.accrues())
    batch = await client.text(f"/settlements/{kept.id}")
    assert "It waits for its batch, which has 0.19" in batch
    async with blacklisted(live, BASE, seller.wallet):
        await seller.pay_now()
        voided = await fails(live, seller.id)
        for path in (f"/payouts/{voided}", f"/refund/{voided}"):
            assert f'/payouts/{voided}/members">Choose a payment' in await client.html(path)
        assert (await client.post(f"/refund/{refunded.id}")).status == 303
        await refunded.reaches("refunded")
    successor = (await kept.reaches("settled"))["payoutId"]

    html = await client.html(f"/payouts/{voided}")
    text = text_of(html)
    assert "Base Sepolia voided It was voided because" in text
    assert "accruing" not in text
    assert ("1 is refunded" in text, "1 is in a later payout" in text) == (True, True)
    assert f'href="/console/payouts/{successor}"' in html
    _, shown = await live.admin("GET", f"/payouts/{voided}")
    assert (shown["status"], shown["explanation"]["successors"]) == ("voided", [successor])
    assert "refund_requested" in await client.text(f"/settlements/{refunded.id}/journal")

    for payment, words in (
        (kept, "has already left the treasury. You can still refund up to 0.10 USDC out of"),
        (refunded, "already refunded or being refunded. Nothing needs doing."),
    ):
        html = await client.html(f"/refund/{payment.id}")
        assert words in text_of(html)
        assert "Yes, refund" not in html
        assert (f"/settlements/{payment.id}/refunds" in html) == (payment is kept)
    assert "Yes, refund" not in await client.html(f"/settlements/{refunded.id}/refunds")


async def test_a_part_is_refunded_once_and_a_failed_one_is_retried_or_cancelled(live, page):
    seller = await live.seller(BASE, payout=HOLD)
    payment = await (await bought(live, seller)).accrues()
    await sign_in(page, live, f"/settlements/{payment.id}")
    await follow(page, "Refund from balance")
    await type_into(page.get_by_label("Amount in USDC"), "0.025")
    await type_into(page.get_by_label("Reason"), MARKUP)
    async with journaled(live, "console /settlements/{subject}/refunds", "on-call"):
        await click_twice(page, "Yes, refund")
    await expect(notice(page)).to_contain_text("A refund of 0.025 USDC")
    await expect(status(page)).to_have_text("refunded")
    await expect(page.locator("main")).to_contain_text(AS_TEXT)
    assert await returned(payment) == 25_000

    async with blacklisted(live, BASE, payment.payer):
        unwanted = await refund(payment, 1_000)
        await page.goto(f"{live.stack.admin}/console/refunds/{await fails(live, seller.id)}")
        await expect(story(page)).to_contain_text(f"the payer's wallet {payment.payer}")
        await confirm(page, "Cancel")
        await expect(status(page)).to_have_text("cancelled")
        wanted = await refund(payment, 2_000)
        await page.goto(f"{live.stack.admin}/console/refunds/{await fails(live, seller.id)}")
    await confirm(page, "Retry")
    await wanted.reaches("refunded")
    assert ((await unwanted.view())["status"], await returned(payment)) == ("cancelled", 27_000)


async def test_a_partial_refunds_form_names_what_is_wrong_and_its_id_is_its_key(live):
    seller, client = await live.seller(BASE, payout=HOLD), await Client(live).sign_in("on-call")
    payment = await bought(live, seller)
    path = f"/settlements/{payment.id}/refunds"
    # Another session does not know the first one's outcome, so only the key can stop it.
    for each in (client, await Client(live).sign_in("on-call")):
        made = await each.post(path, formId="one" + payment.id, amount=" 0.06 USDC")
        assert made.status == 303
    for amount, form_id, words in (
        ("", "", "expected a number"),
        ("0", "", "more than 0"),
        ("0.0000001", "", "at most 6 decimals"),
        ("0.05", "", "more than is left to refund"),
        ("9" * 18, "", "more than is left to refund"),
        ("0.01", "one" + payment.id, "has made a refund already"),
    ):
        refused = await client.post(path, formId=form_id, amount=amount)
        assert (refused.status, words in await refused.text()) == (400, True), amount
    await Refund(payment, made.headers["Location"].rpartition("/")[2]).reaches("refunded")
    assert len((await live.admin("GET", path))[1]["items"]) == 1
    assert await returned(payment) == 60_000


async def test_typing_outlasts_a_moving_pages_updates_and_its_pull_is_cancelled(live, page):
    seller = await live.seller(BASE)
    payment = await live.sign(seller, BASE, AMOUNT, key=await new_buyer(live, BASE, AMOUNT))
    await sign_in(page, live, "/parked")
    with frozen(live, "puller"):
        call = asyncio.create_task(payment.settle())
        query = "SELECT id FROM settlements WHERE merchant_id = $1"
        [(payment.id,)] = await until(lambda: live.sql(query, seller.id), "the settlement")
        call.cancel()
        with suppress(asyncio.CancelledError):
            await call

        await page.goto(f"{live.stack.admin}/console/settlements/{payment.id}")
        await type_into(page.get_by_role("searchbox"), "half an ord")
        await live.admin("POST", f"/merchants/{seller.id}/pause", {"reason": "news"})
        await expect(page.locator("main")).to_contain_text("Its merchant is paused")
        await expect(page.get_by_role("searchbox")).to_have_value("half an ord")
        await expect(page.get_by_role("searchbox")).to_be_focused()

        async with journaled(live, "console /cancel/{subject}", "on-call"):
            await follow(page, "Cancel")
            await submit(page, "Yes, cancel")
        await expect(status(page)).to_have_text("PULL_CANCELLED")
    await expect(story(page)).to_contain_text("The money is with the buyer")
    assert await returned(payment) == AMOUNT


async def test_a_payment_shows_its_merchants_pause_with_the_whole_of_the_newest_reason(live):
    seller, client = await live.seller(BASE, payout=HOLD), await Client(live).sign_in("viewer")
    payment = await (await live.pay(seller, BASE)).accrues()
    words = "Its bank has asked about these sales. " * 11
    reason = words + MARKUP
    for each in ("an old reason", reason):
        await live.admin("POST", f"/merchants/{seller.id}/pause", {"reason": each})

    page = await client.text(f"/settlements/{payment.id}")
    _, printed = await live.cli("settlements", "show", payment.id)
    for text in (page, printed):
        assert (words + AS_TEXT in text, "an old reason" in text) == (True, False)
        assert "What was accepted is still pulled, paid out and refunded" in text
        assert "The money is in the treasury on Base Sepolia." in text
    _, seen = await seller.api("GET", f"/settlements/{payment.id}")
    assert "explanation" not in seen
    await seller.pay_now()
    await payment.reaches("settled")
    assert await seller.balance() > 0


async def test_an_unsent_payment_names_its_halted_treasury(archive):
    id, client = settlement_id(14), await Client(archive).sign_in("viewer")
    network = (await archive.admin("GET", f"/settlements/{id}"))[1]["buyerNetwork"]
    opened = await archive.sql(
        """WITH halt AS (INSERT INTO halts (network, tx_hash) VALUES ($1, $2))
           INSERT INTO treasuries (network, address, opening_balance, opening_cursor,
                                   opening_slot, signings_cursor, cleared_epoch)
           VALUES ($1, $3, 0, '', 0, '', '') ON CONFLICT DO NOTHING RETURNING network""",
        *(network, id, archive.chains[network].genesis.treasury),
    )
    try:
        text = await client.text(f"/settlements/{id}")
    finally:
        await archive.sql("DELETE FROM halts WHERE tx_hash = $1", id)
        await archive.sql("DELETE FROM treasuries WHERE network = $1 AND $2", network, bool(opened))
    assert "waits for the halt of the treasury on" in text
    assert "Account for the treasury's unknown transactions with tollway treasury" in text


async def test_the_command_shows_text_from_outside_as_text(archive):
    status, text = await archive.cli("settlements", "show", settlement_id(13))
    assert (status, AS_TEXT in text, ESCAPE in text) == (0, True, False)
