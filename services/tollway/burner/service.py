"""The only service that holds a treasury's key."""

from collections.abc import AsyncIterator, Callable
from datetime import timedelta
from functools import partial
from typing import Any, Final

from tollway.burner.destinations import Destinations
from tollway.burner.guard import Fence, Guard
from tollway.burner.heartbeat import Heartbeat
from tollway.burner.routes import RouteWatch
from tollway.burner.screening import start_screening
from tollway.chains.burn_target import misaddressed
from tollway.chains.network import Network
from tollway.chains.ports import Chain, DeliveredBurn
from tollway.chains.sender.sender import Sender
from tollway.config.settings import Settings
from tollway.loops import repeat
from tollway.messages.calls import Burn
from tollway.messages.envelopes import Command
from tollway.messages.outcomes import Failed, Outcome
from tollway.messages.steps import Step
from tollway.runtime.process import Process
from tollway.runtime.sending import send_on, sender_for
from tollway.runtime.worker import Handler
from tollway.store import treasuries
from tollway.store.treasuries import SqlTreasuryBook

UPKEEP_SECONDS: Final = 60
MAX_RECLAIMS_PER_ROUND: Final = 200


async def start(process: Process) -> None:
    process.readiness_checks.append(partial(_unopened_treasury, process))
    destinations = Destinations(process)
    process.readiness_checks.append(destinations.unreachable)
    wrap = (await start_screening(process)).guarding(destinations.guarding)
    for network in process.networks:
        process.spawn(_open(process, network, wrap))


async def _open(
    process: Process, network: Network, wrap: Callable[[Network, Chain[Any]], Chain[Any]]
) -> None:
    health, keys = process.settings.health, await process.keys.open(network, treasury=True)
    sender, chain = sender_for(process, network, treasury=True, wrap=wrap, keys=keys)
    book = SqlTreasuryBook(process.database, network)
    fence = Fence(network, sender, book)
    guard = Guard(process.treasury(network), book, fence)
    heartbeat = Heartbeat(process, network, guard, fence)
    routes = RouteWatch(process, network)
    burn = partial(routes.perform, partial(_burn, process.settings, sender))
    handlers: dict[Step, Handler] = {
        Step.TRANSFER: partial(heartbeat.perform, sender.perform),
        Step.REFUND: partial(heartbeat.perform, sender.perform),
        Step.BURN: partial(heartbeat.perform, burn),
    }
    watch = partial(repeat, heartbeat.look, network.treasury_watch_seconds)
    upkeeps = partial(repeat, partial(_do_upkeep, process, network, sender, chain), UPKEEP_SECONDS)
    gas = partial(repeat, heartbeat.read_gas, health.probe_seconds)
    process.spawn(send_on(process, network, handlers, sender.run, watch, upkeeps, gas, routes.run))
    process.spawn(repeat(heartbeat.report, health.beat_seconds))


async def _burn(settings: Settings, sender: Sender, command: Command) -> AsyncIterator[Outcome]:
    burn = command.task
    if isinstance(burn, Burn) and (problem := misaddressed(burn, settings.networks.values())):
        yield Failed(problem, can_heal=False)
        return
    async for outcome in sender.perform(command):
        yield outcome


async def _do_upkeep(process: Process, network: Network, sender: Sender, chain: Chain[Any]) -> None:
    burns: list[DeliveredBurn] = []
    if network.reclaim_after_seconds is not None:
        before = process.clock() - timedelta(seconds=network.reclaim_after_seconds)
        burns = await treasuries.unreclaimed(
            process.database, network.id, before, MAX_RECLAIMS_PER_ROUND
        )
    await sender.do_upkeep(await chain.due_upkeep(burns))


async def _unopened_treasury(process: Process) -> str | None:
    """One network's lasting fault must not keep a burner of several from being ready."""
    opened, faults = await treasuries.load(process.database), process.chain_checks.faults
    served = [network.id for network in process.networks]
    stuck = {id for id, fault in faults.items() if fault.is_lasting} | set(process.keys.waiting())
    sound = [id for id in served if id not in stuck]
    waiting = [id for id in sound or served if id not in opened]
    return f"no opening balance yet on {', '.join(waiting)}" if waiting else None
