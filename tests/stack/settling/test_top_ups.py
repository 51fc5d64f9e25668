import asyncio
import json
from base64 import b64decode, b64encode

import pytest

from tests.stack.payouts.words import get
from tests.support.gateways import rows
from tests.support.refunds import refund
from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR, until


async def post(seller, network, query="", signature=None):
    """Gives the status, the terms of a 402, and the body."""
    headers = {"Authorization": f"Bearer {seller.key}"}
    headers |= {"PAYMENT-SIGNATURE": signature} if signature else {}
    url = f"{seller.url}/reserves/{network}/top-ups{query}"
    async with seller.world.http.post(url, headers=headers) as reply:
        required = reply.headers.get("PAYMENT-REQUIRED")
        terms = required and json.loads(b64decode(required))["accepts"][0]
        return reply.status, terms, await reply.json()


async def signed(world, terms):
    chain = world.chains[terms["network"]]
    payload = await chain.local.sign_payment(chain.rpc, chain.genesis.buyer_keys[-1], terms)
    body = {"x402Version": 2, "accepted": terms, "payload": payload}
    return b64encode(json.dumps(body).encode()).decode()


async def top_up(seller, network):
    """Gives the signature and the reply."""
    status, terms, _ = await post(seller, network)
    assert status == 402
    signature = await signed(seller.world, terms)
    while (reply := await post(seller, network, signature=signature))[0] == 503:
        pass
    assert (reply[0], reply[2]["amount"]) == (200, terms["amount"]), reply
    return signature, reply[2]


async def reserve(seller, network):
    [found] = [r for r in (await get(seller, "/reserves"))["items"] if r["network"] == network]
    return found


async def test_a_top_up_fills_the_reserve_to_the_unit_on_every_family(shared):
    async def fill(network):
        seller = await shared.seller(ARBITRUM)
        assert (await post(seller, network))[2]["error"] == "reserve_full"
        await seller.api("PUT", f"/reserves/{network}", {"target": "2500001"})
        signature, paid = await top_up(seller, network)

        async def closed():
            [view] = (await get(seller, "/settlements?protocol=top-up"))["items"]
            return view["status"] == "settled" and view

        assert (await until(closed))["pullTxHash"] == paid["txHash"]
        assert ((await reserve(seller, network))["balance"], await seller.balance()) == (
            "2500001",
            0,
        )
        status, terms, problem = await post(seller, network, signature=signature)
        assert (status, terms, problem["error"]) == (409, None, "duplicate_settlement")

    await asyncio.gather(*map(fill, (BASE, SOLANA, STELLAR)))


async def test_one_top_up_pays_for_the_refunds_that_wait_and_for_their_fees(shared):
    seller = await shared.seller(BASE)
    order = await shared.pay(seller, BASE)
    await order.reaches("settled")
    paid_out = await seller.balance()
    # More than any setting leaves free.
    parts = [await refund(order, 10_000) for _ in range(5)]
    await parts[-1].reaches("funds")

    await top_up(seller, BASE)
    done = [await part.reaches("refunded") for part in parts]
    assert int(done[-1]["fee"]) > 0
    assert ((await reserve(seller, BASE))["balance"], await seller.balance()) == ("0", paid_out)


@pytest.mark.parametrize("query", ["?amount=0.5", "?amout=5", "?value=5"])
async def test_an_unclear_amount_gets_no_terms(shared, query):
    seller = await shared.seller(BASE)
    await seller.api("PUT", f"/reserves/{BASE}", {"target": "2500000"})
    assert (await post(seller, BASE, query))[:2] == (400, None)


async def test_only_a_payment_of_the_terms_into_the_treasury_is_taken(shared):
    seller = await shared.seller(BASE)
    _, terms, _ = await post(seller, BASE, "?amount=70000")
    assert terms["amount"] == "70000"
    for signature in (
        "not base64 of JSON",
        await signed(shared, terms | {"amount": "60000"}),
        await signed(shared, terms | {"payTo": seller.wallet}),
    ):
        assert (await post(seller, BASE, "?amount=70000", signature))[:2] == (409, None)
    assert not await rows(shared, seller)


async def test_a_sale_is_no_top_up_so_a_key_for_refunds_cannot_take_its_success(shared):
    seller = await shared.seller(BASE)
    sale = await shared.pay(seller, BASE)
    signature = b64encode(json.dumps(sale.body["paymentPayload"]).encode()).decode()

    assert (await post(seller, BASE, signature=signature))[2]["error"] == "payment_conflict"
