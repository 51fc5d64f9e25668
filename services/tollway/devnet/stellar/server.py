"""The process that serves the model, over HTTP and over TLS, until it is told to stop."""

import asyncio
import sys
import time
from pathlib import Path
from typing import Any, Final

import msgspec
import uvloop
from aiohttp import web

from tollway.devnet import rpc_server
from tollway.devnet.listeners import LOOPBACK
from tollway.devnet.ports import Site
from tollway.devnet.rpc_server import MethodError
from tollway.devnet.stellar.ledger import Ledger, State
from tollway.devnet.stellar.methods import INVALID_REQUEST, Methods
from tollway.devnet.stellar.tls import server_context
from tollway.loops import wait_for

MAX_REQUEST_BYTES: Final = 512 * 1024
PARSE_ERROR: Final = -32700


class _Request(msgspec.Struct):
    method: str
    id: int | str | None = None
    params: Any = None


def ca_file(site: Site) -> Path:
    return site.folder / "ca.pem"


def application(methods: Methods) -> web.Application:
    def answer(request: _Request) -> dict[str, Any]:
        try:
            result = methods.call(request.method, request.params)
        except MethodError as error:
            return error.response(request.id)
        return {"jsonrpc": "2.0", "id": request.id, "result": result}

    def respond(body: bytes) -> object:
        try:
            asked = msgspec.json.decode(body, type=_Request | list[_Request])
        except msgspec.ValidationError as error:
            return MethodError(INVALID_REQUEST, str(error)).response()
        except msgspec.DecodeError as error:
            return MethodError(PARSE_ERROR, str(error)).response()
        return list(map(answer, asked)) if isinstance(asked, list) else answer(asked)

    return rpc_server.rpc_application(respond, MAX_REQUEST_BYTES)


async def serve(site: Site, ledger: Ledger) -> None:
    async def close_ledgers(stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            ledger.close()
            await wait_for(stopping, site.block_seconds)

    ports = {site.spare_port: server_context(ca_file(site), LOOPBACK), site.port: None}
    app = application(Methods(ledger, site.block_seconds))
    await rpc_server.serve_until_stopped(app, ports, close_ledgers)


def main(encoded_site: str) -> None:
    site = msgspec.json.decode(encoded_site, type=Site, dec_hook=lambda _, text: Path(text))
    saved = site.folder / "ledger.msgpack"
    state = msgspec.msgpack.decode(saved.read_bytes(), type=State) if saved.exists() else None
    ledger = Ledger(site.network, site.peers, site.attesters, time.time, state)
    uvloop.run(serve(site, ledger))
    rpc_server.save_before_exit(saved, lambda: ledger.state)


if __name__ == "__main__":
    main(sys.argv[1])
