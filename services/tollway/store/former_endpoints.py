"""Hidden copies of webhook endpoints as they were before an edit. They get only wallet notices."""

from datetime import datetime

from tollway.store.database import Connection, Queryable, column


async def keep(connection: Connection, endpoint_id: str, copy_id: str, until: datetime) -> None:
    sql = """INSERT INTO webhook_endpoints
             SELECT copy.* FROM webhook_endpoints e, json_populate_record(e, json_build_object(
                 'id', $2::text, 'types', '{}', 'kept_until', $3::timestamptz)) copy
             WHERE e.id = $1"""
    await connection.execute(sql, endpoint_id, copy_id, until)


async def count(source: Queryable, merchant_id: str, now: datetime) -> int:
    sql = "SELECT count(*) FROM webhook_endpoints WHERE merchant_id = $1 AND kept_until > $2"
    return int(await source.fetchval(sql, merchant_id, now))


async def with_current(source: Queryable, merchant_id: str, now: datetime) -> list[str]:
    """Returns the ids of a merchant's enabled endpoints, the former ones included."""
    sql = """SELECT id FROM webhook_endpoints
             WHERE merchant_id = $1 AND enabled AND (kept_until IS NULL OR kept_until > $2)"""
    return await column(source, sql, merchant_id, now)


async def prune(source: Queryable, before: datetime) -> None:
    await source.execute("DELETE FROM webhook_endpoints WHERE kept_until < $1", before)
