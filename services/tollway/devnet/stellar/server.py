"""The process that serves the model, over HTTP and over TLS, until it is told to stop."""

import asyncio
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import msgspec
import uvloop
from aiohttp import web

from tollway.devnet.ports import Site
from tollway.devnet.stellar.ledger import Ledger, State
from tollway.devnet.stellar.methods import INVALID_REQUEST, MethodError, Methods
from tollway.devnet.stellar.tls import server_context

HOST: Final = "127.0.0.1"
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
            return _error(request.id, error.code, str(error))
        return {"jsonrpc": "2.0", "id": request.id, "result": result}

    async def handle(http: web.Request) -> web.Response:
        reply: object
        try:
            asked = msgspec.json.decode(await http.read(), type=_Request | list[_Request])
        except msgspec.ValidationError as error:
            reply = _error(None, INVALID_REQUEST, str(error))
        except msgspec.DecodeError as error:
            reply = _error(None, PARSE_ERROR, str(error))
        else:
            reply = list(map(answer, asked)) if isinstance(asked, list) else answer(asked)
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")

    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.router.add_post("/", handle)
    return app


def _error(request_id: int | str | None, code: int, message: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}


async def serve(site: Site, ledger: Ledger) -> None:
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    app = application(Methods(ledger, site.block_seconds))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        tls = server_context(ca_file(site), HOST)
        await web.TCPSite(runner, HOST, site.spare_port, ssl_context=tls).start()
        await web.TCPSite(runner, HOST, site.port).start()
        while not stopping.is_set():
            ledger.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), site.block_seconds)
    finally:
        await runner.cleanup()


def main(encoded_site: str) -> None:
    site = msgspec.json.decode(encoded_site, type=Site, dec_hook=lambda _, text: Path(text))
    saved = site.folder / "ledger.msgpack"
    state = msgspec.msgpack.decode(saved.read_bytes(), type=State) if saved.exists() else None
    ledger = Ledger(site.network, site.peers, site.attesters, time.time, state)
    uvloop.run(serve(site, ledger))
    unfinished = saved.with_suffix(".new")
    unfinished.write_bytes(msgspec.msgpack.encode(ledger.state))
    unfinished.replace(saved)


if __name__ == "__main__":
    main(sys.argv[1])
