"""The whole of Tollway on loopback: servers, chains, Iris and every service as its own process."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from signal import SIGKILL, Signals
from typing import TYPE_CHECKING, Any, Final, Self

import aiohttp
import tomli_w
from msgspec import Struct

from tollway.chains.families import known_networks
from tollway.config.load import layered, settings_from
from tollway.config.secrets import reveal
from tollway.devnet import files, own_settings
from tollway.devnet.cache import Progress, quiet
from tollway.devnet.chains import NETWORKS, RunningChain, network_named, start_chain
from tollway.devnet.errors import DevnetError
from tollway.devnet.iris import finality
from tollway.devnet.iris.behaviour import PENALTY_SECONDS
from tollway.devnet.servers import PYTHON_MODULE, answers, start_iris, start_nats, start_postgres
from tollway.devnet.supervisor import Program, Supervisor

if TYPE_CHECKING:
    from tollway.devnet.remote_accounts import RemoteAccounts

SERVICES: Final = (
    "gateway",
    "coordinator",
    "puller",
    "burner",
    "attestation-poller",
    "minter",
    "recorder",
)

Config = dict[str, Any]
# A function is given the generated configuration once the chains are up. It may be async, and
# either edits that or returns changes.
Overrides = Mapping[str, Any] | Callable[[Config], Config | Awaitable[Config | None] | None]


class Options(Struct, frozen=True):
    dir: Path
    replicas: int = 1
    # For every chain. Without it each family has its own.
    block_seconds: float | None = None
    # With none, there is no Iris either.
    networks: Sequence[str] = NETWORKS
    # Merged into the configuration file.
    overrides: Overrides = {}
    # For the services.
    env: Mapping[str, str] = {}
    # With none, the schema is not migrated either.
    services: Sequence[str] = SERVICES
    progress: Progress = quiet
    # A TOML file that is merged over all of that, as people write it.
    settings_file: Path | None = None
    # For each network, listed in its `otherTreasuries`.
    spare_treasuries: int = 0
    # With "pkcs11", a new chain's keys are made in SoftHSM. A folder keeps to that afterwards.
    signer: str | None = None


class Stack:
    """A local Tollway, ready once it is entered. Processes go by their names in `pids/`."""

    database: str
    nats: str
    iris: str | None = None
    hsm: "RemoteAccounts | None" = None
    config: Config

    def __init__(self, options: Options) -> None:
        self.options = options
        self.dir = options.dir.absolute()
        self.config_file = self.dir / "tollway.toml"
        self.supervisor = Supervisor(self.dir, options.progress)
        self.chains: dict[str, RunningChain] = {}
        # Where each service's process has /healthz, /readyz and /metrics.
        self.ops: dict[str, str] = {}
        self._networks = tuple(dict.fromkeys(map(network_named, options.networks)))
        self._peers = _peers(self._networks)
        file = options.settings_file
        self._own_settings = own_settings.read(file, self._networks) if file else None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            resources = exits.enter_context(ExitStack())
            await exits.enter_async_context(self.supervisor)
            description = self.dir / "devnet.json"
            description.unlink(missing_ok=True)
            self.http = await exits.enter_async_context(aiohttp.ClientSession())
            self.gateway = f"http://{self.supervisor.listeners.address('gateway')}"
            self.admin = f"http://{self.supervisor.listeners.address('admin')}"
            self.admin_token = files.admin_token(self.dir)

            await self._open_hsm()
            await self._start_servers(resources)
            await self._configure()
            if self.options.services:
                await self.migrate()
                await self._start_services()
            files.write_private(description, json.dumps(self.describe(), indent=2) + "\n")
            exits.callback(description.unlink, missing_ok=True)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exits.aclose()

    def describe(self) -> dict[str, Any]:
        """What `devnet.json` holds."""
        return {
            "gateway": self.gateway,
            "admin": self.admin,
            "adminToken": self.admin_token,
            "iris": self.iris,
            "config": str(self.config_file),
            "database": self.database,
            "nats": self.nats,
            "natsMonitor": f"http://{self.supervisor.listeners.address('nats-monitor')}",
            "ops": self.ops,
            "networks": {name: files.network_entry(self.chains[name]) for name in self._networks},
        }

    def command(self, *arguments: str) -> list[str]:
        """A `tollway` command line that reaches this stack."""
        return [*PYTHON_MODULE, "tollway", *arguments, "--config", str(self.config_file)]

    async def migrate(self) -> None:
        program = Program(name="migrate", command=self.command("migrate"), env=self.options.env)
        await self.supervisor.run(program)

    def replicas(self, service: str) -> list[str]:
        return [f"{service}-{number}" for number in range(self.options.replicas)]

    async def kill(self, name: str, signal: Signals = SIGKILL, *, hold: bool = False) -> None:
        """Signals a process, and returns once it is dead. It restarts unless held until `start`."""
        await self.supervisor.kill(name, signal, hold=hold)

    async def stop(self, name: str) -> None:
        """Lets a process drain and exit, and holds it until `start`. A chain saves its state."""
        await self.supervisor.stop(name)

    async def start(self, name: str) -> None:
        """Starts a process if it is not running, and returns once it is ready."""
        self.supervisor.start(name)
        await self.supervisor.until_ready(name)

    def reconfigure(self, changes: Mapping[str, Any]) -> None:
        """Merges changes into the configuration file. A process reads it when it next starts."""
        self.config = files.merged(self.config, changes)
        self._write_config()

    async def restart(
        self,
        *services: str,
        turn_of: Callable[[str], AbstractAsyncContextManager[object]] = nullcontext,
    ) -> None:
        """Restarts these services, or all, as a rolling deploy does: one replica at a time.

        Each goes down inside the context that `turn_of` gives for its name.
        """

        async def roll(service: str) -> None:
            for name in self.replicas(service):
                async with turn_of(name):
                    await self.stop(name)
                    self.supervisor.start(name)
                await self.supervisor.until_ready(name)

        await _together(*map(roll, services or self.options.services))

    async def steer_iris(self, **changes: object) -> dict[str, Any]:
        """Changes Iris's `Behaviour`, by camelCase keys. Returns it, with the request counts."""
        async with self.http.patch(f"{self.iris}/control", json=changes) as response:
            reply: dict[str, Any] = await response.json()
        if not response.ok:
            raise DevnetError(reply["error"])
        return reply

    async def _open_hsm(self) -> None:
        has_token = (self.dir / "softhsm").exists()
        if not (self.options.signer or has_token):
            return
        if not has_token and any(self.dir.glob("chains/*.json")):
            raise DevnetError(f"{self.dir} has its keys in files: --signer needs a new folder")
        try:
            from tollway.devnet.remote_accounts import RemoteAccounts
            from tollway.devnet.softhsm import SoftHsm
        except ImportError as error:
            cure = "install Tollway with its pkcs11 extra, as in `pip install '.[pkcs11]'`"
            raise DevnetError(f"{error.name} not found: {cure}") from None
        token = await asyncio.to_thread(SoftHsm.within, self.dir, self.options.progress)
        self.hsm = RemoteAccounts(token)

    async def _start_servers(self, resources: ExitStack) -> None:
        supervisor, progress = self.supervisor, self.options.progress

        async def postgres() -> None:
            self.database = await start_postgres(supervisor, resources, progress)

        async def nats() -> None:
            self.nats = await start_nats(supervisor, self.http, progress)

        async def iris() -> None:
            if self._networks:
                self.iris = await start_iris(supervisor, self.http, self._networks)

        async def chain(network: str) -> None:
            hsm, seconds = self.hsm, self.options.block_seconds
            amend = hsm.genesis if hsm else None
            started = await start_chain(
                supervisor, self.http, network, seconds, self._peers, progress, amend
            )
            spare = partial(hsm.spare_treasury, started) if hsm else None
            spares = self.options.spare_treasuries
            self.chains[network] = await started.with_spare_treasuries(spares, spare)

        names = [known_networks()[network]["name"] for network in self._networks]
        progress(f"Starting {', '.join(['PostgreSQL', 'NATS', *names])}")
        await _together(postgres(), nats(), iris(), *map(chain, self._networks))

    async def _configure(self) -> None:
        uri = self.hsm.token.uri if self.hsm else str
        own_database = files.secret(self.dir, "database", self.database)
        config: Config = {
            "database": {"url": own_database},
            "nats": {"urls": [self.nats]},
            "gateway": {
                "listen": self.supervisor.listeners.address("gateway"),
                "adminListen": self.supervisor.listeners.address("admin"),
                "adminToken": files.secret(self.dir, "admin-token", self.admin_token),
                "reusePort": True,
            },
            "webhooks": {"encryptionKeys": [files.webhook_key(self.dir)]},
            "iris": {"url": self.iris, "penaltySeconds": PENALTY_SECONDS} if self.iris else {},
            "networks": {
                n: files.network_table(self.dir, self.chains[n], uri) for n in self._networks
            },
        }
        overrides = self.options.overrides
        changes = overrides(config) if callable(overrides) else overrides
        if inspect.isawaitable(changes):
            changes = await changes
        self.config = files.merged(config, changes or {})
        if self._own_settings is not None:
            self.config = layered(self.config, self._own_settings)
            gateway = settings_from(self.config).gateway
            self.gateway, self.admin = f"http://{gateway.listen}", f"http://{gateway.admin_listen}"
            self.admin_token = reveal(gateway.admin_token or self.admin_token)
        has_roles = self.config.get("roles", {}).get("enabled")
        if has_roles and self.config["database"]["url"] == own_database:
            logins = files.role_logins(self.dir, self.database, self.config)
            self.config = files.merged({"roles": logins}, self.config)
        self._write_config()

    def _write_config(self) -> None:
        files.write_private(self.config_file, tomli_w.dumps(self.config))
        own_urls = {network: self.chains[network].url for network in self._networks}
        tagged = finality.tagged_nodes(self.config.get("networks", {}), own_urls)
        files.write_private(self.dir / finality.TAGGED_NODES_FILE, json.dumps(tagged))

    async def _start_services(self) -> None:
        async def start(service: str, name: str) -> None:
            listen = self.supervisor.listeners.address(name)
            self.ops[name] = f"http://{listen}"
            env = {**self.options.env, "TOLLWAY_OPS__LISTEN": listen}
            self.supervisor.add(Program(name=name, command=self.command("run", service), env=env))
            await self.supervisor.until(name, lambda: answers(self.http, f"http://{listen}/readyz"))

        services = self.options.services
        self.options.progress(f"Starting {', '.join(services)}")
        await _together(*(start(s, name) for s in services for name in self.replicas(s)))


def _peers(networks: Sequence[str]) -> list[str]:
    """The networks that CCTP links: these, and the defaults that a later start may add."""
    table = known_networks()
    kinds = {table[network]["testnet"] for network in networks}
    if len(kinds) > 1:
        raise DevnetError("choose mainnets alone or testnets alone: they share CCTP domains")
    return list(dict.fromkeys([*networks, *(n for n in NETWORKS if table[n]["testnet"] in kinds)]))


async def _together(*steps: Coroutine[Any, Any, None]) -> None:
    """Runs the steps concurrently. The first failure cancels the others, and is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            for step in steps:
                group.create_task(step)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
