"""python -m tollway.devnet.iris PORT MEMORY_FILE NETWORK=RPC_URL..."""

import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import aiohttp
from aiohttp import web

from tollway.chains.families import known_networks
from tollway.chains.rpc import JsonRpc
from tollway.devnet.chains import local_of
from tollway.devnet.iris.attestations import Attestations, Source
from tollway.devnet.iris.finality import tagged_url
from tollway.devnet.iris.server import IrisServer
from tollway.devnet.listeners import LOOPBACK

RPC_TIMEOUT_SECONDS = 5


async def application(memory: Path, rpc_urls: Mapping[str, str]) -> web.Application:
    http = aiohttp.ClientSession()

    @cache
    def connect(network: str, url: str) -> JsonRpc:
        return JsonRpc(http, network, [url], RPC_TIMEOUT_SECONDS)

    def tagged_node(network: str) -> JsonRpc | None:
        url = tagged_url(memory.parent, network)
        return connect(network, url) if url else None

    sources = {
        known_networks()[network]["domain"]: Source(
            network, local_of(network), connect(network, url)
        )
        for network, url in rpc_urls.items()
    }
    app = IrisServer(Attestations(sources, memory, tagged_node)).application()
    app.on_cleanup.append(lambda _: http.close())
    return app


if __name__ == "__main__":
    port, memory, *pairs = sys.argv[1:]
    app = application(Path(memory), dict(pair.split("=", 1) for pair in pairs))
    web.run_app(app, host=LOOPBACK, port=int(port), access_log=None, shutdown_timeout=1)
