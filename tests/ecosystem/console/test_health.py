"""What the console says of health is what /verify answers, and each warning leads somewhere."""

import pytest
from playwright.async_api import expect

from tests.ecosystem.console.browsing import AS_TEXT, check, confirm, follow, press, sign_in
from tests.ecosystem.console.client import Client
from tests.stack.health.pods import refusal, verified
from tests.support.rpc_proxy import silent
from tests.support.world import ARBITRUM, BASE, until

HASH = f"0x{'5e' * 32}"
# The services wait this long for a node, so a page that asked one would take longer.
NODE_TIMEOUT_SECONDS = 5


async def answers(world, wanted, network=BASE):
    """Waits until the API gives these two answers for the network."""
    seen = []

    async def has_come():
        _, report = await world.admin("GET", "/health")
        [found] = [each for each in report["networks"] if each["network"] == network]
        seen[:] = [f"{found['takesPayments']} {found['paysOut']}", report["concerns"]]
        return seen[0] == wanted

    await until(has_come, lambda: f"{wanted}; it is {seen}")


@pytest.fixture
async def payment(live):
    """One that /verify passes, on a network that is called sound."""
    await answers(live, "yes yes")
    return await verified(await live.sign(await live.seller(BASE), BASE))


def verdict(page):
    return page.get_by_role("region", name="Health")


async def shows(page, payments, payouts):
    """On a network's page, which keeps itself up to date."""
    await expect(verdict(page).locator("> p .badge")).to_have_text([payments, payouts])


async def test_a_halted_treasury_is_named_first_and_leads_to_its_steps(live, payment, page):
    await live.sql("INSERT INTO halts (network, tx_hash) VALUES ($1, $2)", BASE, HASH)
    try:
        await verified(payment, "treasury_unavailable")
        await sign_in(page, live)
        await expect(verdict(page)).to_contain_text("No payments are taken or paid out on Base")
        await expect(verdict(page)).to_contain_text("Direct payments go on")
        direct = await live.seller(BASE)
        await verified(await live.sign(direct, BASE, pay_to=direct.wallet))
        await check(page, "health-halted")
        await press(verdict(page).get_by_role("link", name="treasury is halted"))
        await shows(page, "No", "No")
        await expect(page.get_by_text("Not accounted for")).to_contain_text(HASH)
        await follow(verdict(page), "What to do")
        await expect(page.get_by_role("listitem").first).to_contain_text("tollway treasury status")
        await answers(live, "yes yes", ARBITRUM)
    finally:
        await live.sql("DELETE FROM halts WHERE tx_hash = $1", HASH)
    await answers(live, "yes yes")
    await verified(payment)


async def test_a_chain_that_is_down_is_named_and_the_page_recovers(live, payment, page):
    await sign_in(page, live, f"/networks/{BASE}")
    live.proxies[BASE].down = True
    try:
        await answers(live, "no no")
        status, reply = await payment.seller.api("POST", "/verify", payment.body)
        assert not reply.get("isValid"), (status, reply)
        await page.reload()
        await shows(page, "No", "No")
        await expect(verdict(page)).to_contain_text("No node of Base Sepolia answers")
        assert live.proxies[BASE].url not in await page.content()
        await check(page, "health-chain-down")
    finally:
        live.proxies[BASE].down = False
    await shows(page, "Yes", "Yes")
    await verified(payment)


async def test_no_page_waits_for_a_chain_that_hangs(live, payment, desktop):
    await sign_in(desktop, live)
    async with silent(live.proxies[BASE]), silent(live.proxies[ARBITRUM]):
        for path in ("/", "/networks", f"/networks/{BASE}", "/audit"):
            url = f"{live.stack.admin}/console{path}"
            assert (await desktop.request.get(url, timeout=NODE_TIMEOUT_SECONDS * 1000)).ok


async def test_a_network_is_paused_and_held_from_its_page(live, payment, page):
    path = f"{live.stack.admin}/console/networks/{BASE}"
    await sign_in(page, live, f"/networks/{BASE}")
    try:
        for action, payments, payouts in (
            ("Pause", "No", "Yes"),
            ("Hold", "No", "No"),
            ("Resume", "Yes", "No"),
            ("Release", "Yes", "Yes"),
        ):
            await confirm(page, action, **{"Reason": "a drill"} if action == "Hold" else {})
            await page.goto(path)
            await shows(page, payments, payouts)
            assert ("network_paused" in await refusal(payment)) == (payments == "No")
    finally:
        await live.admin("POST", f"/networks/{BASE}/resume")
        await live.admin("POST", f"/networks/{BASE}/release", {"reason": "a drill"})


async def test_the_command_gives_the_verdicts_and_fails_while_a_network_is_stopped(archive):
    status, said = await archive.cli("health")
    assert status == 1
    assert "No coordinator is reporting, so nothing is pulled or paid" in said
    assert said.count("Start it, or read the log") == 1
    assert "\x1b" not in said


async def test_the_audits_differences_are_explained_and_unknown_pages_are_not_found(archive):
    client = await Client(archive).sign_in("viewer")
    audit = await client.text("/audit")
    assert all(words in audit for words in ("2 differences", "Suspect a leaked key", AS_TEXT))
    network = await client.text("/networks/base")
    assert "Owed 42.50 USDC Left over 7.50 USDC" in network
    assert "0.000000000000012345 ETH" in network
    assert "/console/hold/" not in await client.html("/networks/base")
    await client.html("/networks/eip155:1", 404)
    await client.html("/runbook/nothing", 404)
