"""`tollway ledger`."""

import argparse
import re
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from tollway.chains.families import family_of
from tollway.cli.common import Arguments, CommandError, Commands, add_command, network_of
from tollway.cli.connections import operating
from tollway.cli.output import print_listing
from tollway.clock import wall_clock
from tollway.operations.errors import ApiError
from tollway.operations.filters import parse_time
from tollway.saga.postings import Account
from tollway.spreadsheet import csv_lines
from tollway.store import ledger


def register(commands: Commands) -> None:
    command = add_command(commands, "ledger", balances, "print the balances, or export postings")
    actions = command.add_subparsers(metavar="[ACTION]")
    action = add_command(actions, "export", export, "print the postings of a period", json=False)
    action.add_argument("--since", type=_time, metavar="TIME", help="a time, or an age such as 7d")
    action.add_argument("--until", type=_time, metavar="TIME", help="the first moment to leave out")
    action.add_argument("--network", help="by id or by name")
    action.add_argument("--gas", action="store_true", help="gas and rent instead of USDC")
    action.add_argument("--format", choices=("csv", "json"), type=str.lower, default="csv")
    action.add_argument(
        "--json", dest="format", action="store_const", const="json", help="--format json"
    )


def _time(text: str) -> datetime | None:
    try:
        return parse_time(repr(text), text, wall_clock())
    except ApiError as error:
        raise argparse.ArgumentTypeError(error.problem.message) from None


async def balances(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database):
        flows, gas = await ledger.flows(database), await ledger.gas_spent(database)
    books: dict[str, dict[str, Any]] = {}
    for id, network in settings.networks.items():
        accounts, earned = dict.fromkeys(map(str, Account), 0), 0
        for (source, destination), amount in flows.get(id, {}).items():
            accounts[source] = accounts.get(source, 0) - amount
            accounts[destination] = accounts.get(destination, 0) + amount
            earned += amount if destination == Account.FEES else 0
        costs = {step: cost for (step,), cost in sorted(gas.get(id, {}).items())}
        books[id] = {
            "decimals": network.decimals,
            "accounts": _as_text(accounts),
            "feesEarned": str(earned),
            "gasUnit": family_of(network.id).gas_unit,
            "gasSpent": _as_text({**costs, "total": sum(costs.values())}),
        }

    rows = []
    for id, book in books.items():
        for name, units in (*book["accounts"].items(), ("fees ever earned", book["feesEarned"])):
            rows.append((id, name, f"{Decimal(units).scaleb(-book['decimals']):f}", "USDC"))
        rows += [(id, f"gas: {step}", n, book["gasUnit"]) for step, n in book["gasSpent"].items()]
    print_listing(arguments, {"networks": books}, ("NETWORK", "ACCOUNT", "BALANCE", "UNIT"), rows)
    return 0


def _as_text(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items()}


async def export(arguments: Arguments) -> int:
    since = arguments.since or datetime.fromtimestamp(0, UTC)
    until = arguments.until or datetime.now(UTC)
    if since >= until:
        raise CommandError("--since: expected a time before --until, which is now by default")
    as_csv, write = arguments.format == "csv", sys.stdout.write
    columns = ledger.GAS_COLUMNS if arguments.gas else (*ledger.POSTING_COLUMNS, "external_id")
    names = [re.sub("_(.)", lambda letter: letter[1].upper(), column) for column in columns]
    async with operating(arguments) as (settings, database):
        network = network_of(settings, arguments.network).id if arguments.network else None
        write(csv_lines([names]) if as_csv else "[")
        separator = "\n"
        async for page in ledger.pages(database, since, until, network, gas=arguments.gas):
            rows = [[_cell(name, row[name], as_csv) for name in columns] for row in page]
            if as_csv:
                write(csv_lines(rows))
                continue
            for row in rows:
                item = dict(zip(names, row, strict=True))
                write(separator + msgspec.json.encode(item).decode())
                separator = ",\n"
    write("" if as_csv else "\n]\n")
    return 0


def _cell(column: str, value: Any, as_csv: bool) -> object:
    if column in ("amount", "cost"):
        return int(value) if as_csv else str(int(value))
    return value.isoformat() if isinstance(value, datetime) else value
