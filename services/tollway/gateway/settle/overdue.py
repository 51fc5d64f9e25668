"""Answers a call that ran out of time before its pull was decided.

x402 allows `settlement_pending` only with a hash, and sellers repeat the call only for one. A pull
with no transaction has no hash, so it is cancelled and refused. That is decided under the row lock
that a sender needs to store signed bytes, so nothing of ours can land after the refusal.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import Final, NamedTuple

from msgspec.structs import replace
from prometheus_client import Counter

from tollway.bus.connection import Bus
from tollway.chains.ports import Refusal
from tollway.clock import Clock
from tollway.config.pricing import rules_of
from tollway.config.settings import Settings
from tollway.gateway.settle.admission import final_refusal
from tollway.gateway.settle.payments import RETRY_SECONDS, Payments
from tollway.loops import Batcher, Outage, log_failure
from tollway.messages.envelopes import PULLS_DECIDED_SUBJECT
from tollway.saga.engine import Decision, DecisionInputs
from tollway.saga.records import Phase, Settlement
from tollway.saga.signals import OVERDUE_CALL, Apply, SignalKind, Target, rule
from tollway.saga.table import ABANDONED_PULL, Trigger
from tollway.store import settlements
from tollway.store.coordination import SqlSagaStore
from tollway.store.database import Database

ANSWER_SECONDS: Final = 1.5
# How long to keep trying to cancel a pull whose caller got no answer from the database.
LATE_CANCEL_SECONDS: Final = 600
DRAIN_SECONDS: Final = 5
# What the journal shows.
SENDER: Final = OVERDUE_CALL
TIMED_OUT: Final = "no transaction was signed before the call ran out of time"

CANCELLED: Final = Counter(
    "tollway_pulls_timed_out", "Pulls cancelled because nothing was signed in time", ["network"]
)


class LateAnswer(NamedTuple):
    refusal: Refusal
    tx_hash: str = ""
    # Nothing of ours can land any more, so the buyer may pay again.
    is_final: bool = False


class OverdueCalls:
    def __init__(
        self, settings: Settings, database: Database, bus: Bus, clock: Clock, payments: Payments
    ) -> None:
        self._cancels = settings.gateway.cancel_unsigned_pulls
        self._rules = rules_of(settings)
        self._database = database
        self._bus = bus
        self._clock = clock
        self._payments = payments
        self._cancel = Batcher(self._cancel_all)
        self._late_cancels: set[asyncio.Task[None]] = set()
        for network in settings.networks:
            CANCELLED.labels(network)

    async def answer(self, id: str, *, is_connected: bool) -> LateAnswer:
        """A caller that has left needs no answer, so its pull is left for its repeat."""
        tx_hash = None
        with suppress(Outage, TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                tx_hash = await settlements.newest_pull_hash(self._database, id)
                if not tx_hash and self._cancels and is_connected:
                    if refusal := await self._cancel(id):
                        return LateAnswer(refusal, is_final=True)
                    tx_hash = await settlements.newest_pull_hash(self._database, id)
        if tx_hash or not (self._cancels and is_connected):
            detail = "the pull may still land: repeat this call"
            return LateAnswer(Refusal("settlement_pending", detail), tx_hash or "")
        # A stock seller takes this answer as final.
        self._late_cancels.add(task := asyncio.create_task(self._cancel_late(id)))
        task.add_done_callback(self._late_cancels.discard)
        detail = "the database did not say in time what became of the pull: repeat this call"
        return LateAnswer(Refusal("unexpected_settle_error", detail))

    async def drain(self) -> None:
        if self._late_cancels:
            await asyncio.wait(self._late_cancels, timeout=DRAIN_SECONDS)

    async def _cancel_late(self, id: str) -> None:
        """Cancels the pull once its insert has ended, and any repeat here has had its wait."""
        try:
            async with asyncio.timeout(LATE_CANCEL_SECONDS):
                while await self._payments.left_behind(id):
                    with suppress(Outage):
                        await self._cancel(id)
                        return
                    await asyncio.sleep(RETRY_SECONDS)
        except Exception as error:
            log_failure(f"cancelling the pull of {id}", error)

    async def _cancel_all(self, ids: list[str]) -> list[Refusal | None]:
        inputs = DecisionInputs(now=self._clock(), rules=self._rules)
        ended = await cancel_unsigned(SqlSagaStore(self._database), ids, inputs)
        if ended:
            # Other calls for these payments need wait no longer.
            await self._bus.announce(PULLS_DECIDED_SUBJECT, " ".join(ended).encode())
        return [final_refusal(ended[id]) if id in ended else None for id in ids]


async def cancel_unsigned(
    store: SqlSagaStore, ids: Collection[str], inputs: DecisionInputs
) -> dict[str, Settlement]:
    """Cancels the pulls that cannot land. Returns, by id, the settlements whose pull has ended."""
    async with store.transaction() as transaction:
        found = [s for s in await transaction.lock(set(ids)) if isinstance(s, Settlement)]
        signed = await transaction.signed(found)
        decisions = [d for s in found if (d := _cancelled(s, s.id in signed, inputs))]
        await transaction.update(decisions)
        await transaction.journal(decisions, {}, inputs.now)
    for decision in decisions:
        CANCELLED.labels(decision.saga.network).inc()
    rows = [*found, *(decision.saga for decision in decisions)]
    return {s.id: s for s in rows if isinstance(s, Settlement) and s.state in ABANDONED_PULL}


def _cancelled(settlement: Settlement, signed: bool, inputs: DecisionInputs) -> Decision | None:
    target = Target(settlement=settlement, payout=None, signed=signed)
    if not isinstance(rule(SignalKind.CANCEL, target), Apply):
        return None
    reason = f"{TIMED_OUT}: {settlement.reason}" if settlement.reason else TIMED_OUT
    decision = Decision(replace(settlement, reason=reason), inputs)
    decision.fire(Trigger.CANCEL, reason, sender=SENDER)
    # A stranger may yet submit it. Only a coordinator issues commands: its timer starts the watch.
    decision.saga = replace(decision.saga, phase=Phase.WAITING, due_at=inputs.now)
    return decision
