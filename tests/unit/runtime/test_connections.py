"""A listener's bounds, over real sockets, on the loop that the services run on."""

import asyncio
import gzip
import json
import logging
import resource
import socket
import tracemalloc
from contextlib import asynccontextmanager, suppress
from functools import wraps
from random import Random

import pytest
import uvloop
from aiohttp import web

from tests.support.world import holds
from tollway.runtime import connections, ops
from tollway.runtime.connections import ConnectionLimits
from tollway.runtime.framing import MAX_BODY_BYTES, MAX_HEADER_BYTES

GET = b"GET /echo HTTP/1.1\r\nHost: x\r\n"
POST = b"POST /echo HTTP/1.1\r\nHost: x\r\n"
UNREAD = b"POST /unread HTTP/1.1\r\nHost: x\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
HELD = b"GET /held HTTP/1.1\r\nHost: x\r\n\r\n"
PATIENT = ConnectionLimits(header_seconds=600, body_seconds=600)


def on_uvloop(test):
    @wraps(test)
    def run(*arguments, **fixtures):
        uvloop.run(asyncio.wait_for(test(*arguments, **fixtures), 120))

    return run


@pytest.fixture(autouse=True)
def no_fault_is_logged(caplog):
    yield
    # aiohttp logs malformed HTTP as an error. The gateway turns that into a warning.
    faults = [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR]
    assert [r.getMessage() for r in faults if "Error handling request" not in r.msg] == []


def sized(body, start=POST):
    return start + b"Content-Length: %d\r\n\r\n" % len(body) + body


class Peer:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.send = reader, writer, writer.write

    async def reply(self):
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        length = int(head.partition(b"content-length:")[2].split()[0])
        return int(head.split()[1]), await self.reader.readexactly(length)

    async def refusal(self):
        status, body = await self.reply()
        assert await self.is_closed()
        return status, json.loads(body)["error"]

    async def is_closed(self):
        with suppress(ConnectionError):
            return await self.reader.read() == b""
        return True

    async def is_served(self):
        self.send(GET + b"\r\n")
        return await self.reply() == (200, b"")


class Listener:
    def __init__(self, port):
        self.port, self.peers, self.in_hand, self.release = port, [], 0, asyncio.Event()

    async def connect(self, sending=b""):
        self.peers.append(peer := Peer(*await asyncio.open_connection("127.0.0.1", self.port)))
        peer.send(sending)
        return peer

    async def echo(self, request):
        try:
            return web.Response(body=await request.read())
        except ConnectionError:
            return web.Response(status=400)

    async def unread(self, request):
        self.content = request.content
        return web.Response(status=401, body=b"")

    async def held(self, _):
        self.in_hand += 1
        await self.release.wait()
        return web.Response(body=b"held")


@asynccontextmanager
async def serving(limits=PATIENT):
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reserved.bind(("127.0.0.1", 0))
        listener = Listener(reserved.getsockname()[1])
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        for name in ("echo", "unread", "held"):
            app.router.add_route("*", f"/{name}", getattr(listener, name))
        address = f"127.0.0.1:{listener.port}"
        async with ops.listening(app, address, "test", reuse_port=True, limits=limits):
            try:
                yield listener
            finally:
                listener.release.set()
                for peer in listener.peers:
                    peer.writer.transport.abort()


@on_uvloop
async def test_the_largest_credential_passes_with_cookies_and_tracing_headers():
    credential = b"Authorization: Payment " + b"A" * 46_000 + b"\r\n"
    others = b"Cookie: " + b"c" * 8000 + b"\r\n" + b"X-B3-Trace: 0123456789abcdef\r\n" * 150
    async with serving() as listener:
        peer = await listener.connect(sized(b"paid", POST + credential + others))
        assert await peer.reply() == (200, b"paid")


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    "head",
    [
        GET + (b"X: " + b"a" * 8000 + b"\r\n") * 125,
        GET + b"X: " + b"a" * MAX_HEADER_BYTES + b"\r\n\r\n",
        GET + b"X: a\r\n" * 300 + b"\r\n",
        b"GET /" + b"a" * MAX_HEADER_BYTES,
    ],
    ids=["a megabyte", "one long", "many", "a long URL"],
)
@on_uvloop
async def test_headers_past_the_limit_get_431(head, is_first):
    async with serving() as listener:
        peer = await listener.connect()
        assert is_first or await peer.is_served()
        peer.send(head)
        assert await peer.refusal() == (431, "headers_too_large")


