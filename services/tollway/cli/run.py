"""`tollway run`: one service, as in production."""

from importlib import import_module
from typing import Final

from tollway.cli import common
from tollway.cli.common import Arguments, Commands, add_command, add_networks
from tollway.config.secrets import ConfigError

SERVICES: Final = (
    "gateway",
    "coordinator",
    "puller",
    "burner",
    "attestation-poller",
    "minter",
    "recorder",
)


def register(commands: Commands) -> None:
    command = add_command(commands, "run", run, "run one service", json=False)
    command.add_argument("service", choices=SERVICES, type=lambda s: s.lower().replace("_", "-"))
    add_networks(command, "a network for a worker to serve")


async def run(arguments: Arguments) -> int:
    from tollway.runtime.process import run_service

    settings = common.settings_of(arguments)
    if arguments.network and arguments.service in ("gateway", "coordinator"):
        raise ConfigError(f"--network: the {arguments.service} serves every network")
    networks = common.networks_of(settings, arguments.network)
    module = import_module(f"tollway.{arguments.service.replace('-', '_')}.service")
    await run_service(arguments.service, module.start, settings, networks)
    return 0
