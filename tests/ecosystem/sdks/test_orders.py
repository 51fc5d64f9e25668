"""Stock sellers that name their orders as docs/orders.md says."""

import asyncio
from urllib.parse import urlencode

import pytest

from tests.ecosystem.sdks.market import MPP
from tests.ecosystem.sdks.purchases import new_buyers, until_served
from tests.ecosystem.sdks.test_examples import buy, example
from tests.support.world import BASE

ORDERS = ("A-1001", "café 7/b")


async def payments_for(seller, order):
    status, page = await seller.api("GET", f"/settlements?{urlencode({'externalId': order})}")
    assert status == 200, page
    return page["items"]


async def assert_found_by_order(seller, keys):
    address_of = seller.world.chains[BASE].local.address_of
    for order, key in zip(ORDERS, keys, strict=True):
        assert {each["payer"] for each in await payments_for(seller, order)} == {address_of(key)}


async def test_the_example_shops_orders_are_found_by_their_references(shared):
    seller, keys = await shared.seller(BASE), await new_buyers(shared, BASE, len(ORDERS))
    _, made = await shared.admin("POST", f"/merchants/{seller.id}/keys", {"scopes": ["payments"]})
    options = ("--facilitator", seller.url, "--pay-to", seller.pay_to[BASE], "--port", "0")

    async with example("shop.py", *options, TOLLWAY_API_KEY=made["apiKey"]) as process:
        checkout = (await process.stdout.readline()).decode().removeprefix("Selling ").strip()
        urls = [f"{checkout}?{urlencode({'order': order})}" for order in ORDERS]
        assert (await shared.request("GET", urls[0]))[0] == 402
        for url, key in zip(urls, keys, strict=True):
            (status, output), _ = await until_served(lambda url=url, key=key: buy(url, key))
            assert status == 0, output

    await assert_found_by_order(seller, keys)
    assert (await payments_for(seller, ORDERS[0]))[0]["resourceUrl"] == urls[0]


@pytest.mark.parametrize("sdk", MPP)
async def test_an_mpp_seller_names_each_of_two_orders_that_are_paid_at_once(shared, market, sdk):
    seller, keys = await shared.seller(BASE), await new_buyers(shared, BASE, len(ORDERS))
    shop = await market.sell(sdk, seller, namesOrders=True)

    async def pay(order, key):
        url = f"{shop}?{urlencode({'order': order})}"
        reply, _ = await until_served(lambda: market.buy(sdk, key, url))
        assert reply["status"] == 200, reply

    await asyncio.gather(*map(pay, ORDERS, keys))
    await assert_found_by_order(seller, keys)
