"""What the commands share: their options, their connections and their output."""

import argparse
import getpass
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeVar

import msgspec

from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Treasury
from tollway.chains.rpc import JsonRpc
from tollway.clock import Clock, wall_clock
from tollway.config.load import load_settings
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings
from tollway.operations.errors import ApiError
from tollway.operations.networks import Chains
from tollway.store.books import check_treasuries
from tollway.store.database import Database, open_database
from tollway.store.schema import missing_migrations

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
Arguments: TypeAlias = argparse.Namespace
_T = TypeVar("_T")

NATS_SECONDS = 15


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
    command.add_argument("--network", action="append", metavar="ID", help=help)


def _add_config(parser: argparse.ArgumentParser) -> None:
    help = "the settings (default: $TOLLWAY_CONFIG)"
    parser.add_argument("--config", metavar="FILE", default=argparse.SUPPRESS, help=help)


def settings_of(arguments: Arguments) -> Settings:
    path = arguments.config or os.environ.get("TOLLWAY_CONFIG")
    return load_settings(Path(path) if path else None, os.environ)


def network_of(settings: Settings, text: str) -> Network:
    """By its id or its name, in any letter case."""
    for network in settings.networks.values():
        if text.strip().casefold() in (network.id.casefold(), network.name.casefold()):
            return network
    raise CommandError(f"--network: expected one of {', '.join(settings.networks)}, got {text!r}")


def networks_of(settings: Settings, ids: Sequence[str] | None) -> list[Network]:
    """Returns the networks that a repeated `--network` names, or all if it names none."""
    by_id = {id.lower(): network for id, network in settings.networks.items()}
    wanted = dict.fromkeys(id.strip().lower() for id in ids or by_id)
    for id in wanted.keys() - by_id.keys():
        raise ConfigError(f"--network: expected one of {', '.join(settings.networks)}, got {id}")
    return [by_id[id] for id in wanted]


@asynccontextmanager
async def operating(arguments: Arguments) -> AsyncIterator[tuple[Settings, Database]]:
    """The operator's commands work on the database itself, so they work with no gateway up."""
    settings = settings_of(arguments)
    async with open_database(settings.database, "cli") as database:
        if await missing_migrations(database):
            raise CommandError("the database's schema is behind: run `tollway migrate`")
        await check_treasuries(database, settings.networks.values())
        try:
            yield settings, database
        except ApiError as error:
            if getattr(arguments, "json", False):
                print_json(error.problem)
            raise CommandError(str(error)) from None


@asynccontextmanager
async def open_rpc() -> AsyncIterator[Callable[[Network], JsonRpc]]:
    """Yields a function that returns the client for a network's nodes."""
    # It brings in OpenTelemetry, which would slow the start of every command.
    from tollway.runtime.process import http_client, rpc_of

    async with http_client() as http:
        yield partial(rpc_of, http)


@asynccontextmanager
async def treasuries_of(settings: Settings) -> AsyncIterator[dict[str, Treasury]]:
    async with open_rpc() as rpc:
        yield {
            id: adapter_of(network).treasury(network, rpc(network), wall_clock)
            for id, network in settings.networks.items()
        }


@asynccontextmanager
async def with_chains(
    kind: Callable[[Settings, Database, Chains, Clock], _T], arguments: Arguments
) -> AsyncIterator[_T]:
    """Yields operations that need the chains too, such as `Merchants`."""
    async with operating(arguments) as (settings, database), open_rpc() as rpc:
        yield kind(settings, database, Chains(settings, rpc, wall_clock), wall_clock)


def operator() -> str:
    """Who the journal names as the sender."""
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # A container's user often has no name.
        return f"cli:{os.getuid()}"


def request_from(kind: type[_T], **options: object) -> _T:
    """An API body from the options that were given, so both ways in are checked alike."""
    try:
        given = {name: value for name, value in options.items() if value is not None}
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise CommandError(str(error)) from None


def plain(text: str) -> str:
    """Text from buyers, sellers and nodes must not steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value).decode()))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[plain("" if cell is None else str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*filter(None, cells), strict=True)]
    for row in filter(None, cells):
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_listing(
    arguments: Arguments, listing: object, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Prints the listing as JSON if that was asked for, and otherwise its rows."""
    if arguments.json:
        print_json(listing)
    else:
        print_table(header, rows)


def print_record(arguments: Arguments, record: object) -> None:
    if arguments.json:
        print_json(record)
        return
    rows = []
    for name, value in msgspec.to_builtins(record).items():
        parts = value.items() if isinstance(value, dict) else [("", value)]
        rows += [(f"{name} {key}".strip(), part) for key, part in parts]
    print_table((), rows)
