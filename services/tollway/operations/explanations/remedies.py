"""What an operator can do about a case, and why not the rest."""

from collections.abc import Iterator
from enum import StrEnum, auto

from tollway.messages.steps import Step
from tollway.operations.explanations.barred import Barred, Party
from tollway.operations.explanations.case import Case
from tollway.saga import refunds
from tollway.saga.next_payout import Reason
from tollway.saga.records import ASSIGNED_DEPOSIT, Payout, Phase, Purpose, Settlement
from tollway.saga.signals import Refuse, SignalKind, rule, why_too_late_to_hold
from tollway.saga.table import ABANDONED_PULL, RESUMABLE, VOIDABLE, State
from tollway.store.holds import Kind


class Remedy(StrEnum):
    RETRY = auto()
    # Of the whole payment, at the operator's cost.
    REFUND = auto()
    # Of any part, out of what the merchant is owed.
    REFUND_PART = auto()
    CANCEL = auto()
    HOLD = auto()


def why_not(remedy: Remedy, case: Case) -> str | None:
    """Why the remedy would be refused, or would change nothing. It completes "…, because"."""
    if remedy is Remedy.REFUND_PART:
        return _why_no_part(case)
    if remedy is Remedy.REFUND and case.settlement is None:
        return "only a payment can be refunded"
    if case.active is None:
        return _why_not_unfunded(remedy, case)
    if remedy is Remedy.HOLD:
        return _why_no_hold(case)
    if remedy is Remedy.CANCEL and (why := _why_no_cancel(case)):
        return why
    if isinstance(ruling := rule(SignalKind(remedy), case.target), Refuse):
        return ruling.reason
    if remedy is not Remedy.RETRY and case.awaits(SignalKind(remedy)):
        return "that has been asked for already"
    return None


def remedies_of(case: Case) -> list[Remedy]:
    """Returns those that are possible. A retry is left out where it would only hurry a wait."""
    saga = case.active
    has_failed = saga and (saga.state in RESUMABLE or saga.phase is Phase.BACKING_OFF)
    is_worth_a_retry = has_failed and not case.is_stopped_by_hold
    return [
        remedy
        for remedy in Remedy
        if why_not(remedy, case) is None and (remedy is not Remedy.RETRY or is_worth_a_retry)
    ]


def refundable(case: Case) -> int:
    return case.settlement.amount - case.refunded if case.settlement else 0


def has_refundable_members(case: Case) -> bool:
    """Whether it is a payout that a whole refund of one of its payments could still void."""
    if (payout := case.payout) is None or case.settlement or payout.state not in VOIDABLE:
        return False
    if payout.members == 1:
        return not payout.withheld and payout.protocol != ASSIGNED_DEPOSIT
    return payout.members > 1


def advice_on(case: Case, barred: Barred | None) -> str:
    """Says what is worth doing, which is often nothing."""
    return " ".join(_advice(case, barred)) or "Nothing needs doing."


def _advice(case: Case, barred: Barred | None) -> Iterator[str]:
    saga, remedies = case.active, remedies_of(case)
    if case.held:
        is_denied = case.held.kind is Kind.ADDRESS
        lift = "Take the address off the deny list" if is_denied else "Release the hold"
        yield f"{lift} once the money may go on."
    if case.treasury == "halted" and case.is_in_treasury:
        yield "Account for the treasury's unknown transactions with `tollway treasury`."
    if saga is None:
        if case.refund and case.refund.short_at and Remedy.CANCEL in remedies:
            yield "Have the merchant top its reserve up, or cancel the refund."
    elif saga.state is State.PULL_REVERSED:
        yield "Tell the merchant, which may have served the buyer."
    elif saga.state in ABANDONED_PULL:
        yield "To pay, the buyer must sign a new payment."
    elif barred:
        yield from _about_a_bar(case, barred)
    elif saga.is_stuck and saga.step is Step.RECORD:
        yield "Start a recorder, or read its log."
    elif saga.is_stuck:
        if case.is_stopped_by_hold:
            yield "It had failed before the hold, so mend that cause too."
        elif case.signed:
            yield "If what is signed does not land, mend the cause: it then goes on by itself."
        else:
            yield "Mend the cause, and it goes on by itself: a retry only saves the wait."
        yield from _ways_out(case)
    elif saga.state is State.ACCRUING and _can_be_hurried(case):
        yield "To pay it sooner, use “pay now” on its merchant."


