"""These are pinned in the project's own lock file."""

import secrets
from contextvars import ContextVar

import x402_v2
from eth_account import Account
from fastapi.responses import JSONResponse
from mpp.client import Mpp as MppClient
from mpp.methods.evm import BASE_SEPOLIA_USDC
from mpp.methods.evm import client as evm_buyer
from mpp.methods.evm import server as evm
from mpp.server import Mpp, pay
from mpp.x402 import HttpFacilitator
from starlette.applications import Starlette
from starlette.routing import Route


def mpp_seller(facilitator, headers, pay_to, _):
    client = HttpFacilitator(facilitator, headers=headers)
    method = evm.charge(currency=BASE_SEPOLIA_USDC, recipient=pay_to, facilitator=client)
    payments = Mpp(methods=method, secret_key=secrets.token_hex(32))

    @pay(payments.charge(amount="0.10", extra={"shop": "café"}))
    async def weather(request, credential, receipt):
        return JSONResponse({"weather": "sunny"})

    return Starlette(routes=[Route("/weather", weather)])


def mpp_seller_with_orders(facilitator, headers, pay_to, _):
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


async def mpp_buyer(key, url, _):
    method = evm_buyer.charge(currency=BASE_SEPOLIA_USDC, account=Account.from_key(key))
    async with MppClient(methods=[method]) as buyer:
        return await buyer.fetch(url)


SELLERS = {"py2": x402_v2.seller, "pympp": mpp_seller, "pympp with orders": mpp_seller_with_orders}
BUYERS = {"py2": x402_v2.buy, "pympp": mpp_buyer}
REFUNDERS = {"py2": x402_v2.ask_refund}
