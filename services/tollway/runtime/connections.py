"""Bounds what a listener's connections can hold: their number, their memory and their time.

Each connection stands between its socket and aiohttp, and passes on one request at a time. One
that waits for its peer may be closed to make room. One with a whole request in hand never is.
"""

import asyncio
import json
from collections import OrderedDict
from contextlib import suppress
from enum import Enum, auto
from http import HTTPStatus
from typing import Final, NamedTuple, cast

from aiohttp import StreamReader, hdrs, web
from prometheus_client import Counter

from tollway.runtime.framing import MAX_BODY_BYTES, MAX_HEADER_BYTES, Body, TooLarge, head_end

# For a listener's unfinished requests, and as much again for its idle connections.
MAX_WAITING_BYTES: Final = 40 * 2**20
# What aiohttp is given in one turn of the loop. It frees nothing until a later turn.
MAX_BYTES_PER_TURN: Final = 2 * 2**20
MAX_PIPELINED_BYTES: Final = MAX_HEADER_BYTES + MAX_BODY_BYTES
# Roughly what aiohttp keeps, beside the text, for a connection's latest request and each header.
REQUEST_OVERHEAD_BYTES: Final = 10 * 1024
HEADER_OVERHEAD_BYTES: Final = 256
# A refused peer's input is read and dropped this long, or a reset could overtake the reply.
LINGER_SECONDS: Final = 2
# How long a listener that stops waits for the bodies of requests that it has begun.
LAST_BODY_SECONDS: Final = 1

CLOSED: Final = Counter(
    "tollway_connections_closed", "Connections that a limit ended", ["listener", "reason"]
)


class ConnectionLimits(NamedTuple):
    """The defaults suit a listener for probes and metrics."""

    most: int = 256
    header_seconds: float = 10
    body_seconds: float = 10


class _Queue:
    """Connections that wait for their peers, oldest first, with the memory that each holds."""

    def __init__(self) -> None:
        self.members = OrderedDict["Connection", int]()
        self._bytes = 0

    def put(self, connection: "Connection", size: int) -> None:
        self._bytes += size - self.members.get(connection, 0)
        self.members[connection] = size
        while self._bytes > MAX_WAITING_BYTES:
            self.shed_oldest()

    def discard(self, connection: "Connection") -> None:
        self._bytes -= self.members.pop(connection, 0)

    def shed_oldest(self) -> None:
        next(iter(self.members)).shed()


class Connections:
    """One listener's connections. Calling it makes the protocol for a new one."""

    def __init__(self, server: web.Server, name: str, limits: ConnectionLimits) -> None:
        self.server, self.name, self.limits = server, name, limits
        self.open: set[Connection] = set()
        # Apart, so that a flood of unfinished requests does not cost an ingress its idle pool.
        self.unfinished, self.idle = _Queue(), _Queue()
        self.loop = asyncio.get_running_loop()
        self.is_draining = False
        self._passed_bytes = 0
        self._postponed = OrderedDict["Connection", None]()
        self._handle, server.request_handler = server.request_handler, self._serve

    def __call__(self) -> "Connection":
        return Connection(self)

    def add(self, connection: "Connection") -> None:
        self.open.add(connection)
        if len(self.open) > self.limits.most:
            # On a tie an idle one goes, since the only unfinished one may be the newcomer.
            max(self.idle, self.unfinished, key=lambda queue: len(queue.members)).shed_oldest()

    def may_pass(self, connection: "Connection", size: int) -> bool:
        """Whether aiohttp can have that much now. If not, the connection is advanced later."""
        if self._passed_bytes >= MAX_BYTES_PER_TURN:
            self._postponed[connection] = None
            return False
        if not self._passed_bytes:
            self.loop.call_soon(self._next_turn)
        self._passed_bytes += size
        return True

    def _next_turn(self) -> None:
        self._passed_bytes = 0
        while self._postponed and self._passed_bytes < MAX_BYTES_PER_TURN:
            self._postponed.popitem(last=False)[0].advance()

    async def stop_taking(self) -> None:
        """Comes before aiohttp's own drain, which takes no more input, not even a body."""
        self.is_draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_BODY_SECONDS):
                while any(each.awaits_body for each in self.open):  # noqa: ASYNC110 (once, briefly)
                    await asyncio.sleep(LAST_BODY_SECONDS / 100)
        for connection in list(self.open):
            connection.close_if_unused()

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.transport is None or request.transport.is_closing():
            return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE)  # No one will read it.
        connection = cast(Connection, request.transport.get_protocol())
        connection.begin(request)
        try:
            response = await self._handle(request)
        finally:
            is_reusable = connection.finish()
        if not is_reusable:
            response.force_close()
        return response


