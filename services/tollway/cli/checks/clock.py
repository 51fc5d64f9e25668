"""This host's clock against the chains' and the database's, and nodes that lag."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Final

import aiohttp

from tollway.chains.families import adapter_of
from tollway.chains.findings import Finding, failed, not_checked, ok, warning
from tollway.chains.network import Network
from tollway.clock import wall_clock
from tollway.config.settings import Settings
from tollway.runtime.clocks import (
    TOLERANCE_SECONDS,
    Head,
    clock_error,
    describe,
    read_ahead_of_database,
    read_head,
)
from tollway.runtime.process import rpc_of
from tollway.store.database import open_database

MAX_LAG_SECONDS: Final = 60

# By network, and by the node's place in `rpcUrls`.
Heads = Mapping[str, Mapping[int, Head]]


async def check_clock(
    settings: Settings, networks: Sequence[Network], http: aiohttp.ClientSession
) -> AsyncIterator[Finding]:
    # Other checks say why a database or a node cannot be asked.
    ahead, *found = await asyncio.gather(
        _ask_database(settings),
        *(_ask_nodes(network, http) for network in networks),
        return_exceptions=True,
    )
    heads = {n.id: each for n, each in zip(networks, found, strict=True) if isinstance(each, dict)}
    for finding in judge_clock(ahead if isinstance(ahead, float) else None, heads):
        yield finding


def judge_clock(ahead_of_database: float | None, heads: Heads) -> Iterator[Finding]:
    # Two nodes of one chain are one witness.
    newest = [
        min(nodes.values(), key=lambda head: (head.has_stopped, head.age_seconds))
        for nodes in heads.values()
        if nodes
    ]
    ahead = ahead_of_database or 0
    error = clock_error(ahead, newest)
    if error is not None and abs(error) > TOLERANCE_SECONDS:
        mend = "run NTP on this host: good payments can be refused as expired"
        yield failed("clock", f"it is {describe(error)} by the chains' newest blocks", mend)
    elif abs(ahead) > TOLERANCE_SECONDS and error is None:
        detail = f"it is {describe(ahead)} by the database's, and no chain tells which is right"
        yield failed("clock", detail, "run NTP on both hosts")
    elif abs(ahead) > TOLERANCE_SECONDS:
        yield failed("clock", f"the database's is {describe(-ahead)}", "run NTP on its host")
    elif error is None and ahead_of_database is None:
        yield not_checked("clock", "neither a node nor the database tells the time")
    else:
        witnesses = {"the chains": error, "the database": ahead_of_database}
        asked = " and ".join(name for name, answer in witnesses.items() if answer is not None)
        yield ok("clock", f"no skew against {asked}")

    for id, nodes in heads.items():
        for number, head in nodes.items():
            if (lag := head.age_seconds - (ahead if error is None else error)) > MAX_LAG_SECONDS:
                how = "has stopped" if head.has_stopped else "lags"
                detail = f"the node {how}: its newest block is {lag:.0f} s old"
                mend = "let it catch up, or put another node first in rpcUrls"
                yield warning(f"{id} rpcUrls[{number}] head", detail, mend)


async def _ask_database(settings: Settings) -> float:
    async with open_database(settings.database, "check") as database:
        return float(await read_ahead_of_database(database, wall_clock))


async def _ask_nodes(network: Network, http: aiohttp.ClientSession) -> dict[int, Head]:
    adapter = adapter_of(network)
    nodes = [adapter.treasury(network, rpc, wall_clock) for rpc in rpc_of(http, network).each()]
    found = await asyncio.gather(
        *(read_head(network, node, wall_clock) for node in nodes), return_exceptions=True
    )
    return {number: head for number, head in enumerate(found) if isinstance(head, Head)}
