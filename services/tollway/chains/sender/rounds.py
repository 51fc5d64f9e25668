"""A round reads many effects' attempts, asks the chain, and does what each effect needs next.

A round keeps nothing in memory that matters, so any worker can run the next one.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from tollway.chains.ports import (
    Chain,
    Mined,
    NeedsUpkeep,
    PullSharer,
    Refusal,
    SignerUnavailable,
    StaleAttestation,
    Unavailable,
    Void,
)
from tollway.chains.sender.attempts import AttemptStore, Effect, EffectRequest
from tollway.chains.sender.breaker import SharingBreaker
from tollway.chains.sender.judge import (
    EVENT_TAKEN,
    AttemptFailed,
    Confirming,
    InFlight,
    NoLiveAttempt,
    PassedOver,
    judge,
    status_of,
)
from tollway.chains.sender.remote import RemoteSubmitter
from tollway.chains.sender.submitter import Drafted, Submitter, Unsigned
from tollway.clock import Clock
from tollway.loops import log_failure
from tollway.messages.calls import Call, Pull
from tollway.messages.outcomes import Failed, Landed, Outdated, Voided
from tollway.saga.records import FAILS_ALONE

MAX_CONCURRENT_QUESTIONS: Final = 32


class Pending(Struct, frozen=True):
    """The effect is not in a block yet."""

    reason: str
    # Its transaction is in a block without it. Only a reorganisation can still make that one work.
    has_missed: bool = False


class Unknown(Struct, frozen=True):
    """The chain or the database could not be asked."""

    reason: str


class Unused(Struct, frozen=True):
    """The request may not sign, and no one else has made the call so far."""

    age_seconds: float


RoundResult = (
    Landed | Confirming | Pending | Unsigned | Unknown | Unused | Failed | Voided | Outdated
)
_Decision = RoundResult | InFlight | Drafted | NeedsUpkeep
_Open = InFlight | AttemptFailed | NoLiveAttempt | PassedOver


class Rounds:
    def __init__(
        self,
        network: str,
        chain: Chain[Any],
        store: AttemptStore,
        clock: Clock,
        resend_seconds: float,
        *,
        signs_remotely: bool = False,
        tag: str = "",
    ) -> None:
        self._network = network
        self._tag = tag
        self._chain = chain
        self._sharer = chain if isinstance(chain, PullSharer) else None
        self._breaker = SharingBreaker(network, clock)
        self._store = store
        self._clock = clock
        submitter = RemoteSubmitter if signs_remotely else Submitter
        self._submitter = submitter(chain, store, clock, resend_seconds)
        self._questions = asyncio.Semaphore(MAX_CONCURRENT_QUESTIONS)

    async def run(self, requests: Sequence[EffectRequest]) -> Mapping[str, RoundResult]:
        """Runs one round, and returns each request's result by key. It does not raise."""
        try:
            return await self._run({request.key: request for request in requests})
        except Exception as error:
            log_failure(f"a round on {self._network}", error)
            return {request.key: Unknown(str(error)) for request in requests}

    def close(self) -> None:
        self._submitter.close()

    async def _run(self, requests: Mapping[str, EffectRequest]) -> Mapping[str, RoundResult]:
        effects = await self._store.effects(list(requests))
        live = [attempt for effect in effects.values() for attempt in effect.live]
        statuses = await self._chain.observe(live) if live else {}
        judged = {key: judge(effects[key], statuses) for key in requests}

        decisions: dict[str, _Decision] = {}
        questions = {}
        for key, request in requests.items():
            status = judged[key].standing
            if isinstance(status, Landed | Confirming):
                decisions[key] = status
            else:
                questions[key] = self._decide(request, effects[key], status)
        decisions.update(zip(questions, await asyncio.gather(*questions.values()), strict=True))

        endings = [ending for judgement in judged.values() for ending in judgement.endings]
        proofs = {
            key: landed.proof
            for key, landed in decisions.items()
            if isinstance(landed, Landed) and effects[key].proof is None
        }
        if endings or proofs:
            for key in await self._store.conclude(endings, proofs, self._clock()):
                decisions[key] = Failed(EVENT_TAKEN, can_heal=False)
        if doubts := {h: why for j in judged.values() for h, why in j.doubts.items()}:
            await self._store.note_doubts(doubts)
        await self._submitter.send_again(
            [
                (unsent, len(effects[key].attempts) + 1)
                for key, judgement in judged.items()
                for unsent in (judgement.unsent_shared, judgement.unsent)
                if unsent
            ]
        )
        return await self._carry_out(decisions)

    async def _decide(self, request: EffectRequest, effect: Effect, status: _Open) -> _Decision:
        try:
            async with self._questions:
                return await self._ask_chain(request, effect, status)
        except Exception as error:
            # One effect's trouble must not hold up the rest of the round.
            if not isinstance(error, Unavailable):
                log_failure(request.key, error)
            if isinstance(status, InFlight):
                return status
            return Unsigned() if isinstance(error, SignerUnavailable) else Unknown(str(error))

    async def _ask_chain(self, request: EffectRequest, effect: Effect, status: _Open) -> _Decision:
        otherwise: _Decision
        match status:
            case InFlight(_, str(trouble)):
                otherwise = Pending(trouble, has_missed=True)
            case InFlight(newest):
                if not self._submitter.lingers(newest):
                    return status
                otherwise = status
            case AttemptFailed(reason):
                otherwise = Failed(reason, code="transaction_failed")
            case NoLiveAttempt() | PassedOver() if not request.may_sign:
                otherwise = Unused(self._age_seconds(request.call))
            case NoLiveAttempt() | PassedOver():
                try:
                    draft = await self._prepare(request, effect)
                    return Drafted(request, draft, len(effect.attempts) + 1)
                except NeedsUpkeep as need:
                    return need
                except StaleAttestation as stale:
                    otherwise = Outdated(stale.detail)
                except Refusal as refusal:
                    otherwise = _after_refusal(refusal, status)

        match await self._chain.find(request.call):
            case Mined() as mined if mined.proof is not None:
                return status_of(mined, mined.proof)
            case Void(reason):
                return Voided(reason)
        return otherwise

    async def _prepare(self, request: EffectRequest, effect: Effect) -> Any:
        key, call = request.key, request.call
        sharer, attempts = self._sharer, effect.attempts
        if not attempts and sharer and sharer.can_share(call) and self._breaker.allows_sharing:
            return await sharer.prepare_shared(key, call)
        if not (isinstance(call, Pull) and attempts and attempts[0].is_shared):
            return await self._chain.prepare(key, call)
        # It may have failed by its own fault, so the gateway's dry run no longer counts.
        draft = await self._chain.prepare(key, Pull(replace(call.payment, checked_at=None)))
        self._breaker.note_spoiled(attempts[0].signed.tx_hash)
        return draft

    def _age_seconds(self, call: Call) -> float:
        checked_at = call.payment.checked_at if isinstance(call, Pull) else None
        return (self._clock() - checked_at).total_seconds() if checked_at else 0

    async def _carry_out(self, decisions: Mapping[str, _Decision]) -> dict[str, RoundResult]:
        drafts = [drafted for drafted in decisions.values() if isinstance(drafted, Drafted)]
        started = await self._send_fresh(drafts) if drafts else {}
        upkeeps = {
            key: EffectRequest.for_upkeep(self._network, need.upkeep, self._tag)
            for key, need in decisions.items()
            if isinstance(need, NeedsUpkeep)
        }
        upkeep_results = await self.run(list(upkeeps.values())) if upkeeps else {}

        results: dict[str, RoundResult] = {}
        for key, decision in decisions.items():
            match decision:
                case InFlight(newest, _, doubt):
                    results[key] = Pending(doubt or self._submitter.news_of(newest))
                case Drafted():
                    results[key] = started[key]
                case NeedsUpkeep():
                    results[key] = _after_upkeep(decision, upkeep_results[upkeeps[key].key])
                case _:
                    results[key] = decision
        return results

    async def _send_fresh(self, drafts: Sequence[Drafted]) -> Mapping[str, RoundResult]:
        """Does not raise: a failure to sign must not hide that other effects have landed."""
        try:
            waits = await self._submitter.send_fresh(drafts)
        except Exception as error:
            log_failure(f"signing on {self._network}", error)
            return {drafted.order.key: Unknown(str(error)) for drafted in drafts}
        return {
            key: Pending(wait) if isinstance(wait, str) else wait for key, wait in waits.items()
        }


def _after_refusal(refusal: Refusal, status: NoLiveAttempt | PassedOver) -> Failed | Pending:
    if isinstance(status, NoLiveAttempt) or refusal.can_heal:
        return Failed(refusal.detail, refusal.can_heal, refusal.code)
    if not status.is_answerable:
        return Pending(status.reason, has_missed=True)
    return Failed(f"{FAILS_ALONE}: {refusal.detail}", can_heal=False, code=refusal.code)


def _after_upkeep(need: NeedsUpkeep, upkeep: RoundResult) -> RoundResult:
    if isinstance(upkeep, Failed):
        return Failed(f"{need.upkeep.name}: {upkeep.reason}", upkeep.can_heal, upkeep.code)
    if isinstance(upkeep, Unsigned):
        return upkeep
    return Pending(f"it waits for {need.upkeep.name}")
