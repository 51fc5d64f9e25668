import asyncio
import json
from base64 import b64decode, b64encode

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.sdks.stellar import buyer
from tollway.devnet.chains import STELLAR
from tollway.devnet.stack import Options, Stack

AMOUNT = 12_345_678
PATIENCE_SECONDS = 120


class Seller:
    def __init__(self, stack):
        self.stack, self.chain = stack, stack.chains[STELLAR]
        self.requirements = {
            "scheme": "exact",
            "network": STELLAR,
            "asset": self.chain.network.usdc,
            "payTo": self.chain.network.treasury,
            "amount": str(AMOUNT),
            "maxTimeoutSeconds": 600,
            "extra": {"areFeesSponsored": True},
        }

    async def register(self):
        self.wallet = await self.chain.new_wallet()
        body = {"wallet": self.wallet, "network": STELLAR}
        merchant = await self._post(f"{self.stack.admin}/merchants", self.stack.admin_token, body)
        self._url = f"{self.stack.gateway}/m/{merchant['merchantId']}"
        self._key = merchant["apiKey"]

    async def _post(self, url, token, body):
        headers = {"Authorization": f"Bearer {token}"}
        async with self.stack.http.post(url, json=body, headers=headers) as response:
            assert response.ok, await response.text()
            return await response.json()

    async def ask(self, route, payment):
        body = {
            "x402Version": 2,
            "paymentPayload": payment,
            "paymentRequirements": self.requirements,
        }
        return await self._post(f"{self._url}/{route}", self._key, body)

    async def serve(self, request):
        if "payment-signature" not in request.headers:
            offer = {
                "x402Version": 2,
                "resource": {"url": str(request.url)},
                "accepts": [self.requirements],
            }
            return web.json_response({}, status=402, headers={"payment-required": header(offer)})
        payment = json.loads(b64decode(request.headers["payment-signature"]))
        verdict = await self.ask("verify", payment)
        if not verdict["isValid"]:
            return web.json_response(verdict, status=403)
        receipt = await self.ask("settle", payment)
        return web.Response(text="sunny", headers={"payment-response": header(receipt)})

    async def is_paid_for(self, payments):
        query = {"from": STELLAR, "to": STELLAR, "amount": AMOUNT}
        async with self.stack.http.get(f"{self.stack.gateway}/bridge/fees", params=query) as reply:
            owed = payments * int((await reply.json())["sellerReceives"])
        async with asyncio.timeout(PATIENCE_SECONDS):
            while (balance := await self.chain.balance(self.wallet)) < owed:  # noqa: ASYNC110
                await asyncio.sleep(0.2)
        return balance == owed


def header(value):
    return b64encode(json.dumps(value).encode()).decode()


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    options = Options(dir=tmp_path_factory.mktemp("stack"), networks=[STELLAR])
    async with Stack(options) as stack:
        yield stack


@pytest.fixture
async def seller(stack):
    seller = Seller(stack)
    await seller.register()
    return seller


async def test_the_stock_buyer_pays_a_seller(seller):
    chain, app = seller.chain, web.Application()
    key = chain.genesis.buyer_keys[0]
    payer = chain.local.address_of(key)
    before = await chain.balance(payer)
    app.router.add_get("/weather", seller.serve)

    async with TestServer(app) as shop:
        outcome = await buyer.buy(chain, key, str(shop.make_url("/weather")))

    assert (outcome["status"], outcome["body"]) == (200, "sunny")
    assert outcome["receipt"]["success"]
    assert await seller.is_paid_for(1)
    assert await chain.balance(payer) == before - AMOUNT


async def test_fifty_payments_at_once_settle_within_ten_ledgers(seller):
    chain, terms = seller.chain, seller.requirements
    payloads = [
        await chain.local.sign_payment(chain.rpc, key, terms)
        for key in chain.genesis.buyer_keys * 5
    ]
    payments = [{"x402Version": 2, "accepted": terms, "payload": each} for each in payloads]
    start = await chain.local.height(chain.rpc)

    receipts = await asyncio.gather(*(seller.ask("settle", payment) for payment in payments))

    assert [receipt["success"] for receipt in receipts] == [True] * 50
    assert await seller.is_paid_for(50)
    search = {"startLedger": start + 1, "pagination": {"limit": 1000}}
    ledgers = [event["ledger"] for event in (await chain.rpc.call("getEvents", search))["events"]]
    # Pulls and payouts alike.
    assert len(ledgers) == 100
    assert max(ledgers) - min(ledgers) < 10
