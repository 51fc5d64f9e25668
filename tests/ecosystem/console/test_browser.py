"""The console in a real browser."""

from playwright.async_api import expect

from tests.ecosystem.console.browsing import AS_TEXT, ESCAPE, MARKUP, confirm, notice, sign_in
from tests.ecosystem.console.seeding import hex_of
from tests.support.world import BASE
from tollway.messages.envelopes import EVENTS_SUBJECT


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
