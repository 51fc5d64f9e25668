"""Opens payouts for the pools that are due."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import timedelta
from typing import Final

from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context

from tollway.config.pricing import route_of
from tollway.config.settings import Settings
from tollway.coordinator.desk import Desk
from tollway.runtime.telemetry import context_of, traceparent_of, tracer
from tollway.saga.pooling import Batch, Pool, Tally, is_due, plan
from tollway.saga.table import Trigger

log = logging.getLogger(__name__)

MAX_IMMEDIATE_PER_POOL: Final = 500
MAX_POOLS_PER_TRANSACTION: Final = 50
MAX_MEMBERS: Final = 100_000
# A span keeps no more.
MAX_LINKS: Final = 128
# Summing large pools takes at most one part in this many of the time.
TALLY_DUTY: Final = 10


class Pooler:
    def __init__(self, desk: Desk, settings: Settings) -> None:
        self._desk = desk
        self._settings = settings
        self._subsidy_after = timedelta(seconds=settings.sagas.subsidy_after_seconds)

    async def pay_immediate(self) -> bool:
        due = self._due(await self._desk.store.tallies(batching=False))
        more = False
        for start in range(0, len(due), MAX_POOLS_PER_TRANSACTION):
            pools = due[start : start + MAX_POOLS_PER_TRANSACTION]
            more |= await self._open(pools, MAX_IMMEDIATE_PER_POOL, batching=False)
        return more

    async def pay_batches(self) -> bool:
        """A loop of its own, so that a large batch delays no immediate payout."""
        started = self._desk.clock()
        tallies = await self._desk.store.tallies(batching=True)
        spent = (self._desk.clock() - started).total_seconds()
        more = False
        for tally in self._due(tallies):
            more |= await self._open([tally], MAX_MEMBERS, batching=True)
        await asyncio.sleep(min(max(spent, 0) * TALLY_DUTY, TALLY_DUTY))
        return more

    def _due(self, tallies: Sequence[Tally]) -> list[Tally]:
        now = self._desk.clock()
        return [tally for tally in tallies if is_due(tally, now)]

    async def _open(self, due: Sequence[Tally], limit: int, *, batching: bool) -> bool:
        """True when a pool may hold more."""
        fast = any(network.fast_transfers for network in self._settings.networks.values())
        rates = await self._desk.store.bridge_rates() if fast else {}
        async with self._desk.sitting() as sitting:
            keys = [(tally.merchant.id, tally.network) for tally in due]
            pools = await sitting.transaction.lock_pools(keys, limit)
            batches = []
            for pool in pools:
                # Its policy changed, or another coordinator paid it, before the lock was ours.
                if not self._still_due(pool, due, batching):
                    continue
                route = route_of(self._settings, pool.network, pool.merchant.network, rates)
                for batch in plan(pool, route, self._desk.clock(), self._subsidy_after):
                    decision = sitting.decide(_traced(batch).payout)
                    decision.fire(Trigger.START, f"members: {len(batch.members)}")
                    batches.append(replace(batch, payout=decision.saga))
            if batches:
                await sitting.transaction.add_batches(batches)
        return bool(batches) and any(pool.full for pool in pools)

    def _still_due(self, pool: Pool, due: Sequence[Tally], batching: bool) -> bool:
        if missing := {pool.network, pool.merchant.network} - self._settings.networks.keys():
            log.error("%s cannot be paid: %s is not configured", pool.merchant.id, missing.pop())
            return False
        if not pool.accruals or (pool.merchant.policy is not None) != batching:
            return False
        return not batching or is_due(pool.tally(due[0]), self._desk.clock())


def _traced(batch: Batch) -> Batch:
    """A shared payout has a trace of its own, linked to its members'."""
    if batch.payout.traceparent:
        return batch
    links = [
        trace.Link(trace.get_current_span(context_of(member.traceparent)).get_span_context())
        for member in batch.members[:MAX_LINKS]
    ]
    span = tracer.start_span("payout", Context(), links=links, attributes=batch.payout.labels)
    span.end()
    return replace(batch, payout=replace(batch.payout, traceparent=traceparent_of(span)))
