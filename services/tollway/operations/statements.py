"""A merchant's balances, and its statement for a period."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Final

import msgspec

from tollway.config.settings import Settings
from tollway.operations.downloads import json_chunks
from tollway.operations.errors import bad_request
from tollway.operations.filters import parse_time
from tollway.operations.json_body import Json
from tollway.operations.next_payouts import NextPayout, next_payouts
from tollway.saga.merchants import Merchant
from tollway.saga.postings import Account
from tollway.spreadsheet import Number, csv_lines
from tollway.store import statements
from tollway.store.database import Database
from tollway.store.statements import StatementRow, Totals

# A statement's balance is all that the merchant has yet to receive.
YET_TO_RECEIVE: Final = (Account.OWED, Account.IN_FLIGHT)
_COLUMNS: Final = ("at", "network", "kind", "reference", "amount", "usdc", "txHash", "externalId")


class NetworkBalance(Json, kw_only=True):
    """Of the payments that were made on one network, in its atomic units."""

    network: str
    decimals: int
    # In the treasury: with dust, the reserve, and the fees of payouts that have not arrived.
    owed: str
    in_flight: str
    paid: str
    fees: str
    refunded: str
    # Left out while nothing waits.
    next_payout: NextPayout | None = None


class Balance(Json):
    at: datetime
    networks: list[NetworkBalance]


class Period(Json, forbid_unknown_fields=True):
    # An RFC 3339 time, a date, or an age such as 7d. The period holds `since`, and not `until`.
    since: str | None = None
    until: str | None = None
    # json or csv.
    format: str | None = None


class Span(Json, kw_only=True):
    network: str
    decimals: int
    opening_balance: str
    closing_balance: str


class Line(Json, kw_only=True, gc=False):
    at: datetime
    network: str
    kind: str
    reference: str
    # What it adds to the balance: negative for money that leaves.
    amount: str
    tx_hash: str | None = None
    # The seller's reference for the order, on a payment and on its refunds.
    external_id: str | None = None


class Statement(Json, kw_only=True):
    merchant_id: str
    since: datetime
    until: datetime
    networks: list[Span]
    lines: list[Line]


async def balance(database: Database, merchant_id: str) -> Balance:
    at = await statements.horizon(database)
    return _balance(at, await statements.totals(database, merchant_id, at), {})


async def outlook(
    database: Database, settings: Settings, merchant: Merchant, *, with_holds: bool
) -> Balance:
    """Returns the balance with each network's next payout. Holds are for admins alone."""
    at = await statements.horizon(database)
    totals = await statements.totals(database, merchant.id, at)
    coming = await next_payouts(database, settings, merchant, at, with_holds=with_holds)
    return _balance(at, totals, coming)


def _balance(at: datetime, totals: Totals, coming: Mapping[tuple[str, int], NextPayout]) -> Balance:
    networks = [
        NetworkBalance(
            network=network[0],
            decimals=network[1],
            owed=_sum(totals, network, Account.OWED),
            in_flight=_sum(totals, network, Account.IN_FLIGHT),
            paid=_sum(totals, network, Account.DELIVERED),
            fees=_sum(totals, network, Account.FEES, Account.BRIDGE_FEES),
            refunded=_sum(totals, network, Account.REFUNDED),
            next_payout=coming.get(network),
        )
        for network in sorted({*_networks(totals), *coming})
    ]
    return Balance(at=at, networks=networks)


async def heading(database: Database, merchant_id: str, period: Period) -> Statement:
    """Returns the statement without its lines. A period that is not over ends at the present."""
    now = await statements.horizon(database)
    since = parse_time("since", period.since, now) or statements.BEGINNING
    until = min(parse_time("until", period.until, now) or now, now)
    if since >= now:
        raise bad_request("since: expected a time in the past")
    if until <= since:
        raise bad_request("until: expected a time after since")
    opening = await statements.totals(database, merchant_id, since)
    closing = await statements.totals(database, merchant_id, until)
    spans = [
        Span(
            network=network[0],
            decimals=network[1],
            opening_balance=_sum(opening, network, *YET_TO_RECEIVE),
            closing_balance=_sum(closing, network, *YET_TO_RECEIVE),
        )
        for network in _networks(closing)
    ]
    return Statement(merchant_id=merchant_id, since=since, until=until, networks=spans, lines=[])


async def as_json(database: Database, statement: Statement) -> AsyncIterator[bytes]:
    async for chunk in json_chunks(statement, _pages(database, statement)):
        yield chunk


async def as_csv(database: Database, statement: Statement) -> AsyncIterator[bytes]:
    """Yields the statement as CSV. Balances are rows, so a network's rows add up to its last."""
    decimals = {span.network: span.decimals for span in statement.networks}

    def row(line: Line) -> Sequence[object]:
        at, network, kind, reference, amount, *rest = msgspec.structs.astuple(line)
        usdc = Number.of(amount, decimals[network])
        return at.isoformat(), network, kind, reference, int(amount), usdc, *rest

    def balance_row(at: datetime, network: str, kind: str, amount: str) -> Sequence[object]:
        return row(Line(at=at, network=network, kind=kind, reference="", amount=amount))

    since, until, spans = statement.since, statement.until, statement.networks
    opening = [balance_row(since, s.network, "opening_balance", s.opening_balance) for s in spans]
    closing = [balance_row(until, s.network, "closing_balance", s.closing_balance) for s in spans]
    yield csv_lines([_COLUMNS, *opening]).encode()
    async for lines in _pages(database, statement):
        yield csv_lines(map(row, lines)).encode()
    yield csv_lines(closing).encode()


async def _pages(database: Database, statement: Statement) -> AsyncIterator[list[Line]]:
    since, until = statement.since, statement.until
    async for rows in statements.pages(database, statement.merchant_id, since, until):
        if lines := list(_lines(rows)):
            yield lines


def _lines(rows: Sequence[StatementRow]) -> Iterator[Line]:
    """Yields a line for each row that changes the balance. Burns and direct payments do not."""
    for row in rows:
        if sign := (row.destination in YET_TO_RECEIVE) - (row.source in YET_TO_RECEIVE):
            yield Line(
                at=row.at,
                network=row.network,
                kind=row.kind,
                reference=row.reference,
                amount=str(sign * row.amount),
                tx_hash=row.tx_hash,
                external_id=row.external_id,
            )


def _networks(totals: Totals) -> list[tuple[str, int]]:
    return sorted({(network, decimals) for network, decimals, _ in totals})


def _sum(totals: Totals, network: tuple[str, int], *accounts: Account) -> str:
    return str(sum(totals[*network, account] for account in accounts))
