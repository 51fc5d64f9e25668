"""Exports the state of the whole installation. Every replica shows the same figures."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from itertools import product
from typing import Final, NoReturn

import nats
from prometheus_client import Gauge

from tollway.bus.publisher import BusAway
from tollway.bus.streams import COMMANDS_STREAM, EVENTS_QUEUE, EVENTS_STREAM, command_queue
from tollway.chains.network import Network
from tollway.config.health import Health
from tollway.loops import repeat
from tollway.messages.steps import Step
from tollway.operations.health.services import needed
from tollway.recorder.channel_gauges import read_channels
from tollway.recorder.network_gauges import GAS as GAS
from tollway.recorder.network_gauges import checked_node, read_gas
from tollway.recorder.state_counts import StateCounter
from tollway.runtime.process import Process
from tollway.saga.advances import Exposure
from tollway.saga.table import ABANDONED_PULL, RESUMABLE, RETRIED_FROM, TRAITS, State, Status
from tollway.store import advances, gauges, held, holds, progress, refunds, treasuries
from tollway.store.gauges import StateCount
from tollway.store.held import HoldRules
from tollway.store.progress import Stall

STATE_SECONDS: Final = Health().watch_seconds
GAS_SECONDS: Final = Health().probe_seconds

_BY_STEP: Final = ("step", "network")
WAITING: Final = Gauge("tollway_queue_waiting", "Messages that no worker has taken", _BY_STEP)
IN_HAND: Final = Gauge("tollway_queue_in_hand", "Messages that workers hold", _BY_STEP)
OPEN: Final = Gauge("tollway_open_sagas", "Sagas at a step, failed ones too", _BY_STEP)
OLDEST: Final = Gauge("tollway_oldest_saga_age_seconds", "Since the oldest began", _BY_STEP)
FAILED: Final = Gauge("tollway_failed_sagas", "Sagas that show an error", ["code", "network"])
OWED: Final = Gauge("tollway_owed_usdc", "Pulled, and not yet sent on", ["network"])
IN_FLIGHT: Final = Gauge("tollway_in_flight_usdc", "Burned, and not yet minted", ["network"])
HALTED: Final = Gauge("tollway_treasury_halted", "1 while it may not sign", ["network"])
CHECKING: Final = Gauge("tollway_treasury_checking", "1 until a restart is cleared", ["network"])
IN_DOUBT: Final = Gauge("tollway_attempts_in_doubt", "No node shows how they ended", ["network"])
PARKED: Final = Gauge("tollway_parked_messages", "Messages that wait for an operator")
WALLET_CHANGES: Final = Gauge("tollway_wallet_changes_pending", "They can still be cancelled")
IRIS_BUDGET: Final = Gauge("tollway_iris_budget_requests_per_second", "For all pollers together")
IRIS_PAUSED: Final = Gauge("tollway_iris_paused_seconds", "What is left of a penalty")
STALLED: Final = Gauge("tollway_treasury_stalled_seconds", "So far", ["network", "cause"])
BEHIND: Final = Gauge("tollway_guard_behind_seconds", "Since it last caught up", ["network"])
CLOSED: Final = Gauge("tollway_treasury_closed", "1 while it takes no money", ["network", "cause"])
UNCLOSED: Final = Gauge("tollway_treasury_unclosed_seconds", "Since its overlap", ["network"])
PAUSED: Final = Gauge("tollway_network_paused", "1 while an operator has it paused", ["network"])
HOLDS: Final = Gauge("tollway_holds", "Holds that wait for an operator", ["kind", "cause"])
OLDEST_HOLD: Final = Gauge("tollway_oldest_hold_age_seconds", "Since placed", ["kind", "cause"])
SHORT: Final = Gauge("tollway_refunds_short", "Their merchants are owed too little", ["network"])
OLDEST_SHORT: Final = Gauge("tollway_oldest_short_refund_seconds", "Since found short", ["network"])
AT_RISK: Final = Gauge("tollway_advances_at_risk_usdc", "Outstanding or lost", ["network"])
LOST: Final = Gauge("tollway_advances_lost_usdc", "Lost, and not written off", ["network"])
UNFUNDED: Final = Gauge("tollway_advances_unfunded_usdc", "Their pulls have left", ["network"])
LIMIT: Final = Gauge("tollway_advances_limit_usdc", "The most that may be at risk", ["network"])
NEEDED: Final = Gauge("tollway_service_needed", "Money stops without it", ["component", "network"])
READ_AT: Final = Gauge("tollway_gauges_read_timestamp_seconds", "When last read", ["source"])

_IN_TREASURY: Final = {Step.TRANSFER, Step.BURN, Step.REFUND}
_BURNED: Final = {Step.ATTESTATION, Step.MINT}

Series = dict[tuple[str, ...], float]


async def start(process: Process) -> None:
    settings, seconds = process.settings, process.settings.health.watch_seconds
    IRIS_BUDGET.set(settings.iris.requests_per_second)
    for labels in product(needed(settings), settings.networks):
        NEEDED.labels(*labels).set(1)
    counter = StateCounter(process.database, process.clock)
    process.spawn(_keep_reading("database", partial(_read_database, process, counter), seconds))
    process.spawn(_keep_reading("queues", partial(_read_queues, process), seconds))
    for network in process.networks:
        process.spawn(_watch_network(process, network))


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
        elif failed := RETRIED_FROM.get(group.state):
            # Else a retry that changes nothing would end the alert.
            figures[FAILED][failed.upper(), worked_on] += group.retried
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


async def _watch_network(process: Process, network: Network) -> None:
    READ_AT.labels(network.id).set(0)
    node = await checked_node(process, network)
    seconds = process.settings.health.probe_seconds
    await asyncio.gather(
        _keep_reading(network.id, partial(read_gas, process, network, node), seconds),
        repeat(partial(process.clocks.compare_with, network, node), seconds),
    )


async def _read_database(process: Process, counter: StateCounter) -> None:
    networks = process.settings.networks
    figures = figures_of(await counter.read(), networks)
    reserved = await gauges.reserved(process.database)
    for id, network in networks.items():
        figures[OWED][id,] += reserved.get(id, 0) / 10**network.decimals
    for gauge, series in figures.items():
        gauge.clear()
        for labels, value in series.items():
            gauge.labels(*labels).set(value)
    obstacles = await gauges.obstacles(process.database)
    PARKED.set(obstacles.parked)
    WALLET_CHANGES.set(obstacles.wallet_changes)
    IRIS_PAUSED.set(obstacles.iris_paused_seconds)
    for id in networks:
        IN_DOUBT.labels(id).set(obstacles.in_doubt.get(id, 0))
        PAUSED.labels(id).set(id in obstacles.paused)
    await _read_treasuries(process)
    await _read_holds(process)
    await _read_refunds(process)
    await _read_advances(process)
    await read_channels(process)


async def _read_refunds(process: Process) -> None:
    found = {backlog.network: backlog for backlog in await refunds.backlogs(process.database)}
    for id in process.settings.networks:
        SHORT.labels(id).set(found[id].count if id in found else 0)
        OLDEST_SHORT.labels(id).set(found[id].oldest_seconds if id in found else 0)


async def _read_advances(process: Process) -> None:
    found = await advances.totals(process.database)
    is_any_out = any(exposure.outstanding for exposure in found.values())
    unfunded = await advances.unfunded(process.database) if is_any_out else {}
    for id, network in process.settings.networks.items():
        exposure, usdc = found.get(id, Exposure()), 10**network.decimals
        AT_RISK.labels(id).set(exposure.at_risk / usdc)
        LOST.labels(id).set(exposure.lost / usdc)
        UNFUNDED.labels(id).set(unfunded.get(id, 0) / usdc)
        LIMIT.labels(id).set(network.advance_limit_units / usdc)


async def _read_holds(process: Process) -> None:
    tallies = await held.tallies(process.database, HoldRules.of(process.settings))
    found, now = {(tally.kind, tally.cause): tally for tally in tallies}, process.clock()
    for labels in product(holds.Kind, holds.Cause):
        tally = found.get(labels)
        HOLDS.labels(*labels).set(tally.count if tally else 0)
        OLDEST_HOLD.labels(*labels).set((now - tally.since).total_seconds() if tally else 0)


async def _read_treasuries(process: Process) -> None:
    rosters = await treasuries.rosters(process.database, process.settings.networks.values())
    reports = await progress.load(process.database)
    limit = process.settings.health.close_after_seconds
    for id, roster in rosters.items():
        HALTED.labels(id).set(roster.state == "halted" or any(r.unknown for r in roster.listed))
        CHECKING.labels(id).set(roster.is_checking)
        overdue = (-(row.overlap_seconds_left or 0) for row in roster.being_emptied)
        UNCLOSED.labels(id).set(max([0, *overdue]))
        report = reports.get(id)
        closed_by = report and report.stall_beyond(limit)
        CLOSED.labels(id, "unopened").set(not roster.rows)
        BEHIND.labels(id).set(report.behind_seconds if report else 0)
        for stall in Stall:
            STALLED.labels(id, stall).set(report.stalls[stall] if report else 0)
            CLOSED.labels(id, stall).set(stall is closed_by)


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
