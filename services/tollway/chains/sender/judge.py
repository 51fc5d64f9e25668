"""Derives an effect's status from the statuses of its transactions. Pure."""

from collections.abc import Mapping
from typing import Final

from msgspec import Struct

from tollway.chains.ports import Attempt, Depth, Mined, TransactionStatus, Unseen, Void
from tollway.chains.sender.attempts import Effect, End, Ending
from tollway.messages.calls import Proof
from tollway.messages.outcomes import Landed

EVENT_TAKEN: Final = "its event already proves another effect"


class Confirming(Struct, frozen=True):
    """The effect is in a block that is not final yet."""

    proof: Proof
    depth: Depth
    final_in_seconds: float
    height: int = 0
    block_hash: str = ""


class InFlight(Struct, frozen=True):
    """An attempt may still land, so no fresh one may be signed."""

    newest: Attempt
    # Set when its slot was filled without the effect, which is not yet final.
    trouble: str | None = None
    # Set when its time is up and no node shows how it ended.
    doubt: str = ""


class AttemptFailed(Struct, frozen=True):
    """The last live attempt has just been proven dead."""

    reason: str


class NoLiveAttempt(Struct, frozen=True):
    """No attempt can land."""


EffectStatus = Landed | Confirming | InFlight | AttemptFailed | NoLiveAttempt


class Judgement(Struct, frozen=True):
    standing: EffectStatus
    # The attempts that have now ended for good.
    endings: list[Ending]
    # The attempt to send again. Its slot must be used up even if someone else made the call.
    unsent: Attempt | None
    # By hash: why an attempt that is still live cannot be judged.
    doubts: Mapping[str, str] = {}


def status_of(mined: Mined, proof: Proof) -> Landed | Confirming:
    if mined.depth is Depth.FINAL:
        return Landed(proof)
    return Confirming(proof, mined.depth, mined.final_in_seconds, mined.height, mined.block_hash)


def judge(effect: Effect, statuses: Mapping[str, TransactionStatus]) -> Judgement:
    live = [(a, statuses.get(a.signed.tx_hash, Unseen())) for a in effect.live]
    endings = {e.tx_hash: e for attempt, seen in live if (e := _ending(attempt, seen))}

    # Only one transaction of a slot can land, so a final one ends the others.
    ends = {**effect.ends, **{tx_hash: ending.end for tx_hash, ending in endings.items()}}
    used = {_slot(a) for a in effect.attempts if ends.get(a.signed.tx_hash, End.VOID) != End.VOID}
    for attempt, _ in live:
        tx_hash = attempt.signed.tx_hash
        if tx_hash not in endings and _slot(attempt) in used:
            endings[tx_hash] = Ending(tx_hash, End.VOID, "another transaction took its slot")

    still_live = [(a, seen) for a, seen in live if a.signed.tx_hash not in endings]
    ended = list(endings.values())
    troubles = [_trouble(a, seen) for a, seen in still_live if isinstance(seen, Mined)]
    proven = [status_of(f, f.proof) for _, f in live if isinstance(f, Mined) and f.proof]
    doubts = {a.signed.tx_hash: f.doubt for a, f in still_live if isinstance(f, Unseen) and f.doubt}

    status: EffectStatus
    if effect.proof is not None:
        status = Landed(effect.proof)
    elif proven:
        status = proven[0]
    elif still_live:
        doubt = next((f"{tx_hash} is in doubt: {why}" for tx_hash, why in doubts.items()), "")
        status = InFlight(still_live[-1][0], troubles[0] if troubles else None, doubt)
    elif End.LANDED in ends.values():
        # It has moved money though it got no proof, so it is never signed again.
        status = AttemptFailed(EVENT_TAKEN)
    else:
        status = AttemptFailed(ended[0].detail) if ended else NoLiveAttempt()
    unsent = still_live[-1][0] if still_live and not troubles else None
    return Judgement(status, ended, unsent, doubts)


def _ending(attempt: Attempt, seen: TransactionStatus) -> Ending | None:
    tx_hash = attempt.signed.tx_hash
    match seen:
        case Void(reason):
            return Ending(tx_hash, End.VOID, reason)
        case Mined(depth=Depth.FINAL) if seen.proof is not None:
            return Ending(tx_hash, End.LANDED, cost=seen.cost, opened_for=seen.opened_for)
        # A success that shows no event stays open: signing again could pay twice.
        case Mined(depth=Depth.FINAL) if seen.failure is not None or attempt.signed.filler:
            return Ending(tx_hash, End.MISSED, _trouble(attempt, seen), seen.cost)
    return None


def _trouble(attempt: Attempt, mined: Mined) -> str:
    if attempt.signed.filler:
        return "its slot was filled with an empty transaction"
    return mined.failure or f"{attempt.signed.tx_hash} succeeded without the expected event"


def _slot(attempt: Attempt) -> tuple[str, int] | str:
    signed = attempt.signed
    return signed.tx_hash if signed.slot is None else (signed.signer, signed.slot)
