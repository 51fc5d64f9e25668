"""Commits decisions with their journal entries and commands, and then publishes the commands."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from random import Random
from typing import Final

from tollway.clock import Clock
from tollway.coordinator.observing import observe
from tollway.coordinator.ports import MessagePublisher, SagaStore, Transaction
from tollway.loops import log_failure
from tollway.messages.envelopes import PULLS_DECIDED_SUBJECT, OutgoingMessage, encode
from tollway.saga import advances
from tollway.saga.engine import Decision, DecisionInputs, Rules
from tollway.saga.records import Saga, Settlement
from tollway.saga.table import AWAITING_INCLUSION, State

# A command that is still in the outbox after this long is published by whoever sweeps first.
SWEEP_AFTER: Final = timedelta(seconds=3)
MAX_SWEEP: Final = 1000


class UnitOfWork:
    """One transaction, and the decisions made in it."""

    def __init__(self, committer: "Committer", transaction: Transaction) -> None:
        self.transaction = transaction
        self.decisions: list[Decision] = []
        self._committer = committer

    def decide(self, saga: Saga, *, signed: bool = False, held: bool = False) -> Decision:
        committer = self._committer
        inputs = DecisionInputs(
            now=committer.clock(),
            rules=committer.rules,
            chance=committer.chance(),
            signed=signed,
            held=held,
        )
        self.decisions.append(decision := Decision(saga, inputs))
        return decision


class Committer:
    def __init__(
        self, store: SagaStore, bus: MessagePublisher, clock: Clock, rules: Rules, random: Random
    ) -> None:
        self.store = store
        self.clock = clock
        self.rules = rules
        self.chance = random.random
        # Set when a settlement that expects a payout of its own is ready for it.
        self.accrued = asyncio.Event()
        self._bus = bus
        self._published: list[tuple[str, str]] = []

    @asynccontextmanager
    async def unit_of_work(self) -> AsyncIterator[UnitOfWork]:
        """Opens a transaction. Its commands are published only after it has committed."""
        async with self.store.transaction() as transaction:
            yield (work := UnitOfWork(self, transaction))
            decisions = work.decisions
            if news := advances.news_of(decisions, self.rules.advancing):
                await transaction.note_advances(news, self.clock())
            messages = {
                d.saga.id: encode(d.command, d.saga.traceparent) for d in decisions if d.command
            }
            await transaction.journal(decisions, messages, self.clock() + SWEEP_AFTER)
        await self._notify(decisions)
        await self._publish(messages)
        for decision in decisions:
            observe(decision)

    async def sweep(self) -> bool:
        """Clears what was published from the outbox, and publishes what a crash left there."""
        if self._published:
            published, self._published = self._published, []
            await self.store.forget_published(published)
        now = self.clock()
        messages = await self.store.take_unpublished(now, now + SWEEP_AFTER, MAX_SWEEP)
        return await self._publish(messages) == MAX_SWEEP

    async def _publish(self, messages: Mapping[str, OutgoingMessage]) -> int:
        errors = await asyncio.gather(
            *map(self._bus.publish, messages.values()), return_exceptions=True
        )
        published = [
            (saga_id, message.message_id)
            for (saga_id, message), error in zip(messages.items(), errors, strict=True)
            if error is None
        ]
        self._published += published
        if error := next(filter(None, errors), None):
            log_failure(f"publishing {len(messages) - len(published)} commands", error)
        return len(published)

    async def _notify(self, decisions: Sequence[Decision]) -> None:
        decided = []
        for decision in decisions:
            saga = decision.saga
            if not isinstance(saga, Settlement):
                continue
            is_decided = saga.state not in AWAITING_INCLUSION or saga.is_refused
            if decision.before.state in AWAITING_INCLUSION and is_decided:
                decided.append(saga.id)
            if saga.state is State.ACCRUING and saga.payout_fee is not None:
                self.accrued.set()
        if decided:
            await self._bus.announce(PULLS_DECIDED_SUBJECT, " ".join(decided).encode())
