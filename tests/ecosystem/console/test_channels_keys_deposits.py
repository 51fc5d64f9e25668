"""The pages of channels, keys and deposits. tests/unit/operations has more of their wording."""

import html
import json
import re
import shlex
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.ecosystem.console import browsing
from tests.ecosystem.console.browsing import AS_TEXT, check, follow, press
from tests.ecosystem.console.client import Client, text_of
from tests.ecosystem.console.samples import channels_and_deposits as samples
from tests.stack.custody.words import deposit, done, tollway
from tests.stack.safeguards.acts import new_buyer
from tests.support.world import BASE, STELLAR, until


@pytest.fixture
async def viewer(archive):
    return await Client(archive).sign_in("viewer")


async def all_pages(client, path):
    """Returns the first link of each row."""
    links = []
    while path:
        page = await client.html(path)
        links += re.findall(r'<tr class="row">.*?href="([^"]+)"', page, re.DOTALL)
        path = html.unescape("".join(re.findall(r'rel="next" href="([^"]+)"', page)))
    assert len(set(links)) == len(links)
    return links


def commands_of(page):
    found = re.findall(r'<code class="command">tollway (.*?)</code>', page)
    return [shlex.split(html.unescape(command)) for command in found]


async def test_each_count_of_channels_is_that_of_its_list(viewer):
    tabs = re.findall(r'href="([^"]+)"[^>]*>(\w+) \((\d+)\)</a>', await viewer.html("/channels"))
    counts = {name: int(count) for _, name, count in tabs}
    assert counts == {"All": samples.CHANNELS, "Open": 50, "Withdrawing": 1, "Empty": 3}
    for link, _, count in tabs:
        assert len(await all_pages(viewer, link)) == int(count)
    of_payer = await viewer.text(f"/channels?payer={samples.PAYER.upper()}&status=Empty")
    assert re.findall(r"\((\d+)\) ?(?=[A-Z])", of_payer)[:4] == ["2", "0", "1", "1"]
    assert "Showing 1 of 1" in of_payer
    assert "No channel matches" in await viewer.text("/channels?merchantId=mer_nobody")
    assert "since: expected" in (await viewer.text("/channels?since=soon", 400))


async def test_a_channel_says_what_it_holds_and_by_when_it_must_be_claimed(archive, viewer):
    _, shown = await archive.admin("GET", f"/channels/{samples.WITHDRAWING}")
    deadline = shown["withdrawal"]["endsAt"][:19].replace("T", " ")
    page = await viewer.html(f"/channels/{samples.WITHDRAWING.upper()}")
    for words in (
        f"The buyer is withdrawing 3.75 USDC, and from {deadline} UTC can take",
        "Tollway must claim its voucher by then",
        "It holds 3.75 USDC of the buyer's money, and 1.25 USDC is claimed.",
        "has charged at least 0.500001 USDC more",
        f"the node said {AS_TEXT}",
    ):
        assert words in text_of(page)
    assert f'href="/console/settlements/{samples.CLAIM}"' in page
    await viewer.html(f"/channels/0x{'0' * 64}", 404)


async def test_keys_are_shown_with_no_secret_and_no_place_where_one_is_kept(archive, viewer):
    page = await viewer.html("/keys")
    assert f"{samples.NEW_KEY} current" in (text := text_of(page))
    assert re.search(f"{samples.OLD_KEY} retiring [^:]+ Still open: 2\\.", text)
    assert f"{samples.FORMER_GAS_KEY} former" in text
    _, served = await archive.admin("GET", "/rotation")
    assert await done(archive, "rotation") == served
    code, printed = await tollway(archive, "rotation")
    assert (code, "Still open: 2." in printed) == (0, True)
    config = Path(archive.stack.config_file)
    secrets = " ".join(map(Path.read_text, config.parent.glob("secrets/*"))).split()
    assert len(secrets) > len(archive.chains)
    for hidden in (*secrets, "file:", "env:", str(config.parent)):
        assert hidden not in page + printed + json.dumps(served)


async def test_deposits_are_counted_paged_and_shown_in_their_own_decimals(viewer):
    for query, count in (("", samples.DEPOSITS - 1), ("?all=true", samples.DEPOSITS)):
        assert f"Showing 50 of {count}," in await viewer.text(f"/deposits{query}")
        assert len(await all_pages(viewer, f"/deposits{query}")) == count
    [on_stellar] = await all_pages(viewer, f"/deposits?network={STELLAR}")
    assert "Deposit of 1.25 USDC open" in await viewer.text(on_stellar)
    kept = await viewer.html((await all_pages(viewer, "/deposits?all=true"))[1])
    assert "It was added to your own funds." in kept
    assert commands_of(kept) == []


async def test_the_command_on_a_deposits_page_disposes_of_it(live):
    client, chain = await Client(live).sign_in("viewer"), live.chains[BASE]
    key = await new_buyer(live, BASE, 70_000)
    made = await deposit(live, BASE, key, 70_000)
    sender, path = chain.local.address_of(key), f"/deposits/{made['txHash']}"
    assert f"From {sender}" in await client.text(path)

    await done(live, *commands_of(await client.html(path))[0])

    async def is_back():
        return await chain.balance(sender) == 70_000 and "sent back" in await client.text(path)

    await until(is_back, "the deposit's return")


async def test_the_three_pages_work_by_keyboard(archive, page):
    await browsing.sign_in(page, archive, "/channels", "viewer")
    await browsing.type_into(page.get_by_label("Payer"), samples.PAYER)
    await browsing.submit(page, "Filter")
    await follow(page, "Withdrawing (1)")
    await press(page.locator("tbody a").first)
    await expect(page.get_by_text("Tollway must claim")).to_be_visible()

    await follow(page, "Keys")
    await browsing.toggle(page.locator("summary").first)
    await expect(page.locator("details[open] .steps")).to_be_visible()
    await check(page, "keys-unfolded")

    await follow(page, "Deposits")
    await follow(page, "Return or assign it")
    command = f"tollway deposits return {samples.OPEN_DEPOSIT} --network {BASE}"
    await expect(page.locator(".command").first).to_have_text(command)