@on_uvloop
async def test_slow_requests_get_408_and_an_idle_connection_is_kept():
    async with serving(ConnectionLimits(header_seconds=2, body_seconds=1)) as listener:
        idle, later = await listener.connect(), await listener.connect()
        assert await idle.is_served()
        assert await later.is_served()
        waiting = await listener.connect(HELD)
        silent, first = await listener.connect(), await listener.connect(GET)
        body = await listener.connect(sized(b"abc")[:-1])
        later.send(GET + b"X: ")

        async def dribble():
            while True:
                later.send(b"a")
                await asyncio.sleep(0.05)

        dribbling = asyncio.create_task(dribble())
        assert await later.refusal() == await first.refusal() == (408, "headers_too_slow")
        dribbling.cancel()
        assert await body.refusal() == (408, "body_too_slow")
        assert await silent.is_closed()
        assert await idle.is_served()
        listener.release.set()
        assert await waiting.reply() == (200, b"held")


@pytest.mark.parametrize(
    "unfinished",
    [b"", GET, sized(b"abc")[:-1], sized(b"abc", UNREAD)[:-1], CHUNKED + b"0\r\nX: a\r\n"],
    ids=["silent", "head", "body", "answered body", "trailers"],
)
@on_uvloop
async def test_waiting_connections_lock_no_one_out(unfinished):
    async with serving(PATIENT._replace(most=10)) as listener:
        paying, ingress = await listener.connect(HELD), await listener.connect()
        assert await ingress.is_served()
        await holds(lambda: listener.in_hand, "a request in hand")

        oldest, *_ = [await listener.connect(unfinished) for _ in range(40)]

        assert await (await listener.connect()).is_served()
        assert await ingress.is_served()
        with suppress(ConnectionError):
            assert (await oldest.reader.read())[9:12] in (b"503", b"401")
        listener.release.set()
        assert await paying.reply() == (200, b"held")


@on_uvloop
async def test_idle_connections_lock_no_one_out():
    async with serving(PATIENT._replace(most=10)) as listener:
        for _ in range(30):
            assert await (await listener.connect()).is_served()
        assert await listener.peers[0].is_closed()


@on_uvloop
async def test_when_every_connection_has_a_request_in_hand_a_new_one_gets_503():
    async with serving(PATIENT._replace(most=3)) as listener:
        paying = [await listener.connect(HELD) for _ in range(3)]
        await holds(lambda: listener.in_hand == 3, "three requests in hand")
        assert await (await listener.connect()).refusal() == (503, "overloaded")
        listener.release.set()
        assert [await peer.reply() for peer in paying] == [(200, b"held")] * 3


BOMB = gzip.compress(bytes(50_000_000))
GZIP = b"Content-Encoding: gzip\r\n"


@pytest.mark.parametrize(
    "sent",
    [
        GET + b"X: " + b"a" * 60_000,
        sized(bytes(200_000))[:-1],
        sized(bytes(200_000), UNREAD)[:-1],
        sized(BOMB, POST + GZIP)[:-1],
        sized(BOMB, UNREAD + GZIP),
        HELD + sized(gzip.compress(bytes(30_000)), POST + GZIP) * 30,
        sized(b"", GET + b"X: " + b"a" * 60_000 + b"\r\n"),
    ],
    ids=["head", "body", "answered body", "bomb", "answered bomb", "pipelined", "idle after"],
)
@on_uvloop
async def test_waiting_connections_hold_bounded_memory(sent, monkeypatch):
    monkeypatch.setattr(connections, "MAX_WAITING_BYTES", 500_000)
    async with serving() as listener:
        tracemalloc.start()
        try:
            for _ in range(100):
                await (await listener.connect(sent)).writer.drain()
                probe = await listener.connect()
                assert await probe.is_served()
                probe.writer.close()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert held < 4_000_000


@on_uvloop
async def test_a_burst_of_large_requests_is_parsed_a_little_at_a_time(monkeypatch):
    monkeypatch.setattr(connections, "MAX_WAITING_BYTES", 500_000)
    monkeypatch.setattr(connections, "MAX_BYTES_PER_TURN", 200_000)
    request = GET + b"X: " + b"a" * 30_000 + b"\r\n\r\n"
    async with serving() as listener:
        peers = [await listener.connect() for _ in range(200)]
        assert await peers[-1].is_served()
        tracemalloc.start()
        try:
            for peer in peers:
                peer.send(request)
            statuses = {(await peer.reply())[0] for peer in peers}
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert statuses == {200, 503}
    assert peak < 4_000_000


@on_uvloop
async def test_a_compressed_body_that_no_one_reads_is_not_inflated():
    async with serving() as listener:
        peer = await listener.connect(sized(BOMB, UNREAD + GZIP))
        assert await peer.reply() == (401, b"")
        assert await peer.is_closed()
        assert listener.content.total_bytes < MAX_BODY_BYTES


