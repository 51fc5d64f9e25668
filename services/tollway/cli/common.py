"""What the commands share: their options, their connections and their output."""

import argparse
import getpass
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeAlias, TypeVar

import msgspec

from tollway.config.load import load_settings
from tollway.config.settings import Settings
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


def _add_config(parser: argparse.ArgumentParser) -> None:
    help = "the settings (default: $TOLLWAY_CONFIG)"
    parser.add_argument("--config", metavar="FILE", default=argparse.SUPPRESS, help=help)


def settings_of(arguments: Arguments) -> Settings:
    path = arguments.config or os.environ.get("TOLLWAY_CONFIG")
    return load_settings(Path(path) if path else None, os.environ)


@asynccontextmanager
async def operating(arguments: Arguments) -> AsyncIterator[tuple[Settings, Database]]:
    """The operator's commands work on the database itself, so they work with no gateway up."""
    from tollway.operations.errors import ApiError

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


def print_record(arguments: Arguments, record: object) -> None:
    if arguments.json:
        print_json(record)
        return
    rows = []
    for name, value in msgspec.to_builtins(record).items():
        parts = value.items() if isinstance(value, dict) else [("", value)]
        rows += [(f"{name} {key}".strip(), part) for key, part in parts]
    print_table((), rows)
