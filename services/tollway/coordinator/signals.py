"""Applies signals between attempts, under the row locks that a sender also needs."""

from datetime import timedelta
from typing import Final

from msgspec.structs import replace

from tollway.coordinator.committer import Committer, UnitOfWork
from tollway.loops import Outage, log_failure
from tollway.saga.signals import (
    CHANGED_TERMS,
    HELD_MEMBER,
    RETURNED_CLAIM,
    REVERSED_PULL,
    SHORT_REFUND,
    Hold,
    Refuse,
    Signal,
    SignalKind,
    Target,
    rule,
)
from tollway.saga.table import CUSTODY, State, Trigger

MAX_BATCH: Final = 100
RECONSIDER_AFTER: Final = timedelta(seconds=1)
_WHY_VOID: Final = {
    SignalKind.VOID: "the merchant's wallet changed",
    SignalKind.CANCEL: "it was cancelled",
}
_WHY_BY_SENDER: Final = {
    RETURNED_CLAIM: "a member's seller was never told of success",
    CHANGED_TERMS: "CCTP has lowered its burn limit or raised its minimum fee",
    HELD_MEMBER: "a member is held",
    SHORT_REFUND: "a refund needs its money",
    REVERSED_PULL: "the pull of its payment was reversed",
}


async def apply_due_signals(committer: Committer) -> bool:
    now = committer.clock()
    signals = await committer.store.take_signals(now, now + RECONSIDER_AFTER, MAX_BATCH)
    for signal in signals:
        try:
            async with committer.unit_of_work() as work:
                await _consider(work, signal)
        except Outage:
            raise
        except Exception as error:
            log_failure(f"the {signal.kind} of {signal.saga_id}", error)
    return len(signals) == MAX_BATCH


async def _consider(work: UnitOfWork, signal: Signal) -> None:
    transaction = work.transaction
    target = await transaction.lock_target(signal.saga_id)
    ruling = rule(signal.kind, target)
    if isinstance(ruling, Hold) or not await transaction.remove_signal(signal):
        return
    if isinstance(ruling, Refuse) and signal.kind is SignalKind.VOID and target.is_unfunded:
        work.decide(target.active).book_loss()
    elif isinstance(ruling, Refuse):
        refused = work.decide(target.settlement or target.active)
        refused.journal(f"{signal.kind}_refused", ruling.reason, sender=signal.sender)
    elif signal.kind is SignalKind.RETRY:
        work.decide(target.active, signed=target.signed).retry(signal.sender)
    elif target.payout is not None:
        await _void(work, signal, target)
    else:
        work.decide(target.active).fire(Trigger(signal.kind), sender=signal.sender)
    await transaction.update(work.decisions)


async def _void(work: UnitOfWork, signal: Signal, target: Target) -> None:
    """Voids the target's payout. Its members go back to their pool, unless to be refunded."""
    refunded = target.settlement if signal.kind is SignalKind.REFUND else None
    why = f"{refunded.id} is refunded" if refunded else _WHY_VOID[signal.kind]
    why = _WHY_BY_SENDER.get(signal.sender, why)
    work.decide(target.active).fire(Trigger.VOID, why, sender=signal.sender)
    await work.transaction.release_members(target.active.id)
    if refunded:
        state = CUSTODY[State.IN_PAYOUT][Trigger.RELEASED]
        released = replace(refunded, state=state, payout_id=None)
        work.decide(released).fire(Trigger.REFUND, sender=signal.sender)
