"""One service process: its connections, its readiness, and its drain on SIGTERM."""

import asyncio
import gc
import logging
import signal
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from functools import partial
from socket import gethostname
from typing import Any, Final, NoReturn, TypeVar

import aiohttp
from prometheus_client import Gauge

from tollway.bus.connection import Bus, open_bus
from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Misconfigured, Treasury
from tollway.chains.rpc import JsonRpc
from tollway.chains.rpc.limits import StatedLimits
from tollway.chains.rpc.provider import conditions
from tollway.chains.rpc.subscription import Socket
from tollway.clock import Clock, wall_clock
from tollway.config.roles import Role, role_of
from tollway.config.secrets import ConfigError, reveal
from tollway.config.settings import Settings
from tollway.config.urls import reveal_url, socket_url, subscription_setting
from tollway.loops import Outage, cancel_until_ended, log_failure, repeat
from tollway.messages.envelopes import OutgoingMessage
from tollway.runtime.chain_checks import ChainChecks
from tollway.runtime.clocks import Clocks
from tollway.runtime.keys import PROBE_SECONDS, ProcessKeys
from tollway.runtime.ops import Readiness, listening, ops_app
from tollway.runtime.outbound import http_client
from tollway.runtime.readiness import READINESS_TIMEOUT_SECONDS as READINESS_TIMEOUT_SECONDS
from tollway.runtime.readiness import Lack, Unready, export, first_problem
from tollway.runtime.reporting import Reporter, samples
from tollway.runtime.telemetry import telemetry
from tollway.store import parked, roles, treasuries
from tollway.store.database import Database
from tollway.store.grants import Grant
from tollway.store.logins import open_as
from tollway.store.readings import Obstacle, ProcessReading
from tollway.store.schema import missing_migrations

log = logging.getLogger(__name__)

_T = TypeVar("_T")

RECHECK_SECONDS: Final = 1
CANCEL_AGAIN_SECONDS: Final = 5

RUNNING: Final = Gauge("tollway_service_running", "1 once it has started", ["component", "network"])


def rpc_of(http: aiohttp.ClientSession, network: Network) -> JsonRpc:
    async def check(node: JsonRpc) -> None:
        await adapter_of(network).treasury(network, node, wall_clock).check()

    setting = f'networks."{network.id}".rpcUrls'
    urls = [reveal_url(url, f"{setting}[{number}]") for number, url in enumerate(network.rpc_urls)]
    # A lone node passes its check before a service starts. One of several may be down then.
    first_use = check if len(urls) > 1 else None
    stated = StatedLimits.of(network)
    socket = None
    if given := subscription_setting(network):
        url = socket_url(reveal(given), f'networks."{network.id}".subscriptionUrl')
        socket = Socket(http, network.id, url)
    return JsonRpc(http, network.id, urls, network.rpc_timeout_seconds, first_use, stated, socket)


