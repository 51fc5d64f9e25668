"""Funds refunds, and keeps merchants' reserves at their targets."""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Final

from msgspec.structs import replace

from tollway.config.settings import Settings
from tollway.coordinator.committer import Committer
from tollway.coordinator.prices import price_list
from tollway.coordinator.traces import MemberLinks, traced
from tollway.loops import Outage, log_failure
from tollway.saga.records import Purpose
from tollway.saga.reserves import Funding, Need, RefundTerms, fund
from tollway.saga.table import Trigger

# A reserve for which nothing could be done is left alone this long, unless it changes.
IDLE_TIME: Final = timedelta(seconds=3)
# Thousands can be idle for good, and must not delay the others.
MAX_IDLE_PER_ROUND: Final = 5
# After listing the reserves, the loop pauses this many times as long, and at most so many seconds.
LISTING_PAUSE_FACTOR: Final = 4


class Refunder:
    def __init__(self, committer: Committer, settings: Settings) -> None:
        self._committer = committer
        self._settings = settings
        self._links = MemberLinks()
        # Since when each is idle, the longest first.
        self._idle: dict[Need, datetime] = {}

    async def fund_all(self) -> bool:
        """Returns whether anything was done, since there may then be more."""
        started = self._committer.clock()
        needs = await self._committer.store.reserve_needs()
        spent = (self._committer.clock() - started).total_seconds()
        more = False
        for need in self._due(needs, started):
            self._idle.pop(need, None)
            try:
                more |= await self._attend(need)
            except Outage:
                raise
            except Exception as error:
                self._idle[need] = self._committer.clock()
                log_failure(f"funding the refunds of {need.merchant_id}", error)
        if needs:
            await asyncio.sleep(min(max(spent, 0) * LISTING_PAUSE_FACTOR, LISTING_PAUSE_FACTOR))
        return more

    def _due(self, needs: Sequence[Need], now: datetime) -> list[Need]:
        listed = set(needs)
        self._idle = {need: since for need, since in self._idle.items() if need in listed}
        changed = sorted((n for n in needs if n not in self._idle), key=lambda n: not n.is_urgent)
        rested = (need for need, since in self._idle.items() if now - since >= IDLE_TIME)
        return [*changed, *islice(rested, MAX_IDLE_PER_ROUND)]

    async def _attend(self, need: Need) -> bool:
        if (funding := await self._fund(need)) is None:
            return False
        if funding.withheld or funding.batches:
            # Their payouts have waited behind the refunds.
            self._committer.accrued.set()
        if funding.shortfall:
            await self._committer.store.void_for_refunds(funding, self._committer.clock())
        if funding.is_idle and not need.is_urgent:
            self._idle[need] = self._committer.clock()
        return not funding.is_idle

    async def _fund(self, need: Need) -> Funding | None:
        settings, network = self._settings, need.network
        prices = await price_list(self._committer.store, settings)
        async with self._committer.unit_of_work() as work:
            if (reserve := await work.transaction.lock_reserve(need.merchant_id, network)) is None:
                return None
            for missing in {network, reserve.merchant.network} - settings.networks.keys():
                raise LookupError(f"{missing} is not configured")
            terms = RefundTerms(
                back=prices.route(network, network, reserve.merchant),
                onward=prices.route(network, reserve.merchant.network, reserve.merchant),
                free_per_payment=settings.refunds.free_per_payment,
            )
            now = self._committer.clock()
            funding = fund(reserve, terms, now)
            started = []
            for batch in funding.batches:
                is_refund = batch.payout.purpose is Purpose.REFUND
                decision = work.decide(traced(batch).payout)
                decision.fire(Trigger.START, "" if is_refund else f"members: {len(batch.members)}")
                started.append(replace(batch, payout=decision.saga))
            await work.transaction.apply_funding(replace(funding, batches=started), now)
        for batch in started:
            self._links.add(batch)
        return funding
