"""A case's journal in plain words, without the entries that tell a reader nothing."""

from datetime import datetime
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tollway.messages.steps import Step
from tollway.operations.explanations.case import Case
from tollway.saga.records import CHANNEL_CLAIM, Entry, is_refund_id
from tollway.saga.signals import OWN_SENDERS
from tollway.saga.table import ABANDONED_PULL, State

_DONE: Final = {
    Step.PULL: "The pull became final",
    Step.TRANSFER: "The transfer became final",
    Step.BURN: "The burn became final",
    Step.ATTESTATION: "Circle attested the burn",
    Step.MINT: "The mint became final",
    Step.REFUND: "The refund became final",
    Step.RECORD: "Written into the ledger",
}
# `{step}` is the entry's. An event that is not here is shown by its name.
_WORDS: Final = {
    "included": "The pull reached a block",
    "reorganised": "A reorganisation took the pull off the chain",
    "done_unclaimed": "The pull became final, before a seller was told",
    "done_advanced": "The pull became final, which repaid the advance",
    "attempt_failed": "The {step} failed",
    "waiting": "The {step} had to wait",
    "exhausted": "The {step} was marked as stuck",
    "authorization_void": "The buyer's authorization can no longer be used",
    "attested_early": "Circle attested the burn before it was final",
    "attestation_outdated": "The attestation was outdated, and Circle was asked again",
    "claimed": "It became free to be paid out",
    "claim_returned": "The seller was not told of success after all",
    "claim_kept": "The seller may not have been told of success",
    "recovered": "Its payout was found on chain, after a restore",
    "part_recovered": "A refund of a part was found on chain, after a restore",
    "accounted": "A transaction was accounted for",
    "declared_void": "A transaction was declared void",
    "retry": "The {step} was retried",
    "hurried": "The {step} was tried early",
    "refund_requested": "A refund of the whole payment was asked for",
    "refund": "The refund of the whole payment began",
    "refund_refused": "The refund could not be made",
    "retry_refused": "The retry came too late",
    "cancel_requested": "A cancel was asked for",
    "cancel": "It was cancelled",
    "cancelled": "It was cancelled",
    "cancel_refused": "The cancel came too late",
    "void": "The payout was voided",
    "void_refused": "The payout could not be voided",
    "in_a_block": "The {step} reached a block",
    "delivered": "The {step} reached a block, and the seller has the money",
    "left_its_block": "A reorganisation took the {step} off the chain",
    "advance_lost": "The advance was booked as your loss",
    "held": "A hold was placed",
    "stopped_by_hold": "A hold stopped it",
    "released": "A hold was released",
    "resumed": "It went on after the hold",
    "refund_made": "The refund was asked for",
    "withdrawal": "The withdrawal was asked for",
    "deposit_assigned": "The deposit was assigned to the merchant",
    "deposit_returned": "The deposit's return was asked for",
}
# A command that was repeated, and requests whose outcome follows at once.
_NOISE: Final = frozenset({"overdue", "retry_requested", "void_requested"})
# Their details give counts, atomic units and ids, which the page shows better.
_WITHOUT_DETAIL: Final = frozenset({"start", "refund_made", "withdrawal"})
_BAD: Final = frozenset({"attempt_failed", "exhausted", "advance_lost", "reorganised"})


class TimelineItem(Struct, frozen=True, kw_only=True):
    at: datetime
    text: str
    detail: str = ""
    sender: str | None = None
    # The payout or refund that it is about, if that is not the case's subject.
    about: str | None = None
    # good, bad or plain.
    tone: str = "plain"
    # How often it happened, and when last if more than once.
    times: int = 1
    last_at: datetime | None = None


def timeline_of(case: Case) -> list[TimelineItem]:
    moments: list[TimelineItem] = []
    if settlement := case.settlement:
        moments.append(TimelineItem(at=settlement.created_at, text="The payment was accepted"))
    for entry in case.journal:
        if (moment := _moment(entry, case)) is None:
            continue
        last = moments[-1] if moments else None
        if last and entry.event == "exhausted" and last.detail == moment.detail:
            moment = replace(moment, detail="")
        if last and replace(last, at=moment.at, times=1, last_at=None) == moment:
            moments[-1] = replace(last, times=last.times + 1, last_at=moment.at)
        else:
            moments.append(moment)
    return moments


def _moment(entry: Entry, case: Case) -> TimelineItem | None:
    if entry.event in _NOISE or (text := _text(entry, case)) is None:
        return None
    is_done = entry.event.startswith("done")
    return TimelineItem(
        at=entry.at,
        text=text,
        detail="" if entry.event in _WITHOUT_DETAIL else entry.detail,
        sender=None if entry.sender in OWN_SENDERS else entry.sender,
        about=None if entry.saga_id == case.subject.id else entry.saga_id,
        tone="bad" if entry.event in _BAD else "good" if is_done else "plain",
    )


def _text(entry: Entry, case: Case) -> str | None:
    is_of_refund = is_refund_id(entry.saga_id)
    step = Step.REFUND if is_of_refund and entry.step is not Step.RECORD else entry.step
    is_claim = case.settlement is not None and case.settlement.protocol == CHANNEL_CLAIM
    match entry.event:
        case "start" if is_of_refund:
            return "The refund was funded"
        case "start":
            return None if entry.state is State.PULLING else "The payout was made"
        case "included" if is_claim:
            return "The claim reached a block"
        case "done" if is_claim and step is Step.PULL:
            return "The claim was proven final"
        case "done" if is_of_refund and step is Step.RECORD:
            return "The refund was written into the ledger"
        case "done" if step:
            return _DONE[step]
        case "done_unclaimed" if entry.state is State.REFUNDING:
            return "The pull landed after it was given up, so its refund began"
        case "exhausted" if entry.state in ABANDONED_PULL:
            return "The pull was given up"
        case "void" | "cancelled" if is_of_refund:
            return "The refund was cancelled"
        case "waiting" if is_of_refund:
            return "The refund had to wait"
    if words := _WORDS.get(entry.event):
        return words.format(step=step or "step")
    return entry.event.replace("_", " ").capitalize()
