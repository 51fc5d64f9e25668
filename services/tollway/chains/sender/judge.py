"""Derives an effect's status from the statuses of its transactions. Pure."""

from collections.abc import Mapping, Sequence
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


class PassedOver(Struct, frozen=True):
    """Its shared transaction is over without it, perhaps not for good, and no other is under way.

    It is signed again at once and alone, since its authorization would not outlast finality. That
    is safe though a reorganisation may yet land the first: the chain spends an authorization once.
    """

    reason: str
    # Its block is as deep as that of a success must be before a seller hears of it.
    is_answerable: bool


EffectStatus = Landed | Confirming | InFlight | AttemptFailed | NoLiveAttempt | PassedOver


class Judgement(Struct, frozen=True):
    standing: EffectStatus
    # The attempts that have now ended for good.
    endings: list[Ending]
    # The attempt to send again. Its slot must be used up even if someone else made the call.
    unsent: Attempt | None
    # By hash: why an attempt that is still live cannot be judged.
    doubts: Mapping[str, str] = {}
    # Likewise to be sent again. After a reorganisation it may be open beside a lone attempt.
    unsent_shared: Attempt | None = None


def status_of(mined: Mined, proof: Proof) -> Landed | Confirming:
    if mined.depth is Depth.FINAL:
        return Landed(proof)
    return Confirming(proof, mined.depth, mined.final_in_seconds, mined.height, mined.block_hash)


def judge(effect: Effect, statuses: Mapping[str, TransactionStatus]) -> Judgement:
    live = [(a, statuses.get(a.id, Unseen())) for a in effect.live]
    match live:
        # The usual case, which comes up at every block.
        case [(_, Mined(proof=Proof() as proof) as mined)] if mined.depth < Depth.FINAL:
            if effect.proof is None and not effect.ends:
                return Judgement(status_of(mined, proof), [], None)
    endings = {e.tx_hash: e for attempt, seen in live if (e := _ending(attempt, seen))}

    # Only one transaction of a slot can land, so a final one ends the others.
    ends = {**effect.ends, **{tx_hash: ending.end for tx_hash, ending in endings.items()}}
    used = {_slot(a) for a in effect.attempts if ends.get(a.signed.tx_hash, End.VOID) != End.VOID}
    for attempt, _ in live:
        tx_hash = attempt.signed.tx_hash
        if tx_hash not in endings and _slot(attempt) in used:
            why = "another transaction took its slot"
            endings[tx_hash] = Ending(tx_hash, End.VOID, why, place=attempt.place)

    still_live = [(a, seen) for a, seen in live if a.signed.tx_hash not in endings]
    ended = list(endings.values())
    alone, trouble = _newest([(a, seen) for a, seen in still_live if not a.is_shared])
    shared, shared_trouble = _newest([(a, seen) for a, seen in still_live if a.is_shared])
    unsent_shared = None if shared_trouble else shared
    failures = [
        endings[a.signed.tx_hash]
        for a, _ in live
        if a.signed.tx_hash in endings and not a.is_shared
    ]
    proven = [status_of(f, f.proof) for _, f in live if isinstance(f, Mined) and f.proof]
    doubts = {a.signed.tx_hash: f.doubt for a, f in still_live if isinstance(f, Unseen) and f.doubt}

    status: EffectStatus
    if effect.proof is not None:
        status = Landed(effect.proof)
    elif proven:
        status = proven[0]
    elif newest := alone or unsent_shared:
        doubt = next((f"{tx_hash} is in doubt: {why}" for tx_hash, why in doubts.items()), "")
        status = InFlight(newest, trouble, doubt)
    elif End.LANDED in ends.values():
        # It has moved money though it got no proof, so it is never signed again.
        status = AttemptFailed(EVENT_TAKEN)
    elif failures:
        status = AttemptFailed(failures[0].detail)
    elif live:
        is_shallow = any(isinstance(f, Mined) and f.depth < Depth.ANSWER for _, f in live)
        status = PassedOver(shared_trouble or ended[0].detail, is_answerable=not is_shallow)
    else:
        status = NoLiveAttempt()
    return Judgement(status, ended, None if trouble else alone, doubts, unsent_shared)


def _newest(live: Sequence[tuple[Attempt, TransactionStatus]]) -> tuple[Attempt | None, str | None]:
    """The last of the attempts and, if one of them is in a block, what to say if it did nothing."""
    troubles = (_trouble(attempt, seen) for attempt, seen in live if isinstance(seen, Mined))
    return live[-1][0] if live else None, next(troubles, None)


def _ending(attempt: Attempt, seen: TransactionStatus) -> Ending | None:
    tx_hash, place = attempt.signed.tx_hash, attempt.place
    match seen:
        case Void(reason):
            return Ending(tx_hash, End.VOID, reason, place=place)
        case Mined(depth=Depth.FINAL) if seen.proof is not None:
            return Ending(tx_hash, End.LANDED, "", seen.cost, seen.opened_for, place)
        # A success that shows no event stays open: signing again could pay twice.
        case Mined(depth=Depth.FINAL) if seen.failure is not None or attempt.signed.filler:
            return Ending(tx_hash, End.MISSED, _trouble(attempt, seen), seen.cost, place=place)
    return None


def _trouble(attempt: Attempt, mined: Mined) -> str:
    if attempt.signed.filler:
        return "its slot was filled with an empty transaction"
    return mined.failure or f"{attempt.signed.tx_hash} succeeded without the expected event"


def _slot(attempt: Attempt) -> tuple[str, int] | str:
    signed = attempt.signed
    return signed.tx_hash if signed.slot is None else (signed.signer, signed.slot)
