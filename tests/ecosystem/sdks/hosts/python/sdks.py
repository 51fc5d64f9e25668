"""These are pinned in the project's own lock file."""

import secrets
from contextvars import ContextVar

from eth_account import Account
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from mpp.client import Mpp as MppClient
from mpp.methods.evm import BASE_SEPOLIA_USDC
from mpp.methods.evm import client as evm_buyer
from mpp.methods.evm import server as evm
from mpp.server import Mpp, pay
from mpp.x402 import HttpFacilitator
from starlette.applications import Starlette
from starlette.routing import Route
from x402 import x402Client, x402ResourceServer
from x402.http import HTTPFacilitatorClient, PaymentOption, RouteConfig
from x402.http.clients.httpx import x402HttpxClient
from x402.http.middleware.fastapi import PaymentMiddlewareASGI
from x402.mechanisms.evm.exact import ExactEvmServerScheme, register_exact_evm_client

NETWORK = "eip155:84532"


def x402_seller(facilitator, headers, pay_to):
    by_route = dict.fromkeys(("supported", "verify", "settle"), headers)
    client = HTTPFacilitatorClient({"url": facilitator, "create_headers": lambda: by_route})
    payments = x402ResourceServer(client)
    payments.register(NETWORK, ExactEvmServerScheme())
    routes = {"GET /weather": RouteConfig(accepts=PaymentOption("exact", pay_to, "$0.10", NETWORK))}
    app = FastAPI()
    app.add_middleware(PaymentMiddlewareASGI, routes=routes, server=payments)
    app.get("/weather")(lambda: {"weather": "sunny"})
    return app


def mpp_seller(facilitator, headers, pay_to):
    client = HttpFacilitator(facilitator, headers=headers)
    method = evm.charge(currency=BASE_SEPOLIA_USDC, recipient=pay_to, facilitator=client)
    payments = Mpp(methods=method, secret_key=secrets.token_hex(32))

    @pay(payments.charge(amount="0.10", extra={"shop": "café"}))
    async def weather(request, credential, receipt):
        return JSONResponse({"weather": "sunny"})

    return Starlette(routes=[Route("/weather", weather)])


def mpp_seller_with_orders(facilitator, headers, pay_to):
    order = ContextVar("order")

    class WithOrder(HttpFacilitator):
        async def settle(self, payload, requirements):
            extra = requirements["extra"] | {"externalId": order.get()}
            return await super().settle(payload, requirements | {"extra": extra})

    client = WithOrder(facilitator, headers=headers)
    method = evm.charge(currency=BASE_SEPOLIA_USDC, recipient=pay_to, facilitator=client)
    payments = Mpp(methods=method, secret_key=secrets.token_hex(32))

    async def weather(request, credential, receipt):
        return JSONResponse({"weather": "sunny"})

    async def checkout(request):
        order.set(request.query_params.get("order", ""))
        charge = payments.charge(amount="0.10", extra={"order": order.get()})
        return await pay(charge)(weather)(request)

    return Starlette(routes=[Route("/weather", checkout)])


async def x402_buyer(key, url):
    wallet = register_exact_evm_client(x402Client(), Account.from_key(key))
    async with x402HttpxClient(wallet) as buyer:
        return await buyer.get(url)


async def mpp_buyer(key, url):
    method = evm_buyer.charge(currency=BASE_SEPOLIA_USDC, account=Account.from_key(key))
    async with MppClient(methods=[method]) as buyer:
        return await buyer.fetch(url)


SELLERS = {"py2": x402_seller, "pympp": mpp_seller, "pympp with orders": mpp_seller_with_orders}
BUYERS = {"py2": x402_buyer, "pympp": mpp_buyer}
