"""Where the money is in each state, what it waits for, and what happens next."""

from collections import Counter
from datetime import datetime
from typing import Final, NamedTuple

from tollway.operations.amounts import usdc
from tollway.operations.explanations.case import Case
from tollway.operations.next_payouts import NextPayout
from tollway.operations.views import delivery_of
from tollway.saga.next_payout import Reason
from tollway.saga.records import CHANNEL_CLAIM, Payout, Phase, Purpose, Saga, Settlement
from tollway.saga.refunds import Refund
from tollway.saga.signals import SignalKind
from tollway.saga.table import ABANDONED_PULL, GOING_BACK, RESUMABLE, State
from tollway.store.case_facts import MAX_FOLLOWED, FormerMembers

S: Final = State
_KEEPS_TRYING: Final = "It counts as failed, but Tollway goes on trying."


class Progress(NamedTuple):
    where: str
    # It completes "It waits for …". None once nothing more will happen.
    waits_for: str | None = None
    next: str | None = None
    next_at: datetime | None = None


def progress_of(case: Case) -> Progress:
    match case.active, case.refund:
        case None, Refund() as refund:
            return _unfunded_refund(case, refund)
        case Payout(state=S.VOIDED) as payout, _ if case.settlement is None:
            return Progress(_voided(case, payout))
        case Payout(state=S.VOIDED), _:
            return Progress(
                _in_treasury(case),
                "its voided payout to let it go",
                "It then goes into a new payout.",
            )
        case Payout() as payout, _:
            return _with_retries(payout, _of_payout(case, payout))
        case Settlement() as settlement, _:
            return _with_retries(settlement, _of_settlement(case, settlement))
    raise ValueError("a case has a saga or a refund")


def _with_retries(saga: Saga, progress: Progress) -> Progress:
    next_try = saga.due_at if saga.phase is not Phase.ISSUED else None
    if saga.state in RESUMABLE:
        return progress._replace(next=_KEEPS_TRYING, next_at=next_try)
    if saga.phase is Phase.BACKING_OFF and saga.state not in ABANDONED_PULL:
        again = f"Attempt {saga.attempt} failed, and another follows."
        return progress._replace(next=again, next_at=next_try)
    return progress


def _of_settlement(case: Case, settlement: Settlement) -> Progress:
    match settlement.state:
        case S.NEW | S.PULLING:
            return _pulling(case, settlement)
        case S.CONFIRMING | S.CONFIRMING_DIRECT:
            return _confirming(case, settlement)
        case S.REPULLING:
            return Progress(
                "The money is back with the buyer: a reorganisation took its pull off the chain.",
                f"the pull to land again on {case.network}",
                "Tollway sends it again for as long as it can land, and then calls it reversed.",
            )
        case S.PULL_FAILED | S.PULL_CANCELLED | S.PULL_REVERSED:
            return _abandoned(settlement)
        case S.UNCLAIMED:
            return _unclaimed(case, settlement)
        case S.REFUNDING | S.REFUND_PENDING:
            return _leaving(case, "refund", "The payer then has the whole amount back.")
        case S.REFUNDED:
            return Progress(f"The payer has the whole amount back, on {case.network}.")
        case S.RECORDING | S.RECORD_PENDING:
            return _recording(_paid_directly(case, settlement))
        case S.SETTLED:
            return Progress(_paid_directly(case, settlement))
    return _accruing(case, settlement)


def _pulling(case: Case, settlement: Settlement) -> Progress:
    if settlement.is_refused:
        return Progress(
            "The money is with the buyer: its pull failed in a transaction that it shared.",
            "that transaction's block to be final",
            "Nothing more is signed for it, and it then shows as failed.",
        )
    to = "the seller's wallet" if settlement.direct else "the treasury"
    step = "its signed pull to land" if case.signed else "its pull to be signed and sent"
    return Progress(
        "The money is still with the buyer, as far as Tollway has seen.",
        f"{step} on {case.network}",
        f"The pull moves it to {to}, and the seller can then be told of success.",
    )


def _confirming(case: Case, settlement: Settlement) -> Progress:
    step = "claim" if settlement.protocol == CHANNEL_CLAIM else "pull"
    place = "the seller's wallet" if settlement.direct else "the treasury"
    if settlement.protocol == CHANNEL_CLAIM:
        where = f"The money is claimed on its channel, for {place} on {case.network}."
    else:
        where = f"The money is in {place} on {case.network}, in a block that is not final yet."
    if settlement.direct:
        then = "It is then booked, and needs no payout."
    elif case.awaits(SignalKind.REFUND):
        then = "It is then refunded."
    elif settlement.claim is None:
        then = "It can then be paid out, once its seller has been told of success."
    else:
        then = "It can then go into a payout."
    return Progress(where, f"its {step} to be proven final", then)


