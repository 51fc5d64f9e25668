"""The plots, against the rows and against real payments."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from html import unescape

from playwright.async_api import expect

from tests.ecosystem.console.browsing import check, choose, follow, sign_in, submit, toggle
from tests.ecosystem.console.client import Client
from tests.ecosystem.console.conftest import open_page
from tests.support.world import ARBITRUM, BASE, STELLAR, until


def figures(html):
    return dict(re.findall(r'data-figure="(\w+)">([^<]*)<', html))


async def test_an_operator_chooses_a_period_and_a_network_and_reads_the_table(archive, page):
    await sign_in(page, archive, "/plots")
    await choose(page.get_by_label("Period"), "30 days")
    await choose(page.get_by_label("network"), "Stellar")
    await submit(page, "Show")
    await toggle(page.get_by_text("Volume as a table"))

    day = datetime.now(UTC).date() - timedelta(days=3)
    [[count, units]] = await archive.sql(
        """SELECT count(*), sum(amount) FROM settlements
           WHERE network = $1 AND (pulled_at AT TIME ZONE 'UTC')::date = $2""",
        *(STELLAR, day),
    )
    cells = page.locator("#volume tr").filter(has_text=str(day)).get_by_role("cell")
    volume, payments = await cells.all_inner_texts()
    assert (Decimal(volume.replace(",", "")) * 10**7, int(payments)) == (units, count)
    hover = page.locator("#volume title").filter(has_text=str(day))
    assert await hover.text_content() == f"{day}\nVolume: {volume}\nPayments: {payments}"
    await check(page, "plots-with-a-table")

    await follow(page, "Earlier")
    await expect(page.locator("#volume title").filter(has_text=str(day))).to_have_count(0)
    await follow(page, "Later")
    await expect(hover).to_have_count(1)


async def test_the_plots_can_be_read_in_the_dark(archive, browser):
    async with open_page(browser, 390, color_scheme="dark") as page:
        await sign_in(page, archive, "/plots?period=7d")
        await check(page, "plots-dark")


async def test_the_first_pages_plots_have_the_totals_of_the_tables_they_link_to(archive):
    client = await Client(archive).sign_in("viewer")
    cards = re.findall(r'href="(/console/plots\?[^"]*)">(.*?)</a>', await client.html("/"), re.S)
    assert len(cards) == 4
    for link, card in cards:
        path, _, id = unescape(link).partition("#")
        section = (await client.html(path)).partition(f'<section id="{id}"')[2]
        row = re.search(r">All</th>(.*?)</tr>", section)[1]
        assert re.findall(r">([^<]+)</td>", row) == list(figures(card).values()) != []


async def test_the_page_says_how_far_the_sums_reach(archive, empty):
    client = await Client(empty).sign_in("viewer")
    assert "nothing to plot until a recorder has run" in await client.text("/plots")
    assert "period: expected one of 24h" in await client.text("/plots?period=1y", 400)

    client = await Client(archive).sign_in("viewer")
    [[reach]] = await archive.sql("SELECT reach FROM series_progress")
    await archive.sql(
        "UPDATE series_progress SET reach = $1", earlier := reach - timedelta(hours=5)
    )
    try:
        for path in ("/", "/plots"):
            assert f"reach only to {earlier:%F %T} UTC" in await client.text(path)
        assert (await client.html("/plots")).count("Not added up yet</title>") >= 4 * 5
    finally:
        await archive.sql("UPDATE series_progress SET reach = $1", reach)


async def test_the_recorder_sums_real_payments(live):
    """Other tests pay here too, so it counts the sagas' own rows."""
    for network, amount in ((ARBITRUM, 3_000_000), (BASE, 1_250_000)):
        await (await live.pay(await live.seller(network), BASE, amount)).reaches("settled")

    async def agree():
        [counted] = await live.sql(
            """SELECT count(*), sum(amount) / 1e6,
                      (SELECT sum(members) FROM payouts WHERE state = 'settled'
                       AND purpose IS NULL AND amount > 0)
               FROM settlements WHERE pulled_at IS NOT NULL"""
        )
        total = (await live.admin("GET", "/series?by=day"))[1]["total"]
        summed = (total["payments"], Decimal(total["volumeUsd"]), total["paidOut"])
        return summed == tuple(counted) and total

    total = await until(agree)
    assert Decimal(total["feesUsd"]) > 0
    [[longest]] = await live.sql("SELECT now() - min(created_at) FROM settlements")
    assert 1 < total["medianUnderSeconds"] <= total["p95UnderSeconds"] < 2 * longest.seconds
