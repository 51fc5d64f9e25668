"""The console in a real browser."""

import json

from playwright.async_api import expect

from tests.ecosystem.console.browsing import AS_TEXT, ESCAPE, MARKUP, confirm, notice, sign_in
from tests.ecosystem.console.seeding import hex_of
from tests.support.rpc_proxy import error
from tests.support.world import ARBITRUM, BASE
from tollway.messages.envelopes import EVENTS_SUBJECT

RECEIVE_MESSAGE = "0x57ecfd28"


async def mints_are_paused(call, forward):
    if RECEIVE_MESSAGE in json.dumps(call):
        return error("execution reverted: Pausable: paused", code=3)
    return await forward(call)


async def test_an_operator_finds_a_failed_settlement_retries_it_and_sees_it_settle(live, desktop):
    page = desktop
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
    seller = await live.seller(ARBITRUM)
    with live.proxies[ARBITRUM].using(mints_are_paused):
        payment = await live.pay(seller, BASE, 12_500_000)
        failed = await payment.reaches("MINT_PENDING")

    await sign_in(page, live)
    await page.get_by_role("row").filter(has_text="MINT_PENDING").get_by_role("link").click()
    await page.get_by_role("link", name=payment.id[:12]).click()
    await expect(page.locator(".timeline")).to_contain_text("paused")
    burn = page.get_by_role("link", name=failed["burnTxHash"])
    assert (
        await burn.get_attribute("href")
        == f"https://sepolia.basescan.org/tx/{failed['burnTxHash']}"
    )
    trace_id = (await live.admin("GET", f"/settlements/{payment.id}"))[1]["traceId"]
    assert (await page.get_by_role("link", name=trace_id).get_attribute("href")).endswith(trace_id)
    assert await seller.balance() == 0

    await confirm(page, "Retry")
    await expect(page.locator("h1 .badge")).to_have_text("settled")
    await expect(page.locator(".timeline")).to_contain_text("by on-call")
    assert await seller.balance() == await payment.quote()
    assert complaints == []
    assert all(url.startswith(f"{live.stack.admin}/console/") for url in requests)


async def test_an_operator_finds_a_payment_by_hash_refunds_it_and_pauses_its_network(live, desktop):
    page = desktop
    seller = await live.seller(BASE, payout={"threshold": 10**9, "maxAgeSeconds": 3600})
    payment = await live.sign(seller, BASE)
    before = await live.chains[BASE].balance(payment.payer)
    await payment.succeeds()

    await sign_in(page, live)
    await page.get_by_role("searchbox").fill(f" {payment.replies[-1]['transaction']} ")
    await page.keyboard.press("Enter")
    await confirm(page, "Refund")
    await expect(page.locator("h1 .badge")).to_have_text("refunded")
    assert await live.chains[BASE].balance(payment.payer) == before

    later, row = await live.sign(seller, BASE), page.get_by_role("row").filter(has_text="Base")
    await page.get_by_role("link", name="Holds and pauses").click()
    await confirm(page, "Pause", row)
    assert (await later.verify())["invalidReason"] == "network_paused"
    await confirm(page, "Resume", row)
    assert (await later.verify())["isValid"]


async def test_an_operator_holds_a_payment_and_releases_it_from_the_list(live, desktop):
    page = desktop
    seller = await live.seller(BASE, payout={"threshold": 10**9, "maxAgeSeconds": 3600})
    payment = await live.pay(seller, BASE)

    await sign_in(page, live, f"/settlements/{payment.id}")
    await page.get_by_role("link", name="Hold", exact=True).click()
    await page.get_by_label("Reason").fill(MARKUP)
    await page.get_by_role("button", name="Yes, hold").click()
    await expect(notice(page)).to_contain_text("Nothing is signed")
    await expect(page.locator("#live")).to_contain_text("<script>alert(1)</script>")

    await seller.pay_now()
    await page.get_by_role("link", name="Holds and pauses").click()
    await confirm(page, "Release", page.get_by_role("row").filter(has_text=payment.id))
    await payment.reaches("settled")


async def test_stuck_attestations_on_a_route_are_one_url(archive, desktop):
    page = desktop
    query = "step=attestation&buyerNetwork=solana&sellerNetwork=stellar&since=2h"
    await sign_in(page, archive, f"/settlements?{query}")
    assert await page.locator(".row .badge").all_inner_texts() == [
        "attesting",
        "ATTESTATION_TIMEOUT",
    ]

    await page.get_by_label("Error").select_option("ATTESTATION_TIMEOUT")
    await page.get_by_role("button", name="Filter").click()
    await expect(page.locator(".row .badge")).to_have_text(["ATTESTATION_TIMEOUT"])


async def test_the_overview_adds_up_money_of_six_and_seven_decimals(archive, desktop):
    page = desktop
    [[count, amount, kinds]] = await archive.sql(
        """SELECT count(*), sum(s.amount / 10 ^ s.decimals::numeric), count(DISTINCT s.decimals)
           FROM settlements s JOIN payouts p ON p.id = payout_id
           WHERE p.state IN ('burn_pending', 'attestation_timeout', 'mint_pending')"""
    )
    assert kinds == 2
    await sign_in(page, archive)
    figure = page.locator(".figure", has_text="Stuck")
    await expect(figure).to_contain_text(f"{amount:,.2f} USDC")
    await expect(figure).to_contain_text(f"{count:,} settlements")


async def test_text_from_outside_stays_text_and_a_parked_message_is_replayed(archive, desktop):
    page = desktop
    stl, pay = f"stl_{hex_of('s14')[:32]}", f"pay_{hex_of('p14')[:32]}"
    await archive.sql(
        """WITH a AS (UPDATE payouts SET reason = $1 WHERE id = $2),
                b AS (INSERT INTO journal (saga_id, at, event, attempt, detail)
                      VALUES ($2, now(), 'failed', 1, $1)),
                c AS (INSERT INTO treasuries (network, address, opening_balance, opening_cursor,
                          opening_slot, signings_cursor, cleared_epoch)
                      VALUES ($3, $5, 0, '', 0, '', '')),
                d AS (INSERT INTO halts (network, tx_hash) VALUES ($3, $1))
           INSERT INTO parked (service, reason, subject, message_id, body, traceparent)
           VALUES ('recorder', $1, $4, $1, convert_to($1, 'UTF8'), '')""",
        *(MARKUP + ESCAPE, pay, BASE, EVENTS_SUBJECT, archive.chains[BASE].genesis.treasury),
    )
    await sign_in(page, archive)
    for path in (
        *("/", "/controls", "/settlements?error=BURN_PENDING", f"/settlements/{stl}"),
        *("/payouts", f"/payouts/{pay}", "/parked", "/parked/1"),
    ):
        await page.goto(f"{archive.stack.admin}/console{path}")
        assert AS_TEXT in await page.locator("main").inner_text(), path
        assert await page.locator("main img, body script").count() == 0

    await confirm(page, "Replay")
    await expect(page.get_by_text("Every message was handled")).to_be_visible()
    sql = "SELECT sender FROM journal WHERE saga_id = 'parked:1'"
    assert [row["sender"] for row in await archive.sql(sql)] == ["on-call"]

    status, text = await archive.cli("settlements", "show", stl)
    assert (status, text.count(AS_TEXT)) == (0, 2)
