"""Journals changes to `gasAddresses`, and exports the work of keys that were dropped too early."""

import asyncio
from typing import Final

from prometheus_client import Gauge

from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.loops import repeat
from tollway.operations.gas_keys import count_orphaned, note_settings
from tollway.runtime.process import Process

ORPHANED: Final = Gauge("tollway_dropped_gas_key_attempts", "That can still land", ["network"])


async def start(process: Process) -> None:
    for network in process.networks:
        process.spawn(_watch(process, network))


async def _watch(process: Process, network: Network) -> None:
    # Another replica may have newer settings, so each journals its own only once.
    is_noted = False

    async def look() -> None:
        nonlocal is_noted
        ORPHANED.labels(network.id).set(await count_orphaned(process.database, network))
        if not is_noted:
            await _note(process, network)
            is_noted = True

    await repeat(look, process.settings.health.watch_seconds)


async def _note(process: Process, network: Network) -> None:
    adapter = await asyncio.to_thread(adapter_of, network)  # Importing an SDK takes a second.
    verifier = adapter.verifier(network, process.rpc(network), process.clock)
    addresses = list(map(verifier.address, network.gas_addresses))
    await note_settings(process.database, network.id, addresses, "the settings", process.clock())
