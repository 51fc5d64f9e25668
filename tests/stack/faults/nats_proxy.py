"""Stands between services and NATS, notes the commands that pass, and can lose the results."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from tollway.messages.envelopes import EVENTS_SUBJECT


class NatsProxy:
    def __init__(self, upstream):
        self.url = None
        self.loses_results = False
        self._upstream = urlsplit(upstream)
        self._delivered = bytearray()
        self._lost = bytearray()

    def has_delivered(self, effect_key):
        return f"command:{effect_key}:".encode() in self._delivered

    def has_lost_result(self, effect_key):
        return f"result:{effect_key}:".encode() in self._lost

    async def serve(self, from_client, to_client):
        upstream = self._upstream
        from_server, to_server = await asyncio.open_connection(upstream.hostname, upstream.port)
        await asyncio.gather(self._up(from_client, to_server), self._down(from_server, to_client))

    async def _up(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            while frame := await reader.readline():
                words = frame.split()
                if words[0] in (b"PUB", b"HPUB"):
                    frame += await reader.readexactly(int(words[-1]) + 2)
                    if self.loses_results and words[1] == EVENTS_SUBJECT.encode():
                        self._lost += frame
                        continue
                writer.write(frame)
        writer.close()

    async def _down(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                self._delivered += data
                writer.write(data)
        writer.close()


@asynccontextmanager
async def nats_proxy(upstream):
    proxy = NatsProxy(upstream)
    server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
    address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    proxy.url = upstream.replace(upstream.rpartition("@")[2].rpartition("/")[2], address)
    try:
        yield proxy
    finally:
        server.close()
