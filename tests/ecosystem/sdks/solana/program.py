"""Runs in the stock SDK's own environment: one JSON order on stdin, one JSON answer on stdout."""

import asyncio
import json
import socket
import sys

import uvicorn
from fastapi import FastAPI
from loopback import LOOPBACK, confine
from solana.rpc.api import Client
from solders.pubkey import Pubkey
from solders.signature import Signature
from spl.token.instructions import get_associated_token_address
from x402 import x402Client, x402ResourceServer
from x402.http import HTTPFacilitatorClient, PaymentOption, RouteConfig
from x402.http.clients.httpx import x402HttpxClient
from x402.http.middleware.fastapi import PaymentMiddlewareASGI
from x402.http.utils import decode_payment_required_header, decode_payment_response_header
from x402.mechanisms.svm.exact import ExactSvmClientScheme, ExactSvmServerScheme
from x402.mechanisms.svm.signers import KeypairSigner
from x402.schemas import PaymentRequirements


def scheme(rpc, key):
    return ExactSvmClientScheme(KeypairSigner.from_base58(key), rpc_url=rpc)


async def sign(rpc, key, requirements):
    return scheme(rpc, key).create_payment_payload(PaymentRequirements.model_validate(requirements))


async def read(rpc, wallet, mint, tx_hash):
    client, signature = Client(rpc), Signature.from_string(tx_hash)
    account = get_associated_token_address(Pubkey.from_string(wallet), Pubkey.from_string(mint))
    client.confirm_transaction(signature, sleep_seconds=0.05)
    landed = client.get_transaction(signature, max_supported_transaction_version=0).value
    history = client.get_signatures_for_address(account).value
    return {
        "balance": int(client.get_token_account_balance(account).value.amount),
        "fee": landed.transaction.meta.fee,
        "history": [str(entry.signature) for entry in history],
    }


def shop(facilitator_url, api_key, network, pay_to, price):
    headers = {"Authorization": f"Bearer {api_key}"}
    by_route = dict.fromkeys(("supported", "verify", "settle"), headers)
    payments = x402ResourceServer(
        HTTPFacilitatorClient({"url": facilitator_url, "create_headers": lambda: by_route})
    )
    payments.register(network, ExactSvmServerScheme())
    routes = {"GET /weather": RouteConfig(accepts=PaymentOption("exact", pay_to, price, network))}
    app = FastAPI()
    app.add_middleware(PaymentMiddlewareASGI, routes=routes, server=payments)
    app.get("/weather")(lambda: {"weather": "sunny"})
    return app


async def buy(rpc, key, network, **seller):
    wallet = x402Client()
    wallet.register(network, scheme(rpc, key))
    config = uvicorn.Config(shop(network=network, **seller), log_level="warning", lifespan="off")
    server = uvicorn.Server(config)
    with socket.create_server((LOOPBACK, 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        async with x402HttpxClient(wallet, timeout=60) as buyer:
            response = await buyer.get(f"http://{LOOPBACK}:{listener.getsockname()[1]}/weather")
        server.should_exit = True
        await serving
    answer = {"status": response.status_code, "body": response.text}
    if receipt := response.headers.get("PAYMENT-RESPONSE"):
        answer["receipt"] = decode_payment_response_header(receipt).model_dump(by_alias=True)
    if challenge := response.headers.get("PAYMENT-REQUIRED"):
        answer["error"] = decode_payment_required_header(challenge).error
    return answer


if __name__ == "__main__":
    confine()
    action = {"sign": sign, "read": read, "buy": buy}[sys.argv[1]]
    json.dump(asyncio.run(action(**json.load(sys.stdin))), sys.stdout)
