"""Signs one delivery and posts it, to no address that the operator has not allowed."""

import asyncio
import hmac
import socket
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Final, cast

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection
from msgspec import Struct
from yarl import URL

from tollway.config.connections import Outbound
from tollway.config.proxies import Proxies, Proxy
from tollway.config.webhooks import Webhooks
from tollway.runtime.outbound import proxies_of, send_through, trust_of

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
            status = await self._post(URL(url), body, headers)
        except (aiohttp.ClientError, TimeoutError, OSError, ValueError) as error:
            return EndpointReply(None, _explained(error))
        return EndpointReply(status, f"HTTP {status}")

    async def _post(self, url: URL, body: bytes, headers: dict[str, str]) -> int:
        async with self._http.post(url, data=body, headers=headers, allow_redirects=False) as reply:
            return reply.status


class _ProxiedClient(WebhookClient):
    """Gives the proxy an address that has been checked. Given a name, it could find another."""

    def __init__(
        self,
        direct: aiohttp.ClientSession,
        proxied: aiohttp.ClientSession,
        proxies: Proxies,
        resolver: AbstractResolver,
        settings: Webhooks,
    ) -> None:
        super().__init__(direct)
        self._proxied = proxied
        self._proxies = proxies
        self._resolver = resolver
        self._settings = settings

    async def _post(self, url: URL, body: bytes, headers: dict[str, str]) -> int:
        if (proxy := self._proxies.for_url(url)) is None:
            return await super()._post(url, body, headers)
        async with asyncio.timeout(self._settings.timeout_seconds):
            targets = await self._allowed_targets(url)
            if not all(map(self._proxies.for_url, targets)):
                return await super()._post(url, body, headers)
            for target in targets[:-1]:
                with suppress(aiohttp.ClientHttpProxyError):  # No tunnel, so nothing was sent.
                    return await self._post_through(proxy, target, url, body, headers)
            return await self._post_through(proxy, targets[-1], url, body, headers)

    async def _allowed_targets(self, url: URL) -> list[URL]:
        """The URL with each address that it may reach. IPv4 is first: few proxies have IPv6."""
        found = await self._resolver.resolve(url.raw_host or "", url.port or 0, socket.AF_UNSPEC)
        addresses = [each["host"] for each in sorted(found, key=lambda each: each["family"])]
        if allowed := list(filter(self._settings.may_reach, addresses)):
            return [url.with_host(address) for address in allowed]
        raise PermissionError(BARRED)

    async def _post_through(
        self, proxy: Proxy, target: URL, url: URL, body: bytes, headers: dict[str, str]
    ) -> int:
        async def route(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
            send_through(proxy, request)
            cast(_PinnedRequest, request).named_host = url.host_port_subcomponent or ""
            return await send(request)

        async with self._proxied.post(
            target,
            data=body,
            headers=headers,
            allow_redirects=False,
            server_hostname=(url.raw_host or "").rstrip(".") if url.scheme == "https" else None,
            middlewares=[route],
        ) as reply:
            return reply.status


class _PinnedRequest(ClientRequest):
    """Names its host only once connected, since aiohttp copies `Host` into the tunnel's request."""

    named_host: str

    async def send(self, conn: Connection) -> ClientResponse:
        self.headers["Host"] = self.named_host
        return await super().send(conn)


@asynccontextmanager
async def open_client(
    settings: Webhooks, outbound: Outbound | None = None
) -> AsyncIterator[WebhookClient]:
    def guarded_socket(target: aiohttp.AddrInfoType) -> socket.socket:
        # Every direct connection passes here with the very address that it is about to use.
        family, kind, protocol, _, address = target
        if not settings.may_reach(str(address[0])):
            raise PermissionError(BARRED)
        return socket.socket(family, kind, protocol)

    outbound = outbound or Outbound()
    proxies, resolver = proxies_of(outbound), _Resolver()
    connector = partial(aiohttp.TCPConnector, limit=0, resolver=resolver, ssl=trust_of(outbound))
    session = partial(
        aiohttp.ClientSession,
        timeout=aiohttp.ClientTimeout(settings.timeout_seconds),
        headers={"Content-Type": "application/json", "User-Agent": "tollway"},
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )
    try:
        async with (
            session(connector=connector(socket_factory=guarded_socket)) as direct,
            # It connects to the proxy alone, whose own address is seldom public.
            session(connector=connector(), request_class=_PinnedRequest) as proxied,
        ):
            yield _ProxiedClient(direct, proxied, proxies, resolver, settings)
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
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered HTTP {error.status}"
        case aiohttp.ClientProxyConnectionError():
            return "no connection to the proxy"
        case aiohttp.ClientSSLError():
            return "TLS failed"
        case aiohttp.ClientConnectorDNSError() | socket.gaierror():
            return "the name was not found"
        case aiohttp.ClientConnectorError() if BARRED in str(error.os_error):
            return BARRED
        case PermissionError():
            return BARRED
        case aiohttp.ClientConnectorError():
            return "no connection"
    return f"no valid reply ({type(error).__name__})"
