"""The only service that holds a treasury's key."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any, Final

from tollway.burner.destinations import Destinations
from tollway.burner.heartbeat import Heartbeat
from tollway.burner.routes import RouteWatch
from tollway.burner.routing import Router
from tollway.burner.screening import start_screening
from tollway.burner.treasury import TreasuryWorker, Wrap
from tollway.burner.unswept import Unswept
from tollway.chains.burn_target import misaddressed
from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Chain, Keys, Treasury, Unavailable, Verifier
from tollway.config.settings import Settings
from tollway.loops import Outage, log_failure, repeat
from tollway.messages.calls import Burn
from tollway.messages.envelopes import Command
from tollway.messages.outcomes import Failed, Outcome
from tollway.messages.steps import Step
from tollway.operations.audit.history import copy_movements
from tollway.operations.leak.rescue import rescue
from tollway.operations.treasury.emptying import empty
from tollway.runtime.process import Process
from tollway.runtime.sending import send_on
from tollway.runtime.worker import Handler
from tollway.store import treasuries
from tollway.store.rosters import Standing

RETRY_SECONDS: Final = 1


async def start(process: Process) -> None:
    process.readiness_checks.append(partial(_unopened_treasury, process))
    destinations = Destinations(process)
    process.readiness_checks.append(destinations.unreachable)
    checked = (await start_screening(process)).guarding(destinations.guarding)
    for network in process.networks:
        router = Router(process.database, network)
        heartbeat = Heartbeat(process, router)
        process.spawn(_serve_network(process, router, heartbeat, checked))
        process.spawn(repeat(heartbeat.report, process.settings.health.beat_seconds))


async def _serve_network(
    process: Process, router: Router, heartbeat: Heartbeat, checked: Wrap
) -> None:
    network, has_worker = router.network, asyncio.Event()
    for address in network.treasury_addresses:
        process.spawn(_serve_treasury(process, router, address, checked, has_worker))
    await has_worker.wait()
    routes = RouteWatch(process, network, router.current)
    burn = partial(routes.perform, partial(_burn, process.settings, router.perform))
    handlers: dict[Step, Handler] = {
        Step.TRANSFER: router.perform,
        Step.REFUND: router.perform,
        Step.BURN: burn,
    }
    swept = Unswept(process.database, network).perform
    handlers = {step: partial(swept, handler) for step, handler in handlers.items()}
    gas = partial(repeat, heartbeat.read_gas, process.settings.health.probe_seconds)
    await send_on(process, network, handlers, gas, routes.run)


async def _serve_treasury(
    process: Process,
    router: Router,
    address: str,
    checked: Wrap,
    has_worker: asyncio.Event,
) -> None:
    network = router.network.with_treasury(address)
    only_watches = network.treasury_key is None and address != router.network.treasury
    keys = Keys() if only_watches else await process.keys.open(network, treasury=True)
    tag = await _tag_of(router, address)

    def wrap(network: Network, chain: Chain[Any]) -> Chain[Any]:
        return router.routed(tag, checked(network, chain))

    worker = router.workers[tag] = TreasuryWorker(process, network, tag, keys, wrap)
    has_worker.set()
    await process.check_chain(router.network)
    if not tag:
        can_open = partial(_check_opening, router, process.treasury(network))
        await process.chain_checks.until_passed(network.id, can_open)
    seconds = network.treasury_watch_seconds
    loops = [worker.sender.run(), worker.keep_up(), repeat(worker.look, seconds)]
    if network.other_treasuries:
        work = partial(_empty_if_replaced, process, router, network, process.treasury(network))
        verifier = adapter_of(network).verifier(network, process.rpc(network), process.clock)
        race = partial(_rescue_if_leaked, process, router, address, verifier)
        loops += [repeat(work, seconds), repeat(race, seconds)]
    await asyncio.gather(*loops)


async def _tag_of(router: Router, address: str) -> str:
    """Waits for the database. A later treasury also waits until the first one's books are open."""
    while True:
        try:
            roster = await router.roster()
            if not (tag := roster.tag_of(address)) or roster.rows:
                return tag
        except Outage as error:
            log_failure("reading the treasuries", error)
        await asyncio.sleep(RETRY_SECONDS)


async def _check_opening(router: Router, treasury: Treasury) -> None:
    """Raises `Misconfigured` if the network's first books are not open, and cannot be opened."""
    # The guard outlasts an outage, and names it.
    with suppress(Outage):
        if not (await router.roster()).rows:
            await treasury.opening()


async def _empty_if_replaced(
    process: Process, router: Router, network: Network, history: Treasury
) -> None:
    row = (await router.roster()).find(network.treasury)
    if row and row.is_replaced:
        await copy_movements(process.database, network, history)
        await empty(process.database, router.network, network.treasury, process.clock())


async def _rescue_if_leaked(
    process: Process, router: Router, address: str, verifier: Verifier
) -> None:
    row = (await router.roster()).find(address)
    if row and row.standing is Standing.LEAKED:
        try:
            balance = (await verifier.funds(verifier.address(address))).balance
        except Unavailable:
            # A thief can delete an emptied trustline or token account. Its moves must still end.
            if row.balance:
                raise
            balance = 0
        await rescue(process.database, router.network, address, balance, process.clock())


async def _burn(settings: Settings, perform: Handler, command: Command) -> AsyncIterator[Outcome]:
    burn = command.task
    if isinstance(burn, Burn) and (problem := misaddressed(burn, settings.networks.values())):
        yield Failed(problem, can_heal=False)
        return
    async for outcome in perform(command):
        yield outcome


async def _unopened_treasury(process: Process) -> str | None:
    """One network's lasting fault must not keep a burner of several from being ready."""
    opened, faults = await treasuries.load(process.database), process.chain_checks.faults
    served = [network.id for network in process.networks]
    stuck = {id for id, fault in faults.items() if fault.is_lasting} | set(process.keys.waiting())
    sound = [id for id in served if id not in stuck]
    waiting = [id for id in sound or served if id not in opened]
    return f"no opening balance yet on {', '.join(waiting)}" if waiting else None
