"""A merchant's pages say what it is owed, and their forms do what the admin API does."""

import asyncio
import json
import re
import secrets
from datetime import UTC, datetime, timedelta
from functools import partial
from html import unescape

from playwright.async_api import expect

from tests.ecosystem.console.browsing import (
    check,
    choose,
    confirm,
    follow,
    notice,
    reach,
    sign_in,
    submit,
    toggle,
    type_into,
)
from tests.ecosystem.console.client import Client, fields_in
from tests.ecosystem.console.samples.controls import ask_for_wallet
from tests.ecosystem.console.samples.merchants import POLICY, add_endpoint
from tests.ecosystem.console.seeding import LARGEST_MERCHANT
from tests.stack.audit.operating import tollway
from tests.support.journaling import journaled
from tests.support.world import ARBITRUM, BASE, until
from tollway.operations.amounts import usdc

WHO = "on-call"


async def shown(world, id):
    return (await world.admin("GET", f"/merchants/{id}"))[1]


async def answer_to(world, key):
    """200 for a full key, 403 for one that only takes payments, and 401 for one that has ended."""
    return (await world.request("GET", f"{world.stack.gateway}/balance", key))[0]


async def test_an_operator_adds_a_merchant_edits_it_and_manages_its_keys(archive, page):
    name, main = f"Shop {secrets.token_hex(4)}", page.locator("main")
    wallet = await archive.chains[ARBITRUM].new_wallet()
    await sign_in(page, archive, "/merchants")

    await follow(main, "Add a merchant")
    await choose(page.get_by_role("combobox"), "Arbitrum")
    for label, text in {"Name": name, "Wallet": wallet.lower(), "Threshold": "12.5"}.items():
        await type_into(page.get_by_label(label), text)
    await submit(page, "Add the merchant")
    await expect(page.get_by_role("alert")).to_contain_text("Longest wait: payouts in batches")
    await type_into(page.get_by_label("Longest wait"), "36h")
    async with journaled(archive, "console /merchants/new", WHO):
        await submit(page, "Add the merchant")
    first_key, id = await page.locator(".secret").inner_text(), page.url.split("/")[-2]
    assert await answer_to(archive, first_key) == 200
    made = await shown(archive, id)
    assert (made["name"], made["network"], made["wallet"]) == (name, ARBITRUM, wallet)
    assert made["payout"] == {"threshold": "12500000", "maxAgeSeconds": 36 * 3600}

    await follow(main, "Edit")
    await type_into(page.get_by_label("Your share"), "1.25 %")
    await toggle(page.get_by_label("List its resources"))
    async with journaled(archive, "console /merchants/{id}/edit", WHO):
        await submit(page, "Save")
    await expect(main).to_contain_text("Its own: 1.25% of each payment")
    assert first_key not in await page.content()
    assert await shown(archive, id) == made | {"prices": {"platformBps": 125}, "discoverable": True}

    await follow(main, "API keys")
    async with journaled(archive, "console /merchants/{id}/keys/new", WHO):
        await confirm(page, "Make a key")
    second_key = await page.locator(".secret").inner_text()
    assert [await answer_to(archive, key) for key in (first_key, second_key)] == [200, 403]
    await follow(page.locator("tr", has_text="payments"), "Rotate")
    await choose(page.get_by_role("combobox"), "At")
    async with journaled(archive, "console /merchants/{id}/keys/{key}/rotate", WHO):
        await submit(page, "Rotate the key")
    third_key = await page.locator(".secret").inner_text()
    async with journaled(archive, "console /merchants/{id}/keys/{key}/revoke", WHO):
        await confirm(page, "Revoke", page.locator("tr", has_text="all"))
    keys = (first_key, second_key, third_key)
    assert [await answer_to(archive, key) for key in keys] == [401, 401, 403]


