"""A seller and a buyer made of the unmodified `x402` package."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Final, NamedTuple

import uvicorn
from eth_account import Account
from fastapi import FastAPI, Response
from x402 import x402Client, x402ResourceServer
from x402.extensions.eip2612_gas_sponsoring import declare_eip2612_gas_sponsoring_extension
from x402.http import HTTPFacilitatorClient, PaymentOption, RouteConfig
from x402.http.clients.httpx import x402HttpxClient
from x402.http.middleware.fastapi import PaymentMiddlewareASGI, set_settlement_overrides
from x402.http.utils import decode_payment_required_header, decode_payment_response_header
from x402.mechanisms.evm.batch_settlement import client as channel_buyer
from x402.mechanisms.evm.batch_settlement import server as channel_seller
from x402.mechanisms.evm.exact import ExactEvmClientScheme, ExactEvmServerScheme
from x402.mechanisms.evm.signers import EthAccountSigner, EthAccountSignerWithRPC
from x402.mechanisms.evm.upto import UptoEvmClientScheme, UptoEvmServerScheme
from x402.schemas import AssetAmount

from tollway.devnet.demo.deals import DEALS, Deal
from tollway.devnet.errors import DevnetError
from tollway.devnet.listeners import LOOPBACK

BUYER_TIMEOUT_SECONDS: Final = 30


class _ServerWithoutSignals(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Ctrl-C belongs to the demo, which has a stack to stop.


class Shop(NamedTuple):
    url: str
    # It claims, sweeps and refunds.
    channels: channel_seller.BatchSettlementChannelManager


@asynccontextmanager
async def seller(merchant: Mapping[str, Any], terms: Mapping[str, Any]) -> AsyncIterator[str]:
    """Sells one resource on these x402 terms. Gives its URL."""
    async with open_shop(merchant, terms) as shop:
        yield shop.url


@asynccontextmanager
async def open_shop(
    merchant: Mapping[str, Any], terms: Mapping[str, Any], deal: Deal = DEALS["exact"]
) -> AsyncIterator[Shop]:
    key = {"Authorization": f"Bearer {merchant['apiKey']}"}
    headers = dict.fromkeys(("supported", "verify", "settle"), key)
    facilitator = HTTPFacilitatorClient(
        {"url": merchant["facilitatorUrl"], "create_headers": lambda: headers}
    )
    network, channels = terms["network"], channel_seller.BatchSettlementEvmScheme(terms["payTo"])
    schemes: list[Any] = [ExactEvmServerScheme(), UptoEvmServerScheme(), channels]  # type: ignore[no-untyped-call]
    payments = x402ResourceServer(facilitator)
    payments.register(network, next(each for each in schemes if each.scheme == deal.scheme))

    app = FastAPI()
    routes = {"GET /weather": _route(terms, deal)}
    app.add_middleware(PaymentMiddlewareASGI, routes=routes, server=payments)

    @app.get("/weather")
    async def weather(response: Response) -> dict[str, str]:
        if deal.charge != deal.price:
            set_settlement_overrides(response, {"amount": str(deal.charge)})
        return {"weather": "sunny"}

    with socket.create_server((LOOPBACK, 0)) as listener:
        server = _ServerWithoutSignals(uvicorn.Config(app, log_level="warning", lifespan="off"))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/weather"
            yield Shop(url, channels.create_channel_manager(facilitator, network))
        finally:
            server.should_exit = True
            await serving
            await facilitator.aclose()


def _route(terms: Mapping[str, Any], deal: Deal) -> RouteConfig:
    extra, extensions = {}, None
    if deal.deposit:
        extra["minDeposit"] = str(deal.deposit)
    if deal.by_permit2:
        extra["assetTransferMethod"] = "permit2"
        # The buyer has given Permit2 no allowance, so it signs one with the payment.
        extensions = declare_eip2612_gas_sponsoring_extension()
    price = AssetAmount(amount=terms["amount"], asset=terms["asset"], extra=terms["extra"])
    option = PaymentOption(
        deal.scheme, terms["payTo"], price, terms["network"], extra=extra or None
    )
    return RouteConfig(accepts=option, extensions=extensions)


async def buy(url: str, network: str, key: str) -> tuple[str, str]:
    """Gives the resource, and the hash of the transaction that paid for it."""
    async with buyer(network, key) as client:
        return await purchase(client, url)


def buyer(network: str, key: str, rpc_url: str | None = None) -> x402HttpxClient:
    """Only with a node can it sign an allowance for Permit2."""
    account, wallet = Account.from_key(key), x402Client()
    signer = EthAccountSignerWithRPC(account, rpc_url) if rpc_url else EthAccountSigner(account)
    wallet.register(network, ExactEvmClientScheme(signer))
    wallet.register(network, UptoEvmClientScheme(signer))
    wallet.register(network, channel_buyer.BatchSettlementEvmScheme(signer))
    wallet.set_spend_controls({"allowed_assets": True})
    return x402HttpxClient(wallet, timeout=BUYER_TIMEOUT_SECONDS)


async def purchase(client: x402HttpxClient, url: str) -> tuple[str, str]:
    """As `buy`. The hash is empty for a voucher, which needs no transaction."""
    response = await client.get(url)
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
