"""The month's report: its copy, its downloads, and closing it."""

import csv
import io
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect

from tests.ecosystem.console.browsing import (
    AS_TEXT,
    check,
    confirm,
    follow,
    notice,
    reach,
    sign_in,
)
from tests.ecosystem.console.client import Client, text_of
from tests.support.journaling import journaled
from tests.support.world import BASE
from tollway.operations.reports.months import Month

SALE = """INSERT INTO ledger (at, reference, kind, network, merchant_id, source, destination,
                              amount, decimals)
          VALUES ($1, gen_random_uuid(), 'direct', $2, 'mer_1', 'buyers', 'delivered', $3, 6)"""
TABLES = "ledger journal closed_months closed_month_merchants report_drafts report_draft_merchants"


@pytest.fixture
async def ended(empty):
    """A month that is long over, with one sale. The installation is empty again afterwards."""
    month = Month.of(datetime.now(UTC) - timedelta(days=70))
    await empty.sql(SALE, month.since, BASE, 12_500_000)
    yield month
    deletions = "".join(f"DELETE FROM {table};" for table in TABLES.split())
    await empty.sql(f"DO $$ BEGIN SET LOCAL session_replication_role = replica; {deletions} END $$")


async def test_an_operator_closes_a_month_and_downloads_it(empty, ended, page):
    await sign_in(page, empty, "/reports")
    await follow(page, str(ended))
    async with journaled(empty, "console /reports/{month}/add-up", "on-call"):
        await confirm(page, "Close the month")
    await expect(notice(page)).to_have_text(f"{ended} is closed.")
    await expect(page.locator("h1 .badge")).to_have_text("closed")
    assert [until for [until] in await empty.sql("SELECT until FROM closed_months")] == [
        ended.until
    ]
    await check(page, "report-closed")

    for format in ("csv", "json"):
        await reach(page.get_by_role("link", name=f"Download {format}"))
        async with page.expect_download() as downloading:
            await page.keyboard.press("Enter")
        file = await downloading.value
        url = f"{empty.stack.admin}/report?month={ended}&format={format}"
        headers = {"Authorization": f"Bearer {empty.stack.admin_token}"}
        async with empty.http.get(url, headers=headers) as reply:
            assert (await file.path()).read_bytes() == await reply.read()
        assert file.suggested_filename == f"report-{ended}.{format}"


async def test_only_a_form_that_says_so_closes_a_month(empty, ended):
    client, present = await Client(empty).sign_in("on-call"), Month.of(datetime.now(UTC))
    assert "has not been added up yet" in await client.text(f"/reports/{ended}")
    await client.html(f"/reports/{ended}/report.csv", 404)
    assert f"It closes {ended}" in await client.text(f"/reports/{present}/add-up")
    refused = await client.post(f"/reports/{present}/add-up")
    assert "would now close" in text_of(await refused.text())
    viewer = await Client(empty).sign_in("viewer")
    assert (await viewer.post(f"/reports/{ended}/add-up", closing=str(ended))).status == 403
    assert await empty.sql("SELECT FROM closed_months") == []

    assert "has not begun" in await client.text(f"/reports/{present.next}", 404)
    assert "before the books began" in await client.text("/reports/2001-01", 404)
    await client.post(f"/reports/{ended}/add-up", closing=str(ended))
    assert f"{ended} is closed Its report never" in await client.text(f"/reports/{ended}/add-up")
    assert str(ended) in await client.text("/journal?action=month_closed")


async def test_an_open_month_keeps_its_copy_until_it_is_added_up_again(empty, ended):
    client, present = await Client(empty).sign_in("on-call"), Month.of(datetime.now(UTC))
    path = f"/reports/{present}"

    async def add_up():
        closing = re.findall(r'name="closing" value="(.*?)"', await client.html(f"{path}/add-up"))
        sent = await client.post(f"{path}/add-up", closing="".join(closing))
        assert "stays open: the month is not over" in await client.text(sent.headers["Location"])

    async def direct_sales():
        lines = csv.DictReader(io.StringIO(await client.html(f"{path}/report.csv")))
        return [float(line["directSales"]) for line in lines if line["kind"] == "merchant"]

    await empty.sql(SALE, present.since, BASE, 2_000_000)
    await add_up()
    await empty.sql(SALE, present.since, BASE, 3_000_000)
    assert "lack what has happened since" in await client.text(path)
    assert await direct_sales() == [2]
    await add_up()
    assert await direct_sales() == [5]


async def test_every_merchant_of_a_month_is_on_one_page(archive):
    client = await Client(archive).sign_in("viewer")
    [[end]] = await archive.sql("SELECT max(until) FROM report_drafts")
    path, shown = f"/reports/{Month.of(end - timedelta(days=1))}", []
    assert AS_TEXT in await client.text(path)
    while path:
        html = await client.html(path)
        shown += re.findall(r'href="/console/merchants/(\w+)"', html)
        path = "".join(re.findall(r'rel="next" href="([^"]*)"', html))
    sql = """SELECT merchant_id FROM report_draft_merchants WHERE merchant_id <> '' AND until = $1
             ORDER BY 1"""
    assert shown == [id for [id] in await archive.sql(sql, end)]
    assert len(shown) > 50
