"""Adds up one month. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Final

from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.operations.reports.views import (
    Earnings,
    MerchantReport,
    NetworkReport,
    OwnFunds,
    Row,
    Tie,
    TreasuryBalance,
)
from tollway.operations.statements import YET_TO_RECEIVE
from tollway.saga.postings import IN_TREASURY, Account
from tollway.store.periods import Crossing, Flow, Gas
from tollway.store.rosters import TreasuryRow

_DOLLAR_DECIMALS: Final = 6
_OWN: Final = IN_TREASURY - {Account.OWED, Account.UNSWEPT}
# By the account at a posting's other end: its column, and whether that counts money coming in.
_OWED_COLUMNS: Final[Mapping[str, tuple[str, int]]] = {
    Account.BUYERS: ("sales", 1),
    Account.REFUNDED: ("refunds", -1),
    Account.DELIVERED: ("payouts", -1),
    Account.BRIDGE_FEES: ("bridge_fees", -1),
    Account.FEES: ("fees", -1),
}
_OWN_COLUMNS: Final[Mapping[str, tuple[str, int]]] = {
    Account.OPENING: ("brought_in", 1),
    Account.STRANGERS: ("deposits", 1),
    Account.WITHDRAWN: ("withdrawals", -1),
    Account.STOLEN: ("stolen", -1),
}
_REST: Final = ("adjustments", 1)
_ROW_AMOUNTS: Final = [
    name for name in Row.__struct_fields__ if name not in ("network", "earnings")
]

# By column. `gas_value` is `Gas.value`.
_Sums = Counter[str]
_Effects = tuple[tuple[str, int], ...]


@cache
def _effects(source: str, destination: str) -> tuple[_Effects, _Effects]:
    """Returns what one unit of a posting adds to its merchant's columns, and to the own funds'."""
    owed, own = _Sums(), _Sums()
    if (source, destination) == (Account.BUYERS, Account.DELIVERED):
        owed["direct_sales"] = 1
    for account, other, change in ((source, destination, -1), (destination, source, 1)):
        if account == Account.IN_FLIGHT:
            owed["in_flight"] += change
        if account in YET_TO_RECEIVE and other not in YET_TO_RECEIVE:
            column, sign = _OWED_COLUMNS.get(other, _REST)
            owed.update({column: change * sign, "closing_owed": change})
        if account in _OWN and other not in _OWN:
            is_fee = account == Account.FEES and other in YET_TO_RECEIVE
            column, sign = ("fees", 1) if is_fee else _OWN_COLUMNS.get(other, _REST)
            if account == Account.LOST_ADVANCES:
                column, sign = "lost_advances", -1
            own.update({column: change * sign, "closing": change})
    return tuple(owed.items()), tuple(own.items())


class Sheet:
    """Takes the month before and this one's sums. Then gives each merchant, and then the totals."""

    def __init__(self, networks: Mapping[str, Network], before: Sequence[NetworkReport]) -> None:
        self._merchants = defaultdict[str, defaultdict[str, _Sums]](lambda: defaultdict(_Sums))
        self._totals = defaultdict[str, _Sums](_Sums)
        self._own = defaultdict[str, _Sums](_Sums)
        self._unswept = Counter({each.network: int(each.tie.unswept or 0) for each in before})
        self._decimals = {id: network.decimals for id, network in networks.items()}
        self._copied_before: dict[tuple[str, str], int] = {}
        for each in before:
            closing = int(each.own_funds.closing)
            self._own[each.network].update(opening=closing, closing=closing)
            self._decimals[each.network] = each.decimals
            for treasury in each.tie.treasuries:
                self._copied_before[each.network, treasury.address] = int(treasury.copied)

    def carry(self, before: MerchantReport) -> None:
        for row in before.networks:
            owed, in_flight = int(row.closing_owed), int(row.in_flight)
            if owed or in_flight:
                sums = self._merchants[before.merchant_id or ""][row.network]
                sums.update(opening_owed=owed, closing_owed=owed, in_flight=in_flight)

    def book(self, flow: Flow) -> None:
        self._decimals[flow.network] = flow.decimals
        owed, own = _effects(flow.source, flow.destination)
        if owed:
            sums = self._merchants[flow.merchant_id][flow.network]
            for column, sign in owed:
                sums[column] += sign * flow.amount
        for column, sign in own:
            self._own[flow.network][column] += sign * flow.amount
        if sign := (flow.source == Account.UNSWEPT) - (flow.destination == Account.UNSWEPT):
            self._unswept[flow.network] += sign * flow.amount

    def spend(self, gas: Gas) -> None:
        sums = self._merchants[gas.merchant_id][gas.network]
        sums["gas"] += gas.cost
        sums["gas_value"] += gas.value
        if gas.unpriced:
            sums["unpriced_gas"] += gas.unpriced
            # Rent that comes back can cancel the sum above.
            sums["lacks_price"] = 1

    @property
    def merchant_ids(self) -> list[str]:
        return sorted(self._merchants)

    def take_merchant(self, id: str, name: str) -> MerchantReport:
        """Returns a merchant's rows, and moves its sums into the totals."""
        rows = []
        for network, sums in sorted(self._merchants.pop(id).items()):
            # Rounded here and only here, so that rows add up to their totals.
            coin = 10 ** family_of(network).gas_decimals
            sums["gas_millionths"] = round(Fraction(sums["gas_value"], coin))
            self._totals[network].update(sums)
            rows.append(self._row(network, sums))
        earnings = total_of(row.earnings for row in rows)
        return MerchantReport(merchant_id=id or None, name=name, networks=rows, earnings=earnings)

    def networks(
        self,
        until: datetime,
        opened: Sequence[TreasuryRow],
        moved: Mapping[tuple[str, str], int],
        crossings: Mapping[Crossing, int],
    ) -> list[NetworkReport]:
        opened = [each for each in opened if each.opened_at < until]
        reports = []
        for id in sorted({*self._totals, *self._own, *(each.network for each in opened)}):
            total, own, family = self._totals[id], self._own[id], family_of(id)
            its = [each for each in opened if each.network == id]
            copied = {
                each.tag: self._copied_before.get((id, each.address), each.opening_balance)
                + moved.get((id, each.tag), 0)
                for each in its
            }
            ledger = total["closing_owed"] - total["in_flight"] + own["closing"] - self._unswept[id]
            crossed = {key: amount for key, amount in crossings.items() if key.network == id}
            reports.append(
                NetworkReport(
                    network=id,
                    decimals=self._decimals_of(id),
                    gas_unit=family.gas_unit,
                    gas_decimals=family.gas_decimals,
                    total=self._row(id, total),
                    own_funds=OwnFunds(**{n: str(own[n]) for n in OwnFunds.__struct_fields__}),
                    tie=_tie(until, ledger, self._unswept[id], its, copied, crossed),
                )
            )
        return reports

    def _decimals_of(self, network: str) -> int:
        # One that the settings have dropped, and that has no posting, has only zeros to show.
        return self._decimals.get(network, _DOLLAR_DECIMALS)

    def _row(self, network: str, sums: _Sums) -> Row:
        fees = Decimal(sums["fees"]).scaleb(-self._decimals_of(network))
        gas = Decimal(sums["gas_millionths"]).scaleb(-_DOLLAR_DECIMALS)
        earnings = _earnings(fees, None if sums["lacks_price"] else gas)
        return Row(network=network, earnings=earnings, **{n: str(sums[n]) for n in _ROW_AMOUNTS})


