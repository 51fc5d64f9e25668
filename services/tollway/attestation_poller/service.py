"""The poller's loops."""

from functools import partial
from typing import Final

from tollway.attestation_poller.poller import Poller
from tollway.chains.iris import Iris, IrisAway
from tollway.chains.network import Network
from tollway.loops import repeat
from tollway.messages.steps import Step
from tollway.runtime.process import Process
from tollway.runtime.worker import serve_step
from tollway.store.attestations import Polls
from tollway.store.readings import IrisReading

DUE_SECONDS: Final = 0.5
HOUSEKEEPING_SECONDS: Final = 3


async def start(process: Process) -> None:
    settings = process.settings
    poller = Poller(
        Polls(process.database, [network.id for network in process.networks]),
        Iris(process.http, settings.iris_url, settings.iris.timeout_seconds),
        process.bus.publish,
        settings,
        process.clock,
    )
    process.spawn(repeat(poller.ask_due, DUE_SECONDS, poller.has_new))
    process.spawn(repeat(poller.repeat_unheard, HOUSEKEEPING_SECONDS))
    if len(route := list(settings.networks.values())[:2]) == 2:
        probe = partial(_probe, process, poller, *route)
        process.spawn(repeat(probe, settings.health.probe_seconds))
    for network in process.networks:
        process.spawn(serve_step(process, Step.ATTESTATION, network.id, poller.accept))
        if network.fast_transfers:
            process.spawn(repeat(partial(poller.refresh_rates, network), HOUSEKEEPING_SECONDS))


async def _probe(process: Process, poller: Poller, source: Network, destination: Network) -> None:
    try:
        has_answered = await poller.probe(source, destination)
    except IrisAway as error:
        process.reporter.note("", IrisReading(trouble=str(error)))
        raise
    process.reporter.note("", IrisReading(is_throttled=not has_answered))
