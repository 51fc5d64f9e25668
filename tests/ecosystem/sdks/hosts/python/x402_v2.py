"""The `x402` package as seller and as buyer, under every EVM scheme."""

import asyncio
from functools import cache
from types import SimpleNamespace

import httpx
from eth_account import Account
from fastapi import FastAPI, Response
from x402 import x402Client, x402ResourceServer
from x402.extensions.eip2612_gas_sponsoring import declare_eip2612_gas_sponsoring_extension
from x402.http import HTTPFacilitatorClient, PaymentOption, RouteConfig
from x402.http.clients.httpx import x402HttpxClient
from x402.http.middleware.fastapi import PaymentMiddlewareASGI, set_settlement_overrides
from x402.mechanisms.evm.batch_settlement import client as channel_buyer
from x402.mechanisms.evm.batch_settlement import server as channel_seller
from x402.mechanisms.evm.batch_settlement.authorizer_signer import LocalAuthorizerSigner
from x402.mechanisms.evm.exact import ExactEvmServerScheme, register_exact_evm_client
from x402.mechanisms.evm.signers import EthAccountSigner, EthAccountSignerWithRPC
from x402.mechanisms.evm.upto import UptoEvmClientScheme, UptoEvmServerScheme

NETWORK = "eip155:84532"
# What docs/sdks.md tells buyers to pass.
PATIENT_SECONDS = 60


def seller(facilitator, headers, pay_to, order):
    by_route = dict.fromkeys(("supported", "verify", "settle"), headers)
    client = HTTPFacilitatorClient({"url": facilitator, "create_headers": lambda: by_route})
    key = order.get("authorizerKey")
    config = channel_seller.BatchSettlementEvmSchemeServerConfig(
        receiver_authorizer_signer=key and LocalAuthorizerSigner(key),
        onchain_state_ttl_ms=order.get("stateTtlMs"),
    )
    channels = channel_seller.BatchSettlementEvmScheme(pay_to, config)
    schemes = {s.scheme: s for s in (ExactEvmServerScheme(), UptoEvmServerScheme(), channels)}
    scheme, price = order.get("scheme", "exact"), order.get("price", "$0.10")
    payments = x402ResourceServer(client)
    payments.register(NETWORK, schemes[scheme])
    route = RouteConfig(
        accepts=PaymentOption(scheme, pay_to, price, NETWORK, extra=order.get("extra")),
        extensions=declare_eip2612_gas_sponsoring_extension() if order.get("sponsored") else None,
    )
    manager = channels.create_channel_manager(client, NETWORK)
    app = FastAPI()
    app.add_middleware(PaymentMiddlewareASGI, routes={"GET /weather": route}, server=payments)

    @app.get("/weather")
    async def weather(response: Response, charge: str | None = None):
        if charge:
            set_settlement_overrides(response, {"amount": charge})
        return {"weather": "sunny"}

    @app.post("/manager/{job}")
    async def manage(job: str):
        try:
            return {"result": await getattr(manager, job)()}
        except Exception as error:
            return {"error": repr(error)}

    return app


@cache
def wallet_of(key, rpc):
    """It is kept, since it holds the running total of each channel."""
    account = Account.from_key(key)
    signer = EthAccountSignerWithRPC(account, rpc) if rpc else EthAccountSigner(account)
    channels = channel_buyer.BatchSettlementEvmScheme(signer)
    wallet = register_exact_evm_client(x402Client(), signer)
    wallet.register("eip155:*", UptoEvmClientScheme(signer)).register("eip155:*", channels)
    return wallet, channels


async def buy(key, url, order):
    wallet, _ = wallet_of(key, order.get("rpc"))
    options = {"timeout": PATIENT_SECONDS} if order.get("patient") else {}
    async with x402HttpxClient(wallet, **options) as buyer:
        return await buyer.get(url)


async def ask_refund(key, url, order):
    def fetch(url, headers):
        reply = httpx.get(url, headers=headers, timeout=PATIENT_SECONDS)
        return SimpleNamespace(status=reply.status_code, header=reply.headers.get)

    _, channels = wallet_of(key, order.get("rpc"))
    options = channel_buyer.RefundOptions(fetch=fetch)
    receipt = await asyncio.to_thread(channels.refund, url, options)
    return receipt.model_dump(by_alias=True)
