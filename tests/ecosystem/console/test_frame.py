"""What all pages and forms share: signing in, notices, repeated clicks and outages."""

import asyncio

import asyncpg
import pytest
from playwright.async_api import expect

from tests.ecosystem.console.browsing import (
    check,
    confirm,
    follow,
    notice,
    sign_in,
    sign_in_by_keyboard,
    submit,
    type_into,
)
from tests.ecosystem.console.client import Client, text_of
from tests.support.world import BASE, until
from tollway.gateway.console.sections.overview import OVERVIEW_REFRESH_SECONDS

OUTCOME = 'class="notice outcome'


async def pauses(world):
    sql = "SELECT event FROM journal WHERE saga_id = $1 AND event = 'paused'"
    return len(await world.sql(sql, BASE))


@pytest.fixture
async def client(empty):
    yield await Client(empty).sign_in("on-call")
    await empty.admin("POST", f"/networks/{BASE}/resume")


async def test_an_operator_signs_in_after_a_wrong_token_and_signs_out(empty, page):
    await page.goto(f"{empty.stack.admin}/console/parked")
    await type_into(page.get_by_label("Admin token"), "wrong")
    await submit(page, "Sign in")
    await expect(page.get_by_role("alert")).to_contain_text("not an admin token")
    await check(page, "sign-in")
    await sign_in_by_keyboard(page, empty, "/parked")
    assert page.url.endswith("/console/parked")
    await submit(page, "Sign out")
    await page.goto(f"{empty.stack.admin}/console/parked")
    await expect(page.get_by_label("Admin token")).to_be_visible()


async def test_a_read_only_token_is_told_why_a_form_is_closed_to_it(empty, page):
    await sign_in(page, empty, f"/pause/{BASE}", name="viewer")
    await expect(page.get_by_role("alert")).to_have_text("This token is read-only.")
    await expect(page.locator("main button")).to_have_count(0)
    await check(page, "read-only")


async def test_a_notice_shows_once_and_only_to_the_session_that_acted(empty, client, desktop):
    await sign_in(desktop, empty, f"/networks/{BASE}")
    await confirm(desktop, "Pause")
    assert "?" not in desktop.url
    assert OUTCOME not in await client.html(desktop.url.removeprefix(empty.stack.admin))
    await desktop.reload()
    await expect(notice(desktop)).to_have_count(0)
    assert OUTCOME not in await client.html("/parked?done=refund")


async def test_a_notice_waits_for_a_page_that_the_operator_opens(client):
    await client.post(f"/pause/{BASE}")
    refreshed = await client.send("GET", "/console/", headers={"Tollway-Refresh": "1"})
    assert OUTCOME not in await refreshed.text()
    assert (await client.send("GET", "/console/settlements/stl_0")).status == 404
    assert [OUTCOME in await client.html("/parked") for _ in range(2)] == [True, False]


async def test_a_form_sent_again_repeats_its_outcome_and_not_its_effect(empty, client):
    before = await pauses(empty)
    clicks = await asyncio.gather(*(client.post(f"/pause/{BASE}", formId="a") for _ in range(6)))
    assert {click.status for click in clicks} == {303}
    assert (await client.html("/parked")).count(OUTCOME) == 1

    await empty.admin("POST", f"/networks/{BASE}/resume")
    assert (await client.post(f"/pause/{BASE}", formId="a")).status == 303
    assert (await client.html("/parked")).count(OUTCOME) == 1
    assert await pauses(empty) == before + 1
    await client.post(f"/pause/{BASE}", formId="b")
    assert await pauses(empty) == before + 2


async def test_a_refused_form_comes_back_as_it_was_typed(client):
    typed = "x" * 501
    for _ in range(2):
        response = await client.post(f"/pause/{BASE}", formId="a", reason=typed)
        assert response.status == 400
        assert "Nothing was changed." in text_of(html := await response.text())
        assert typed in html


async def test_the_database_alone_cannot_read_an_outcome(empty, client):
    await client.post(f"/pause/{BASE}")
    stored = await empty.sql("SELECT outcome FROM console_submissions WHERE unread")
    assert stored
    assert not any(b"/console/" in row["outcome"] for row in stored)


async def test_a_form_that_loses_the_database_does_not_claim_to_have_failed(empty, client):
    blocker = await asyncpg.connect(empty.stack.database)
    await blocker.execute("BEGIN; LOCK bars IN EXCLUSIVE MODE")
    click = asyncio.create_task(client.post(f"/pause/{BASE}"))
    cut = "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE NOT granted"
    await until(lambda: empty.sql(cut), "the form to wait for the lock")
    await blocker.close()
    assert (await click).status == 503
    assert "the outcome is not known" in await (await click).text()


async def test_while_the_database_is_down_each_page_says_so(empty, page):
    await page.clock.install()
    await sign_in(page, empty)
    await empty.stack.stop("postgres")
    try:
        await page.clock.fast_forward(OVERVIEW_REFRESH_SECONDS * 1000)
        await expect(page.get_by_role("alert")).to_contain_text("stopped updating")
        await follow(page, "Reload it")
        await expect(page.get_by_role("heading")).to_have_text("The database is away")
        await check(page, "database-down")
    finally:
        await empty.stack.start("postgres")
    await until(lambda: empty.sql_or_none("SELECT"), "PostgreSQL")
    await follow(page, "Try again")
    await expect(page.get_by_role("button", name="Sign out")).to_be_visible()
