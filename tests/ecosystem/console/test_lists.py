"""The lists: their totals, their pages and their filters."""

import pytest
from playwright.async_api import expect

from tests.ecosystem.console.browsing import (
    AS_TEXT,
    choose,
    follow,
    sign_in,
    submit,
    toggle,
    type_into,
)
from tests.ecosystem.console.client import Client
from tests.ecosystem.console.reading import assert_adds_up, column, main_of, pages_of
from tests.ecosystem.console.samples.lists import SUCCESSOR, VOIDED
from tests.ecosystem.console.seeding import LARGEST_PAYOUT, hex_of
from tests.support.world import STELLAR
from tollway.gateway.console.rendering import short
from tollway.gateway.console.sections.lists import MAX_SORTED_MEMBERS
from tollway.store.listing import MAX_SEARCHED
from tollway.store.totals import MAX_COUNTED


@pytest.fixture(scope="module")
async def client(archive):
    return await Client(archive).sign_in("viewer")


@pytest.mark.parametrize(
    ("path", "rows"),
    [
        (
            f"/settlements?protocol=mpp&buyerNetwork={STELLAR}&limit=30",
            f"settlements WHERE protocol = 'mpp' AND network = '{STELLAR}'",
        ),
        ("/settlements?merchantId=mer_4&limit=7", "settlements WHERE merchant_id = 'mer_4'"),
        (
            f"/payouts?network={STELLAR}&merchantId=mer_0&limit=7",
            f"payouts WHERE network = '{STELLAR}' AND merchant_id = 'mer_0' AND purpose IS NULL",
        ),
        ("/payouts?status=attesting&limit=5", "payouts WHERE state = 'attesting'"),
        ("/refunds?limit=20", "refunds"),
        (
            f"/payouts/{LARGEST_PAYOUT}/members?limit=250",
            f"payout_members WHERE payout_id = '{LARGEST_PAYOUT}'",
        ),
    ],
    ids=["route", "merchant", "payouts", "open payouts", "refunds", "members"],
)
async def test_each_page_has_the_totals_of_all_and_its_own_place(archive, client, path, rows):
    pages = await pages_of(client, path)
    assert len(pages) > 1
    [[count]] = await archive.sql(f"SELECT count(*) FROM {rows}")
    assert assert_adds_up(pages) == count


@pytest.fixture
async def crowd(archive):
    """More pulls wait for finality than a count reads. Each is of one USDC."""
    await archive.sql(
        """INSERT INTO settlements SELECT copy.* FROM generate_series(1, $1) n,
               (SELECT s FROM settlements s WHERE state = 'pulling' LIMIT 1) one,
               jsonb_populate_record(s, jsonb_build_object(
                   'id', 'stl_' || md5('crowd' || n), 'state', 'confirming', 'amount', 1000000,
                   'decimals', 6, 'fee', 0, 'external_id', 'crowd', 'due_at', NULL)) copy""",
        max(MAX_COUNTED, MAX_SEARCHED) + 50,
    )
    yield
    await archive.sql("DELETE FROM settlements WHERE external_id = 'crowd'")


async def test_past_the_limits_a_list_says_what_it_has_not_read(archive, client, crowd):
    totals = f"more than {MAX_COUNTED:,} settlements, at least {MAX_COUNTED + 1:,}.00 USDC"
    first = main_of(await client.html("/settlements?externalId=crowd"))
    second = await client.text(first.all("[rel=next]")[0].attributes["href"])
    assert f"{totals} Rows 1 to 100. Too many to count" in first.text
    assert f"{totals} Rows 101 to 200." in second

    cards = main_of(await client.html("/")).all(".figure")
    [card] = (each for each in cards if each.text.startswith("Accruing"))
    [listed] = main_of(await client.html(card.attributes["href"])).all(".totals")
    count, amount = listed.all("strong")[0].text.split(", ")
    assert count.startswith("more than")
    assert card.text == f"Accruing in treasuries {amount} {count}"

    # The crowd is on another route, and hides all but the newest from the first page.
    pages = await pages_of(client, f"/settlements?buyerNetwork={STELLAR}&protocol=mpp")
    assert f"has searched only {MAX_SEARCHED:,} settlements" in pages[0].text
    sql = """SELECT id FROM settlements WHERE network = $1 AND protocol = 'mpp'
             ORDER BY created_at DESC, id DESC"""
    expected = [short(id) for [id] in await archive.sql(sql, STELLAR)]
    assert [id for page in pages for id in column(page, "Settlement")] == expected


