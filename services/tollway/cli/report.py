"""`tollway report`."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Final

from tollway.cli.common import Arguments, Commands, add_command
from tollway.cli.connections import operating
from tollway.cli.output import print_table
from tollway.operations.reports import closing, formats
from tollway.operations.reports.closing import PagedReport
from tollway.operations.reports.formats import Line
from tollway.operations.reports.months import Month
from tollway.operations.reports.views import Report

_HEADINGS: Final = {
    "network": "NETWORK",
    "openingOwed": "OPENING",
    "sales": "SALES",
    "refunds": "REFUNDS",
    "payouts": "PAYOUTS",
    "bridgeFees": "CIRCLE",
    "feesUsd": "FEES",
    "adjustments": "ADJUSTED",
    "closingOwed": "CLOSING",
    "inFlight": "IN FLIGHT",
    "directSales": "DIRECT",
    "gas": "GAS",
    "gasUsd": "GAS $",
    "marginUsd": "MARGIN $",
}
# Most installations have only zeros here.
_RARE: Final = ("bridgeFees", "adjustments", "inFlight", "directSales")


def register(commands: Commands) -> None:
    summary = "print a month's sales, payouts, fees, gas and margin, and close it if it is over"
    command = add_command(commands, "report", run, summary, json=False)
    command.add_argument("--month", required=True, help="in UTC, such as 2026-11")
    choices = ("table", "csv", "json")
    command.add_argument("--format", choices=choices, type=str.lower, default="table")
    for name in choices[1:]:
        command.add_argument(
            f"--{name}", dest="format", action="store_const", const=name, help=f"--format {name}"
        )


async def run(arguments: Arguments) -> int:
    arguments.json = arguments.format == "json"
    async with operating(arguments) as (settings, database):
        report = await closing.report(database, settings.networks, Month.parse(arguments.month))
        if arguments.format == "table":
            await _print(report)
        else:
            async for chunk in (formats.as_json if arguments.json else formats.as_csv)(report):
                sys.stdout.write(chunk.decode())
            sys.stdout.write("\n" * arguments.json)
    summary = report.summary
    for remark in _remarks(summary):
        print(remark, file=sys.stdout if arguments.format == "table" else sys.stderr)
    return 1 if summary.ties is False else 0


async def _print(report: PagedReport) -> None:
    summary = report.summary
    period = f"{summary.since:%F %T} to {summary.until:%F %T} UTC"
    print(f"{summary.month} is {summary.status}. From {period}, in USDC, and gas in its coin.\n")
    totals = list(formats.total_lines(summary))
    async for page in report.merchants():
        _print_rows(list(formats.merchant_lines(summary, page)))
    _print_rows(totals)
    balances = defaultdict[object, dict[str, dict[object, object]]](dict)
    for line in chain.from_iterable(map(formats.balance_lines, summary.networks)):
        whose = f"{line['network']} {line['name']}"
        balances[line["kind"]].setdefault(whose, {})[line["item"]] = line["amount"]
    for kind, rows in balances.items():
        header = [_heading(name) for name in (kind, *next(iter(rows.values())))]
        print_table(header, ((whose, *amounts.values()) for whose, amounts in rows.items()))
        print()


def _heading(name: object) -> str:
    return re.sub("_|(?=[A-Z])", " ", str(name)).upper()


def _print_rows(lines: list[Line]) -> None:
    shown = [name for name in _HEADINGS if name not in _RARE or any(n.get(name) for n in lines)]
    rows = (
        (_whose(line), *({"network": "all", **line}.get(name) for name in shown)) for line in lines
    )
    print_table(("MERCHANT", *(_HEADINGS[name] for name in shown)), rows)
    print()


def _whose(line: Line) -> object:
    return line.get("merchantId", "all") or "none"


def _remarks(summary: Report) -> Iterable[str]:
    if summary.why_open:
        yield f"{summary.month} is open, and can still change: {summary.why_open}."
    for each in summary.networks:
        if each.total.earnings.gas_usd is None:
            gas = f"{each.total.unpriced_gas} {each.gas_unit}"
            yield f"No coin price is known for {gas} of the gas on {each.network}."
        if summary.ties is False and not each.tie.holds:
            yield f"{each.network} does not tie to its treasuries: run `tollway audit`."
