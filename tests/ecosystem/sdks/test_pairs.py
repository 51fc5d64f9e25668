"""Each stock seller is paid by each stock buyer that speaks to it, from Base to Arbitrum."""

import asyncio

import pytest
from solders.keypair import Keypair

from tests.ecosystem.sdks.market import MPP, pull_hash_in
from tests.ecosystem.sdks.purchases import FUNDS, judge, new_buyers, until_served
from tests.support.world import ARBITRUM, BASE, SOLANA
from tollway.devnet.solana.local import fund

# The first run installs the SDKs.
pytestmark = pytest.mark.timeout(900)

BUYERS_OF = {
    "py2": ("py2", "ts2", "mppx"),
    "ts2": ("py2", "ts2", "mppx"),
    "py1": ("py1", "ts1", "py2", "ts2"),
    "ts1": ("py1", "ts1", "py2", "ts2"),
    "mppx": ("mppx", "pympp", "py2", "ts2"),
    "pympp": ("mppx", "pympp"),
}
PAIRS = [(seller, buyer) for seller, buyers in BUYERS_OF.items() for buyer in buyers]
# Few enough that a buyer's five seconds are not spent waiting for the others.
AT_ONCE = 3


async def assert_sold(seller, network, key, reply, tries, protocol):
    assert (reply["status"], reply["body"]) == (200, '{"weather":"sunny"}'), reply
    settlements = await judge(seller, network, key, tries)
    assert pull_hash_in(reply) in [each["pullTxHash"] for each in settlements]
    query = f"merchantId={seller.id}&protocol={protocol}"
    _, indexed = await seller.world.admin("GET", f"/settlements?{query}")
    assert {each["settlementId"] for each in indexed["items"]} >= {
        each["settlementId"] for each in settlements
    }


@pytest.fixture(scope="module")
async def purchases(shared, market):
    """All pairs are under way together, so that their payouts share the wait."""
    turns = asyncio.Semaphore(AT_ONCE)

    async def purchase(sellers_sdk, buyers_sdk, key):
        async with turns:
            seller = await shared.seller(ARBITRUM)
            url = await market.sell(sellers_sdk, seller)
            return seller, key, *await until_served(lambda: market.buy(buyers_sdk, key, url))

    keys = await new_buyers(shared, BASE, len(PAIRS))
    tasks = [asyncio.create_task(purchase(*p, key)) for p, key in zip(PAIRS, keys, strict=True)]
    yield dict(zip(PAIRS, tasks, strict=True))
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.mark.parametrize(("sellers_sdk", "buyers_sdk"), PAIRS)
async def test_the_seller_is_paid_by_the_buyer(purchases, sellers_sdk, buyers_sdk):
    seller, key, reply, tries = await purchases[sellers_sdk, buyers_sdk]

    await assert_sold(seller, BASE, key, reply, tries, "mpp" if sellers_sdk in MPP else "x402")


async def test_a_keyless_merchant_needs_only_its_url(shared, market):
    seller, [key] = await shared.seller(BASE, keyless=True), await new_buyers(shared, BASE)
    url = await market.sell("mppx", seller, keyless=True)

    reply = await market.buy("mppx", key, url)

    await assert_sold(seller, BASE, key, reply, 1, "mpp")


async def test_version_1_works_on_solana(shared, market):
    chain, seller, buyer = shared.chains[SOLANA], await shared.seller(BASE), Keypair()
    await fund(SOLANA, chain.rpc, buyer.pubkey(), sol=0, usdc=FUNDS)
    url = await market.sell("ts1", seller, on=SOLANA, network="solana-devnet")

    reply = await market.buy("ts1", str(buyer), url, network="solana-devnet", rpc=chain.url)

    await assert_sold(seller, SOLANA, str(buyer), reply, 1, "x402")
