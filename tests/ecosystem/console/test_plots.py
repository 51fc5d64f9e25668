"""The plots, against the rows and against real payments."""

import json
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from html import unescape

from playwright.async_api import expect

from tests.ecosystem.console.browsing import check, choose, follow, sign_in, submit, toggle
from tests.ecosystem.console.client import Client
from tests.ecosystem.console.conftest import open_page
from tests.support.rpc_proxy import error
from tests.support.world import ARBITRUM, BASE, STELLAR, until
from tollway.config.connections import Database
from tollway.store.database import open_database
from tollway.store.series.keeping import fill

RECEIVE_MESSAGE = "0x57ecfd28"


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


async def test_the_recorder_sums_real_payments_and_a_failure_that_is_retried(live):
    async def mints_are_paused(call, forward):
        if RECEIVE_MESSAGE in json.dumps(call):
            return error("execution reverted: Pausable: paused", code=3)
        return await forward(call)

    async def series_past(time):
        _, series = await live.admin("GET", "/series?by=day&since=1d")
        return "reach" in series and datetime.fromisoformat(series["reach"]) > time and series

    async def is_at_rest():
        return not await live.sql(
            """SELECT FROM settlements s JOIN merchants m ON m.id = merchant_id
               WHERE state ~ '^(pulling|confirming|recording)'
                   OR state = 'accruing' AND policy IS NULL
               UNION ALL SELECT FROM payouts WHERE state ~ 'ing$' AND state !~ 'pending'"""
        )

    # Other tests pay here too. What they left is summed now, so as not to wait for the recorder.
    await until(is_at_rest, "other tests' payments to end")
    began = datetime.now(UTC)
    async with open_database(Database(url=live.stack.database), "test") as database:
        while not (before := await series_past(began)):
            await fill(database)

    near, far = await live.seller(BASE), await live.seller(ARBITRUM)
    with live.proxies[ARBITRUM].using(mints_are_paused):
        payments = [await live.pay(near, BASE, 1_250_000), await live.pay(far, BASE, 3_000_000)]
        await payments[1].reaches("MINT_PENDING")
    await payments[1].signal("retry")
    for payment in payments:
        await payment.reaches("settled")
    ended = datetime.now(UTC)
    after = await until(lambda: series_past(ended))

    def added(name):
        return Decimal(after["total"][name]) - Decimal(before["total"][name])

    counts = ("payments", "paidOut", "failedPayouts", "failedPulls")
    assert [added(name) for name in counts] == [2, 2, 1, 0]
    assert added("volumeUsd") == Decimal("4.25")
    assert added("feesUsd") * 10**6 == 4_250_000 - await near.balance() - await far.balance()
    assert after["total"]["medianUnderSeconds"] > 1
