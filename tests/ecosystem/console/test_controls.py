"""Holds, pauses, the deny list, screening, changes of wallet, the journal and parked messages."""

import csv
import io
import re
import secrets

import pytest
from playwright.async_api import expect

from tests.ecosystem.console.browsing import (
    AS_TEXT,
    MARKUP,
    check,
    confirm,
    follow,
    notice,
    sign_in,
    submit,
    type_into,
)
from tests.ecosystem.console.client import Client, fields_in
from tests.ecosystem.console.samples.controls import LONG_REASON, ask_for_wallet, hit, park
from tests.ecosystem.console.seeding import settlement_id
from tests.support.journaling import journaled
from tests.support.processes import stopped
from tests.support.rpc_proxy import error
from tests.support.world import ARBITRUM, BASE, until
from tollway.gateway.console.paging import SHORT_PAGE_SIZE

BATCHING = {"threshold": 10**9, "maxAgeSeconds": 3600}
WHOLE_REASON = LONG_REASON.replace(MARKUP, AS_TEXT)


@pytest.fixture
async def client(archive):
    return await Client(archive).sign_in("on-call")


def row_with(page, text, section="main"):
    return page.locator(section).get_by_role("row").filter(has_text=text)


async def new_shop(world, **details):
    name = f"Shop {secrets.token_hex(4)}"
    return await world.seller(BASE, name=name, **details), name


async def test_a_held_payment_shows_its_money_and_is_paid_after_its_release(live, page):
    seller = await live.seller(BASE, payout=BATCHING)
    payment = await (await live.pay(seller, BASE, 1_250_000)).accrues()

    await sign_in(page, live, f"/hold/{payment.id}")
    await expect(page.locator("main")).to_contain_text("would now keep 1.25 USDC in 1 payment")
    await type_into(page.get_by_label("Reason"), MARKUP)
    await submit(page, "Hold")
    await expect(notice(page)).to_contain_text("Nothing is signed")
    await expect(page.locator("#live")).to_contain_text(AS_TEXT)

    await seller.pay_now()
    await follow(page, "Holds and pauses")
    row = row_with(page, payment.id[:12])
    await expect(row).to_contain_text(re.compile(rf"1\.25\s*1 payment\s*{re.escape(AS_TEXT)}"))
    assert await seller.balance() == 0
    await confirm(page, "Release", row)
    await expect(row).to_have_count(0)
    await payment.reaches("settled")
    assert await seller.balance() == await payment.quote()


async def test_a_network_is_paused_and_resumed(live, page):
    payment = await live.sign(await live.seller(BASE), BASE)
    await sign_in(page, live, "/controls")
    row = row_with(page, "Base", "#networks")
    try:
        await confirm(page, "Pause", row)
        assert (await payment.verify())["invalidReason"] == "network_paused"
        await confirm(page, "Resume", row)
        assert (await payment.verify())["isValid"]
    finally:
        await live.admin("POST", f"/networks/{BASE}/resume")


async def test_a_second_pause_replaces_the_reason_which_is_shown_whole(archive, page):
    seller, name = await new_shop(archive)
    await archive.admin("POST", f"/merchants/{seller.id}/pause", {"reason": "first thoughts"})
    await sign_in(page, archive, "/controls")
    row = row_with(page, name, "#pauses")
    await confirm(page, "Change reason", row, **{"New reason": LONG_REASON})
    await expect(notice(page)).to_contain_text("The new reason replaces the old one")
    await expect(row).to_contain_text(WHOLE_REASON)
    await check(page, "controls-repaused")

    await follow(page, "Journal")
    await type_into(page.get_by_label("Subject"), seller.id)
    await type_into(page.get_by_label("Action"), "Reason changed")
    await submit(page, "Search")
    await expect(page.locator("tbody tr")).to_contain_text([f"first thoughts → {WHOLE_REASON}"])
    await archive.admin("POST", f"/merchants/{seller.id}/resume")


async def test_an_address_is_denied_found_and_allowed(archive, page):
    seller, name = await new_shop(archive)
    await sign_in(page, archive, "/denied")
    await follow(page, "Deny an address")
    await type_into(page.get_by_label("Address"), f" {seller.wallet.lower()} ")
    await submit(page, "Continue")
    await expect(page.locator("main")).to_contain_text(f"It is the wallet of {name}")
    async with journaled(archive, "console /denied/{address}/deny", "on-call"):
        await submit(page, "Deny")
    payment = await archive.sign(seller, BASE)
    assert (await payment.verify())["invalidReason"] == "address_denied"

    await follow(page, "Deny list")
    await type_into(page.get_by_label("Part of an address"), seller.wallet[8:24].upper())
    await submit(page, "Search")
    await expect(page.locator("tbody tr")).to_contain_text([seller.wallet])
    async with journaled(archive, "console /denied/{address}/allow", "on-call"):
        await confirm(page, "Allow")
    assert (await payment.verify()).get("invalidReason") != "address_denied"