def total_of(parts: Iterable[Earnings]) -> Earnings:
    fees = gas = Decimal(0).scaleb(-_DOLLAR_DECIMALS)
    priced = True
    for part in parts:
        fees, gas = fees + Decimal(part.fees_usd), gas + Decimal(part.gas_usd or 0)
        priced &= part.gas_usd is not None
    return _earnings(fees, gas if priced else None)


def _earnings(fees: Decimal, gas: Decimal | None) -> Earnings:
    if gas is None:
        return Earnings(fees_usd=f"{fees:f}")
    return Earnings(fees_usd=f"{fees:f}", gas_usd=f"{gas:f}", margin_usd=f"{fees - gas:f}")


def _tie(
    until: datetime,
    ledger: int,
    unswept: int,
    treasuries: Sequence[TreasuryRow],
    copied: Mapping[str, int],
    crossings: Mapping[Crossing, int],
) -> Tie:
    """Only what is final is copied or booked, so either shows that it was on chain by then."""
    copied_later, booked_later = Counter[str](), 0
    for crossing, amount in crossings.items():
        if crossing.booked_in < until <= crossing.copied_in:
            copied_later[crossing.tag] += amount
        elif crossing.copied_in < until <= crossing.booked_in:
            booked_later += amount
    balances = [
        TreasuryBalance(
            address=each.address,
            copied=str(copied[each.tag]),
            copied_later=str(copied_later[each.tag]),
            balance=str(copied[each.tag] + copied_later[each.tag]),
        )
        for each in treasuries
    ]
    on_chain = sum(int(each.balance) for each in balances)
    return Tie(
        unswept=str(unswept),
        ledger=str(ledger),
        booked_later=str(booked_later),
        difference=str(on_chain - ledger - booked_later),
        on_chain=str(on_chain),
        surplus=str(sum(each.surplus for each in treasuries)),
        treasuries=balances,
    )
