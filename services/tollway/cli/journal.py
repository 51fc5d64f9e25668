"""`tollway journal`."""

import argparse
import sys

from tollway.cli.common import Arguments, Commands, add_command, add_group, request_from
from tollway.cli.connections import operating
from tollway.cli.output import print_listing
from tollway.clock import wall_clock
from tollway.operations.journal_search import (
    ExportQuery,
    JournalCriteria,
    JournalQuery,
    JournalSearch,
    cell,
)


def register(commands: Commands) -> None:
    actions = add_group(commands, "journal", "who changed what, and when")
    listing = _with_filters(add_command(actions, "list", search, "list a page, newest first"))
    listing.add_argument("--limit", type=int, help="entries on a page (default: 100)")
    listing.add_argument("--cursor", help="where the page before ended")
    summary = "print every match, oldest first"
    exporting = _with_filters(add_command(actions, "export", export, summary, json=False))
    exporting.add_argument("--format", choices=("csv", "json"), type=str.lower, default="csv")
    exporting.add_argument(
        "--json", dest="format", action="store_const", const="json", help="--format json"
    )


def _with_filters(command: argparse.ArgumentParser) -> argparse.ArgumentParser:
    command.add_argument("--who", help="an admin token's name, cli:USER or a merchant's id")
    command.add_argument("--subject", help="a merchant, network, address, settlement or payout")
    command.add_argument("--action", help="such as changed, paused or refund_requested")
    command.add_argument("--since", metavar="TIME", help="a time, or an age such as 7d")
    command.add_argument("--until", metavar="TIME", help="the first moment to leave out")
    return command


def _filters(arguments: Arguments) -> dict[str, object]:
    return {name: getattr(arguments, name) for name in JournalCriteria.__struct_fields__}


async def search(arguments: Arguments) -> int:
    paging = {"limit": arguments.limit, "cursor": arguments.cursor}
    query = request_from(JournalQuery, **_filters(arguments), **paging)
    async with operating(arguments) as (settings, database):
        page = await JournalSearch(settings, database, wall_clock).page(query)
    header = ("WHEN", "WHO", "ACTION", "SUBJECT", "DETAIL", "BEFORE", "AFTER")
    rows = (
        (f"{e.at:%F %T}", e.who, e.action, e.subject, e.detail, cell(e.before), cell(e.after))
        for e in page.items
    )
    print_listing(arguments, page, header, rows)
    if page.next_cursor and not arguments.json:
        print(f"There are more: --cursor {page.next_cursor}")
    return 0


async def export(arguments: Arguments) -> int:
    query = request_from(ExportQuery, **_filters(arguments), format=arguments.format)
    async with operating(arguments) as (settings, database):
        async for chunk in JournalSearch(settings, database, wall_clock).export(query).chunks:
            sys.stdout.buffer.write(chunk)
    return 0
