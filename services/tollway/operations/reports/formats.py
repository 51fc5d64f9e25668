"""A report as JSON, and as lines for CSV and the table, which count in whole USDC and coins."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Final

import msgspec

from tollway.operations.downloads import json_chunks
from tollway.operations.reports.closing import PagedReport
from tollway.operations.reports.views import Earnings, MerchantReport, NetworkReport, Report, Row
from tollway.spreadsheet import Number, csv_lines

NO_PRICE: Final = "no price"

_GAS: Final = ("gas", "unpricedGas")
_COLUMNS: Final = (
    *("month", "status", "kind", "merchantId", "name", "network"),
    *("openingOwed", "sales", "refunds", "payouts", "bridgeFees", "fees", "adjustments"),
    *("closingOwed", "inFlight", "directSales", *_GAS, "feesUsd", "gasUsd", "marginUsd"),
    *("item", "amount"),
)

# By column.
Line = Mapping[str, object]


def as_json(report: PagedReport) -> AsyncIterator[bytes]:
    return json_chunks(report.summary, report.merchants())


async def as_csv(report: PagedReport) -> AsyncIterator[bytes]:
    summary = report.summary
    heading = {"month": summary.month, "status": summary.status}

    def text(lines: Iterator[Line]) -> bytes:
        whole = ({**heading, **line} for line in lines)
        return csv_lines([line.get(column) for column in _COLUMNS] for line in whole).encode()

    yield csv_lines([_COLUMNS]).encode()
    async for page in report.merchants():
        yield text(merchant_lines(summary, page))
    yield text(total_lines(summary))
    for network in summary.networks:
        yield text(balance_lines(network))


def merchant_lines(summary: Report, merchants: Sequence[MerchantReport]) -> Iterator[Line]:
    networks = {each.network: each for each in summary.networks}
    for merchant in merchants:
        who = {"merchantId": merchant.merchant_id, "name": merchant.name}
        kind = "merchant" if merchant.merchant_id else "operator"
        for row in merchant.networks:
            yield {"kind": kind, **who, **_figures(row, networks[row.network])}
        yield {"kind": f"{kind}_total", **who, **_dollars(merchant.earnings)}


def total_lines(summary: Report) -> Iterator[Line]:
    for network in summary.networks:
        yield {"kind": "network_total", **_figures(network.total, network)}
    yield {"kind": "total", **_dollars(summary.earnings)}


def balance_lines(network: NetworkReport) -> Iterator[Line]:
    """Yields a line for each figure of the own funds, the tie and the treasuries."""
    tie = msgspec.to_builtins(network.tie)
    parts = [("own_funds", "", msgspec.to_builtins(network.own_funds))]
    parts += [("treasury", each.pop("address"), each) for each in tie.pop("treasuries")]
    for kind, name, amounts in (*parts, ("tie", "", tie)):
        for item, units in amounts.items():
            where = {"kind": kind, "name": name, "network": network.network}
            yield {**where, "item": item, "amount": Number.of(units, network.decimals)}


def _figures(row: Row, network: NetworkReport) -> Line:
    amounts = {
        name: Number.of(units, network.gas_decimals if name in _GAS else network.decimals)
        for name, units in msgspec.to_builtins(row).items()
        if name not in ("network", "earnings")
    }
    return {"network": row.network, **amounts, **_dollars(row.earnings)}


def _dollars(earnings: Earnings) -> Line:
    given = {
        "feesUsd": earnings.fees_usd,
        "gasUsd": earnings.gas_usd,
        "marginUsd": earnings.margin_usd,
    }
    return {name: NO_PRICE if text is None else Number(text) for name, text in given.items()}