async def test_an_operator_sets_a_reserve_resends_webhooks_and_saves_a_statement(archive, page):
    seller, main = await archive.seller(BASE), page.locator("main")
    endpoint = await add_endpoint(archive, seller, ["failed", "delivered", "delivered"])
    await sign_in(page, archive, "/merchants")
    await type_into(page.get_by_label("Name, id or wallet"), seller.wallet.lower())
    await submit(page, "Search")
    await follow(main, seller.id)

    await follow(main, "Balances")
    async with journaled(archive, "console /merchants/{id}/reserves/{network}", WHO):
        await confirm(page, "Set the target", page.locator("tr", has_text="Stellar"), Target="2.5")
    query = "SELECT target FROM reserves WHERE merchant_id = $1"
    assert [row["target"] for row in await archive.sql(query, seller.id)] == [25_000_000]

    await type_into(page.get_by_label("Since"), "2020-01-01")
    await reach(page.get_by_role("button", name="Download JSON"))
    async with page.expect_download() as saving:
        await page.keyboard.press("Enter")
    saved = json.loads(await asyncio.to_thread((await (await saving.value).path()).read_text))
    assert (saved["merchantId"], saved["since"]) == (seller.id, "2020-01-01T00:00:00Z")

    async def pending():
        query = "SELECT event_id FROM webhook_deliveries WHERE endpoint_id = $1 AND status = $2"
        return {row["event_id"] for row in await archive.sql(query, endpoint, "pending")}

    await follow(main, "Webhooks")
    await follow(main, "Some deliveries have failed")
    async with journaled(archive, "console /merchants/{id}/webhooks/{endpoint}/resend", WHO):
        await confirm(page, "Send all failed again")
    assert await pending() == {"evt_0"}
    async with journaled(
        archive, "console /merchants/{id}/webhooks/{endpoint}/events/{event}/resend", WHO
    ):
        await confirm(page, "Send again", page.locator("tr", has_text="evt_2"))
    assert await pending() == {"evt_0", "evt_2"}


async def test_pay_now_pays_what_the_page_says(live, page):
    seller = await live.seller(BASE, name="Acme", payout=POLICY | {"maxFeeBps": None})
    payment = await (await live.pay(seller, BASE, 3_000_000)).accrues()
    quote = await live.quote(BASE, BASE, payment.amount)
    receives, fee = int(quote["sellerReceives"]), int(quote["payoutFee"])
    owed = usdc(receives + fee, 6)
    await sign_in(page, live, f"/merchants/{seller.id}")
    await expect(page.locator("#answer")).to_contain_text(
        f"Acme is owed {owed} USDC, which is due at"
    )

    await follow(page.locator("main"), "Pay now")
    await expect(page.locator("main li")).to_contain_text(
        f"{owed} USDC from Base Sepolia, less the payout's fee, which is {usdc(fee, 6)} "
    )
    await check(page, "pay-now")
    async with journaled(live, "console /merchants/{id}/pay-now", WHO):
        await submit(page, "Pay now")

    await expect(notice(page)).to_contain_text("Payment to Acme is asked for")
    assert await until(seller.balance, "the payout") == receives
    await payment.reaches("settled")
    await follow(page.locator("main"), "Overview")
    await expect(page.locator("#answer")).to_have_text("Acme is owed nothing.")


async def test_pay_now_pays_no_wallet_that_its_page_did_not_show(live):
    client = await Client(live).sign_in(WHO)
    seller = await live.seller(BASE, payout=POLICY | {"maxFeeBps": None})
    await (await live.pay(seller, BASE, 3_000_000)).accrues()
    path, wallet = f"/merchants/{seller.id}/pay-now", await live.chains[BASE].new_wallet()
    stale = fields_in(await client.html(path))
    await live.admin("PATCH", f"/merchants/{seller.id}", {"wallet": wallet})

    refused = await client.post(path, **stale)
    assert (refused.status, wallet in await refused.text()) == (409, True)
    assert await live.sql("SELECT FROM merchants WHERE id = $1 AND pay_now_at IS NULL", seller.id)

    _, waiting = await ask_for_wallet(live, seller)
    assert f"A change to {waiting} waits" in await client.text(path)
    assert "applies at once, and cancels" in await client.text(f"/merchants/{seller.id}/edit")
    await live.sql("DELETE FROM wallet_changes WHERE merchant_id = $1", seller.id)
    assert (await client.post(path, **fields_in(await refused.text()))).status == 303
    await until(partial(live.chains[BASE].balance, wallet), "the payout")


async def test_no_network_is_chosen_for_a_new_merchant(archive):
    client, wallet = await Client(archive).sign_in(WHO), await archive.chains[BASE].new_wallet()
    html = await client.html("/merchants/new")
    first_choice = re.search(r'name="network">\s*<option value="([^"]*)"', html)[1]
    refused = await client.post("/merchants/new", wallet=wallet, network=first_choice)
    assert (refused.status, "Network: choose" in await refused.text()) == (400, True)