class Process:
    """What a service is given. Its `start` function spawns its loops and returns."""

    def __init__(
        self,
        service: str,
        settings: Settings,
        networks: Sequence[Network],
        connections: tuple[Database, Bus, aiohttp.ClientSession],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.service = service
        self.settings = settings
        # Those that this process serves.
        self.networks = networks
        self.database, self.bus, self.http = connections
        self.clock: Clock = wall_clock
        # Unwound first at SIGTERM, while the loops still run.
        self.draining = AsyncExitStack()
        # Unwound last, once the loops have ended.
        self.closing = AsyncExitStack()
        self.keys = ProcessKeys(settings.outbound, self.database, self.clock)
        self.closing.push_async_exit(self.keys.remote)
        self.readiness_checks: list[Readiness] = [self.keys.problem]
        self.chain_checks = ChainChecks(network.id for network in networks)
        self.clocks = Clocks(self.database, self.clock)
        self.reporter = Reporter(self.database)
        self._unready: Unready | None = None
        self._tasks = tasks
        self._spawned: list[asyncio.Task[Any]] = []

    def spawn(self, loop: Coroutine[Any, Any, Any]) -> None:
        """Runs the loop until shutdown. If it raises, the process ends."""
        self._spawned.append(self._tasks.create_task(loop))

    def rpc(self, network: Network) -> JsonRpc:
        return rpc_of(self.http, network)

    def treasury(self, network: Network) -> Treasury:
        return adapter_of(network).treasury(network, self.rpc(network).for_history(), self.clock)

    async def check_chain(self, network: Network, *, is_needed: bool = True) -> None:
        """Returns once the chain shows that it is the configured one, however long it takes.

        Raises `ConfigError` once all of the process's chains are wrong, unless it needs none.
        """
        check = self.treasury(network).check
        await self.chain_checks.until_passed(network.id, check, is_needed=is_needed)

    async def watch_chain(self, network: Network) -> NoReturn:
        """Checks the chain, and then keeps comparing its time with ours."""
        await self.check_chain(network)
        compare = partial(self.clocks.compare_with, network, self.treasury(network))
        await repeat(compare, self.settings.health.probe_seconds)

    async def check_books(self) -> None:
        """Raises `ConfigError` if a treasury's books are kept for another address.

        Books that are not open yet are watched, since a burner with other settings may open them.
        """
        check = partial(treasuries.check_treasuries, self.database, self.networks)
        are_open = partial(until_answered, "reading the treasuries", check)

        async def watch() -> None:
            while not await are_open():  # noqa: ASYNC110 (another process opens them)
                await asyncio.sleep(RECHECK_SECONDS)

        if not await are_open():
            self.spawn(watch())

    async def park(self, letter: OutgoingMessage, reason: str) -> None:
        log.error("parking a message on %s: %s", letter.subject, reason)
        await parked.park(self.database, self.service, letter, reason)

    async def readiness(self) -> str | None:
        """Why the process is not ready, or None.

        A chain, Iris or a clock does not count: a fault that all replicas share would take them all
        out of service, for the other networks and for status queries too.
        """
        unready: Unready | None = Unready(Lack.NATS, "NATS is away")
        if self.bus.is_connected:
            unready = await first_problem(self.database.problem, *self.readiness_checks)
        export(unready)
        if (unready is None) != (self._unready is None):
            self.reporter.has_new.set()
        self._unready = unready
        return unready.reason if unready else None

    async def report(self, component: str) -> None:
        """Stores how this process fares, from what it knows already."""
        unready, faults = self._unready, self.chain_checks.faults
        reading = ProcessReading(
            component=component,
            host=gethostname(),
            networks=[network.id for network in self.networks],
            time=self.clock().timestamp(),
            clock_error_seconds=self.clocks.error_seconds,
            unready=Obstacle(unready.lack, unready.reason) if unready else None,
            faults={id: Obstacle(f.cause, f.detail) for id, f in faults.items()},
            lags=self.clocks.lags,
            nodes=conditions(self.http),
            refusals={source: why for (source, _), why in self.reporter.refusals.items()},
            samples=list(samples()),
        )
        await self.reporter.store(reading)

    def stop_loops(self) -> None:
        for task in self._spawned:
            task.cancel()

    async def end_loops(self) -> None:
        """Returns once all have ended. One that ran on would keep the process from exiting."""
        await cancel_until_ended(self._spawned, CANCEL_AGAIN_SECONDS)


async def run_service(
    service: str,
    start: Callable[[Process], Awaitable[None]],
    settings: Settings,
    networks: Sequence[Network],
    role: Role | None = None,
) -> None:
    """Serves until SIGTERM or SIGINT. Raises `ConfigError` for what an operator must mend."""
    life = _Life(service, settings, networks, role)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, life.stop.set)
    with telemetry(service, settings.ops.log_level):
        async with listening(ops_app(life.readiness), settings.ops.listen, "ops.listen"):
            try:
                await life.run(start)
            except* (ConfigError, Misconfigured) as errors:
                raise ConfigError(str(_first(errors))) from None


