from collections.abc import Sequence

from tollway.coordinator.ports import SagaStore
from tollway.saga.pooling import PoolSummary
from tollway.saga.records import Settlement
from tollway.store import sagas
from tollway.store.database import Connection, Database
from tollway.store.pools import release_where


async def accept(database: Database, settlements: Sequence[Settlement]) -> list[bool]:
    firsts = {settlement.id: settlement for settlement in reversed(settlements)}
    new = await sagas.insert(database, Settlement, list(firsts.values()))
    return [s.id in new and firsts[s.id] is s for s in settlements]


async def release(connection: Connection, payout_id: str) -> None:
    await release_where(connection, "payout_id = $1", payout_id)


async def tallies(self: SagaStore, *, batching: bool) -> list[PoolSummary]:
    if batching:
        await self.finish_releases()
    return await self.pool_summaries(batching=batching)
