"""Sells a weather report for a twentieth of a cent under `batch-settlement`, and claims in turns.

Set TOLLWAY_API_KEY to the merchant's `apiKey`.
"""

import argparse
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI
from x402 import x402ResourceServer
from x402.http import HTTPFacilitatorClient, PaymentOption, RouteConfig
from x402.http.middleware.fastapi import PaymentMiddlewareASGI
from x402.mechanisms.evm.batch_settlement.server import (
    AutoSettlementConfig,
    BatchSettlementEvmScheme,
    BatchSettlementEvmSchemeServerConfig,
    FileChannelStorage,
)


def shop(args: argparse.Namespace, api_key: str) -> FastAPI:
    key = {"Authorization": f"Bearer {api_key}"}
    headers = {"supported": key, "verify": key, "settle": key}
    client = HTTPFacilitatorClient({"url": args.facilitator, "create_headers": lambda: headers})
    # Until it is claimed, a voucher is the only record of a sale.
    config = BatchSettlementEvmSchemeServerConfig(storage=FileChannelStorage(args.vouchers))
    channels = BatchSettlementEvmScheme(args.pay_to, config)
    payments = x402ResourceServer(client)
    payments.register(args.network, channels)

    @asynccontextmanager
    async def claiming(_: FastAPI) -> AsyncIterator[None]:
        manager = channels.create_channel_manager(client, args.network)
        manager.start(AutoSettlementConfig(args.claim_seconds, on_error=logging.error))
        yield
        await manager.stop(flush=True)

    app = FastAPI(lifespan=claiming)
    terms = {"minDeposit": "$0.50"}
    option = PaymentOption("batch-settlement", args.pay_to, "$0.0005", args.network, extra=terms)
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
    parser.add_argument("--vouchers", default="vouchers", help="the folder that keeps them")
    parser.add_argument("--claim-seconds", type=int, default=300, help="well under 900")
    parser.add_argument("--port", type=int, default=4021, help="0 takes a free one")
    args = parser.parse_args()
    api_key = os.environ.get("TOLLWAY_API_KEY") or parser.error("TOLLWAY_API_KEY is not set")

    config = uvicorn.Config(shop(args, api_key), log_level="warning")
    with socket.create_server(("127.0.0.1", args.port)) as listener:
        print(f"Selling http://127.0.0.1:{listener.getsockname()[1]}/weather", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
