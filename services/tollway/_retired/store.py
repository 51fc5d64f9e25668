from tollway.coordinator.ports import SagaStore
from tollway.saga.pooling import PoolSummary
from tollway.store.database import Connection
from tollway.store.pools import release_where


async def release(connection: Connection, payout_id: str) -> None:
    await release_where(connection, "payout_id = $1", payout_id)


async def tallies(self: SagaStore, *, batching: bool) -> list[PoolSummary]:
    if batching:
        await self.finish_releases()
    return await self.pool_summaries(batching=batching)
