"""A feed is believed only while it is fresh and near the stated price."""

import asyncio
from datetime import timedelta
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from tests.support.price_feed import price_feed
from tollway.clock import wall_clock
from tollway.config.fees import Prices
from tollway.operations import coin_prices
from tollway.operations.coin_prices import CoinPrices, FeedAway

BASE, STELLAR = SimpleNamespace(coin="ethereum"), SimpleNamespace(coin="stellar")
STATED = {"ethereum": 2500, "stellar": 0.25}


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setenv("FEED_TOKEN", "secret")
    async with price_feed(ethereum=3000.5, stellar=0.31) as feed, aiohttp.ClientSession() as http:
        settings = Prices(dollars=STATED, feed_url=feed.url, feed_token="env:FEED_TOKEN")
        rig = SimpleNamespace(feed=feed, later=timedelta())
        rig.prices = CoinPrices(settings, [BASE, STELLAR], http, lambda: wall_clock() + rig.later)
        yield rig


async def test_without_a_feed_the_stated_price_holds_for_good():
    prices = CoinPrices(Prices(dollars={" Ethereum": 2500}), [BASE, STELLAR], None, wall_clock)

    assert await prices.refresh() == {}
    assert prices.of(BASE) == (2_500_000_000, None)
    assert prices.of(STELLAR) is None


async def test_one_call_prices_every_coin_and_the_stated_price_never_stands_in(rig):
    assert rig.prices.of(BASE) is None

    assert await rig.prices.refresh() == {}

    assert (rig.prices.of(BASE).price, rig.prices.of(STELLAR).price) == (3_000_500_000, 310_000)
    [request] = rig.feed.requests
    assert request.headers["x-cg-demo-api-key"] == "secret"


async def test_a_price_ages_from_the_feeds_own_time(rig):
    rig.feed.age_seconds = 3000
    await rig.prices.refresh()
    assert rig.prices.of(BASE)

    rig.later = timedelta(seconds=601)

    assert rig.prices.of(BASE) is None


@pytest.mark.parametrize("age", [3601, -3600])
async def test_a_price_of_another_time_is_not_taken(rig, age):
    rig.feed.age_seconds = age

    assert "the feed's price is of" in (await rig.prices.refresh())["ethereum"]
    assert rig.prices.of(BASE) is None


async def test_an_older_answer_does_not_replace_a_newer_one(rig):
    await rig.prices.refresh()
    rig.feed.dollars["ethereum"], rig.feed.age_seconds = 2000, 600

    await rig.prices.refresh()

    assert rig.prices.of(BASE).price == 3_000_500_000


@pytest.mark.parametrize("absurd", [0, -1, 1e-9, 499, 12_501, 1e300, None, "3000", [1]])
async def test_an_absurd_price_leaves_the_last_one_and_the_other_coins_move_on(rig, absurd):
    await rig.prices.refresh()
    rig.feed.dollars = {"ethereum": absurd, "stellar": 0.4}

    assert (await rig.prices.refresh()).keys() == {"ethereum"}
    assert (rig.prices.of(BASE).price, rig.prices.of(STELLAR).price) == (3_000_500_000, 400_000)


async def test_a_coin_that_the_feed_leaves_out_is_named(rig):
    del rig.feed.dollars["stellar"]

    assert await rig.prices.refresh() == {"stellar": "the feed does not know it"}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"status": 429}, "429"),
        ({"status": 302, "headers": {"Location": "/elsewhere"}}, "302"),
        ({"text": "<html>"}, "cannot be read"),
        ({"text": " " * 100_000}, "over 65536 bytes"),
        (None, "TimeoutError"),
    ],
)
async def test_a_feed_that_fails_says_how(rig, monkeypatch, reply, cause):
    is_over = asyncio.Event()

    async def fault(request):
        if reply is None:
            await is_over.wait()
        return web.Response(**reply or {})

    rig.feed.fault = fault
    if reply is None:
        monkeypatch.setattr(coin_prices, "FEED_TIMEOUT_SECONDS", 0.05)

    with pytest.raises(FeedAway, match=cause):
        await rig.prices.refresh()
    is_over.set()
