"""A case's amount, what is taken from it and what is left, as lines that add up."""

from msgspec import Struct

from tollway.operations.amounts import usdc
from tollway.operations.explanations.case import Case
from tollway.saga.fees import rescale
from tollway.saga.records import Payout, Settlement
from tollway.saga.signals import SignalKind
from tollway.saga.table import ABANDONED_PULL, GOING_BACK, VOIDABLE, State


class Line(Struct, frozen=True):
    label: str
    # Below zero for what is taken.
    amount: int


class Breakdown(Struct, frozen=True, kw_only=True):
    """Amounts are in the units of the network where the buyer paid."""

    lines: list[Line]
    total_label: str
    # The total can still change, or has not arrived for good.
    is_expected: bool
    remarks: list[str]

    @property
    def total(self) -> int:
        return sum(line.amount for line in self.lines)

    def column(self, decimals: int) -> list[str]:
        """Returns each line's USDC and then the total, all with as many places as any needs."""
        amounts = (*(line.amount for line in self.lines), self.total)
        parts = [usdc(amount, decimals).split(".") for amount in amounts]
        places = max(len(fraction) for _, fraction in parts)
        return [f"{whole}.{fraction:0<{places}}" for whole, fraction in parts]


def breakdown_of(case: Case) -> Breakdown:
    if case.refund:
        return _of_refund(case, case.refund.amount, is_cancelled=bool(case.refund.cancelled_at))
    saga = case.settlement or case.target.active
    return _of_payout(case, saga) if isinstance(saga, Payout) else _of_settlement(case, saga)


def _of_settlement(case: Case, settlement: Settlement) -> Breakdown:
    amount, state, payout = settlement.amount, settlement.state, case.live_payout
    lines, remarks = [Line("Payment", amount)], []
    is_expected = payout is None or not _has_arrived(payout)
    if state in ABANDONED_PULL and (payout is None or payout.state in VOIDABLE):
        lines.append(Line("Stays with the buyer", -amount))
        is_expected = payout is not None
    elif state in GOING_BACK:
        is_expected = state is not State.REFUNDED
        lines.append(Line(f"{'To be refunded' if is_expected else 'Refunded'} whole", -amount))
    elif settlement.direct:
        is_expected = settlement.pulled_at is None
        remarks.append("A direct payment bears no fee.")
    else:
        # Its own refunds may have taken what its fee would have.
        fee = min(settlement.fee, amount - settlement.withheld)
        lines += [
            Line("Fee for the payment", -fee),
            Line("Withheld for refunds and the reserve", -settlement.withheld),
        ]
        more, remarks = _in_payout(case, payout) if payout else _before_payout(case, settlement)
        lines += more
    if case.refunded:
        remarks.append(
            f"Its refunds come to {usdc(case.refunded, settlement.decimals)} USDC. Beyond what is"
            " withheld here, they come out of the merchant's reserve and other sales."
        )
    return _breakdown(lines, "The seller gets", is_expected, remarks)


def _in_payout(case: Case, payout: Payout) -> tuple[list[Line], list[str]]:
    if payout.members == 1:
        return [_payout_fee(payout.payout_fee), *_after_fees(payout)], []
    share = Line("Its share of the payout's fee", -(case.related.fee_share or 0))
    if payout.bridge_fee or payout.dust_in or payout.dust_out:
        return [share], ["Circle's fee and any rounding fall on its batch as a whole."]
    return [share], []


def _before_payout(case: Case, settlement: Settlement) -> tuple[list[Line], list[str]]:
    left = settlement.amount - settlement.fee - settlement.withheld
    is_batched = settlement.payout_fee is None or (case.merchant and case.merchant.policy)
    remarks = []
    if case.awaits(SignalKind.REFUND):
        remarks.append("The seller gets nothing if the refund that is asked for is made.")
    elif settlement.state is State.UNCLAIMED and not (settlement.claim or settlement.pay_unclaimed):
        remarks.append("The seller gets nothing unless it asks for its success in time.")
    if left <= 0:
        return [], remarks
    fee = settlement.payout_fee or 0
    if is_batched or left <= fee + settlement.bridge_fee:
        return [], [*remarks, "Its share of a payout's fee is not known yet, and will come off."]
    is_bridged = settlement.network != settlement.seller_network
    dust = (left - fee) % 10 ** (settlement.decimals - 6) if is_bridged else 0
    circle = Line("Circle's fee, at most", -settlement.bridge_fee)
    return [_payout_fee(fee), _rounding(dust), circle], remarks


def _of_payout(case: Case, payout: Payout) -> Breakdown:
    payments = "1 payment" if payout.members == 1 else f"{payout.members:,} payments"
    lines = [
        Line(payments if payout.members else "Amount", payout.gross),
        Line("From the merchant's reserve", payout.from_reserve),
        Line("Fees for the payments", -payout.member_fees),
        Line("Withheld for refunds and the reserve", -payout.withheld),
        _payout_fee(payout.payout_fee),
        *_after_fees(payout),
    ]
    if payout.state is State.VOIDED:
        return _breakdown(lines, "Would have been sent", False, ["Its fees were not charged."])
    return _breakdown(lines, f"{case.payee.capitalize()} gets", not _has_arrived(payout), [])


def _of_refund(case: Case, amount: int, *, is_cancelled: bool) -> Breakdown:
    lines, transfer = [Line("To the payer", amount)], case.live_payout
    if is_cancelled or (case.payout and not transfer):
        return _breakdown([*lines, Line("Cancelled", -amount)], "The merchant pays", False, [])
    if transfer is None:
        return _breakdown(lines, "The merchant pays", True, ["Any fee is set when it is funded."])
    lines.append(Line("Fee for the refund", transfer.payout_fee))
    return _breakdown(lines, "The merchant pays", not _has_arrived(transfer), [])


def _after_fees(payout: Payout) -> list[Line]:
    circle = Line("Circle's fee, at most", -payout.bridge_fee)
    if payout.arrival:
        minted = rescale(payout.arrival.amount, payout.seller_decimals, payout.decimals)
        circle = Line("Circle's fee", minted - payout.amount)
    return [
        Line("Left over from earlier payouts", payout.dust_in),
        _rounding(payout.dust_out),
        circle,
    ]


def _payout_fee(fee: int) -> Line:
    return Line("Fee for the payout" if fee >= 0 else "Fees given back, to keep the quote", -fee)


def _rounding(dust: int) -> Line:
    return Line("Below a millionth, and still owed", -dust)


def _has_arrived(payout: Payout) -> bool:
    return payout.state in (State.RECORDING, State.RECORD_PENDING, State.SETTLED)


def _breakdown(lines: list[Line], total: str, is_expected: bool, remarks: list[str]) -> Breakdown:
    shown = [line for line in lines if line.amount]
    return Breakdown(lines=shown, total_label=total, is_expected=is_expected, remarks=remarks)
