"""Funds refunds, and keeps merchants' reserves at their targets."""

from typing import Final

from cachetools import TTLCache
from msgspec.structs import replace

from tollway.cache import MAX_ENTRIES
from tollway.config.settings import Settings
from tollway.coordinator.committer import Committer
from tollway.coordinator.prices import price_list
from tollway.coordinator.traces import MemberLinks, traced
from tollway.loops import Outage, log_failure
from tollway.saga.records import Purpose
from tollway.saga.reserves import Funding, Need, RefundTerms, fund
from tollway.saga.table import Trigger

# A reserve for which nothing could be done is left alone this long, unless it changes.
IDLE_SECONDS: Final = 3


class Refunder:
    def __init__(self, committer: Committer, settings: Settings) -> None:
        self._committer = committer
        self._settings = settings
        self._links = MemberLinks()
        self._idle = TTLCache[Need, bool](
            MAX_ENTRIES, IDLE_SECONDS, timer=lambda: committer.clock().timestamp()
        )

    async def fund_all(self) -> bool:
        """Returns whether anything was done, since there may then be more."""
        more = False
        for need in await self._committer.store.reserve_needs():
            if need in self._idle:
                continue
            try:
                more |= await self._attend(need)
            except Outage:
                raise
            except Exception as error:
                self._idle[need] = True
                log_failure(f"funding the refunds of {need.merchant_id}", error)
        return more

    async def _attend(self, need: Need) -> bool:
        if (funding := await self._fund(need)) is None:
            return False
        if funding.withheld or funding.batches:
            # Their payouts have waited behind the refunds.
            self._committer.accrued.set()
        if funding.shortfall:
            await self._committer.store.void_for_refunds(funding, self._committer.clock())
        if funding.is_idle and not need.is_urgent:
            self._idle[need] = True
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