async def test_a_hit_is_released_and_an_operators_hold_stays(archive, page):
    seller, name = await new_shop(archive)
    await hit(archive, "merchant", seller.id, seller.wallet)
    await archive.admin("POST", f"/merchants/{seller.id}/hold", {"reason": "our own doubts"})
    await sign_in(page, archive, "/screening")
    await confirm(page, "Release", row_with(page, name))
    await expect(notice(page)).to_contain_text("still held")
    await expect(row_with(page, name).locator(".badge")).to_have_text("released")
    _, reply = await archive.admin("POST", f"/merchants/{seller.id}/release", {})
    assert reply["released"]["reason"] == "our own doubts"


async def test_a_change_of_wallet_is_approved_and_cancelled(archive, page):
    seller, _ = await new_shop(archive)
    id, wallet = await ask_for_wallet(archive, seller)
    await sign_in(page, archive, "/wallet-changes")
    card = page.locator(f"#{id}")
    await expect(card).to_contain_text(re.compile(f"{seller.wallet}.*{wallet}", re.DOTALL))
    async with journaled(archive, "console /wallet-changes/{id}/approve", "on-call"):
        await confirm(page, "Approve", card)
    pending = (await archive.admin("GET", f"/merchants/{seller.id}"))[1]["pendingWalletChange"]
    assert (pending["wallet"], pending["approvedBy"]) == (wallet, ["on-call"])

    async with journaled(archive, "console /wallet-changes/{id}/cancel", "on-call"):
        await confirm(page, "Cancel", card)
    merchant = (await archive.admin("GET", f"/merchants/{seller.id}"))[1]
    assert (merchant["wallet"], merchant.get("pendingWalletChange")) == (seller.wallet, None)


async def test_parked_messages_are_replayed_and_discarded(archive, page):
    first, second = [await park(archive, LONG_REASON) for _ in range(2)]
    await sign_in(page, archive, "/parked")
    row = page.get_by_role("row").filter(has=page.get_by_role("link", name=f"#{first}", exact=True))
    await expect(row).to_contain_text(WHOLE_REASON)
    await confirm(page, "Replay", row)
    await follow(page, f"#{second}")
    await expect(page.locator("dl")).to_contain_text(WHOLE_REASON)
    async with journaled(archive, "console /parked/{id}/discard", "on-call"):
        await confirm(page, "Discard")
    assert "replayedAt" in (await archive.admin("GET", f"/parked/{first}"))[1]["message"]
    assert (await archive.admin("GET", f"/parked/{second}"))[0] == 404
    assert (await archive.admin("GET", f"/journal?subject=parked:{first}&who=on-call"))[1]["items"]


async def test_a_hold_says_what_it_is_too_late_for_and_stands_all_the_same(live):
    client, seller = await Client(live).sign_in("on-call"), await live.seller(ARBITRUM)
    async with stopped(live, "minter-0"):
        payment = await live.pay(seller, BASE)
        burn = (await payment.reaches("minting"))["burnTxHash"]
        assert "cannot be held" in await client.text(f"/hold/{payment.id}")
        for path in (f"/hold/{seller.id}", f"/denied/{seller.wallet}/deny"):
            assert burn in await client.html(path)
        await client.post(f"/denied/{seller.wallet}/deny")
        await client.html("/denied")
        assert "Too late for" in await client.text(f"/denied/{seller.wallet}")
        await client.post(f"/denied/{seller.wallet}/allow")
    await payment.reaches("settled")

    async def is_signed():
        status = await payment.status()
        sql = "SELECT FROM attempts WHERE effect_key = $1"
        return await live.sql(sql, f"{status.get('payoutId')}:transfer")

    payment = await (await live.pay(await live.seller(BASE, payout=BATCHING), BASE)).accrues()
    with live.proxies[BASE].using(loses_transactions):
        await payment.seller.pay_now()
        await until(is_signed, "a signed transfer")
        assert (await client.post(f"/hold/{payment.id}", reason="fraud")).status == 303
        said = await client.text("/controls")
    assert "can still land" in said
    assert "Nothing was changed" not in said
    await client.post(f"/release/{payment.id}")
    await payment.reaches("settled")


