"""The stock x402 sellers and buyers under Permit2, `upto` and `batch-settlement`, on Base."""

import asyncio
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory

import pytest

from tests.ecosystem.sdks.customers import CHANNEL, PERMIT2, assert_receives, new_customers, quoted
from tests.ecosystem.sdks.purchases import PRICE, settlements_of
from tests.ecosystem.sdks.test_examples import selling
from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR
from tollway.devnet.evm.genesis import new_key
from tollway.devnet.evm.scheme_contracts import EXACT_PROXY

# The first run installs the SDKs.
pytestmark = pytest.mark.timeout(900)

# The seller's SDK, the buyer's, and where the seller is paid.
ROUTES = [
    ("py2", "py2", ARBITRUM),
    ("py2", "ts2", SOLANA),
    ("ts2", "py2", STELLAR),
    ("ts2", "ts2", BASE),
]
CENT = 10_000
CHARGE = 12_345
# A stock buyer deposits ten times the price.
DEPOSIT = 10 * CENT


async def permit2(world, market, buyer, *, sdk, network, sponsored):
    seller = await world.seller(network)
    url = await market.sell(sdk, seller, extra=PERMIT2, sponsored=sponsored)
    if not sponsored:
        await buyer.approve_permit2()

    receipts = await buyer.buy_many(url, 2)

    await assert_receives(seller, await quoted(seller, PRICE, PRICE))
    assert await buyer.spent() == 2 * PRICE
    pulls = {each["pullTxHash"] for each in await settlements_of(seller)}
    assert pulls == {receipt["transaction"] for receipt in receipts}
    assert await called(world, receipts[0]) == EXACT_PROXY.lower()


async def upto(world, market, buyer, *, sdk, network, sponsored):
    seller = await world.seller(network)
    url = await market.sell(sdk, seller, scheme="upto", sponsored=sponsored)
    if not sponsored:
        await buyer.approve_permit2()

    free = await buyer.buy(f"{url}?charge=0")
    part = await buyer.buy(f"{url}?charge={CHARGE}")

    assert (free["amount"], free["transaction"], part["amount"]) == ("0", "", str(CHARGE))
    await assert_receives(seller, await quoted(seller, CHARGE))
    assert await buyer.spent() == CHARGE


async def channel(world, market, buyer, *, sdk, network):
    seller = await world.seller(network)
    # By default a seller shows a voucher to /verify only once in five minutes.
    asking = {"stateTtlMs": 1} if sdk != buyer.sdk else {}
    url = await market.sell(sdk, seller, scheme=CHANNEL, price="$0.01", **asking)

    claims = await live_through_a_channel(market, buyer, url)

    # No one has asked for a sweep of the refunds' claims.
    await assert_receives(seller, await quoted(seller, *claims))
    sales = {(each["protocol"], int(each["amount"])) for each in await settlements_of(seller)}
    assert sales == {("channel", amount) for amount in claims}


async def channel_of_its_own(world, market, buyer, *, sdk):
    seller = await world.seller(BASE)
    terms = {"scheme": CHANNEL, "price": "$0.01", "authorizerKey": new_key()}
    url = await market.sell(sdk, seller, direct=True, **terms)

    claims = await live_through_a_channel(market, buyer, url)
    await market.manage(url, "settle")

    await assert_receives(seller, sum(claims))


async def live_through_a_channel(market, buyer, url):
    """Gives the amount of each claim."""
    receipts = await buyer.buy_many(url, 12)
    assert [n for n, receipt in enumerate(receipts) if receipt["transaction"]] == [0, 10]
    assert await buyer.spent() == 2 * DEPOSIT
    [claim] = await market.manage(url, "claim")
    assert claim["vouchers"] == 1
    await market.manage(url, "settle")

    await buyer.buy_many(url, 3)
    assert (await buyer.ask_refund(url))["success"]
    assert await buyer.spent() == 15 * CENT

    await buyer.buy_many(url, 2)
    assert await buyer.spent() == 15 * CENT + DEPOSIT
    await market.manage(url, "refund")
    assert await buyer.spent() == 17 * CENT
    return 12 * CENT, 3 * CENT, 2 * CENT


