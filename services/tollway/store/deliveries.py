"""Each event on its way to each endpoint."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum, auto

from msgspec import Struct

from tollway.config.keyring import PLAIN
from tollway.store.database import Connection, Queryable, as_columns, as_json, records
from tollway.store.endpoints import Endpoint
from tollway.store.webhook_secrets import KEY_IDS


class DeliveryStatus(StrEnum):
    PENDING = auto()
    DELIVERED = auto()
    # Its attempts ran out.
    FAILED = auto()


class WebhookDelivery(Struct, frozen=True, kw_only=True):
    endpoint_id: str
    event_id: str
    number: int
    body: str
    created_at: datetime
    status: DeliveryStatus
    due_at: datetime | None
    attempts: int
    attempted_at: datetime | None
    result: str


class DueDelivery(Struct, frozen=True):
    endpoint: Endpoint
    delivery: WebhookDelivery


async def add(connection: Connection, rows: Sequence[tuple[str, str, str]], now: datetime) -> None:
    """Queues rows of (endpoint, event id, body), except events that the endpoint already has."""
    if rows:
        sql = """INSERT INTO webhook_deliveries (endpoint_id, event_id, body, created_at, due_at)
                 SELECT *, $4, $4 FROM unnest($1::text[], $2::text[], $3::text[])
                 ON CONFLICT DO NOTHING"""
        await connection.execute(sql, *as_columns(rows), now)


async def has_pending(source: Queryable) -> bool:
    sql = "SELECT min(endpoint_id) IS NOT NULL FROM webhook_deliveries WHERE due_at IS NOT NULL"
    return bool(await source.fetchval(sql))


async def take_due(
    source: Queryable,
    now: datetime,
    again_at: datetime,
    in_hand: Mapping[str, int],
    *,
    per_endpoint: int,
    limit: int,
    key_ids: Sequence[str] = (PLAIN,),
) -> list[DueDelivery]:
    """Leases due deliveries and counts an attempt for each. The least busy endpoints go first.

    Those whose secret needs a key that is not among `key_ids` wait, and spend no attempt.
    """
    # Hops from endpoint to endpoint in the index, so that no one's backlog is read through.
    sql = f"""WITH RECURSIVE waiting(id) AS (
                 SELECT min(endpoint_id) FROM webhook_deliveries WHERE due_at IS NOT NULL
                 UNION ALL
                 SELECT (SELECT min(endpoint_id) FROM webhook_deliveries
                         WHERE due_at IS NOT NULL AND endpoint_id > waiting.id)
                 FROM waiting WHERE id IS NOT NULL
             ), chosen AS MATERIALIZED (
                 SELECT e, due.* FROM waiting
                 LEFT JOIN unnest($3::text[], $4::int[]) hand(id, held) USING (id), LATERAL (
                     SELECT e FROM webhook_endpoints e
                     WHERE id = waiting.id AND enabled AND {KEY_IDS} <@ $7 OFFSET 0
                 ) open, LATERAL (
                     SELECT endpoint_id, number, due_at FROM webhook_deliveries
                     WHERE endpoint_id = (e).id AND due_at <= $1
                     ORDER BY due_at LIMIT greatest($5 - coalesce(held, 0), 0)
                     FOR NO KEY UPDATE SKIP LOCKED
                 ) due
                 ORDER BY coalesce(held, 0) + row_number() OVER (PARTITION BY endpoint_id), due_at
                 LIMIT $6
             )
             UPDATE webhook_deliveries d SET due_at = $2, attempted_at = $1, attempts = attempts + 1
             FROM chosen WHERE d.number = chosen.number
               AND d.number = ANY(array(SELECT number FROM chosen))
             RETURNING json_build_object('endpoint', e, 'delivery', d)"""
    busy, held = list(in_hand), list(in_hand.values())
    return await records(
        source, DueDelivery, sql, now, again_at, busy, held, per_endpoint, limit, key_ids
    )


async def conclude(source: Queryable, attempted: Sequence[WebhookDelivery]) -> None:
    """Stores how attempts ended, except where a later attempt or a replay has overtaken one."""
    fields = ("number", "attempts", "attempted_at", "status", "due_at", "result")
    sql = """UPDATE webhook_deliveries d
             SET status = new.status, due_at = new.due_at, result = new.result
             FROM json_populate_recordset(NULL::webhook_deliveries, $1) new
             WHERE d.number = new.number AND d.number = ANY($2)
               AND (d.attempts, d.attempted_at) = (new.attempts, new.attempted_at)"""
    news = as_json({name: getattr(delivery, name) for name in fields} for delivery in attempted)
    await source.execute(sql, news, [delivery.number for delivery in attempted])


async def page(
    source: Queryable, endpoint_id: str, statuses: Sequence[str], before: int, limit: int
) -> list[WebhookDelivery]:
    """Returns an endpoint's deliveries, newest first."""
    sql = """SELECT row_to_json(d) FROM unnest($2::text[]) wanted, LATERAL (
                 SELECT * FROM webhook_deliveries
                 WHERE endpoint_id = $1 AND status = wanted AND number < $3
                 ORDER BY number DESC LIMIT $4) d
             ORDER BY number DESC LIMIT $4"""
    return await records(source, WebhookDelivery, sql, endpoint_id, statuses, before, limit)


async def replay(source: Queryable, endpoint_id: str, event_id: str, now: datetime) -> bool:
    sql = """UPDATE webhook_deliveries SET status = 'pending', due_at = $3, attempts = 0
             WHERE endpoint_id = $1 AND event_id = $2 RETURNING true"""
    return bool(await source.fetch(sql, endpoint_id, event_id, now))


async def replay_failed(source: Queryable, endpoint_id: str, now: datetime, limit: int) -> int:
    sql = """UPDATE webhook_deliveries SET status = 'pending', due_at = $2, attempts = 0
             WHERE number = ANY(array(
                 SELECT number FROM webhook_deliveries WHERE endpoint_id = $1 AND status = 'failed'
                 ORDER BY number LIMIT $3))
             RETURNING true"""
    return len(await source.fetch(sql, endpoint_id, now, limit))


async def prune(source: Queryable, before: datetime, limit: int) -> int:
    """Deletes old deliveries that are no longer being tried. Returns how many."""
    sql = """DELETE FROM webhook_deliveries WHERE number = ANY(array(
                 SELECT number FROM webhook_deliveries
                 WHERE created_at < $1 AND (due_at IS NULL OR due_at < $1)
                 LIMIT $2 FOR UPDATE SKIP LOCKED))
             RETURNING true"""
    return len(await source.fetch(sql, before, limit))
