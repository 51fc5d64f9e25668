"""Opens payouts for payments whose pull is included and not yet final, within each limit."""

from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from tollway.chains.network import Network
from tollway.config.settings import Settings
from tollway.coordinator.committer import Committer
from tollway.coordinator.prices import price_list
from tollway.coordinator.traces import traced
from tollway.saga.advances import plan_advances
from tollway.saga.pooling import Batch
from tollway.saga.table import Trigger

MAX_CANDIDATES: Final = 500


class Advancer:
    def __init__(self, committer: Committer, settings: Settings) -> None:
        self._committer = committer
        self._settings = settings

    async def advance_due(self) -> bool:
        committer, networks = self._committer, self._settings.networks
        due = await committer.store.take_advance_candidates(committer.clock(), MAX_CANDIDATES)
        for id, settlement_ids in due.items():
            if id in networks and networks[id].advance_limit:
                await self._open(networks[id], settlement_ids)
        return sum(map(len, due.values())) == MAX_CANDIDATES

    async def _open(self, network: Network, settlement_ids: Sequence[str]) -> None:
        prices = await price_list(self._committer.store, self._settings, bridged=True)
        async with self._committer.unit_of_work() as work:
            transaction = work.transaction
            if not (pools := await transaction.lock_advanceable(network.id, settlement_ids)):
                return
            exposure = await transaction.lock_exposure(network)
            room = exposure.room(network.advance_limit_units) if exposure else 0
            batches: list[Batch] = []
            for pool in pools:
                if (merchant := pool.merchant).network not in self._settings.networks:
                    continue
                route = prices.route(network.id, merchant.network, merchant)
                for batch in plan_advances(pool, route, room, self._committer.clock()):
                    decision = work.decide(traced(batch).payout)
                    decision.fire(Trigger.START, "advanced before its pull is final")
                    batches.append(replace(batch, payout=decision.saga))
                    room -= batch.payout.gross
            await transaction.add_advances(pools, batches)
