"""Every number on the first page, whichever part shows it, against the page that it links to."""

import asyncio
import json
import re
from urllib.parse import parse_qs, urlsplit

import asyncpg
import pytest

from tests.ecosystem.console.client import Client
from tests.ecosystem.console.reading import assert_adds_up, figures, main_of, number, pages_of
from tests.ecosystem.console.seeding import payout_id, refund_id, settlement_id
from tests.support.rpc_proxy import error
from tests.support.world import ARBITRUM, BASE
from tollway.store import gauges

LISTS = ("/console/settlements", "/console/payouts", "/console/refunds")
# Where digits are a time, an id, an axis, or words that were quoted or never change.
NO_FIGURES = ("time", "code", ".mono", "svg", "[data-words]")
RECEIVE_MESSAGE = "0x57ecfd28"


def unlinked_numbers(main):
    """A digit inside a word, as in x402, is no number."""
    return [
        text.strip()
        for holder, text in main.texts()
        if re.search(r"(?<![A-Za-z\d])\d", text)
        and not (holder.closest("[data-figure]") and holder.closest("[href]"))
        and (holder.closest("[data-figure]") or not holder.closest(*NO_FIGURES))
    ]


async def check_figures(client):
    """Gives the first page."""
    main = main_of(await client.html("/"))
    assert unlinked_numbers(main) == []
    by_link = {}
    for figure in main.all("[data-figure]"):
        by_link.setdefault(figure.closest("[href]").attributes["href"], []).append(figure)
    for link, shown in by_link.items():
        path, query = urlsplit(link).path, parse_qs(urlsplit(link).query)
        ages = [v for name in ("since", "until") for v in query.get(name, ()) if v[-1] in "smhd"]
        assert not ages, f"the window of {link} moves"
        if path in LISTS:
            assert_adds_up(pages := await pages_of(client, link))
        else:
            pages = [main_of(await client.html(link.partition("#")[0]))]
        for figure in shown:
            assert figure.text in figures(pages[0], figure.attributes["data-figure"]), link
    return main


def headline(main, title):
    [card] = (each for each in main.all(".figure") if each.text.startswith(title))
    return [number(text) for name in ("count", "usdc") for text in figures(card, name)]


@pytest.mark.parametrize(
    ("html", "found"),
    [
        ('<a href="/"><span data-figure="a">12</span> x402</a> <time>3 min</time>', []),
        ("Parked: 12", ["Parked: 12"]),
        ('<a href="/">12</a>', ["12"]),
        ('<p data-words><span data-figure="a">12</span></p>', ["12"]),
    ],
)
def test_a_number_needs_a_mark_and_a_link(html, found):
    assert unlinked_numbers(main_of(f"<main>{html}</main>")) == found


@pytest.fixture
async def retried(archive):
    """A payout, a whole refund and a partial one, each as a retry leaves it."""
    changes = [
        ("payouts", payout_id(13), "minting", "mint_pending"),
        ("settlements", settlement_id(8), "refunding", "refunded"),
        ("payouts", refund_id(25), "transferring", "settled"),
    ]
    sql = "UPDATE {} SET state = $2, retried = $3 WHERE id = $1"
    for table, id, state, _ in changes:
        await archive.sql(sql.format(table), id, state, True)
    yield
    for table, id, _, state in changes:
        await archive.sql(sql.format(table), id, state, None)


async def test_every_figure_equals_the_list_that_it_links_to(archive, retried):
    client = await Client(archive).sign_in("viewer")
    main = await check_figures(client)

    rows = await archive.sql(
        """SELECT CASE WHEN state ~ '_pending|_timeout' OR retried THEN 'Stuck'
                       WHEN state IN ('accruing', 'confirming', 'unclaimed') THEN 'Accruing'
                       WHEN state !~ 'settled|refunded|pull_' THEN 'On its way' END,
                  count(*), sum(amount / 10 ^ decimals::numeric), count(DISTINCT decimals)
           FROM (SELECT coalesce(p.state, s.state) AS state, s.amount, s.decimals,
                        coalesce(p.retried, s.retried) AS retried
                 FROM settlements s LEFT JOIN payouts p ON p.id = coalesce(payout_id, advance_id)) s
           GROUP BY 1"""
    )
    expected = {title: [count, amount] for title, count, amount, _ in rows if title}
    assert len(expected) == 3
    assert {title: headline(main, title) for title in expected} == expected
    assert [kinds for title, *_, kinds in rows if title == "Stuck"] == [2]

    for path, id in (("/settlements", settlement_id(8)), ("/refunds", refund_id(25))):
        assert f"/console{path}?stage=stuck" in [a.attributes["href"] for a in main.all("a")]
        rows = main_of(await client.html(f"{path}?stage=stuck")).all(".row")
        assert ["still stuck" in row.text for row in rows if id[:12] in row.text] == [True]


async def test_an_empty_installation_shows_zeros_that_its_lists_agree_with(empty):
    main = await check_figures(await Client(empty).sign_in("viewer"))
    assert headline(main, "Stuck") == headline(main, "Settled") == [0, 0]


async def test_a_retried_payout_is_stuck_until_it_moves(live):
    client, seller = await Client(live).sign_in("on-call"), await live.seller(ARBITRUM)
    is_slow, is_mended = asyncio.Event(), asyncio.Event()

    async def mints_are_paused(call, forward):
        if RECEIVE_MESSAGE in json.dumps(call) and not is_mended.is_set():
            if is_slow.is_set():
                await is_mended.wait()
            return error("execution reverted: Pausable: paused", code=3)
        return await forward(call)

    async def stuck_usdc():
        return headline(main_of(await client.html("/")), "Stuck")[1]

    before = await stuck_usdc()
    with live.proxies[ARBITRUM].using(mints_are_paused):
        payment = await live.pay(seller, BASE, 3_000_000)
        await payment.reaches("MINT_PENDING")
        # The node now takes its time, so that the fresh attempts last.
        is_slow.set()
        await payment.signal("retry")
        await payment.reaches("minting")
        assert await stuck_usdc() == before + 3
        assert "minting, still stuck" in await client.text("/settlements?stage=stuck")
        assert payment.id not in await client.html("/settlements?stage=moving")
        _, listed = await live.cli("settlements", "list", "--stage", "stuck", "--json")
        assert [s["retrying"] for s in listed["items"] if s["settlementId"] == payment.id] == [True]
        assert await retried_mints(live) >= 1
        is_mended.set()

    await payment.signal("retry")
    await payment.reaches("settled")
    assert await stuck_usdc() == before
    assert await seller.balance() == await payment.quote()


async def retried_mints(world):
    """As the gauge of failed sagas reads them."""
    connection = await asyncpg.connect(world.stack.database)
    try:
        return sum(g.retried for g in await gauges.state_counts(connection) if g.state == "minting")
    finally:
        await connection.close()
