"""The whole explanation of a case: its progress, what stops that, and what can be done."""

from collections.abc import Iterator
from datetime import datetime
from typing import Final

from tollway.operations.explanations.barred import barred_in
from tollway.operations.explanations.case import Case
from tollway.operations.explanations.progress import Progress, progress_of
from tollway.operations.explanations.remedies import Remedy, advice_on, remedies_of
from tollway.operations.filters import TOP_UP
from tollway.operations.json_body import Json
from tollway.saga.records import ASSIGNED_DEPOSIT, CHANNEL_CLAIM, Payout, Purpose, Settlement
from tollway.saga.signals import SignalKind
from tollway.saga.table import State, Trigger
from tollway.store.controls import Bar
from tollway.store.holds import Kind

PAUSE_MEANS: Final = (
    "A pause only refuses new payments. What was accepted is still pulled, paid out and refunded:"
    " to stop money, place a hold."
)
# After these a saga still waits for the same thing.
_SAME_WAIT: Final = {Trigger.EXHAUSTED, Trigger.RETRY}
_NEW_WAIT: Final = frozenset(map(str, {*Trigger} - _SAME_WAIT))


class Explanation(Json, kw_only=True):
    """For people to read. Its wording may change in any release."""

    # Where the money is.
    where: str
    # Left out once nothing more will happen.
    waits_for: str | None = None
    # When it came to its present step.
    since: datetime | None = None
    # Whose account has made its step fail, where Circle has barred one.
    cause: str | None = None
    next: str | None = None
    next_at: datetime | None = None
    advice: str
    # What the operator may ask for now.
    remedies: list[Remedy]
    notes: list[str]
    # Of its merchant and its networks.
    pauses: list[Bar]
    # For a voided payout: the payouts that its payments are in now.
    successors: list[str]


def explain(case: Case) -> Explanation:
    barred, progress = barred_in(case), progress_of(case)
    stops = list(_stops(case, progress))
    progress = stops[0] if stops else progress
    others = [f"It also waits for {stop.waits_for}." for stop in stops[1:]]
    return Explanation(
        where=progress.where,
        waits_for=progress.waits_for and f"It waits for {progress.waits_for}.",
        since=_since(case) if progress.waits_for else None,
        cause=barred.sentence if barred else None,
        next=progress.next,
        next_at=progress.next_at,
        advice=advice_on(case, barred),
        remedies=remedies_of(case),
        notes=[*others, *_about_requests(case), *_about_its_kind(case), *_about_controls(case)],
        pauses=list(case.pauses),
        successors=list(
            dict.fromkeys(group.payout_id for group in case.former_members if group.payout_id)
        ),
    )


def _stops(case: Case, progress: Progress) -> Iterator[Progress]:
    """Yields what keeps the treasury from sending money that is otherwise free to go."""
    where = progress.where
    if case.held and case.is_stopped_by_hold:
        if case.held.kind is Kind.SETTLEMENT and case.payout and case.payout.members > 1:
            then = "Its batch is voided, and the payments that are not held are paid in a new one."
        else:
            then = "Until then nothing is signed for it, and it stays owed."
        is_denied = case.held.kind is Kind.ADDRESS
        end = "an address to leave the deny list" if is_denied else "a hold to be released"
        yield Progress(where, end, then)
    if case.signed or case.is_at_rest or not case.is_in_treasury:
        return
    if case.treasury != "open":
        yield Progress(where, _treasury_wait(case), "Until then the treasury signs nothing.")
    if case.is_unswept:
        sweep = "its channel's money to be swept into the treasury"
        yield Progress(where, sweep, "Tollway sends that sweep, and goes on once it is final.")


def _treasury_wait(case: Case) -> str:
    if case.treasury == "halted":
        return f"the halt of the treasury on {case.network} to be lifted"
    return "the treasury's history to be checked, since the database has restarted"


def _since(case: Case) -> datetime:
    """A retry begins no new step."""
    if (saga := case.active) is None:
        return case.subject.created_at
    own = (entry for entry in case.journal if entry.saga_id == saga.id and entry.state)
    times = [entry.at for entry in own if entry.event in _NEW_WAIT]
    last_final = saga.pulled_at if isinstance(saga, Settlement) else saga.departed_at
    return max([*times, last_final or saga.created_at])


def _about_requests(case: Case) -> Iterator[str]:
    saga = case.active
    if saga and saga.is_retrying:
        yield "It was retried after it had failed, and counts as stuck until this step is done."
    if case.awaits(SignalKind.REFUND) and case.is_payout_signed:
        yield "A refund is asked for. It is made only if the signed payout can never land."
    elif case.awaits(SignalKind.REFUND) and case.settlement and not case.settlement.pulled_at:
        yield "A refund is asked for, and waits for the pull to be final."
    elif case.signed and case.is_to_be_voided:
        yield "It is to be voided, but only if what is signed can never land."
    if case.reply_in_doubt and not case.related.awaits_reply:
        yield "Its seller may never have heard of its success, and so not have served the buyer."


def _about_its_kind(case: Case) -> Iterator[str]:
    settlement, payout = case.settlement, case.live_payout
    if payout and payout.advanced:
        yield _about_an_advance(case, payout)
    if settlement is None:
        if case.payout and (purpose := _purpose_of(case.payout)):
            yield purpose
        return
    if settlement.protocol == TOP_UP:
        yield "It is a top-up: it funds the merchant's refunds and reserve before any payout."
    elif settlement.protocol == ASSIGNED_DEPOSIT:
        yield "It is a deposit that an operator assigned to the merchant, and has no buyer."
    elif settlement.protocol == CHANNEL_CLAIM:
        yield "It is one claim on a channel, for all that was sold there since the claim before."
    if sharing := case.related.sharing:
        others = "one other payment" if sharing == 1 else f"{sharing:,} other payments"
        yield f"It shares the transaction that brought it with {others}."
    if payout and payout.members > 1:
        yield f"Its payout is a batch of {payout.members:,} payments."


def _about_an_advance(case: Case, payout: Payout) -> str:
    settlement = case.settlement
    if payout.lost_at:
        return "Its payout was advanced and its pull was reversed, so you have borne the loss."
    if settlement is None:
        return "It was made before its payment's pull was final, at your risk."
    if settlement.pulled_at:
        return "Its payout was advanced. The pull has since become final, so nothing is at risk."
    if settlement.state is State.CONFIRMING:
        return "Its payout is an advance of your own money, at risk until the pull is final."
    if payout.departure:
        return "Its payout was advanced and has left: without the pull, that is your loss."
    return "Its payout was advanced. If that lands and the pull does not, it is your loss."


def _purpose_of(payout: Payout) -> str | None:
    if payout.purpose is Purpose.MOVE:
        return "It is a move from a replaced treasury to its successor."
    if payout.purpose is Purpose.RETURN:
        return "It is the return of a deposit that matched no payment."
    if payout.merchant_id is None:
        return "It is a withdrawal of your fees."
    if payout.purpose is None and not payout.members:
        return "It pays out a surplus of the merchant's reserve."
    return None


def _about_controls(case: Case) -> Iterator[str]:
    if case.held and case.signed and case.is_in_treasury:
        yield "A hold came too late for what is signed. If that never lands, no other is signed."
    elif case.held and not case.is_in_treasury:
        yield "A hold stops no pull, but keeps in the treasury whatever reaches it."
    if case.is_at_rest and case.treasury != "open":
        yield f"Before any of it is sent, it also waits for {_treasury_wait(case)}."
    if case.merchant and case.merchant.suspended:
        yield "Its merchant is suspended: new payments are refused, and accepted ones still paid."
