"""What holds for every page, whether the installation is new or has a month behind it."""

import re

import pytest

from tests.ecosystem.console.browsing import check, sign_in_by_keyboard
from tests.ecosystem.console.client import Client
from tests.ecosystem.console.conftest import WIDTHS, open_page
from tests.ecosystem.console.crawling import FORM_ROUTES, ROUTES, crawl, fullest_by_route, route_of


@pytest.fixture(scope="module")
async def full_pages(archive):
    return await crawl(await Client(archive).sign_in("on-call"))


async def check_each(page, world, pages, prefix):
    """Checks a page of each route at both widths. All faults are told, not just the first."""
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    await sign_in_by_keyboard(page, world)
    widths = list(WIDTHS.values())
    for route, url in fullest_by_route(pages).items():
        await page.goto(world.stack.admin + url)
        name = "-".join([prefix, *re.findall(r"\w+", route)])
        for width in widths:
            await page.set_viewport_size({"width": width, "height": 800})
            try:
                await check(page, name)
            except AssertionError as fault:
                faults.append(f"{url} at {width} px: {fault}")
        widths.reverse()  # The next page starts at the width that the window has.
    assert not faults, "\n\n".join(faults)
    assert all(url.startswith(f"{world.stack.admin}/console/") for url in requests)


def test_links_lead_to_every_page_and_form(full_pages):
    assert set(ROUTES) - set(map(route_of, full_pages)) == set()


def test_no_text_from_outside_becomes_markup(full_pages):
    assert [url for url, html in full_pages.items() if re.search("<img src=x|\u202e", html)] == []
    assert sum("&lt;img src=x" in html for html in full_pages.values()) > 20


async def test_every_page_can_be_read_when_it_is_full(archive, desktop, full_pages):
    await check_each(desktop, archive, full_pages, "full")


async def test_every_page_can_be_read_when_it_is_empty_and_in_the_dark(empty, browser):
    pages = await crawl(await Client(empty).sign_in("on-call"))
    async with open_page(browser, WIDTHS["desktop"], color_scheme="dark") as page:
        await check_each(page, empty, pages, "empty")


async def test_a_read_only_token_reads_every_page_and_is_offered_no_form(archive, full_pages):
    client = await Client(archive).sign_in("viewer")
    for url in full_pages:
        if route_of(url) not in FORM_ROUTES and full_pages[url]:
            links = re.findall(r'href="(/console/[^"#]*)', await client.html(url))
            assert [link for link in links if route_of(link) in FORM_ROUTES] == [], url
