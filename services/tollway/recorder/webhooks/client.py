"""Signs one delivery and posts it, to no address that the operator has not allowed."""

import asyncio
import hmac
import socket
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Final

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from msgspec import Struct

from tollway.config.webhooks import Webhooks

MAX_LOOKUPS: Final = 64
BARRED: Final = "the address is not public, and the operator has not allowed it"


class EndpointReply(Struct, frozen=True):
    status: int | None
    # For the merchant and the log. It never quotes the URL, an address or the reply.
    text: str


def signed_headers(
    event_id: str, body: bytes, secrets: Sequence[str], now: datetime
) -> dict[str, str]:
    timestamp = str(int(now.timestamp()))
    content = f"{event_id}.{timestamp}.".encode() + body
    keys = (b64decode(secret.removeprefix("whsec_")) for secret in secrets)
    signatures = (f"v1,{b64encode(hmac.digest(key, content, 'sha256')).decode()}" for key in keys)
    return {
        "webhook-id": event_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": " ".join(signatures),
    }


class WebhookClient:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http

    async def post(self, url: str, body: bytes, headers: dict[str, str]) -> EndpointReply:
        try:
            async with self._http.post(
                url, data=body, headers=headers, allow_redirects=False
            ) as reply:
                return EndpointReply(reply.status, f"HTTP {reply.status}")
        except (aiohttp.ClientError, TimeoutError, OSError, ValueError) as error:
            return EndpointReply(None, _explained(error))


@asynccontextmanager
async def open_client(settings: Webhooks) -> AsyncIterator[WebhookClient]:
    def guarded_socket(target: aiohttp.AddrInfoType) -> socket.socket:
        # Every connection passes here with the very address that it is about to use.
        family, kind, protocol, _, address = target
        if not settings.may_reach(str(address[0])):
            raise PermissionError(BARRED)
        return socket.socket(family, kind, protocol)

    resolver = _Resolver()
    try:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, resolver=resolver, socket_factory=guarded_socket
            ),
            timeout=aiohttp.ClientTimeout(settings.timeout_seconds),
            headers={"Content-Type": "application/json", "User-Agent": "tollway"},
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        ) as http:
            yield WebhookClient(http)
    finally:
        await resolver.close()


class _Resolver(AbstractResolver):
    """Resolves names on its own threads: slow ones would fill the event loop's shared pool."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(MAX_LOOKUPS)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await asyncio.get_running_loop().run_in_executor(
            self._threads, socket.getaddrinfo, host, port, family, socket.SOCK_STREAM
        )
        return [
            ResolveResult(
                hostname=host, host=str(address[0]), port=port, family=kind, proto=proto, flags=0
            )
            for kind, _, proto, _, address in found
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _explained(error: Exception) -> str:
    match error:
        case TimeoutError():
            return "no answer in time"
        case aiohttp.ClientSSLError():
            return "TLS failed"
        case aiohttp.ClientConnectorDNSError():
            return "the name was not found"
        case aiohttp.ClientConnectorError() if BARRED in str(error.os_error):
            return BARRED
        case aiohttp.ClientConnectorError():
            return "no connection"
    return f"no valid reply ({type(error).__name__})"
