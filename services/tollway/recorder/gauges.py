"""Exports the state of the whole installation. Every replica shows the same figures."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Final, NoReturn

import nats
from prometheus_client import Gauge

from tollway.bus.publisher import BusAway
from tollway.bus.streams import COMMANDS_STREAM, EVENTS_QUEUE, EVENTS_STREAM, command_queue
from tollway.chains.families import adapter_of, family_of
from tollway.chains.network import Network
from tollway.loops import repeat
from tollway.messages.steps import Step
from tollway.runtime.process import Process
from tollway.saga.table import ABANDONED_PULL, RESUMABLE, TRAITS, State, Status
from tollway.store import gauges
from tollway.store.gauges import StateCount

STATE_SECONDS: Final = 15
GAS_SECONDS: Final = 60

_BY_STEP: Final = ("step", "network")
WAITING: Final = Gauge("tollway_queue_waiting", "Messages that no worker has taken", _BY_STEP)
IN_HAND: Final = Gauge("tollway_queue_in_hand", "Messages that workers hold", _BY_STEP)
OPEN: Final = Gauge("tollway_open_sagas", "Sagas at a step, failed ones too", _BY_STEP)
OLDEST: Final = Gauge("tollway_oldest_saga_age_seconds", "Since the oldest began", _BY_STEP)
FAILED: Final = Gauge("tollway_failed_sagas", "Sagas that show an error", ["code", "network"])
OWED: Final = Gauge("tollway_owed_usdc", "Pulled, and still in the treasury", ["network"])
IN_FLIGHT: Final = Gauge("tollway_in_flight_usdc", "Burned, and not yet minted", ["network"])
HALTED: Final = Gauge("tollway_treasury_halted", "1 while it may not sign", ["network"])
CHECKING: Final = Gauge("tollway_treasury_checking", "1 until a restart is cleared", ["network"])
IN_DOUBT: Final = Gauge("tollway_attempts_in_doubt", "No node shows how they ended", ["network"])
PARKED: Final = Gauge("tollway_parked_messages", "Messages that wait for an operator")
IRIS_BUDGET: Final = Gauge("tollway_iris_budget_requests_per_second", "For all pollers together")
IRIS_PAUSED: Final = Gauge("tollway_iris_paused_seconds", "What is left of a penalty")
GAS: Final = Gauge("tollway_gas_balance", "In the chain's coin", ["network", "role", "address"])
READ_AT: Final = Gauge("tollway_gauges_read_timestamp_seconds", "When last read", ["source"])

_IN_TREASURY: Final = {Step.TRANSFER, Step.BURN, Step.REFUND}
_BURNED: Final = {Step.ATTESTATION, Step.MINT}

Series = dict[tuple[str, ...], float]


async def start(process: Process) -> None:
    IRIS_BUDGET.set(process.settings.iris.requests_per_second)
    process.spawn(_keep_reading("database", partial(_read_database, process), STATE_SECONDS))
    process.spawn(_keep_reading("queues", partial(_read_queues, process), STATE_SECONDS))
    for network in process.networks:
        process.spawn(_keep_reading(network.id, partial(_read_gas, process, network), GAS_SECONDS))


def figures_of(tallies: Iterable[StateCount], networks: Iterable[str]) -> Mapping[Gauge, Series]:
    """Each gauge's values by label. All start at zero, so that no graph shows "no data"."""
    figures: dict[Gauge, Series] = defaultdict(lambda: defaultdict(float))
    for id in networks:
        figures[OWED][id,] = figures[IN_FLIGHT][id,] = 0
        for each in Step:
            figures[OPEN][each, id] = figures[OLDEST][each, id] = 0
        for state in RESUMABLE | ABANDONED_PULL:
            figures[FAILED][state.upper(), id] = 0

    for group in tallies:
        status, step = TRAITS[group.state]
        if group.state is State.NEW and not group.is_payout:
            step = Step.PULL
        worked_on = group.seller_network if step is Step.MINT else group.network
        if status is Status.FAILED:
            figures[FAILED][group.state.upper(), worked_on] += group.count
        if step and group.state not in ABANDONED_PULL:
            figures[OPEN][step, worked_on] += group.count
            oldest = figures[OLDEST][step, worked_on]
            figures[OLDEST][step, worked_on] = max(oldest, group.oldest_seconds)
        if step is None or step in _IN_TREASURY:
            figures[OWED][group.network,] += group.usdc
        elif step in _BURNED:
            figures[IN_FLIGHT][group.network,] += group.usdc
    return figures


async def _keep_reading(
    source: str, read: Callable[[], Awaitable[None]], seconds: float
) -> NoReturn:
    async def read_gauges() -> None:
        await read()
        READ_AT.labels(source).set_to_current_time()

    READ_AT.labels(source).set(0)
    await repeat(read_gauges, seconds)


async def _read_database(process: Process) -> None:
    networks = process.settings.networks
    for gauge, series in figures_of(await gauges.state_counts(process.database), networks).items():
        gauge.clear()
        for labels, value in series.items():
            gauge.labels(*labels).set(value)
    obstacles = await gauges.obstacles(process.database)
    PARKED.set(obstacles.parked)
    IRIS_PAUSED.set(obstacles.iris_paused_seconds)
    for id in networks:
        HALTED.labels(id).set(id in obstacles.halted)
        CHECKING.labels(id).set(id in obstacles.checking)
        IN_DOUBT.labels(id).set(obstacles.in_doubt.get(id, 0))


async def _read_queues(process: Process) -> None:
    labels = {EVENTS_QUEUE.name: ("result", "")} | {
        command_queue(step, id).name: (step.value, id)
        for step in Step
        for id in process.settings.networks
    }
    for stream in (COMMANDS_STREAM, EVENTS_STREAM):
        try:
            consumers = await process.bus.js.consumers_info(stream)
        except (nats.errors.Error, TimeoutError) as error:
            raise BusAway(f"NATS: {error!r}") from error
        for consumer in consumers:
            if consumer.name in labels:
                WAITING.labels(*labels[consumer.name]).set(consumer.num_pending or 0)
                IN_HAND.labels(*labels[consumer.name]).set(consumer.num_ack_pending or 0)


async def _read_gas(process: Process, network: Network) -> None:
    await asyncio.to_thread(adapter_of, network)  # Importing an SDK takes a second.
    treasury = process.treasury(network)
    for address in (network.treasury, *network.gas_addresses):
        coins = await treasury.gas_balance(address) / 10 ** family_of(network.id).gas_decimals
        role = "treasury" if address == network.treasury else "gas"
        GAS.labels(network.id, role, address).set(coins)
