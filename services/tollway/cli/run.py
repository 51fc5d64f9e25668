"""`tollway run`: one service, as in production."""

from importlib import import_module
from typing import Final

from tollway.cli.common import Arguments, Commands, add_command, settings_of
from tollway.config.secrets import ConfigError

SERVICES: Final = (
    *("gateway", "coordinator", "puller", "burner"),
    *("attestation-poller", "minter", "recorder"),
)


def register(commands: Commands) -> None:
    command = add_command(commands, "run", run, "run one service", json=False)
    command.add_argument("service", choices=SERVICES, type=lambda s: s.lower().replace("_", "-"))
    command.add_argument(
        "--network",
        action="append",
        metavar="ID",
        help="a network for a worker to serve; may be repeated (default: all)",
    )


async def run(arguments: Arguments) -> int:
    from tollway.runtime.process import run_service

    settings = settings_of(arguments)
    if arguments.network and arguments.service in ("gateway", "coordinator"):
        raise ConfigError(f"--network: the {arguments.service} serves every network")
    by_name = {id.lower(): network for id, network in settings.networks.items()}
    wanted = dict.fromkeys(id.strip().lower() for id in arguments.network or by_name)
    for id in wanted.keys() - by_name.keys():
        raise ConfigError(f"--network: expected one of {', '.join(settings.networks)}, got {id}")
    module = import_module(f"tollway.{arguments.service.replace('-', '_')}.service")
    await run_service(arguments.service, module.start, settings, [by_name[id] for id in wanted])
    return 0