async def two_merchants(world, market, buyer):
    """300 payments of a twentieth of a cent, in unequal shares so that no mix-up can cancel out."""
    price, shops = 500, [("py2", SOLANA, 130), ("ts2", STELLAR, 170)]
    sellers = [await world.seller(network) for _, network, _ in shops]
    assert sellers[0].pay_to[BASE] == sellers[1].pay_to[BASE]

    async def trade(seller, sdk, _, count):
        terms = {"scheme": CHANNEL, "price": "$0.0005", "extra": {"minDeposit": "$0.05"}}
        url = await market.sell(sdk, seller, **terms)
        await buyer.buy_many(url, count)
        await market.manage(url, "claim")
        await market.manage(url, "settle")
        await market.manage(url, "refund")
        await assert_receives(seller, await quoted(seller, count * price))

    await asyncio.gather(*(trade(s, *shop) for s, shop in zip(sellers, shops, strict=True)))
    assert await buyer.spent() == 300 * price


async def metered_example(world, _, buyer):
    seller = await world.seller(ARBITRUM)
    async with selling(seller, BASE, seller.pay_to[BASE], "metered_seller.py") as url:
        await buyer.buy(f"{url}?days=3")

    await assert_receives(seller, await quoted(seller, 3 * CENT))
    assert await buyer.spent() == 3 * CENT


async def channel_example(world, _, buyer):
    """Its manager claims by the clock. With no fee on a claim, their number does not matter."""
    sold = 20 * 500
    policy = {"threshold": sold, "maxAgeSeconds": 3600}
    seller = await world.seller(ARBITRUM, payout=policy, prices={"pull": 0})
    payout_fee = int((await world.quote(BASE, ARBITRUM, sold))["payoutFee"])

    with TemporaryDirectory() as folder:
        options = ("channel_seller.py", "--vouchers", folder, "--claim-seconds", "1")
        async with selling(seller, BASE, seller.pay_to[BASE], *options) as url:
            await buyer.buy_many(url, 20)
            await assert_receives(seller, sold - payout_fee)


async def called(world, receipt):
    sent = await world.chains[BASE].rpc.call("eth_getTransactionByHash", [receipt["transaction"]])
    return sent["to"]


def all_cases():
    """The name of each, its buyer's SDK, and its story."""
    yield "300 payments to two merchants", "ts2", two_merchants
    yield "the metered example", "ts2", metered_example
    yield "the channel example", "ts2", channel_example
    for sdk, buyers_sdk in (("py2", "ts2"), ("ts2", "py2")):
        story = partial(channel_of_its_own, sdk=sdk)
        yield f"own channel: {buyers_sdk} pays {sdk}", buyers_sdk, story
    for sdk, buyers_sdk, network in ROUTES:
        route, terms = f"{buyers_sdk} pays {sdk} on {network}", {"sdk": sdk, "network": network}
        yield f"channel: {route}", buyers_sdk, partial(channel, **terms)
        for story, approval in product((permit2, upto), ("approved", "sponsored")):
            told = partial(story, sponsored=approval == "sponsored", **terms)
            yield f"{story.__name__}, {approval}: {route}", buyers_sdk, told


NAMES, BUYERS_SDKS, STORIES = zip(*all_cases(), strict=True)


@pytest.fixture(scope="module")
async def stories(request, shared, market):
    """All that were selected are under way together, so that they share their waits."""
    items = (item for item in request.session.items if item.module is request.module)
    selected = {item.callspec.params["name"] for item in items}
    buyers = await new_customers(shared, market, BUYERS_SDKS)
    tasks = {
        name: asyncio.create_task(story(shared, market, buyer))
        for name, story, buyer in zip(NAMES, STORIES, buyers, strict=True)
        if name in selected
    }
    yield tasks
    await asyncio.gather(*tasks.values(), return_exceptions=True)


@pytest.mark.parametrize("name", NAMES)
async def test_the_seller_is_paid_to_the_unit(stories, name):
    await stories[name]
