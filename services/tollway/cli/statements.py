"""`tollway merchants status`, `balance` and `statement`."""

import sys
from collections.abc import Sequence

from tollway.cli.common import Arguments, Commands, add_command
from tollway.cli.connections import operating
from tollway.cli.output import plain, print_listing
from tollway.clock import wall_clock
from tollway.operations import statements
from tollway.operations.lookups import find_merchant
from tollway.operations.next_payouts import NextPayout
from tollway.operations.owed.explanation import explain
from tollway.operations.owed.reader import position_of
from tollway.operations.statements import NetworkBalance, Period
from tollway.spreadsheet import Number


def add_actions(actions: Commands) -> None:
    add_command(actions, "status", status, "where its unpaid money is, in words").add_argument("id")
    summary = "what one is owed, and when its next payout is due"
    add_command(actions, "balance", balance, summary).add_argument("id")
    action = add_command(actions, "statement", statement, "print one's statement", json=False)
    action.add_argument("id")
    action.add_argument("--since", metavar="TIME", help="a time, or an age such as 7d")
    action.add_argument("--until", metavar="TIME", help="the first moment to leave out")
    action.add_argument("--format", choices=("csv", "json"), type=str.lower, default="csv")
    action.add_argument(
        "--json", dest="format", action="store_const", const="json", help="--format json"
    )


async def status(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database):
        merchant = await find_merchant(database, arguments.id)
        owed = explain(await position_of(database, settings, merchant, wall_clock()))
    rows = [
        (n.network, Number.of(n.amount, n.decimals), n.stage, n.explanation) for n in owed.lines
    ]
    print_listing(arguments, owed, ("NETWORK", "USDC", "STAGE", ""), rows)
    if not arguments.json:
        print(plain(owed.summary))
    return 0


async def balance(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database):
        merchant = await find_merchant(database, arguments.id)
        found = await statements.outlook(database, settings, merchant, with_holds=True)
    header = ("NETWORK", "OWED", "IN FLIGHT", "PAID", "FEES", "REFUNDED", "NEXT PAYOUT")
    print_listing(arguments, found, header, map(_row, found.networks))
    return 0


def _row(each: NetworkBalance) -> Sequence[object]:
    amounts = (each.owed, each.in_flight, each.paid, each.fees, each.refunded)
    coming = each.next_payout and _in_words(each.next_payout, each.decimals)
    return each.network, *(Number.of(units, each.decimals) for units in amounts), coming


def _in_words(coming: NextPayout, decimals: int) -> str:
    when = f"{coming.due_at:%F %T} UTC" if coming.due_at else "now" if coming.due else "waits"
    words = f"{when} ({coming.reason}), {Number.of(coming.accrued, decimals)} accrued"
    if coming.due_at_amount:
        words += f" of {Number.of(coming.due_at_amount, decimals)}"
    return words + (f", {Number.of(coming.held, decimals)} held" if coming.held else "")


async def statement(arguments: Arguments) -> int:
    arguments.json = arguments.format == "json"
    async with operating(arguments) as (_, database):
        merchant = await find_merchant(database, arguments.id)
        period = Period(since=arguments.since, until=arguments.until)
        heading = await statements.heading(database, merchant.id, period)
        write = statements.as_json if arguments.json else statements.as_csv
        async for chunk in write(database, heading):
            sys.stdout.write(chunk.decode())
    sys.stdout.write("\n" * arguments.json)
    return 0
