"""The HTTP client through which nodes and Iris are reached."""

from typing import Final

import aiohttp

from tollway.config.connections import Outbound

# Per host, so that one chain that hangs cannot use up the connections of the others.
MAX_CONNECTIONS_PER_HOST: Final = 100


def http_client(settings: Outbound | None = None) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, limit_per_host=MAX_CONNECTIONS_PER_HOST)
    return aiohttp.ClientSession(connector=connector)