def _abandoned(settlement: Settlement) -> Progress:
    if settlement.state is S.PULL_REVERSED:
        return Progress(
            "The money is with the buyer: its pull left the chain, and can never land again."
        )
    ending = "failed" if settlement.state is S.PULL_FAILED else "was cancelled"
    where = f"The money is with the buyer: the pull {ending}."
    if settlement.due_at is None:
        return Progress(where)
    late = "it is booked as paid" if settlement.direct else "the money is refunded"
    watch = f"Tollway watches the authorization until it is void. If someone submits it, {late}."
    return Progress(where, next=watch)


def _unclaimed(case: Case, settlement: Settlement) -> Progress:
    if settlement.claim is not None:
        told = "the coordinator to note that its seller has been told of success"
        return Progress(_in_treasury(case), told, "It can then go into a payout.")
    ending = "paid out, as its merchant chose" if settlement.pay_unclaimed else "refunded"
    return Progress(
        f"{_in_treasury(case)} No seller has been told of its success.",
        "its seller to ask again",
        f"If none does in time, it is {ending}.",
        settlement.due_at,
    )


def _accruing(case: Case, settlement: Settlement) -> Progress:
    where, coming = _in_treasury(case), case.next_payout
    if case.awaits(SignalKind.REFUND):
        return Progress(where, "the coordinator to start its refund", "It goes into no payout.")
    if settlement.withheld >= settlement.amount - settlement.fee:
        return Progress(
            "The money has all gone to refunds or the merchant's reserve.",
            "its own refunds to end" if case.open_refunds else "the payout of 0 that closes it",
            "It then shows as settled, and nothing is sent to the seller.",
        )
    if case.related.awaits_reply:
        return Progress(
            where,
            "the gateway to say whether its seller was told of success",
            "If the gateway says nothing in `sagas.replyHoldSeconds`, it can be paid out.",
        )
    if coming and (progress := _until_payout(where, coming, settlement.decimals)):
        return progress
    return Progress(where, "a payout", "Tollway cannot tell when that is due.")


def _until_payout(where: str, coming: NextPayout, decimals: int) -> Progress | None:
    if coming.due:
        return Progress(where, "its payout, which is due", "The coordinator makes it next.")
    owed = f"{usdc(int(coming.accrued), decimals)} USDC"
    match coming.reason:
        case Reason.REFUNDS:
            waits = "the merchant's refunds on this network to be funded"
            return Progress(where, waits, "They come first, and what is left is paid out.")
        case Reason.RESERVE:
            waits = "the merchant's reserve on this network to be filled"
            return Progress(where, waits, "That comes first, and what is left is paid out.")
        case Reason.BELOW_FEE:
            waits = f"more sales: the merchant's {owed} here would not cover a payout's fee"
            return Progress(where, waits, "Failing that, you pay the fee.", coming.due_at)
        case Reason.SMALL_CHARGES:
            waits = f"more sales: a payout's fee would take most of the merchant's {owed} here"
            return Progress(where, waits, "Failing that, it is paid less the fee.", coming.due_at)
        case Reason.PAY_NOW:
            waits = "other payments to be final, so that one payout takes them all"
            return Progress(where, waits, "It is paid out without them otherwise.", coming.due_at)
        case Reason.AGE:
            waits = f"its batch, which has {owed}"
            if coming.due_at_amount:
                waits += f" and is due at {usdc(int(coming.due_at_amount), decimals)}"
            return Progress(
                where, waits, "The batch is paid at its age limit, if not before.", coming.due_at
            )
    return None


