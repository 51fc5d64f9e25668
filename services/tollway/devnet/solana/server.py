"""The process that serves one local Solana on loopback, and saves it when it is stopped."""

import argparse
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import msgspec
import uvloop
from aiohttp import web
from solders.pubkey import Pubkey

from tollway.chains.families import known_networks
from tollway.devnet import rpc_server
from tollway.devnet.rpc_server import MethodError
from tollway.devnet.solana import cctp_state
from tollway.devnet.solana.faucet import FAUCET, FAUCET_LAMPORTS
from tollway.devnet.solana.ledger import Ledger, SavedLedger
from tollway.devnet.solana.loading import TransactionDropped
from tollway.devnet.solana.methods import NAMES, RpcMethods

MAX_BODY_BYTES: Final = 4 * 2**20
STATE_FILE: Final = "ledger.msgpack"
# What a method raises when its parameters have the wrong shape.
_BAD_PARAMS: Final = (TypeError, ValueError, KeyError, AttributeError, OverflowError)


def install_genesis(
    ledger: Ledger, network: str, peers: Sequence[str], attesters: Sequence[str]
) -> None:
    """Gives a new ledger its faucet, USDC and CCTP."""
    usdc = Pubkey.from_string(known_networks()[network]["usdc"])
    ledger.bank.credit(FAUCET.pubkey(), FAUCET_LAMPORTS)
    cctp_state.install(ledger.bank, usdc, FAUCET.pubkey(), peers, attesters)


def answer(methods: RpcMethods, request: Any) -> dict[str, Any]:
    if not isinstance(request, dict) or not isinstance(request.get("method"), str):
        return MethodError(-32600, "Invalid request").response()
    request_id = request.get("id")
    if (name := NAMES.get(request["method"])) is None:
        return MethodError(-32601, "Method not found").response(request_id)
    try:
        result = getattr(methods, name)(*(request.get("params") or ()))
    except (*_BAD_PARAMS, TransactionDropped) as error:
        return MethodError(-32602, f"Invalid params: {error}").response(request_id)
    except MethodError as error:
        return error.response(request_id)
    return {"jsonrpc": "2.0", "result": result, "id": request_id}


def application(ledger: Ledger, network: str) -> web.Application:
    methods = RpcMethods(ledger, network)

    def respond(text: bytes) -> object:
        try:
            body = msgspec.json.decode(text)
        except msgspec.DecodeError:
            return MethodError(-32700, "Parse error").response()
        ledger.catch_up()
        if isinstance(body, list) and body:
            return [answer(methods, each) for each in body]
        return answer(methods, body)

    async def health(request: web.Request) -> web.Response:
        return web.Response(text="ok")

    app = rpc_server.rpc_application(respond, MAX_BODY_BYTES)
    app.router.add_get("/health", health)
    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", required=True)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--block-seconds", type=float, required=True)
    parser.add_argument("--peers", nargs="*", default=[])
    parser.add_argument("--attesters", nargs="+", required=True)
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    state = options.folder / STATE_FILE
    if state.exists():
        saved = msgspec.msgpack.decode(state.read_bytes(), type=SavedLedger)
        ledger = Ledger(saved, options.block_seconds)
    else:
        ledger = Ledger(SavedLedger(seed=secrets.token_bytes(32)), options.block_seconds)
        install_genesis(ledger, options.network, options.peers, options.attesters)

    app = application(ledger, options.network)
    uvloop.run(rpc_server.serve_until_stopped(app, {options.port: None}))
    rpc_server.save_before_exit(state, ledger.save)


if __name__ == "__main__":
    main()