async def test_a_large_payouts_settlements_are_listed_as_its_members(archive, client):
    [[members]] = await archive.sql("SELECT members FROM payouts WHERE id = $1", SUCCESSOR)
    sql = "UPDATE payouts SET members = $2 WHERE id = $1"
    await archive.sql(sql, SUCCESSOR, MAX_SORTED_MEMBERS + 1)
    try:
        for query in (f"payoutId={SUCCESSOR}&payer=", f"txHash={hex_of('mint6020')}"):
            response = await client.send("GET", f"/console/settlements?{query}")
            assert response.headers["Location"] == f"/console/payouts/{SUCCESSOR}/members"
            assert "too many" in await client.text(f"/settlements?{query}&protocol=mpp", 400)
    finally:
        await archive.sql(sql, SUCCESSOR, members)


async def test_a_voided_payout_is_labelled_so_and_its_members_are_not(client):
    listed = main_of(await client.html("/payouts?status=voided"))
    assert set(column(listed, "Status")) >= {"voided"}
    assert all(cell.startswith("voided") for cell in column(listed, "Status"))
    assert "voided" in await client.text(f"/payouts/{VOIDED}/members")
    assert AS_TEXT in await client.text(f"/payouts/{SUCCESSOR}/members")
    members = main_of(await client.html(f"/settlements?payoutId={VOIDED}"))
    assert {cell.split()[0] for cell in column(members, "Status")} == {"settled"}


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("/settlements?since=soon", "since: expected"),
        ("/payouts?stage=accruing", "stage: expected one of stuck, moving, closed"),
        ("/payouts?stage=stuck&status=settled", "no payout that is settled is stuck"),
        ("/refunds?merchantId=Nobody+at+all", "No merchant has that name"),
        ("/refunds?merchantId=Amber", "merchants match"),
    ],
)
async def test_a_bad_filter_is_named_beside_the_form(client, query, said):
    main = main_of(await client.html(query, 400))
    assert said in main.text
    assert main.all("form")


async def test_an_operator_filters_by_a_merchants_name_and_turns_the_page(archive, page):
    [[name]] = await archive.sql("SELECT name FROM merchants WHERE id = 'mer_0'")
    await sign_in(page, archive, "/settlements?buyerNetwork=")
    await expect(page.get_by_label("Protocol")).to_be_hidden()
    await type_into(page.get_by_label("Merchant"), name.upper())
    await toggle(page.get_by_text("More filters"))
    await choose(page.get_by_label("Protocol"), "mpp")
    await submit(page, "Filter")
    await expect(page.locator("h1")).to_have_text(f"Settlements of {name}")
    await expect(page.get_by_label("Protocol")).to_have_value("mpp")
    await follow(page, "Next page")
    await expect(page.locator(".totals")).to_contain_text("Rows 101 to 200.")


async def test_stuck_attestations_on_a_route_are_one_url(archive, desktop):
    query = "step=attestation&buyerNetwork=solana&sellerNetwork=stellar&since=2h"
    await sign_in(desktop, archive, f"/settlements?{query}")
    await expect(desktop.locator(".row .badge")).to_have_text(["attesting", "ATTESTATION_TIMEOUT"])
    await choose(desktop.get_by_label("Error"), "ATTESTATION_TIMEOUT")
    await submit(desktop, "Filter")
    await expect(desktop.locator(".row .badge")).to_have_text(["ATTESTATION_TIMEOUT"])