async def loses_transactions(call, forward):
    if call["method"] == "eth_sendRawTransaction":
        return error("the node is busy")
    return await forward(call)


async def test_each_form_says_when_there_is_nothing_to_do(archive, client):
    seller, name = await new_shop(archive)
    for path, words in {
        f"/resume/{seller.id}": f"{name} is not paused",
        f"/release/{seller.id}": f"{name} has no hold of its own",
        f"/denied/{seller.wallet}/allow": "is not on the deny list",
        f"/hold/{settlement_id(9)}": "a direct payment never enters the treasury",
    }.items():
        assert words in await client.text(path)
        assert "<button" not in (await client.html(path)).partition("<main")[2]
    assert "Expected an address" in await client.text("/denied/new?address=0x12", 400)
    assert "since: expected" in await client.text("/journal?since=soon", 400)
    for reason in ("", "x" * 501, "a\0b"):
        refused = await client.post(f"/hold/{seller.id}", reason=reason)
        assert (refused.status, "reason: expected" in await refused.text()) == (400, True)


@pytest.mark.parametrize(
    ("place", "end"),
    [
        ("/hold/{id}", "/release/{id}"),
        ("/pause/{id}", "/resume/{id}"),
        ("/denied/{wallet}/deny", "/denied/{wallet}/allow"),
    ],
)
async def test_a_form_acts_only_on_the_hold_pause_or_denial_that_it_showed(
    archive, client, place, end
):
    seller, _ = await new_shop(archive)
    place, end = (path.format(id=seller.id, wallet=seller.wallet) for path in (place, end))

    async def opened(path):
        return fields_in(await client.html(path)) | {"reason": "mine"}

    async def reasons():
        sql = "SELECT subject, reason FROM holds UNION ALL SELECT subject, reason FROM bars"
        return [r for s, r in await archive.sql(sql) if s in (seller.id, seller.wallet)]

    first = await opened(place)
    await client.post(place, reason="a small doubt")
    assert (await client.post(place, **first)).status == 409

    ending, rewording = await opened(end), await opened(place)
    await client.post(place, reason="a court order")
    refused = await client.post(end, **ending)
    assert (refused.status, "a court order" in await refused.text()) == (409, True)
    assert await reasons() == ["a court order"]

    again = fields_in(await refused.text())
    await client.post(end)
    assert (await client.post(place, **rewording)).status == 409
    assert await reasons() == []

    await client.post(place, reason="a court order")
    assert (await client.post(end, **again)).status == 409
    assert (await client.post(end, **await opened(end))).status == 303
    assert await reasons() == []


async def test_a_long_list_is_counted_and_each_entry_is_on_one_page(archive, client):
    count = 2 * SHORT_PAGE_SIZE + 3
    await archive.sql(
        """INSERT INTO bars (kind, subject, reason, sender, since)
           SELECT 'address', '0x' || lpad(n::text, 40, '0'), 'batch 100%', 'admin', now()
           FROM generate_series(1, $1) n""",
        count,
    )
    seen, path = [], "/denied?q=100%25"
    while path:
        html = await client.html(path)
        assert f'data-figure="denied">{count}<' in html
        seen += re.findall(r">(0x\d{40})<", html)
        following = re.search(r'rel="next" href="([^"]+)', html)
        path = following and following[1].replace("&amp;", "&")
    assert [int(address[2:]) for address in seen] == list(range(count, 0, -1))
    assert f"{count - 2} to {count} of {count}" in await client.text("/denied?q=100%25&offset=999")
    await archive.sql("DELETE FROM bars WHERE reason = 'batch 100%'")


async def test_the_journal_reads_in_usdc_and_is_downloaded(archive, client):
    seller, _ = await new_shop(archive, payout=BATCHING)
    change = {"payout": BATCHING | {"threshold": 2_500_000}, "keyless": True}
    await archive.admin("PATCH", f"/merchants/{seller.id}", change)
    said = await client.text(f"/journal?subject={seller.id}")
    assert "payout threshold: 1,000.00 USDC → 2.50 USDC keyless: no → yes" in said
    assert said.endswith("2 entries")
    file = await (await client.send("GET", f"/console/journal/export?subject={seller.id}")).text()
    assert [row["action"] for row in csv.DictReader(io.StringIO(file))] == ["registered", "changed"]
