"""The way out to nodes, Iris and webhooks: the proxy, and the authorities that are trusted."""

import os
import ssl
from functools import cache, partial
from typing import Final

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse

from tollway.config.connections import Outbound
from tollway.config.proxies import Proxies, Proxy, proxies_from
from tollway.config.secrets import ConfigError

# Per host, so that one chain that hangs cannot use up the connections of the others.
MAX_CONNECTIONS_PER_HOST: Final = 100


def http_client(settings: Outbound | None = None) -> aiohttp.ClientSession:
    """The client for nodes and Iris."""
    settings = settings or Outbound()
    # aiohttp's own `trust_env` would read ~/.netrc too, and use a thread for every request.
    proxies = proxies_of(settings)
    connector = aiohttp.TCPConnector(
        limit=0, limit_per_host=MAX_CONNECTIONS_PER_HOST, ssl=trust_of(settings)
    )
    middlewares = [partial(_route, proxies)] if proxies.by_scheme else []
    return aiohttp.ClientSession(connector=connector, middlewares=middlewares)


def proxies_of(settings: Outbound) -> Proxies:
    return proxies_from(os.environ) if settings.use_proxy else Proxies()


def trust_of(settings: Outbound) -> ssl.SSLContext | bool:
    """A connector's `ssl`. True is the system's authorities, or those of SSL_CERT_FILE."""
    return _trusting(settings.ca_file) if settings.ca_file else True


def send_through(proxy: Proxy, request: ClientRequest) -> None:
    if request.is_ssl():
        # Only the request for the tunnel has the credentials: the server must not see them.
        request.update_proxy(proxy.url, None, proxy.headers)
    else:
        request.update_proxy(proxy.url, None, None)
        request.headers.update(proxy.headers)


async def _route(
    proxies: Proxies, request: ClientRequest, send: ClientHandlerType
) -> ClientResponse:
    if proxy := proxies.for_url(request.url):
        send_through(proxy, request)
    return await send(request)


@cache
def _trusting(ca_file: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(ca_file)
    except (OSError, ValueError) as error:
        why = type(error).__name__
        raise ConfigError(f"outbound.caFile: expected a file of PEM certificates ({why})") from None
    return context
