"""Sells a weather report with the stock `x402` package, and Tollway as its facilitator.

Set TOLLWAY_API_KEY to the merchant's `apiKey`.
"""

import argparse
import os
import socket

import uvicorn
from fastapi import FastAPI
from x402 import x402ResourceServer
from x402.http import HTTPFacilitatorClient, PaymentOption, RouteConfig
from x402.http.middleware.fastapi import PaymentMiddlewareASGI
from x402.mechanisms.evm.exact import ExactEvmServerScheme


def shop(facilitator_url: str, api_key: str, option: PaymentOption) -> FastAPI:
    key = {"Authorization": f"Bearer {api_key}"}
    headers = {"supported": key, "verify": key, "settle": key}
    facilitator = HTTPFacilitatorClient({"url": facilitator_url, "create_headers": lambda: headers})
    payments = x402ResourceServer(facilitator)
    payments.register(option.network, ExactEvmServerScheme())

    app = FastAPI()
    routes = {"GET /weather": RouteConfig(accepts=option)}
    app.add_middleware(PaymentMiddlewareASGI, routes=routes, server=payments)

    @app.get("/weather")
    async def weather() -> dict[str, str]:
        return {"weather": "sunny"}

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facilitator", required=True, help="the merchant's facilitatorUrl")
    parser.add_argument("--pay-to", required=True, help="facilitatorAddresses[network]")
    parser.add_argument("--network", default="eip155:84532", help="where buyers pay")
    parser.add_argument("--price", default="$0.10")
    parser.add_argument("--port", type=int, default=4021, help="0 takes a free one")
    args = parser.parse_args()
    api_key = os.environ.get("TOLLWAY_API_KEY") or parser.error("TOLLWAY_API_KEY is not set")

    option = PaymentOption("exact", args.pay_to, args.price, args.network)
    config = uvicorn.Config(shop(args.facilitator, api_key, option), log_level="warning")
    with socket.create_server(("127.0.0.1", args.port)) as listener:
        print(f"Selling http://127.0.0.1:{listener.getsockname()[1]}/weather", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
