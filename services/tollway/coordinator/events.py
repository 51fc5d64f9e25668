"""Advances sagas on workers' results and on their own due times, many to a transaction."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import Final

from tollway.coordinator.committer import Committer
from tollway.loops import Batcher, Outage, log_failure
from tollway.messages.envelopes import Event, Nudge, Result
from tollway.messages.outcomes import Included, Landed
from tollway.messages.steps import Step
from tollway.runtime.worker import OUTCOMES
from tollway.saga.records import Saga
from tollway.saga.table import LEAVING, State
from tollway.saga.wakeups import Wakeup

MAX_BATCH: Final = 500

# Gives an event as far as it can be believed.
Vet = Callable[[Event], Awaitable[Event]]


class UnknownSaga(LookupError):
    """An event names a saga that the database lacks, as after a restore. The event is parked."""


class EventHandler:
    def __init__(self, committer: Committer, vet: Vet | None = None) -> None:
        self._vet = vet
        self._committer = committer
        self._apply = Batcher(self._apply_all, MAX_BATCH)

    async def handle(self, event: Event, _traceparent: str = "") -> None:
        # A saga that exists but was not loaded is in a pool or payout, or is a later release's.
        was_loaded = await self._apply(await self._vet(event) if self._vet else event)
        if not was_loaded and not await self._committer.store.existing([event.saga_id]):
            raise UnknownSaga(f"the database has no saga {event.saga_id}")

    async def wake_due(self) -> bool:
        ids = await self._committer.store.due(self._committer.clock(), MAX_BATCH)
        all_woke = await self.wake([Nudge(saga_id=id, cause="due") for id in ids])
        return len(ids) >= MAX_BATCH and all_woke

    async def wake(self, events: Sequence[Nudge | Wakeup]) -> bool:
        """Returns whether all were applied. One that fails stops no other, unless by an outage."""
        errors = await asyncio.gather(*map(self._apply.submit, events), return_exceptions=True)
        for event, error in zip(events, errors, strict=True):
            if isinstance(error, Outage):
                raise error
            if isinstance(error, Exception):
                log_failure(f"waking {event.saga_id}", error)
        return not any(isinstance(error, Exception) for error in errors)

    async def review_holds(self) -> None:
        await self._committer.store.review_holds(self._committer.clock())

    async def _apply_all(self, events: list[Event | Wakeup]) -> list[bool]:
        results = defaultdict[str, list[Result | Wakeup]](list)
        for event in events:
            results[event.saga_id] += [] if isinstance(event, Nudge) else [event]

        landed: list[Saga] = []
        async with self._committer.unit_of_work() as work:
            transaction = work.transaction
            sagas = await transaction.lock(results)
            # A pull's failure depends on what was signed. One in a block has not failed.
            pulling = [s for s in sagas if s.state is State.PULLING]
            signed = {s.id for s in pulling if any(map(_says_included, results[s.id]))}
            unsure = [s for s in pulling if s.id not in signed]
            unsure += [s for s in sagas if _is_attested_early(s, results[s.id])]
            signed |= await transaction.signed(unsure)
            held = await transaction.held([s for s in sagas if _may_be_held(s, results[s.id])])
            for saga in sagas:
                decision = work.decide(saga, signed=saga.id in signed, held=saga.id in held)
                for result in results[saga.id]:
                    if isinstance(result, Result):
                        decision.apply_result(result)
                    elif result.step:
                        if result.proof and result.step is decision.saga.step:
                            landed.append(decision.saga)
                        decision.apply_wakeup(result.step, result.proof)
                decision.apply_timer()
            await transaction.update(work.decisions)
        _count_landed(landed)
        found = {saga.id for saga in sagas}
        return [event.saga_id in found for event in events]


def _count_landed(sagas: Sequence[Saga]) -> None:
    """No worker reports a step that a wake-up ends, and alerts set failures against these."""
    for saga in sagas:
        network = saga.seller_network if saga.step is Step.MINT else saga.network
        OUTCOMES.labels(saga.step, network, "landed").inc()


def _is_attested_early(saga: Saga, results: list[Result | Wakeup]) -> bool:
    """Such an attestation is used only while the burn can still land."""
    return saga.step is Step.BURN and any(r.step is Step.ATTESTATION for r in results)


def _may_be_held(saga: Saga, results: list[Result | Wakeup]) -> bool:
    """Whether a hold could matter. Most payouts are seen only when they land, and need no look."""
    has_landed = any(r.step is saga.step and _says_landed(r) for r in results)
    return saga.state is State.UNCLAIMED or (saga.state in LEAVING and not has_landed)


def _says_included(event: Result | Wakeup) -> bool:
    return isinstance(event, Result) and isinstance(event.outcome, Included)


def _says_landed(event: Result | Wakeup) -> bool:
    return isinstance(event.outcome, Landed) if isinstance(event, Result) else bool(event.proof)
