"""The coordinator's loops."""

import asyncio
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Final

from tollway.bus.streams import EVENTS_QUEUE
from tollway.config.pricing import rules_of
from tollway.config.settings import Settings
from tollway.coordinator.advancer import Advancer
from tollway.coordinator.committer import Committer
from tollway.coordinator.creditor import credit_claims
from tollway.coordinator.events import EventHandler, Vet
from tollway.coordinator.holds import ReplyHolds
from tollway.coordinator.intake import Intake
from tollway.coordinator.pooler import Pooler
from tollway.coordinator.ports import WakeupStore
from tollway.coordinator.refunder import Refunder
from tollway.coordinator.signals import apply_due_signals
from tollway.coordinator.vetting import Vetting
from tollway.coordinator.waker import Waker
from tollway.coordinator.work_poll import Work, WorkPoll
from tollway.loops import repeat
from tollway.messages.envelopes import ACCEPTED_SUBJECT, EVENTS
from tollway.runtime.consumer import Consumer, Inbox, Park
from tollway.runtime.process import Process
from tollway.store import settlements
from tollway.store.coordination import SqlSagaStore
from tollway.store.held import HoldRules
from tollway.store.pending_work import WorkKind, pending
from tollway.store.waits import SqlWakeups

TIMER_SECONDS: Final = 0.25
POLL_SECONDS: Final = 0.5
# A settlement starts its immediate payout itself. A sweep finds those that a crash or a void left.
SWEEP_SECONDS: Final = 1


async def coordinate(
    committer: Committer,
    settings: Settings,
    events: Inbox,
    park: Park,
    vet: Vet | None = None,
    wakeups: WakeupStore | None = None,
    *,
    intake: Intake | None = None,
    when: Callable[[WorkKind, Work], Work] = lambda _, work: work,
) -> None:
    handler, pooler = EventHandler(committer, vet), Pooler(committer, settings)
    waker = Waker(handler, wakeups) if wakeups else None
    handle = waker.handle if waker else handler.handle
    consumer = Consumer(events, EVENTS, handle, park, settings.nats.ack_wait_seconds)
    occasional: list[tuple[WorkKind, Work, float]] = [
        (WorkKind.SIGNALS, partial(apply_due_signals, committer), POLL_SECONDS),
        (WorkKind.POOLS, pooler.pay_batches, POLL_SECONDS),
        (WorkKind.RESERVES, Refunder(committer, settings).fund_all, POLL_SECONDS),
        (WorkKind.BURNS, pooler.void_outdated, SWEEP_SECONDS),
        (WorkKind.HOLDS, handler.review_holds, SWEEP_SECONDS),
        (WorkKind.OUTBOX, committer.sweep, SWEEP_SECONDS),
    ]
    if waker:
        occasional.append((WorkKind.WAKEUPS, waker.wake, POLL_SECONDS))
    async with asyncio.TaskGroup() as loops:
        loops.create_task(consumer.run())
        if intake:
            loops.create_task(intake.run(handler))
        loops.create_task(repeat(handler.wake_due, TIMER_SECONDS))
        loops.create_task(repeat(pooler.pay_immediate, SWEEP_SECONDS, committer.accrued))
        if committer.rules.advancing:
            loops.create_task(repeat(Advancer(committer, settings).advance_due, TIMER_SECONDS))
        for kind, work, seconds in occasional:
            loops.create_task(repeat(when(kind, work), seconds))


async def start(process: Process) -> None:
    settings, bus = process.settings, process.bus
    store = SqlSagaStore(process.database, HoldRules.of(settings))
    committer = Committer(store, bus, process.clock, rules_of(settings), Random())
    vet = Vetting(process.database, has_roles=settings.roles.enabled).proven
    events, wakeups = bus.inbox(EVENTS_QUEUE), SqlWakeups(process.database)
    intake, polled = Intake(), WorkPoll(partial(pending, process.database))
    await bus.listen(ACCEPTED_SUBJECT, intake.hear, group=EVENTS_QUEUE.name)
    process.spawn(
        coordinate(
            committer, settings, events, process.park, vet, wakeups, intake=intake, when=polled.when
        )
    )
    process.spawn(repeat(polled.poll, POLL_SECONDS))
    credit = partial(credit_claims, committer, settings)
    process.spawn(repeat(polled.when(WorkKind.CLAIMS, credit), SWEEP_SECONDS))
    end_holds = partial(settlements.end_holds, process.database)
    holds = ReplyHolds(end_holds, process.clock, settings.sagas.reply_hold_seconds)
    process.spawn(repeat(holds.end_overdue, SWEEP_SECONDS))
