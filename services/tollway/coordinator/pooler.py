"""Opens payouts for the pools that are due."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Final

from msgspec.structs import replace

from tollway.config.pricing import PriceList
from tollway.config.settings import Settings
from tollway.coordinator.committer import Committer
from tollway.coordinator.prices import price_list
from tollway.coordinator.traces import MemberLinks, traced
from tollway.loops import Outage, log_failure
from tollway.saga.pooling import Batch, Pool, PoolSummary, is_due, plan, waits_for_more
from tollway.saga.table import Trigger

log = logging.getLogger(__name__)

MAX_IMMEDIATE_PER_POOL: Final = 500
MAX_POOLS_PER_TRANSACTION: Final = 50
MAX_MEMBERS: Final = 100_000
# Planning more members than this would hold the event loop, so a thread does it.
MAX_PLANNED_IN_LOOP: Final = 2000
# After summing the pools, the loop pauses this many times as long, and at most this many seconds.
SUMMING_PAUSE_FACTOR: Final = 10


class Pooler:
    def __init__(self, committer: Committer, settings: Settings) -> None:
        self._committer = committer
        self._settings = settings
        self._links = MemberLinks()
        self._subsidy_after = timedelta(seconds=settings.sagas.subsidy_after_seconds)

    async def pay_immediate(self) -> bool:
        due = await self._due(await self._committer.store.pool_summaries(batching=False))
        more = False
        for start in range(0, len(due), MAX_POOLS_PER_TRANSACTION):
            pools = due[start : start + MAX_POOLS_PER_TRANSACTION]
            more |= await self._try(pools, batching=False)
        return more

    async def pay_batches(self) -> bool:
        """Opens the batches that are due. It runs apart, so as to delay no immediate payout."""
        started = self._committer.clock()
        # The members of a voided payout are owed again, so they must be back before the count.
        await self._committer.store.finish_releases()
        summaries = await self._committer.store.pool_summaries(batching=True)
        spent = (self._committer.clock() - started).total_seconds()
        more = False
        for summary in await self._due(summaries):
            more |= await self._try([summary], batching=True)
        await asyncio.sleep(min(max(spent, 0) * SUMMING_PAUSE_FACTOR, SUMMING_PAUSE_FACTOR))
        return more

    async def void_outdated(self) -> None:
        """Voids the payouts that CCTP now refuses. Their members then form ones that it takes."""
        await self._committer.store.void_outdated(self._committer.clock())

    async def _due(self, summaries: Sequence[PoolSummary]) -> list[PoolSummary]:
        prices = PriceList(self._settings)
        # Without a policy a pool is due at any price.
        if policies := [s.merchant.policy for s in summaries if s.merchant.policy]:
            by_cost = any(policy.max_fee_bps for policy in policies)
            prices = await price_list(self._committer.store, self._settings, bridged=by_cost)
        now = self._committer.clock()

        def worth_opening(summary: PoolSummary) -> bool:
            merchant = summary.merchant
            tariff = prices.route(summary.network, merchant.network, merchant).tariff
            is_too_small = waits_for_more(summary, tariff, now, self._subsidy_after)
            return is_due(summary, now, tariff) and not is_too_small

        return [s for s in summaries if self._served(s) and worth_opening(s)]

    async def _try(self, due: Sequence[PoolSummary], *, batching: bool) -> bool:
        """Calls `_open`, and after an error again for each pool, so that one blocks no others."""
        try:
            return await self._open(due, batching=batching)
        except Outage:
            raise
        except Exception as error:
            if len(due) > 1:
                return any([await self._try([summary], batching=batching) for summary in due])
            log_failure(f"paying {due[0].merchant.id}", error)
            return False

    async def _open(self, due: Sequence[PoolSummary], *, batching: bool) -> bool:
        """Opens the pools' payouts in one transaction. Returns whether a pool may hold more."""
        bridged = any(summary.network != summary.merchant.network for summary in due)
        prices = await price_list(self._committer.store, self._settings, bridged=bridged)
        summaries = {(summary.merchant.id, summary.network): summary for summary in due}
        limit = MAX_MEMBERS if batching else MAX_IMMEDIATE_PER_POOL
        async with self._committer.unit_of_work() as work:
            pools = await work.transaction.lock_pools(list(summaries), limit)
            batches = []
            # A merchant's pools share one wallet, and each was read before any paid its rent.
            rents = Counter[str]()
            for locked in pools:
                pool = replace(locked, rents=locked.rents.less(rents[locked.merchant.id]))
                summary = summaries[pool.merchant.id, pool.network]
                planning = partial(self._plan, pool, summary, prices, batching=batching)
                large = len(pool.accruals) > MAX_PLANNED_IN_LOOP
                for batch in await asyncio.to_thread(planning) if large else planning():
                    decision = work.decide(traced(batch).payout)
                    decision.fire(Trigger.START, f"members: {len(batch.members)}")
                    batches.append(replace(batch, payout=decision.saga))
                    rents[pool.merchant.id] += batch.payout.rents or 0
            if batches:
                await work.transaction.add_batches(batches)
        for batch in batches:
            self._links.add(batch)
        return bool(batches) and any(pool.full for pool in pools)

    def _plan(
        self,
        pool: Pool,
        summary: PoolSummary,
        prices: PriceList,
        *,
        batching: bool,
    ) -> list[Batch]:
        # Before we got the lock, the policy may have changed or another coordinator paid the pool.
        if not pool.accruals or (pool.merchant.policy is not None and not batching):
            return []
        summary, now = pool.summary(summary), self._committer.clock()
        if not self._served(summary):
            return []
        route = prices.route(pool.network, pool.merchant.network, pool.merchant)
        if not is_due(summary, now, route.tariff):
            return []
        return plan(pool, route, now, self._subsidy_after)

    def _served(self, summary: PoolSummary) -> bool:
        missing = {summary.network, summary.merchant.network} - self._settings.networks.keys()
        for network in missing:
            log.error("%s cannot be paid: %s is not configured", summary.merchant.id, network)
        return not missing
