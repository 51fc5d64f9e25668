"""Sells a forecast for a cent a day under `upto`: the buyer signs for $0.10, and pays what it uses.

Set TOLLWAY_API_KEY to the merchant's `apiKey`.
"""

import argparse
import os
import socket

import uvicorn
from fastapi import FastAPI, Query, Response
from x402 import x402ResourceServer
from x402.extensions.eip2612_gas_sponsoring import declare_eip2612_gas_sponsoring_extension
from x402.http import HTTPFacilitatorClient, PaymentOption, RouteConfig
from x402.http.middleware.fastapi import PaymentMiddlewareASGI, set_settlement_overrides
from x402.mechanisms.evm.upto import UptoEvmServerScheme

UNITS_A_DAY = 10_000


def shop(facilitator_url: str, api_key: str, pay_to: str, network: str) -> FastAPI:
    key = {"Authorization": f"Bearer {api_key}"}
    headers = {"supported": key, "verify": key, "settle": key}
    facilitator = HTTPFacilitatorClient({"url": facilitator_url, "create_headers": lambda: headers})
    payments = x402ResourceServer(facilitator)
    payments.register(network, UptoEvmServerScheme())

    app = FastAPI()
    route = RouteConfig(
        accepts=PaymentOption("upto", pay_to, "$0.10", network),
        # Without this a buyer must first approve Permit2, with gas of its own.
        extensions=declare_eip2612_gas_sponsoring_extension(),
    )
    app.add_middleware(PaymentMiddlewareASGI, routes={"GET /weather": route}, server=payments)

    @app.get("/weather")
    async def weather(response: Response, days: int = Query(1, ge=1, le=10)) -> dict[str, str]:
        set_settlement_overrides(response, {"amount": str(days * UNITS_A_DAY)})
        return {"weather": "sunny"}

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facilitator", required=True, help="the merchant's facilitatorUrl")
    parser.add_argument("--pay-to", required=True, help="facilitatorAddresses[network]")
    parser.add_argument("--network", default="eip155:84532", help="where buyers pay")
    parser.add_argument("--port", type=int, default=4021, help="0 takes a free one")
    args = parser.parse_args()
    api_key = os.environ.get("TOLLWAY_API_KEY") or parser.error("TOLLWAY_API_KEY is not set")

    app = shop(args.facilitator, api_key, args.pay_to, args.network)
    with socket.create_server(("127.0.0.1", args.port)) as listener:
        print(f"Selling http://127.0.0.1:{listener.getsockname()[1]}/weather", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
