import asyncio
from itertools import product

import pytest

from tests.support.world import BASE, NETWORKS, SOLANA, STELLAR


async def test_every_route_pays_the_seller_the_quote_to_the_unit(shared):
    async def sell(source, destination):
        seller = await shared.seller(destination)
        payment = await shared.pay(seller, source, 1_234_567)
        status = await payment.reaches("settled")

        assert await seller.balance() == await payment.quote() > 0, (source, destination)
        evidence = {"burnTxHash", "attestation", "mintTxHash", "transferTxHash"} & status.keys()
        bridged = {"burnTxHash", "attestation", "mintTxHash"}
        assert evidence == ({"transferTxHash"} if source == destination else bridged)

    await asyncio.gather(*(sell(*route) for route in product(NETWORKS, NETWORKS)))


@pytest.mark.parametrize("network", [BASE, SOLANA, STELLAR])
async def test_a_direct_payment_arrives_whole(shared, network):
    chain = shared.chains[network]
    wallet = chain.local.address_of(chain.genesis.buyer_keys[9])
    seller = await shared.seller(network, wallet)
    before = await seller.balance()

    payment = await shared.pay(seller, network, 7, pay_to=wallet, key=chain.genesis.buyer_keys[0])
    status = await payment.reaches("settled")

    assert await seller.balance() == before + 7
    assert "payoutId" not in status
