"""How commands print: as JSON, or as tables that are safe for a terminal."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from signal import SIGPIPE

import msgspec

from tollway.cli.common import Arguments


@contextmanager
def quiet_if_cut_off() -> Iterator[None]:
    """Exits as other programs do when their reader has left, as `head` does: silently, with 141."""
    try:
        try:
            yield
        finally:
            print(end="", flush=True)
    except BrokenPipeError:
        # Python flushes again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + SIGPIPE)


def plain(text: str) -> str:
    """Escapes control characters, so that text from outside cannot steer the terminal."""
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
