"""An MPP buyer signs a new payment after any refusal, so a slow pull must not look like one."""

import asyncio
from itertools import product

import pytest

from tests.ecosystem.sdks.market import MPP
from tests.ecosystem.sdks.purchases import FUNDS, PRICE, new_buyers, settlements_of
from tests.support.world import BASE, QUICK, open_world, until
from tollway.devnet.evm.genesis import address_of

# The first run installs the SDKs.
pytestmark = pytest.mark.timeout(900)

PAIRS = list(product(MPP, MPP))


async def test_an_mpp_buyer_pays_once_when_the_pull_outlasts_the_wait(tmp_path, market):
    async with open_world(
        tmp_path,
        networks=[BASE],
        services=("gateway", "coordinator", "puller", "burner"),
        settings=QUICK | {"gateway": {"settleWaitSeconds": 4}},
        proxied=True,
    ) as world:
        released = asyncio.Event()

        async def slow_broadcast(call, forward):
            if call["method"] == "eth_sendRawTransaction":
                await released.wait()
            return await forward(call)

        async def give_up(sellers_sdk, buyers_sdk, key):
            seller = await world.seller(BASE)
            url = await market.sell(sellers_sdk, seller)

            # On a busy machine the wait can end before anything is stored.
            async def accepted():
                reply = await market.buy(buyers_sdk, key, url)
                assert reply["status"] >= 500, (sellers_sdk, buyers_sdk, reply)
                return await settlements_of(seller)

            assert len(await until(accepted, "a settlement")) == 1
            return seller

        async def all_pulled():
            return all([(await settlements_of(s))[0].get("pullTxHash") for s in sellers])

        keys = await new_buyers(world, BASE, len(PAIRS))
        with world.proxies[BASE].using(slow_broadcast):
            try:
                sellers = await asyncio.gather(*map(give_up, *zip(*PAIRS, strict=True), keys))
            finally:
                released.set()
        await until(all_pulled, "the pulls")

        for seller, key in zip(sellers, keys, strict=True):
            assert len(await settlements_of(seller)) == 1
            assert await world.chains[BASE].balance(address_of(key)) == FUNDS - PRICE