def _about_a_bar(case: Case, barred: Barred) -> Iterator[str]:
    saga = case.target.active
    if not isinstance(saga, Payout) and not case.is_in_treasury:
        yield "Only Circle can lift that."
        return
    yield "A retry cannot help until Circle lifts that, and then it goes on by itself."
    is_sellers = case.payee == "the seller"
    if barred.party is Party.TREASURY:
        yield "No refund can leave that treasury either."
        return
    if barred.party is Party.RECIPIENT and is_sellers and saga.state in VOIDABLE:
        yield "You can give the merchant another wallet, which voids this payout for a new one."
    yield from _ways_out(case)
    if barred.party is Party.UNKNOWN and is_sellers and saga.state in VOIDABLE:
        yield "If the account is the treasury, a refund fails too."


def _ways_out(case: Case) -> Iterator[str]:
    remedies, payout = remedies_of(case), case.payout
    unless = ", unless that lands" if case.signed else ""
    if Remedy.REFUND in remedies:
        yield f"You can refund the payer instead{unless}."
    elif has_refundable_members(case):
        which = "its payment" if payout and payout.members == 1 else "any of its payments"
        yield f"You can refund {which} instead{unless}."
    elif Remedy.CANCEL in remedies:
        yield f"You can cancel it instead{unless}."
    elif payout and payout.bridged and payout.state not in VOIDABLE:
        yield "What is burned can only go to the wallet that the burn named."
    elif case.payee == "the payer":
        yield "A refund can only go to the payer."
    if Remedy.REFUND_PART in remedies and Remedy.REFUND not in remedies:
        yield "The payer can still be refunded, out of the merchant's balance."


def _can_be_hurried(case: Case) -> bool:
    coming = case.next_payout
    if coming is None or coming.due or case.held:
        return False
    return coming.reason in (Reason.AGE, Reason.SMALL_CHARGES)


def _why_no_part(case: Case) -> str | None:
    if (settlement := case.settlement) is None:
        return "only a payment can be refunded"
    if why := refunds.why_refused(settlement):
        return why
    if case.awaits(SignalKind.REFUND):
        return "a refund of the whole payment is under way"
    return None if refundable(case) > 0 else "its refunds already add up to all of it"


def _why_not_unfunded(remedy: Remedy, case: Case) -> str | None:
    if case.refund and case.refund.cancelled_at:
        return "it is cancelled"
    return None if remedy is Remedy.CANCEL else "it is not funded yet, so it has no transfer"


def _why_no_cancel(case: Case) -> str | None:
    """The refusals that `rule` lacks, or words poorly for a reader."""
    match case.settlement, case.payout:
        case Settlement(pull_tx=str(), state=state), _ if state not in ABANDONED_PULL:
            return "its money has been pulled"
        case None, Payout(purpose=Purpose.REFUND, state=State.VOIDED):
            return "it is cancelled"
        case None, Payout(purpose=Purpose.REFUND, departure=None) if case.signed:
            return "its transfer is signed, and has landed or still can"
        case None, Payout(merchant_id=str(), purpose=None):
            return "a merchant's payout would only be made anew"
    return None


def _why_no_hold(case: Case) -> str | None:
    if case.held and case.held.subject == case.subject.id:
        return "it is held already"
    if case.settlement is None and case.subject.merchant_id:
        return "it is held through its payments or its merchant"
    return why_too_late_to_hold(case.target)
