"""`tollway treasury replace`, `overlap` and `close`."""

import argparse
from datetime import timedelta
from typing import Final

from tollway.chains.network import Network
from tollway.cli.common import Arguments, CommandError, Commands, add_command, network_of
from tollway.cli.connections import open_rpc, operating, operator
from tollway.cli.output import print_record
from tollway.clock import wall_clock
from tollway.operations.treasury import emptying, replacement
from tollway.operations.treasury.accounting import AccountingRefused
from tollway.store import treasuries
from tollway.store.rosters import listed_as

MAX_OVERLAP_SECONDS: Final = 366 * 86400


def add_commands(actions: Commands) -> None:
    command = add_command(actions, "replace", replace, "make another treasury the current one")
    command.add_argument("--network", required=True, metavar="ID")
    command.add_argument("--to", required=True, metavar="ADDRESS", help="one of otherTreasuries")
    command.add_argument(
        "--overlap-seconds",
        required=True,
        type=_overlap,
        metavar="SECONDS",
        help="how long the old one still takes payments",
    )

    command = add_command(actions, "overlap", set_overlap, "set a retiring one's overlap anew")
    command.add_argument("--network", required=True, metavar="ID")
    command.add_argument("--address", required=True, metavar="ADDRESS")
    command.add_argument(
        "--overlap-seconds", required=True, type=_overlap, metavar="SECONDS", help="from now"
    )

    command = add_command(actions, "close", close, "give up what a replaced treasury has left")
    command.add_argument("--network", required=True, metavar="ID")
    command.add_argument("--address", required=True, metavar="ADDRESS")


def _overlap(text: str) -> timedelta:
    if not (text.strip().isdecimal() and int(text) <= MAX_OVERLAP_SECONDS):
        raise argparse.ArgumentTypeError(f"expected 0 to {MAX_OVERLAP_SECONDS}, got {text!r}")
    return timedelta(seconds=int(text))


def listed_treasury(network: Network, option: str, text: str) -> str:
    """Returns the address as the settings spell it."""
    if (address := listed_as(network, text.strip())) is None:
        listed = ", ".join(network.treasury_addresses)
        raise CommandError(
            f'{option}: expected the treasury of networks."{network.id}" or one of its '
            f"otherTreasuries ({listed}), got {text!r}"
        )
    return address


async def replace(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database), open_rpc(settings.outbound) as rpc:
        network = network_of(settings, arguments.network)
        address = listed_treasury(network, "--to", arguments.to)
        roster = await treasuries.roster(database, network)
        arriving = sum(row.balance for row in (roster.current, *roster.being_emptied) if row)
        successor = network.with_treasury(address)
        if why := await replacement.why_unfit(successor, rpc(network), arriving):
            raise CommandError(f"{address} cannot take over: {why}")
        try:
            before = await replacement.replace(
                database, network, address, arguments.overlap_seconds, operator(), wall_clock()
            )
        except AccountingRefused as refusal:
            raise CommandError(str(refusal)) from None
        old = (await treasuries.roster(database, network)).find(before.advertised or "")
    until = old.accepted_until.isoformat() if old and old.accepted_until else None
    made = {"network": network.id, "treasury": address, "replaced": before.advertised}
    print_record(arguments, made | {"acceptedUntil": until})
    return 0


async def set_overlap(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database):
        network = network_of(settings, arguments.network)
        address = listed_treasury(network, "--address", arguments.address)
        try:
            await replacement.set_overlap(
                database, network, address, arguments.overlap_seconds, operator(), wall_clock()
            )
        except AccountingRefused as refusal:
            raise CommandError(str(refusal)) from None
        row = (await treasuries.roster(database, network)).find(address)
    until = row.accepted_until.isoformat() if row and row.accepted_until else None
    print_record(arguments, {"network": network.id, "treasury": address, "acceptedUntil": until})
    return 0


async def close(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database):
        network = network_of(settings, arguments.network)
        address = listed_treasury(network, "--address", arguments.address)
        async with database.transaction() as connection:
            why = await emptying.close(
                connection, network, address, operator(), wall_clock(), give_up=True
            )
    if why:
        raise CommandError(f"{address} cannot be closed: {why}")
    print_record(arguments, {"network": network.id, "treasury": address, "standing": "closed"})
    return 0
