"""The process that serves one local Solana on loopback, and saves it when it is stopped."""

import argparse
import asyncio
import secrets
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import msgspec
import uvloop
from aiohttp import web
from solders.pubkey import Pubkey

from tollway.chains.families import known_networks
from tollway.devnet.solana import cctp_state
from tollway.devnet.solana.faucet import FAUCET, FAUCET_LAMPORTS
from tollway.devnet.solana.ledger import Ledger, Saved
from tollway.devnet.solana.loading import Dropped
from tollway.devnet.solana.methods import NAMES, MethodError, Methods

MAX_BODY_BYTES: Final = 4 * 2**20
STATE_FILE: Final = "ledger.msgpack"


def found(ledger: Ledger, network: str, peers: Sequence[str], attesters: Sequence[str]) -> None:
    """Gives a new ledger its faucet, USDC and CCTP."""
    usdc = Pubkey.from_string(known_networks()[network]["usdc"])
    ledger.bank.credit(FAUCET.pubkey(), FAUCET_LAMPORTS)
    cctp_state.install(ledger.bank, usdc, FAUCET.pubkey(), peers, attesters)


def answer(methods: Methods, request: Any) -> dict[str, Any]:
    if not isinstance(request, dict) or not isinstance(request.get("method"), str):
        return _failure(None, MethodError(-32600, "Invalid request"))
    try:
        if (name := NAMES.get(request["method"])) is None:
            raise MethodError(-32601, "Method not found")
        try:
            result = getattr(methods, name)(*(request.get("params") or ()))
        except (TypeError, ValueError, KeyError, AttributeError, OverflowError, Dropped) as error:
            raise MethodError(-32602, f"Invalid params: {error}") from None
    except MethodError as error:
        return _failure(request.get("id"), error)
    return {"jsonrpc": "2.0", "result": result, "id": request.get("id")}


def _failure(request_id: Any, error: MethodError) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "error": error.reply, "id": request_id}


def application(ledger: Ledger, network: str) -> web.Application:
    methods = Methods(ledger, network)

    async def rpc(request: web.Request) -> web.Response:
        reply: Any
        try:
            body = msgspec.json.decode(await request.read())
        except msgspec.DecodeError:
            reply = _failure(None, MethodError(-32700, "Parse error"))
        else:
            ledger.catch_up()
            if isinstance(body, list) and body:
                reply = [answer(methods, each) for each in body]
            else:
                reply = answer(methods, body)
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")

    async def health(request: web.Request) -> web.Response:
        return web.Response(text="ok")

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes([web.post("/", rpc), web.get("/health", health)])
    return app


async def _serve(app: web.Application, port: int) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
    await stopped.wait()
    await runner.cleanup()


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
        saved = msgspec.msgpack.decode(state.read_bytes(), type=Saved)
        ledger = Ledger(saved, options.block_seconds)
    else:
        ledger = Ledger(Saved(seed=secrets.token_bytes(32)), options.block_seconds)
        found(ledger, options.network, options.peers, options.attesters)

    uvloop.run(_serve(application(ledger, options.network), options.port))

    # A second signal must not cut the save short.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    draft = state.with_suffix(".new")
    draft.write_bytes(msgspec.msgpack.encode(ledger.save()))
    draft.replace(state)


if __name__ == "__main__":
    main()
