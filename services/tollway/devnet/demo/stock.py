"""A seller and a buyer made of the unmodified `x402` package."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Final

import uvicorn
from eth_account import Account
from fastapi import FastAPI
from x402 import x402Client, x402ResourceServer
from x402.http import HTTPFacilitatorClient, PaymentOption, RouteConfig
from x402.http.clients.httpx import x402HttpxClient
from x402.http.middleware.fastapi import PaymentMiddlewareASGI
from x402.http.utils import decode_payment_required_header, decode_payment_response_header
from x402.mechanisms.evm.exact import ExactEvmClientScheme, ExactEvmServerScheme
from x402.mechanisms.evm.signers import EthAccountSigner
from x402.schemas import AssetAmount

from tollway.devnet.errors import DevnetError
from tollway.devnet.listeners import LOOPBACK

BUYER_TIMEOUT_SECONDS: Final = 30


class _ServerWithoutSignals(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Ctrl-C belongs to the demo, which has a stack to stop.


@asynccontextmanager
async def seller(merchant: Mapping[str, Any], terms: Mapping[str, Any]) -> AsyncIterator[str]:
    """Sells one resource on these x402 terms. Gives its URL."""
    key = {"Authorization": f"Bearer {merchant['apiKey']}"}
    headers = dict.fromkeys(("supported", "verify", "settle"), key)
    facilitator = HTTPFacilitatorClient(
        {"url": merchant["facilitatorUrl"], "create_headers": lambda: headers}
    )
    payments = x402ResourceServer(facilitator)
    payments.register(terms["network"], ExactEvmServerScheme())  # type: ignore[no-untyped-call,arg-type]
    price = AssetAmount(amount=terms["amount"], asset=terms["asset"], extra=terms["extra"])
    option = PaymentOption("exact", terms["payTo"], price, terms["network"])

    app = FastAPI()
    routes = {"GET /weather": RouteConfig(accepts=option)}
    app.add_middleware(PaymentMiddlewareASGI, routes=routes, server=payments)

    @app.get("/weather")
    async def weather() -> dict[str, str]:
        return {"weather": "sunny"}

    with socket.create_server((LOOPBACK, 0)) as listener:
        server = _ServerWithoutSignals(uvicorn.Config(app, log_level="warning", lifespan="off"))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/weather"
        finally:
            server.should_exit = True
            await serving
            await facilitator.aclose()


async def buy(url: str, network: str, key: str) -> tuple[str, str]:
    """Gives the resource, and the hash of the transaction that paid for it."""
    wallet = x402Client()
    wallet.register(network, ExactEvmClientScheme(EthAccountSigner(Account.from_key(key))))
    wallet.set_spend_controls({"allowed_assets": True})
    async with x402HttpxClient(wallet, timeout=BUYER_TIMEOUT_SECONDS) as buyer:
        response = await buyer.get(url)
    if receipt := response.headers.get("PAYMENT-RESPONSE"):
        settled = decode_payment_response_header(receipt)
        if settled.success:
            return response.text, settled.transaction
        reason = f"{settled.error_reason}: {settled.error_message}"
    elif challenge := response.headers.get("PAYMENT-REQUIRED"):
        reason = str(decode_payment_required_header(challenge).error)
    else:
        reason = response.text
    raise DevnetError(f"the seller answered {response.status_code} ({reason})")
