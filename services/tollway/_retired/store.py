from tollway.store.database import Connection
from tollway.store.pools import release_where


async def release(connection: Connection, payout_id: str) -> None:
    await release_where(connection, "payout_id = $1", payout_id)
