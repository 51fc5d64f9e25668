import json
from base64 import b64decode, b64encode

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.ecosystem.sdks.stellar import buyer
from tests.support.world import BASE, STELLAR, until

AMOUNT = 12_345_678


def header(value):
    return b64encode(json.dumps(value).encode()).decode()


def shop(seller, terms):
    async def weather(request):
        if "payment-signature" not in request.headers:
            offer = {"x402Version": 2, "resource": {"url": str(request.url)}, "accepts": [terms]}
            return web.json_response({}, status=402, headers={"payment-required": header(offer)})
        payment = json.loads(b64decode(request.headers["payment-signature"]))
        body = {"x402Version": 2, "paymentPayload": payment, "paymentRequirements": terms}
        _, verdict = await seller.api("POST", "/verify", body)
        if not verdict["isValid"]:
            return web.json_response(verdict, status=403)
        _, receipt = await seller.api("POST", "/settle", body)
        return web.Response(text="sunny", headers={"payment-response": header(receipt)})

    app = web.Application()
    app.router.add_get("/weather", weather)
    return TestServer(app)


async def test_the_stock_buyer_pays_a_seller_on_another_chain(shared):
    chain, seller = shared.chains[STELLAR], await shared.seller(BASE)
    key = chain.genesis.buyer_keys[0]
    payer = chain.local.address_of(key)
    before = await chain.balance(payer)

    async with shop(seller, shared.terms(seller, STELLAR, AMOUNT)) as server:
        outcome = await buyer.buy(chain, key, str(server.make_url("/weather")))

    assert (outcome["status"], outcome["body"]) == (200, "sunny")
    assert outcome["receipt"]["success"]
    quote = await shared.quote(STELLAR, BASE, AMOUNT)
    assert await until(seller.balance, "the payout") == int(quote["sellerReceives"])
    assert await chain.balance(payer) == before - AMOUNT
