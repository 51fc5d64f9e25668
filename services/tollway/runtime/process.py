"""One service process: its connections, its readiness, and its drain on SIGTERM."""

import asyncio
import gc
import logging
import signal
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Final, TypeVar

import aiohttp

from tollway.bus.connection import Bus, open_bus
from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Misconfigured, Treasury
from tollway.chains.rpc import JsonRpc
from tollway.clock import Clock, wall_clock
from tollway.config.secrets import ConfigError, reveal
from tollway.config.settings import Settings
from tollway.loops import Outage, log_failure
from tollway.messages.envelopes import OutgoingMessage
from tollway.runtime.ops import Readiness, listening, ops_app
from tollway.runtime.outbound import http_client
from tollway.runtime.telemetry import telemetry
from tollway.store import parked, treasuries
from tollway.store.database import Database, open_database
from tollway.store.schema import missing_migrations

log = logging.getLogger(__name__)

_T = TypeVar("_T")

READINESS_TIMEOUT_SECONDS: Final = 3
RECHECK_SECONDS: Final = 1


def rpc_of(http: aiohttp.ClientSession, network: Network) -> JsonRpc:
    async def check(node: JsonRpc) -> None:
        await adapter_of(network).treasury(network, node, wall_clock).check()

    urls = [reveal(url) for url in network.rpc_urls]
    # A lone node passes its check before a service starts. One of several may be down then.
    return JsonRpc(
        http, network.id, urls, network.rpc_timeout_seconds, check if len(urls) > 1 else None
    )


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
        self.readiness_checks: list[Readiness] = []
        self._tasks = tasks
        self._spawned: list[asyncio.Task[Any]] = []

    def spawn(self, loop: Coroutine[Any, Any, Any]) -> None:
        """Runs the loop until shutdown. If it raises, the process ends."""
        self._spawned.append(self._tasks.create_task(loop))

    def rpc(self, network: Network) -> JsonRpc:
        return rpc_of(self.http, network)

    def treasury(self, network: Network) -> Treasury:
        return adapter_of(network).treasury(network, self.rpc(network), self.clock)

    async def check_chain(self, network: Network) -> None:
        """Returns once the chain shows that it is the configured one, however long it takes."""
        await _until_answered(f"checking {network.id}", self.treasury(network).check)

    async def check_books(self) -> None:
        """Raises `ConfigError` if a treasury's books are kept for another address.

        Books that are not open yet are watched, since a burner with other settings may open them.
        """
        check = partial(treasuries.check_treasuries, self.database, self.networks)
        are_open = partial(_until_answered, "reading the treasuries", check)

        async def watch() -> None:
            while not await are_open():  # noqa: ASYNC110 (another process opens them)
                await asyncio.sleep(RECHECK_SECONDS)

        if not await are_open():
            self.spawn(watch())

    async def park(self, letter: OutgoingMessage, reason: str) -> None:
        log.error("parking a message on %s: %s", letter.subject, reason)
        await parked.park(self.database, self.service, letter, reason)

    async def readiness(self) -> str | None:
        """Why the process is not ready, or None. A chain that is down does not count."""
        if not self.bus.is_connected:
            return "NATS is away"
        try:
            async with asyncio.timeout(READINESS_TIMEOUT_SECONDS):
                for check in (self.database.problem, *self.readiness_checks):
                    if problem := await check():
                        return problem
        except (Outage, TimeoutError):
            return "PostgreSQL is away"
        return None

    def stop_loops(self) -> None:
        for task in self._spawned:
            task.cancel()


async def run_service(
    service: str,
    start: Callable[[Process], Awaitable[None]],
    settings: Settings,
    networks: Sequence[Network],
) -> None:
    """Serves until SIGTERM or SIGINT. Raises `ConfigError` for what an operator must mend."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    serving: Process | None = None
    start_ended = False

    async def readiness() -> str | None:
        if stop.is_set():
            return "draining"
        return await serving.readiness() if serving else "starting"

    async def on_bus_closed() -> None:
        stop.set()

    async def serve() -> None:
        nonlocal serving, start_ended
        async with (
            open_database(settings.database, service) as database,
            open_bus(settings.nats, service, on_closed=on_bus_closed) as bus,
            http_client(settings.outbound) as http,
            asyncio.TaskGroup() as tasks,
        ):
            await _await_schema(database)
            process = Process(service, settings, networks, (database, bus, http), tasks)
            async with process.draining:
                try:
                    await process.check_books()
                    await start(process)
                finally:
                    start_ended = True
                serving = process
                gc.freeze()  # Modules and connections stay, so no collection need visit them.
                log.info("serving")
                await stop.wait()
                log.info("draining")
            process.stop_loops()

    with telemetry(service, settings.ops.log_level):
        async with listening(ops_app(readiness), settings.ops.listen, "ops.listen"):
            life = asyncio.create_task(serve())
            life.add_done_callback(lambda _: stop.set())
            await stop.wait()
            # A start that failed closes the bus, which sets `stop`. Its error must still come out.
            await asyncio.wait([life], timeout=settings.ops.drain_seconds if start_ended else 0)
            life.cancel()
            await asyncio.wait([life])
            try:
                if not life.cancelled():
                    life.result()
            except* (ConfigError, Misconfigured) as errors:
                raise ConfigError(str(errors.exceptions[0])) from None


async def _await_schema(database: Database) -> None:
    check = partial(missing_migrations, database)
    while missing := await _until_answered("reading the schema", check):
        log.warning("waiting for `tollway migrate` to apply %s", missing[0])
        await asyncio.sleep(RECHECK_SECONDS)


async def _until_answered(what: str, ask: Callable[[], Awaitable[_T]]) -> _T:
    """Returns what `ask` returns, and asks again for as long as an outage lasts."""
    while True:
        try:
            return await ask()
        except Outage as error:
            log_failure(what, error)
        await asyncio.sleep(RECHECK_SECONDS)
