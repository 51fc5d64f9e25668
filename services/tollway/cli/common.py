"""How commands declare their options, and read what was given."""

import argparse
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeAlias, TypeVar

import msgspec

from tollway.chains.names import choices, id_of, names_of
from tollway.chains.network import Network
from tollway.config.load import load_settings
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Arguments: TypeAlias = argparse.Namespace
_T = TypeVar("_T")


class CommandError(Exception):
    """Ends the command with status 1 and this message."""


def add_group(commands: Commands, name: str, help: str) -> Commands:
    group = commands.add_parser(name, help=help, description=help)
    _add_config(group)
    return group.add_subparsers(metavar="ACTION", required=True)


def add_command(
    commands: Commands,
    name: str,
    run: Callable[[Arguments], Awaitable[int]],
    help: str,
    *,
    json: bool = True,
) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=help, description=help)
    _add_config(command)
    if json:
        command.add_argument("--json", action="store_true", help="print JSON")
    command.set_defaults(run=run)
    return command


def add_networks(command: argparse.ArgumentParser, help: str, default: str = "all") -> None:
    help = f"{help}; may be repeated (default: {default})"
    command.add_argument("--network", action="append", metavar="NETWORK", help=help)


def _add_config(parser: argparse.ArgumentParser) -> None:
    help = "the settings (default: $TOLLWAY_CONFIG)"
    parser.add_argument("--config", metavar="FILE", default=argparse.SUPPRESS, help=help)


def settings_of(arguments: Arguments) -> Settings:
    path = arguments.config or os.environ.get("TOLLWAY_CONFIG")
    return load_settings(Path(path) if path else None, os.environ)


def network_of(settings: Settings, text: str) -> Network:
    """Returns the network that `--network` gives by id or by name."""
    return _named(settings, text, CommandError)


def networks_of(settings: Settings, ids: Sequence[str] | None) -> list[Network]:
    """Returns the networks that a repeated `--network` names, or all if it names none."""
    named = (_named(settings, text, ConfigError) for text in ids or settings.networks)
    return list({network.id: network for network in named}.values())


def _named(settings: Settings, text: str, error: type[Exception]) -> Network:
    if (id := id_of(text, names := names_of(settings.networks))) is None:
        raise error(f"--network: expected one of {choices(names)}, got {text!r}")
    return settings.networks[id]


def request_from(kind: type[_T], **options: object) -> _T:
    """Returns the API body that the given options make, checked as the API checks it."""
    try:
        given = {name: value for name, value in options.items() if value is not None}
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise CommandError(str(error)) from None
