"""Commands that commit with their saga's state, and are published afterwards."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from tollway.messages.envelopes import OutgoingMessage
from tollway.store.database import Connection, Queryable, as_columns


async def put(
    connection: Connection, messages: Mapping[str, OutgoingMessage], due_at: datetime
) -> None:
    """Stores commands by saga id. One that is still here at `due_at` is published by the sweep."""
    if not messages:
        return
    rows = [(id, m.message_id, m.subject, m.body, m.traceparent) for id, m in messages.items()]
    sql = """INSERT INTO outbox
             SELECT *, $6::timestamptz
             FROM unnest($1::text[], $2::text[], $3::text[], $4::bytea[], $5::text[])
             ON CONFLICT (saga_id) DO UPDATE SET message_id = excluded.message_id,
                 subject = excluded.subject, body = excluded.body, due_at = excluded.due_at"""
    await connection.execute(sql, *as_columns(rows), due_at)


async def forget(source: Queryable, published: Sequence[tuple[str, str]]) -> None:
    """Deletes commands by (saga id, message id). Skips locked rows, which are being replaced."""
    sql = """DELETE FROM outbox WHERE saga_id = ANY(array(
                 SELECT saga_id FROM outbox WHERE saga_id = ANY($1) AND message_id = ANY($2)
                 FOR UPDATE SKIP LOCKED))"""
    await source.execute(sql, *as_columns(published))


async def take_overdue(
    source: Queryable, now: datetime, again_at: datetime, limit: int
) -> dict[str, OutgoingMessage]:
    sql = """UPDATE outbox SET due_at = $2 WHERE saga_id = ANY(array(
                 SELECT saga_id FROM outbox WHERE due_at <= $1 LIMIT $3 FOR UPDATE SKIP LOCKED))
             RETURNING saga_id, subject, message_id, body, traceparent"""
    rows = await source.fetch(sql, now, again_at, limit)
    return {
        saga_id: OutgoingMessage(
            subject=subject, message_id=message_id, body=body, traceparent=traceparent
        )
        for saga_id, subject, message_id, body, traceparent in rows
    }
