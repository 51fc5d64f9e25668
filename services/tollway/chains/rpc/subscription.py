"""A node's pushes over a WebSocket. It is open only while someone waits, as providers bill them."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, Final

import aiohttp
import msgspec
from msgspec import Struct
from yarl import URL

from tollway.chains.rpc.provider import CALLS
from tollway.chains.rpc.wire import Request

log = logging.getLogger(__name__)

# It stays open this long after the last wait began.
LINGER_SECONDS: Final = 10
# For the connection and the node's consent together.
OPENING_SECONDS: Final = 5
# A socket that has pushed nothing for this long is opened anew.
SILENCE_SECONDS: Final = 60
# The pause after a failure doubles between these.
FIRST_PAUSE_SECONDS: Final = 1
LONGEST_PAUSE_SECONDS: Final = 60
MAX_MESSAGE_BYTES: Final = 2**20


class Socket(Struct, frozen=True):
    """Where a network's node takes subscriptions."""

    http: aiohttp.ClientSession
    network: str
    url: str

    def __repr__(self) -> str:
        return f"Socket({self.network})"  # Providers put keys in URLs.


class _Event(Struct):
    result: Any


class _Message(Struct):
    method: str = ""
    params: _Event | None = None
    result: Any = None


class _Lost(Exception):
    """Its text is our own, so it can be logged."""


class Subscription:
    """`on_push` gets each result, and None once the socket has closed."""

    def __init__(self, socket: Socket, request: Request, on_push: Callable[[Any], None]) -> None:
        self._socket = socket
        self._request = request
        self._on_push = on_push
        self._task: asyncio.Task[None] | None = None
        self._wanted_until = self._retry_at = -math.inf
        self._pause: float = FIRST_PAUSE_SECONDS

    def keep_open(self) -> None:
        """Opens it in the background, unless it is open or has just failed."""
        self._wanted_until = monotonic() + LINGER_SECONDS
        if (self._task is None or self._task.done()) and monotonic() >= self._retry_at:
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        try:
            await self._listen()
        except Exception as error:
            # Any other error's text may quote the URL.
            why = str(error) if isinstance(error, _Lost) else type(error).__name__
            if isinstance(error, aiohttp.ClientResponseError):
                why = f"HTTP {error.status}"
            log.warning("polling %s, since its subscription failed: %s", self._socket.network, why)
            self._retry_at = monotonic() + self._pause
            self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
        finally:
            self._on_push(None)

    async def _listen(self) -> None:
        socket, (method, params) = self._socket, self._request
        # Proxies are chosen by these schemes.
        url = URL(socket.url)
        url = url.with_scheme("https" if url.scheme == "wss" else "http")
        async with (
            asyncio.timeout(OPENING_SECONDS) as patience,
            socket.http.ws_connect(url, max_msg_size=MAX_MESSAGE_BYTES) as connection,
        ):
            CALLS.labels(socket.network, method).inc()
            await connection.send_json(
                {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            )
            if _decoded(await connection.receive()).result is None:
                raise _Lost(f"the node refuses {method}")
            loop = asyncio.get_running_loop()
            patience.reschedule(loop.time() + SILENCE_SECONDS)
            while (seconds_left := self._wanted_until - monotonic()) > 0:
                with suppress(TimeoutError):
                    if event := _decoded(await connection.receive(seconds_left)).params:
                        CALLS.labels(socket.network, "push").inc()
                        patience.reschedule(loop.time() + SILENCE_SECONDS)
                        self._on_push(event.result)
                        self._pause = FIRST_PAUSE_SECONDS


def _decoded(message: aiohttp.WSMessage) -> _Message:
    if message.type not in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
        raise _Lost("the socket has closed")
    return msgspec.json.decode(message.data, type=_Message)
