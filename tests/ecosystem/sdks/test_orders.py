"""Stock sellers that name their orders as docs/orders.md says."""

import asyncio
from dataclasses import replace
from urllib.parse import urlencode

import pytest

from tests.ecosystem.sdks.market import MPP
from tests.ecosystem.sdks.purchases import new_buyers, until_served
from tests.ecosystem.sdks.test_examples import buy, example
from tests.support.world import BASE, until

ORDERS = ("A-1001", "café 7/b")


async def payments_for(seller, order):
    status, page = await seller.api("GET", f"/settlements?{urlencode({'externalId': order})}")
    assert status == 200, page
    return page["items"]


async def scoped(seller, *scopes):
    _, made = await seller.world.admin("POST", f"/merchants/{seller.id}/keys", {"scopes": scopes})
    return replace(seller, key=made["apiKey"])


async def assert_found_by_order(seller, keys):
    address_of = seller.world.chains[BASE].local.address_of
    for order, key in zip(ORDERS, keys, strict=True):
        assert {each["payer"] for each in await payments_for(seller, order)} == {address_of(key)}


async def test_the_example_shops_order_is_found_and_refunded_in_part_after_its_payout(shared):
    seller, keys = await shared.seller(BASE), await new_buyers(shared, BASE, len(ORDERS))
    shop, office = await scoped(seller, "payments"), await scoped(seller, "read", "refund")
    options = ("--facilitator", seller.url, "--pay-to", seller.pay_to[BASE], "--port", "0")

    async with example("shop.py", *options, TOLLWAY_API_KEY=shop.key) as process:
        checkout = (await process.stdout.readline()).decode().removeprefix("Selling ").strip()
        urls = [f"{checkout}?{urlencode({'order': order})}" for order in ORDERS]
        assert (await shared.request("GET", urls[0]))[0] == 402
        for url, key in zip(urls, keys, strict=True):
            (status, output), _ = await until_served(lambda url=url, key=key: buy(url, key))
            assert status == 0, output

    await assert_found_by_order(seller, keys)

    async def paid_out():
        sales = [s for order in ORDERS for s in await payments_for(office, order) if s["claimed"]]
        return all(sale["status"] == "settled" for sale in sales) and sales[0]

    sale, chain = await until(paid_out, "the payouts"), shared.chains[BASE]
    assert sale["resourceUrl"] == urls[0]
    received, left = await seller.balance(), await chain.balance(sale["payer"])
    path = f"/settlements/{sale['settlementId']}/refunds"
    assert (await shop.api("POST", path, {"amount": "40000"}))[0] == 403
    status, made = await office.api("POST", path, {"amount": "40000"})
    assert status == 201, made
    env = {"TOLLWAY_API_KEY": office.key, "PAYER_KEY": keys[1]}
    async with example("top_up.py", "--facilitator", seller.url, **env) as process:
        output, _ = await process.communicate()
    assert process.returncode == 0, output

    async def refunded():
        return await chain.balance(sale["payer"]) == left + 40_000

    await until(refunded, "the buyer's refund")
    assert await seller.balance() == received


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
