"""The JSON-RPC server of the Solana and Stellar stand-ins, and the saving of their state."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from ssl import SSLContext
from typing import Any, Final

import msgspec
from aiohttp import web

from tollway.devnet.listeners import LOOPBACK

STOP_SIGNALS: Final = (signal.SIGTERM, signal.SIGINT)


class MethodError(Exception):
    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.reply = {"code": code, "message": message} | ({} if data is None else {"data": data})

    def response(self, request_id: Any = None) -> dict[str, Any]:
        return {"jsonrpc": "2.0", "id": request_id, "error": self.reply}


def rpc_application(respond: Callable[[bytes], object], max_body_bytes: int) -> web.Application:
    """An application that answers each POST with the JSON of what `respond` makes of its body."""

    async def handle(request: web.Request) -> web.Response:
        return web.json_response(body=msgspec.json.encode(respond(await request.read())))

    app = web.Application(client_max_size=max_body_bytes)
    app.router.add_post("/", handle)
    return app


async def serve_until_stopped(
    app: web.Application,
    tls_by_port: Mapping[int, SSLContext | None],
    work: Callable[[asyncio.Event], Awaitable[object]] = asyncio.Event.wait,
) -> None:
    """Serves on loopback while `work` runs. A stop signal sets the event that `work` is given."""
    stopping = asyncio.Event()
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        for port, tls in tls_by_port.items():
            await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls, backlog=1024).start()
        await work(stopping)
    finally:
        await runner.cleanup()


def save_before_exit(path: Path, state: Callable[[], object]) -> None:
    # A second signal must not cut the save short.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    draft = path.with_suffix(".new")
    draft.write_bytes(msgspec.msgpack.encode(state()))
    draft.replace(path)
