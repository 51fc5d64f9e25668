"""`tollway run`: one service, as in production."""

import re
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Final

import msgspec

from tollway.cli import common
from tollway.cli.common import Arguments, Commands, add_command, add_networks
from tollway.config.roles import role_of
from tollway.config.secrets import ConfigError, is_reference
from tollway.config.settings import Settings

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
    command.add_argument(
        "--listener",
        choices=("seller", "admin"),
        type=str.lower,
        help="the gateway's only listener (default: both)",
    )


async def run(arguments: Arguments) -> int:
    from tollway.runtime.process import run_service

    settings = common.settings_of(arguments)
    if arguments.network and arguments.service in ("gateway", "coordinator"):
        raise ConfigError(f"--network: the {arguments.service} serves every network")
    networks = common.networks_of(settings, arguments.network)
    module = import_module(f"tollway.{arguments.service.replace('-', '_')}.service")
    start, listener = module.start, getattr(arguments, "listener", None)
    if listener and arguments.service != "gateway":
        raise ConfigError("--listener: only the gateway has listeners")
    if listener:
        start = partial(start, listeners=(listener,))
    role = role_of(arguments.service, listener)
    try:
        await run_service(arguments.service, start, settings, networks, role)
    except ConfigError as error:
        raise ConfigError(_with_setting(str(error), settings)) from None
    return 0


def _with_setting(message: str, settings: Settings) -> str:
    """A secret is read far from its setting, so its error names only the reference."""
    named = [
        path
        for path, reference in _references(msgspec.to_builtins(settings))
        if re.search(rf"secret {re.escape(reference)}[: ]", message) and path not in message
    ]
    return f"{', '.join(named)}: {message}" if named else message


def _references(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    match value:
        case str() if is_reference(value):
            yield path.lstrip("."), value
        case dict():
            for key, item in value.items():
                yield from _references(item, f'{path}."{key}"' if ":" in key else f"{path}.{key}")
        case list() | tuple():
            for number, item in enumerate(value):
                yield from _references(item, f"{path}[{number}]")
