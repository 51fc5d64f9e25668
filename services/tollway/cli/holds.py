"""`tollway holds`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tollway.cli.common import Arguments, Commands, add_command, add_group, request_from
from tollway.cli.connections import operating, operator
from tollway.cli.output import plain, print_json, print_listing, print_table
from tollway.clock import wall_clock
from tollway.operations.hold_views import LateView
from tollway.operations.holds import HoldReply, Holds, ListedHold, NewHold, Release
from tollway.store.holds import Cause


def register(commands: Commands) -> None:
    actions = add_group(commands, "holds", "hold and release money that has not left")
    placing = add_command(actions, "place", place, "hold a merchant, a network or a settlement")
    releasing = add_command(actions, "release", release, "let its money go")
    for command in (placing, releasing):
        command.add_argument("subject", metavar="MERCHANT|NETWORK|SETTLEMENT")
        command.add_argument("--reason", required=command is placing, help="only operators see it")
    help = "which hold, where it has two"
    releasing.add_argument("--cause", type=str.lower, choices=list(map(str, Cause)), help=help)
    add_command(actions, "list", list_all, "list what is held, oldest first")


@asynccontextmanager
async def _holds(arguments: Arguments) -> AsyncIterator[Holds]:
    async with operating(arguments) as (settings, database):
        yield Holds(settings, database, wall_clock)


async def place(arguments: Arguments) -> int:
    name, new = arguments.subject, request_from(NewHold, reason=arguments.reason)
    async with _holds(arguments) as holds:
        _print_reply(arguments, await holds.hold(holds.kind_of(name), name, new, operator()))
    return 0


async def release(arguments: Arguments) -> int:
    name = arguments.subject
    request = request_from(Release, reason=arguments.reason, cause=arguments.cause)
    async with _holds(arguments) as holds:
        _print_reply(arguments, await holds.release(holds.kind_of(name), name, request, operator()))
    return 0


async def list_all(arguments: Arguments) -> int:
    async with _holds(arguments) as holds:
        found = await holds.standing()
    header = ("KIND", "WHAT", "SINCE", "BY", "REASON", "")
    print_listing(arguments, found, header, map(_row, found.items))
    if found.total > len(found.items) and not arguments.json:
        print(f"These are the oldest of {found.total}.")
    return 0


def _row(hold: ListedHold) -> tuple[str, ...]:
    note = "its money has left" if hold.money_has_left else ""
    return hold.kind, hold.subject, f"{hold.since:%F %T}", hold.sender, hold.reason, note


def _print_reply(arguments: Arguments, reply: HoldReply) -> None:
    if arguments.json:
        print_json(reply)
    else:
        print_outcome(f"{reply.subject}: {reply.message}", reply.too_late)


def print_outcome(message: str, late: list[LateView] | None) -> None:
    print(plain(message))
    if late:
        rows = ((t.id, t.state, t.network, t.tx_hash, t.amount, t.recipient) for t in late)
        print_table(("TOO LATE FOR", "STATE", "NETWORK", "TRANSACTION", "AMOUNT", "TO"), rows)
