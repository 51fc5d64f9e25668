"""Sells orders with the stock `x402` package, and tells Tollway each order's reference.

Set TOLLWAY_API_KEY to a key of the merchant's that has the scope `payments`.
"""

import argparse
import os
import socket

import uvicorn
from fastapi import FastAPI
from x402 import AssetAmount, x402ResourceServer
from x402.http import HTTPFacilitatorClient, HTTPRequestContext, PaymentOption, RouteConfig
from x402.http.middleware.fastapi import PaymentMiddlewareASGI
from x402.mechanisms.evm.exact import ExactEvmServerScheme


def shop(facilitator_url: str, api_key: str, network: str, pay_to: str) -> FastAPI:
    key = {"Authorization": f"Bearer {api_key}"}
    headers = {"supported": key, "verify": key, "settle": key}
    facilitator = HTTPFacilitatorClient({"url": facilitator_url, "create_headers": lambda: headers})
    payments, scheme = x402ResourceServer(facilitator), ExactEvmServerScheme()
    payments.register(network, scheme)

    def price(request: HTTPRequestContext) -> AssetAmount:
        # A real shop looks the order up here, and takes the amount from it.
        order = request.adapter.get_query_param("order")
        due = scheme.parse_price("$0.10", network)
        due.extra["externalId"] = order
        return due

    app = FastAPI()
    routes = {"GET /checkout": RouteConfig(accepts=PaymentOption("exact", pay_to, price, network))}
    app.add_middleware(PaymentMiddlewareASGI, routes=routes, server=payments)

    @app.get("/checkout")
    async def checkout(order: str) -> dict[str, str]:
        return {"order": order}

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facilitator", required=True, help="the merchant's facilitatorUrl")
    parser.add_argument("--pay-to", required=True, help="facilitatorAddresses[network]")
    parser.add_argument("--network", default="eip155:84532", help="where buyers pay")
    parser.add_argument("--port", type=int, default=4021, help="0 takes a free one")
    args = parser.parse_args()
    api_key = os.environ.get("TOLLWAY_API_KEY") or parser.error("TOLLWAY_API_KEY is not set")

    app = shop(args.facilitator, api_key, args.network, args.pay_to)
    with socket.create_server(("127.0.0.1", args.port)) as listener:
        print(f"Selling http://127.0.0.1:{listener.getsockname()[1]}/checkout", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