class _Stage(Enum):
    HEAD = auto()
    # aiohttp has the head, and has yet to say whether a body follows.
    PARSING = auto()
    BODY = auto()
    # No more input is wanted.
    DISCARDING = auto()


class Connection(asyncio.Protocol):
    def __init__(self, listener: Connections) -> None:
        self._listener = listener
        self._http: web.RequestHandler | None = None
        self._stage = _Stage.HEAD
        self._received = bytearray()
        self._searched = 0
        self._body, self._is_compressed = Body(0), False
        self._content: StreamReader | None = None
        self._is_answering = False
        self._is_write_blocked = False
        # What aiohttp holds of the latest request. It lets go only when the next one comes.
        self._parsed_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def awaits_body(self) -> bool:
        return self._stage in (_Stage.PARSING, _Stage.BODY)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._set_timer(self._listener.limits.header_seconds)
        self._listener.unfinished.put(self, 0)
        self._listener.add(self)

    def data_received(self, data: bytes) -> None:
        if self._stage is not _Stage.DISCARDING:
            self._received += data
            self.advance()

    def pause_writing(self) -> None:
        self._is_write_blocked = True
        if self._http:
            self._http.pause_writing()
            self._queue_up()

    def resume_writing(self) -> None:
        self._is_write_blocked = False
        if self._http:
            self._http.resume_writing()
            self._queue_up()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        self._detach(exc)

    def begin(self, request: web.BaseRequest) -> None:
        """Gives the request its body, if that is here already."""
        self._is_answering = True
        # The task ends when the reply is written, which is later than the handler's return.
        cast("asyncio.Task[object]", asyncio.current_task(self._listener.loop)).add_done_callback(
            self._answered
        )
        if request.body_exists:
            is_chunked = hdrs.TRANSFER_ENCODING in request.headers
            self._body = Body(None if is_chunked else request.content_length or 0)
            self._is_compressed = hdrs.CONTENT_ENCODING in request.headers
            self._stage, self._content = _Stage.BODY, request.content
        else:
            self._stage, self._content = _Stage.HEAD, None
            self._set_timer(None)
        self.advance()
        if self._stage is _Stage.BODY:
            # The gateway's own refusal comes first, on the routes that have one.
            self._set_timer(self._listener.limits.body_seconds + 1)
        if not request.content.is_eof():
            request.content.on_eof(self._queue_up)

    def finish(self) -> bool:
        """Returns whether the connection can take another request."""
        if self._content is None or self._http is None:
            return True
        if self._is_compressed:
            self._parsed_bytes += self._content.total_bytes
        if self._content.is_eof() or (self._stage is _Stage.BODY and not self._is_compressed):
            return self._stage is not _Stage.DISCARDING
        # aiohttp would inflate all that is left, only to drop it.
        self._http.close()
        if not self._content.exception():
            self._content.read_nowait()
        self._discard_input()
        return False

    def shed(self) -> None:
        self._forget()
        self._refuse(503, "overloaded", "too many connections are waiting; try again")
        self._abort()

    def close_if_unused(self) -> None:
        """aiohttp drains only the connections that it has met."""
        if self._http is None:
            self._abort()

    def _answered(self, _: object) -> None:
        self._is_answering = False
        if self._stage is _Stage.DISCARDING and self._http:
            self._linger()
        self.advance()

    def advance(self) -> None:
        """Passes on whatever is whole."""
        if self._stage is _Stage.BODY:
            self._pass_body()
        if self._stage is _Stage.HEAD and not self._is_answering:
            self._pass_head()
        must_wait = self._is_answering or self._listener.is_draining
        if must_wait and self._stage is _Stage.HEAD and len(self._received) > MAX_PIPELINED_BYTES:
            # The request in hand is answered. HTTP has the client send the others again.
            self._discard_input()
        self._queue_up()

    def _pass_head(self) -> None:
        if self._received.startswith((b"\r", b"\n")):
            self._received = self._received.lstrip(b"\r\n")
        if not self._received or self._listener.is_draining:
            return
        if self._timer is None:
            self._set_timer(self._listener.limits.header_seconds)
        try:
            end = head_end(self._received, self._searched)
        except TooLarge as limit:
            self._refuse(431, "headers_too_large", str(limit))
            return
        self._searched = 0 if end else len(self._received)
        if end and self._listener.may_pass(self, REQUEST_OVERHEAD_BYTES + end):
            lines = self._received.count(b"\n", 0, end)
            self._parsed_bytes = REQUEST_OVERHEAD_BYTES + lines * HEADER_OVERHEAD_BYTES
            self._stage = _Stage.PARSING
            self._pass_on(end)

    def _pass_body(self) -> None:
        try:
            end = self._body.end(self._received)
        except TooLarge as limit:
            self._refuse(413, "body_too_large", str(limit))
            return
        if end is None:
            return
        if self._listener.may_pass(self, MAX_BODY_BYTES if self._is_compressed else end + 1):
            self._stage = _Stage.HEAD
            self._set_timer(None)
            self._pass_on(end)
            if self._body.is_cut_short:
                self._discard_input()

    def _pass_on(self, length: int) -> None:
        if self._http is None:
            self._http = self._listener.server()
            self._http.connection_made(self._transport)
        data = bytes(self._received[:length])
        del self._received[:length]
        # It is kept both as it came and decoded.
        self._parsed_bytes += 2 * length
        self._http.data_received(data)

    def _queue_up(self) -> None:
        """Joins the queue for what it now waits for, or none if the wait is ours."""
        unfinished, idle = self._listener.unfinished, self._listener.idle
        if self not in self._listener.open:
            return
        size = self._parsed_bytes + len(self._received)
        if self._is_write_blocked:
            size += self._transport.get_write_buffer_size()
        if self._timer or self._received or (self._content and not self._content.is_eof()):
            idle.discard(self)
            unfinished.put(self, size)
            return
        unfinished.discard(self)
        if self._is_write_blocked or not self._is_answering:
            idle.put(self, size)
        else:
            idle.discard(self)

    def _set_timer(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        loop = self._listener.loop
        self._timer = None if seconds is None else loop.call_later(seconds, self._time_out)

    def _time_out(self) -> None:
        limits = self._listener.limits
        if self._stage is _Stage.DISCARDING:
            self._abort()
        elif self._stage is _Stage.BODY:
            self._refuse(408, "body_too_slow", f"a body must arrive within {limits.body_seconds} s")
        else:
            message = f"a request's headers must arrive within {limits.header_seconds} s"
            self._refuse(408, "headers_too_slow", message)

    def _refuse(self, status: int, code: str, message: str) -> None:
        """Ends the connection, with a reply if its peer awaits one and none has been begun."""
        if self._stage is _Stage.DISCARDING:
            return
        CLOSED.labels(self._listener.name, code).inc()
        if self._stage is _Stage.BODY:
            awaits_reply = self._is_answering
        else:
            has_asked = self._received or self._stage is _Stage.PARSING
            is_new = self._http is None and status == HTTPStatus.SERVICE_UNAVAILABLE
            awaits_reply = bool(has_asked or is_new) and not self._is_answering
        self._detach(None)
        if awaits_reply and not self._transport.is_closing():
            # With no buffer allowed, uvloop writes now and not at the end of its turn.
            self._transport.set_write_buffer_limits(high=0)
            self._transport.write(_reply(status, code, message))
        self._linger()
        self._queue_up()

    def _linger(self) -> None:
        self._detach(None)
        self._set_timer(LINGER_SECONDS)
        if not self._transport.is_closing():
            self._transport.resume_reading()
            with suppress(OSError):
                self._transport.write_eof()

    def _discard_input(self) -> None:
        self._stage, self._received = _Stage.DISCARDING, bytearray()
        self._set_timer(None)

    def _detach(self, error: Exception | None) -> None:
        """Tells aiohttp that the peer is gone, and keeps it from closing the socket."""
        http, content = self._http, self._content
        self._http, self._content, self._parsed_bytes = None, None, 0
        self._discard_input()
        if http:
            http.transport = None
            http.force_close()
            # Later, as a transport would: aiohttp's task for the connection may not have begun.
            self._listener.loop.call_soon(http.connection_lost, error)
        if content and not content.is_eof() and not self._is_answering:
            # aiohttp waits for the rest of a body that it has answered, and holds its request.
            content.feed_eof()

    def _abort(self) -> None:
        self._forget()
        self._detach(None)
        self._transport.abort()

    def _forget(self) -> None:
        self._listener.open.discard(self)
        self._listener.unfinished.discard(self)
        self._listener.idle.discard(self)


def _reply(status: int, code: str, message: str) -> bytes:
    body = json.dumps({"error": code, "message": message})
    head = [
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
        "Connection: close",
        *(["Retry-After: 1"] if status == HTTPStatus.SERVICE_UNAVAILABLE else []),
    ]
    return "\r\n".join([*head, "", body]).encode()
