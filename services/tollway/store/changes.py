"""Changes that wait to be turned into webhook deliveries."""

from collections.abc import Sequence

from tollway.saga.changes import Change
from tollway.saga.records import SAGA_VERSION
from tollway.store.database import Connection, insert_records, records


async def put(connection: Connection, changes: Sequence[Change]) -> None:
    """Queues the changes of those merchants that have an enabled webhook endpoint."""
    has_endpoint = """WHERE (SELECT true FROM webhook_endpoints
                             WHERE merchant_id = new.merchant_id AND enabled LIMIT 1)"""
    await insert_records(connection, "webhook_changes", changes, has_endpoint)


async def take(connection: Connection, limit: int) -> list[Change]:
    """Removes and returns the oldest changes, except those of a later release's sagas."""
    sql = """DELETE FROM webhook_changes taken WHERE id = ANY(array(
                 SELECT id FROM webhook_changes c WHERE coalesce(
                     (SELECT version FROM settlements WHERE id = c.saga_id),
                     (SELECT version FROM payouts WHERE id = c.saga_id), 0) <= $2
                 ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED))
             RETURNING row_to_json(taken)"""
    return await records(connection, Change, sql, limit, SAGA_VERSION)