class _Life:
    """A process from its first connection to its drain. Only a signal ends it without an error."""

    def __init__(
        self, service: str, settings: Settings, networks: Sequence[Network], role: Role | None
    ) -> None:
        self.stop = asyncio.Event()
        self._role = role or role_of(service)
        self._service = service
        self._settings = settings
        self._networks = networks
        self._bus_closed = asyncio.Event()
        self._serving: Process | None = None
        self._awaited = "starting"

    async def readiness(self) -> str | None:
        if self.stop.is_set():
            return "draining"
        return await self._serving.readiness() if self._serving else self._awaited

    async def run(self, start: Callable[[Process], Awaitable[None]]) -> None:
        serving = asyncio.create_task(self._serve(start))
        serving.add_done_callback(lambda _: self.stop.set())
        await self.stop.wait()
        drain_seconds = self._settings.ops.drain_seconds if self._serving else 0
        await asyncio.wait([serving], timeout=drain_seconds)
        serving.cancel()
        await asyncio.wait([serving])
        if not serving.cancelled():
            serving.result()

    async def _serve(self, start: Callable[[Process], Awaitable[None]]) -> None:
        service, settings = self._service, self._settings
        self._wait_for(Lack.NATS, "NATS has not answered yet")
        async with (
            open_as(settings, self._role, service) as database,
            open_bus(settings.nats, service, on_closed=self._on_bus_closed) as bus,
            http_client(settings.outbound) as http,
            AsyncExitStack() as closing,
            asyncio.TaskGroup() as tasks,
            AsyncExitStack() as ending,
        ):
            process = Process(service, settings, self._networks, (database, bus, http), tasks)
            closing.push_async_exit(process.closing)
            ending.push_async_callback(process.end_loops)
            process.spawn(repeat(process.keys.probe_failing, PROBE_SECONDS))
            process.spawn(self._end_with_bus())
            await self._await_schema(database)
            self._wait_for(Lack.SERVICE, "the service is not up yet")
            await until_answered("reading the time", process.clocks.compare_with_database)
            async with process.draining:
                await process.check_books()
                await start(process)
                seconds = settings.health.watch_seconds
                process.spawn(repeat(partial(_export_readiness, process), seconds))
                process.spawn(repeat(process.clocks.compare_with_database, seconds))
                # A gateway that serves only the admin API must not stand in for one that sells.
                component = "admin" if self._role is Role.ADMIN else service
                report = partial(process.report, component)
                process.spawn(repeat(report, seconds, process.reporter.has_new))
                process.closing.push_async_callback(process.reporter.leave)
                for network in self._networks:
                    RUNNING.labels(component, network.id).set(1)
                self._serving = process
                gc.freeze()  # Modules and connections stay, so no collection need visit them.
                log.info("serving")
                await self.stop.wait()
                log.info("draining")
            process.stop_loops()

    async def _on_bus_closed(self) -> None:
        self._bus_closed.set()

    async def _end_with_bus(self) -> NoReturn:
        await self._bus_closed.wait()
        raise ConfigError(
            "nats.urls: NATS closed the connection for good. Check the login there, or in "
            "nats.credentialsFile, and the server's log"
        )

    async def _await_schema(self, database: Database) -> None:
        self._wait_for(Lack.DATABASE, "PostgreSQL has not answered yet")
        while True:
            try:
                if missing := await missing_migrations(database):
                    log.warning("waiting for `tollway migrate` to apply %s", missing[0])
                    self._wait_for(Lack.SCHEMA, f"`tollway migrate` has not applied {missing[0]}")
                elif lacking := await self._missing_grants(database):
                    log.warning("waiting for `tollway migrate` to grant %s", lacking[0])
                    self._wait_for(Lack.SCHEMA, f"`tollway migrate` has not granted {lacking[0]}")
                else:
                    return
            except Outage as error:
                log_failure("reading the schema", error)
                self._wait_for(Lack.DATABASE, str(error))
            await asyncio.sleep(RECHECK_SECONDS)

    async def _missing_grants(self, database: Database) -> list[Grant]:
        if not self._settings.roles.enabled:
            return []
        return await roles.missing_grants(database, self._role, self._settings)

    def _wait_for(self, lack: Lack, reason: str) -> None:
        self._awaited = f"starting: {reason}"
        export(Unready(lack, reason))


async def _export_readiness(process: Process) -> None:
    """Keeps the gauge and the report true where nothing asks /readyz."""
    await process.readiness()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def until_answered(what: str, ask: Callable[[], Awaitable[_T]]) -> _T:
    """Returns what `ask` returns, and asks again for as long as an outage lasts."""
    while True:
        try:
            return await ask()
        except Outage as error:
            log_failure(what, error)
        await asyncio.sleep(RECHECK_SECONDS)