def _of_payout(case: Case, payout: Payout) -> Progress:
    payee, there = case.payee, case.name_of(payout.seller_network)
    delivered = delivery_of(payout)[0]
    in_a_block = f"The money has reached {payee} on {there}, in a block that is not final yet."
    burned = f"The money is burned on {case.network}, and not yet minted on {there}."
    if not payout.amount:
        where = "The money has all gone to refunds, the merchant's reserve or fees: none is sent."
        return Progress(where) if payout.state is S.SETTLED else _recording(where)
    match payout.state:
        case S.SETTLED:
            return Progress(f"The money has reached {payee} on {there}, and that is final.")
        case S.RECORDING | S.RECORD_PENDING:
            return _recording(f"The money has reached {payee} on {there}, and that is final.")
        case S.ATTESTING | S.ATTESTATION_TIMEOUT:
            then = f"With that it is minted to {payee}."
            return Progress(in_a_block if delivered else burned, "Circle's attestation", then)
        case S.MINTING_EARLY:
            early = f"The money is burned on {case.network}, and attested before that is final."
            then = "Its mint goes ahead meanwhile. If the burn leaves the chain, it is sent again."
            return Progress(in_a_block if delivered else early, "its burn to be final", then)
        case _ if delivered:
            step = "mint" if payout.bridged else "transfer"
            return Progress(in_a_block, f"its {step} to be final", "It is then booked as paid.")
        case S.MINTING | S.MINT_PENDING if case.signed:
            return Progress(
                f"The money is burned on {case.network}, and its mint on {there} is signed.",
                "that mint to land and be final",
                "It is then booked as paid.",
            )
        case S.MINTING | S.MINT_PENDING:
            return Progress(burned, f"its mint on {there}", f"The mint pays {payee}.")
    if payout.bridged:
        then = f"Circle then attests the burn, and it is minted to {payee} on {there}."
        return _leaving(case, "burn", then)
    return _leaving(case, "transfer", f"It is then with {payee}.")


def _leaving(case: Case, step: str, then: str) -> Progress:
    if case.signed:
        where = f"The money is leaving the treasury on {case.network}: its {step} is signed."
        return Progress(where, f"that {step} to land and be final", then)
    if case.awaits(SignalKind.REFUND) and case.payout:
        then = "Nothing is signed for that payout, and this payment is then refunded."
        return Progress(_in_treasury(case), "the coordinator to void its payout", then)
    if case.is_to_be_voided:
        return Progress(_in_treasury(case), "the coordinator to void it", "Nothing is signed.")
    return Progress(_in_treasury(case), f"its {step} to be signed and sent", then)


def _recording(where: str) -> Progress:
    return Progress(where, "the recorder to write it into the ledger", "No more money moves.")


def _paid_directly(case: Case, settlement: Settlement) -> str:
    if settlement.protocol == CHANNEL_CLAIM:
        return f"The money is the seller's: its channel on {case.network} pays the seller directly."
    return f"The money went straight to the seller's wallet on {case.network}, and that is final."


def _in_treasury(case: Case) -> str:
    if case.is_unswept:
        owner = "The money" if case.settlement else "Some of the money"
        return f"{owner} is in the channel contract on {case.network}, claimed for the treasury."
    if case.settlement and case.settlement.withheld:
        return f"The money is in the treasury on {case.network}, less refunds and reserve."
    return f"The money is in the treasury on {case.network}."


def _unfunded_refund(case: Case, refund: Refund) -> Progress:
    if refund.cancelled_at:
        why = f": {refund.cancel_reason}" if refund.cancel_reason else ""
        return Progress(f"The refund was cancelled, and nothing was sent{why}.")
    where, then = "Nothing has been sent yet.", "It is then funded, and sent to the payer."
    if case.payment and case.payment.pulled_at is None:
        return Progress(where, "its payment's pull to be final", then)
    if refund.short_at:
        stops = "Until then, or until it is cancelled, the merchant gets no payout from there."
        waits = f"the merchant to be owed enough on {case.network}, by new sales or a top-up"
        return Progress(where, waits, f"{then} {stops}")
    waits = "the coordinator to fund it from what the merchant is owed"
    return Progress(where, waits, "It is then sent to the payer.")


def _voided(case: Case, payout: Payout) -> str:
    if payout.purpose is Purpose.REFUND:
        return "The refund was cancelled, and nothing was sent. Its money is the merchant's again."
    if payout.merchant_id is None:
        return "It was cancelled, and nothing was sent."
    why = [e.detail for e in case.journal if e.state is S.VOIDED and e.event == "void" and e.detail]
    voided = f"It was voided{f' because {why[0]}' if why else ''}, and sent nothing."
    if not case.former_members:
        return voided
    counts = Counter[str]()
    for group in case.former_members:
        counts[_way(group)] += group.count
    if payout.members == 1:
        return f"{voided} Its payment is {next(iter(counts))}."
    whose = f"the first {MAX_FOLLOWED:,} of its" if payout.members > MAX_FOLLOWED else "its"
    ways = ", ".join(f"{n:,} {'is' if n == 1 else 'are'} {way}" for way, n in counts.items())
    return f"{voided} Of {whose} {payout.members:,} payments, {ways}."


def _way(group: FormerMembers) -> str:
    if group.payout_id:
        return "in a later payout"
    if group.state in GOING_BACK:
        return "refunded" if group.state is S.REFUNDED else "being refunded"
    return "reversed" if group.state in ABANDONED_PULL else "in no payout yet"
