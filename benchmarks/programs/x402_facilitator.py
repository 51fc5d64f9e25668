"""The `x402` package's facilitator, on threads so that its calls overlap."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import uvloop
from aiohttp import web
from x402 import x402FacilitatorSync
from x402.mechanisms.evm.batch_settlement.authorizer_signer import LocalAuthorizerSigner
from x402.mechanisms.evm.batch_settlement.facilitator import BatchSettlementEvmFacilitator
from x402.mechanisms.evm.exact import ExactEvmFacilitatorScheme
from x402.mechanisms.evm.signers import FacilitatorWeb3Signer
from x402.mechanisms.evm.upto import UptoEvmFacilitatorScheme
from x402.schemas import PaymentPayload, PaymentRequirements

# Its best of 16, 64 and 128.
THREADS = 64

network, rpc_url, port = sys.argv[1:]
facilitator = x402FacilitatorSync()
signer = FacilitatorWeb3Signer(os.environ["GAS_KEY"], rpc_url)
facilitator.register([network], ExactEvmFacilitatorScheme(signer))
facilitator.register([network], UptoEvmFacilitatorScheme(signer))
authorizer = LocalAuthorizerSigner(os.environ["GAS_KEY"])
facilitator.register([network], BatchSettlementEvmFacilitator(signer, authorizer))
threads = ThreadPoolExecutor(THREADS)


async def answer(request):
    body = await request.json()
    reply = await asyncio.get_running_loop().run_in_executor(
        threads,
        getattr(facilitator, request.match_info["action"]),
        PaymentPayload.model_validate(body["paymentPayload"]),
        PaymentRequirements.model_validate(body["paymentRequirements"]),
    )
    return web.json_response(text=reply.model_dump_json(by_alias=True, exclude_none=True))


async def supported(_):
    return web.json_response(text=facilitator.get_supported().model_dump_json(by_alias=True))


app = web.Application()
app.add_routes([web.post("/{action:verify|settle}", answer), web.get("/supported", supported)])
web.run_app(app, host="127.0.0.1", port=int(port), access_log=None, loop=uvloop.new_event_loop())