@pytest.mark.parametrize(
    "body",
    [b"1;" + b"e" * 20_000, b"0\r\n" + b"X: " + b"a" * 20_000, b"1\r\na\r\n" * 5000],
    ids=["extension", "trailer", "tiny chunks"],
)
@on_uvloop
async def test_endless_chunking_gets_413(body):
    async with serving() as listener:
        assert await (await listener.connect(CHUNKED + body)).refusal() == (413, "body_too_large")


@pytest.mark.parametrize(
    "sent",
    [sized(bytes(3_000_000)), CHUNKED + b"%x\r\n" % 3_000_000 + bytes(3_000_000)],
    ids=["sized", "chunked"],
)
@on_uvloop
async def test_a_body_past_the_limit_gets_413(sent):
    async with serving() as listener:
        peer = await listener.connect(sent)
        assert (await peer.reply())[0] == 413
        assert await peer.is_closed()


@pytest.mark.parametrize("sent", [b"\x16\x03\x01\x02\x00", b"GET /echo HTTP/1.1\nHost: x\n\n"])
@on_uvloop
async def test_what_is_not_http_is_refused_at_once(sent):
    async with serving() as listener:
        assert (await (await listener.connect(sent)).reply())[0] == 400


@on_uvloop
async def test_a_client_that_waits_for_leave_to_send_its_body_gets_it():
    async with serving() as listener:
        peer = await listener.connect(sized(b"abc", POST + b"Expect: 100-continue\r\n")[:-3])
        assert b" 100 " in await peer.reader.readuntil(b"\r\n\r\n")
        peer.send(b"abc")
        assert await peer.reply() == (200, b"abc")


@pytest.mark.parametrize("seed", range(20))
@on_uvloop
async def test_pipelined_requests_are_answered_in_order_however_they_are_split(seed):
    random, sent, expected = Random(seed), b"", []
    for _ in range(12):
        parts = random.choices([b"\r\n\r\n", b"0\r\n", GET, b"z" * 3000], k=random.randint(0, 6))
        body = b"".join(parts)
        chunks = b"".join(b"%X;a=b\r\n%s\r\n" % (len(part), part) for part in parts)
        request, reply = random.choice(
            [
                (sized(body), (200, body)),
                (sized(body) + b"\r\n", (200, body)),
                (sized(gzip.compress(body * 9), POST + GZIP), (200, body * 9)),
                (CHUNKED + chunks + b"0\r\n\r\n", (200, body)),
                (CHUNKED + chunks + b"0\r\nX: a\r\n\r\n", (200, body)),
                (sized(body, UNREAD), (401, b"")),
                (GET + b"Connection: upgrade\r\nUpgrade: websocket\r\n\r\n", (200, b"")),
            ]
        )
        sent += request
        expected.append(reply)
    async with serving() as listener:
        peer = await listener.connect()
        while sent:
            size = random.choice([1, 2, 7, 100, 5000])
            peer.send(sent[:size])
            sent = sent[size:]
            await asyncio.sleep(0)
        assert [await peer.reply() for _ in expected] == expected


@on_uvloop
async def test_too_much_pipelined_ends_the_connection_after_the_request_in_hand():
    async with serving() as listener:
        peer = await listener.connect(HELD + (GET + b"\r\n") * 1_000_000)
        await peer.writer.drain()
        listener.release.set()
        assert await peer.reply() == (200, b"held")
        assert await peer.is_closed()


@on_uvloop
async def test_a_listener_that_stops_answers_the_request_that_it_has_begun(monkeypatch):
    monkeypatch.setattr(connections, "LAST_BODY_SECONDS", 30)

    async def finish(peer):
        await asyncio.sleep(0.05)
        peer.send(b"abc")
        return await peer.reply()

    async with serving() as listener:
        peer = await listener.connect(sized(b"abc", POST + b"Expect: 100-continue\r\n")[:-3])
        await peer.reader.readuntil(b"\r\n\r\n")
        silent = await listener.connect()
        assert await (await listener.connect()).is_served()
        listener.peers.clear()
        finishing = asyncio.create_task(finish(peer))

    assert await finishing == (200, b"abc")
    assert await silent.is_closed()


@pytest.mark.parametrize(
    ("ceiling", "files", "allowed"),
    [(100_000, 12_024, [1000, 10_000]), (4096, 4096, [280, 2793]), (1024, 1024, [47, 466])],
)
def test_the_file_limit_is_raised_or_else_shared_out(ceiling, files, allowed, monkeypatch):
    asked = []
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, ceiling))
    monkeypatch.setattr(resource, "setrlimit", lambda _, limit: asked.append(limit))
    assert ops.connections_allowed([1000, 10_000]) == allowed
    assert asked == [(files, ceiling)]