async def test_a_name_loses_the_spaces_around_it_in_the_api_too(archive):
    seller = await archive.seller(BASE, name=" Acme ")
    assert (await shown(archive, seller.id))["name"] == "Acme"
    # A link of spaces alone could not be seen in the list.
    await archive.admin("PATCH", f"/merchants/{seller.id}", {"name": "  "})
    assert (await shown(archive, seller.id))["name"] == ""


async def test_a_stale_form_undoes_no_other_change(archive):
    client = await Client(archive).sign_in(WHO)
    seller = await archive.seller(BASE, name="a\u200db", payout=POLICY, prices={"pull": "7"})
    path = f"/merchants/{seller.id}/edit"
    stale = fields_in(await client.html(path))
    theirs = {"suspended": True, "payout": POLICY | {"maxAgeSeconds": 90}, "prices": {"pull": "9"}}
    _, expected = await archive.admin("PATCH", f"/merchants/{seller.id}", theirs)

    assert (await client.post(path, **stale | {"threshold": "1"})).status == 303
    expected["payout"]["threshold"] = "1000000"
    assert await shown(archive, seller.id) == expected

    refused = await client.post(path, **stale | {"pull": "0.5"})
    assert refused.status == 409
    assert "someone has changed Fee per payment, to “0.000009”" in await refused.text()
    assert await shown(archive, seller.id) == expected
    assert (await client.post(path, **fields_in(await refused.text()))).status == 303
    assert await shown(archive, seller.id) == expected | {"prices": {"pull": "500000"}}


async def test_the_page_gives_whole_reasons_and_why_nothing_can_be_paid(archive):
    client, seller = await Client(archive).sign_in(WHO), await archive.seller(BASE)
    home, reasons = f"/merchants/{seller.id}", {"pause": "p" * 500, "hold": "h" * 500}
    for action, reason in reasons.items():
        await archive.admin("POST", f"{home}/{action}", {"reason": reason})

    html = await client.html(home)
    for part in (*reasons.values(), f"/resume/{seller.id}", f"/release/{seller.id}?cause=operator"):
        assert part in html
    assert reasons["hold"] in await client.text(f"{home}/journal")
    assert "0.00 paused held" in await client.text(f"/merchants?q={seller.id}")
    assert "Nothing can be paid now" in await client.text(f"{home}/pay-now")
    assert (await client.post(f"{home}/pay-now")).status == 409
    assert "No such key works" in await client.text(f"{home}/keys/key_0/revoke")
    assert "since: expected" in await client.text(f"{home}/statement?since=soon", 400)
    await client.text("/merchants/mer_none", 404)
    for action in ("resume", "release"):
        await archive.admin("POST", f"{home}/{action}")


async def test_the_list_the_page_the_api_and_the_command_agree(archive):
    client, home = await Client(archive).sign_in("viewer"), f"/merchants/{LARGEST_MERCHANT}"
    _, owed = await archive.admin("GET", f"{home}/owed")
    total = usdc(int(owed["total"]), owed["decimals"])

    assert int(owed["total"]) > 0
    assert f"is owed {total} USDC" in owed["summary"]
    assert owed["summary"] in await client.text(home)
    wallet = (await shown(archive, LARGEST_MERCHANT))["wallet"]
    assert f" {total} " in await client.text(f"/merchants?q={wallet}")
    assert (await tollway(archive, "merchants", "status", LARGEST_MERCHANT, "--json"))[1] == owed

    today = datetime.now(UTC).date()
    path = f"{home}/statement?format=csv&since={today - timedelta(3)}&until={today - timedelta(1)}"
    token = {"Authorization": f"Bearer {archive.stack.admin_token}"}
    from_api = await (await client.send("GET", path, headers=token)).text()
    assert ",pull," in from_api
    assert await client.html(path) == from_api
    assert (await Client(archive).send("GET", f"/console{path}")).status == 303


async def test_the_list_has_every_merchant_once(archive):
    client, path, ids = await Client(archive).sign_in("viewer"), "/merchants", []
    everyone = sorted(row["id"] for row in await archive.sql("SELECT id FROM merchants"))
    while path:
        html = await client.html(path)
        assert f"of {len(everyone)} merchants" in html
        ids += re.findall(r'href="/console/merchants/(mer_\w+)"', html)
        following = re.search(r'rel="next" href="([^"]+)"', html)
        path = following and unescape(following[1])
    assert sorted(ids) == everyone
