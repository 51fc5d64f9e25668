"""Removes old detail. No row that a promise rests on is deleted here.

Settlements and proofs stop replays. The rows of `attempts` hold each signer's last slot, the
treasury's hashes and the gas that the audit checks, so they only lose their bytes. A channel's
call answers its repeats, so it only loses its signatures and rows.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Final

import msgspec
from msgspec.structs import replace

from tollway.chains.ports import Attempt
from tollway.messages.calls import Upkeep
from tollway.messages.steps import Step, effect_key
from tollway.saga.channels.calls import (
    EFFECT_NAME,
    ChannelCall,
    ChannelRefund,
    Claim,
    Deposit,
    Task,
)
from tollway.saga.channels.contract import Voucher
from tollway.store.attempts import decode_attempt
from tollway.store.database import Connection, Database, Queryable, column, records
from tollway.store.search import CLOSED

_NO_CALL: Final = Upkeep(name="trimmed")
# The attempts of the channel call `c`, by the start of their keys.
_OF_CALL: Final = f"""attempts a
    WHERE a.effect_key > concat_ws(':', 'upkeep', c.network, '{EFFECT_NAME}', c.id) || ':'
      AND a.effect_key < concat_ws(':', 'upkeep', c.network, '{EFFECT_NAME}', c.id) || ';'"""


async def trim_sagas(
    database: Database, before: datetime, again_at: datetime, now: datetime, limit: int
) -> int:
    """Trims sagas that have been quiet since `before`. Returns how many it looked at.

    The cursor's row lock lets one replica work at a time, and the others pass.
    """
    async with database.transaction() as connection:
        cursor = await connection.fetchrow(
            "SELECT created_at, id FROM retention_cursor FOR UPDATE SKIP LOCKED"
        )
        if cursor is None:
            return 0
        ids = await _take_postponed(connection, now, limit)
        ids |= await _advance(connection, (cursor["created_at"], cursor["id"]), before, limit)
        closed = await _closed(connection, list(ids), before)
        sql = """INSERT INTO retention_postponed SELECT unnest($1::text[]), $2
                 ON CONFLICT DO NOTHING"""
        await connection.execute(sql, list(ids - set(closed)), again_at)
        # Entries with a sender stay: they are few, and they show who asked for a refund.
        await connection.execute(
            "DELETE FROM journal WHERE saga_id = ANY($1) AND sender IS NULL", closed
        )
        await connection.execute("DELETE FROM outbox WHERE saga_id = ANY($1)", closed)
        keys = [effect_key(id, step) for id in closed for step in Step]
        await _drop_signed_bytes(connection, keys)
    return len(ids)


async def trim_channel_calls(
    database: Database, before: datetime, now: datetime, limit: int
) -> int:
    """Trims calls from before then that have ended, as have their attempts. Returns how many."""
    async with database.transaction() as connection:
        sql = f"""SELECT row_to_json(c) FROM channel_calls c
                  WHERE due_at IS NULL AND (trimmed_at > created_at) IS NOT TRUE AND created_at < $1
                    AND NOT EXISTS (SELECT FROM {_OF_CALL} AND ending IS NULL OFFSET 0)
                  ORDER BY created_at LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED"""
        calls = await records(connection, ChannelCall, sql, before, limit)
        sql = "UPDATE channel_calls SET task = $2, trimmed_at = $3 WHERE id = $1"
        rows = [(c.id, msgspec.json.encode(_without_bulk(c.task)).decode(), now) for c in calls]
        await connection.executemany(sql, rows)
        sql = f"""SELECT DISTINCT unnest(array(SELECT effect_key FROM {_OF_CALL}))
                  FROM channel_calls c WHERE id = ANY($1)"""
        await _drop_signed_bytes(connection, await column(connection, sql, [c.id for c in calls]))
    return len(calls)


async def forget_parked(target: Queryable, before: datetime, limit: int) -> int:
    sql = """DELETE FROM parked WHERE id = ANY(array(
                 SELECT id FROM parked WHERE parked_at < $1 ORDER BY id LIMIT $2
                 FOR UPDATE SKIP LOCKED)) RETURNING id"""
    return len(await target.fetch(sql, before, limit))


async def _take_postponed(connection: Connection, now: datetime, limit: int) -> set[str]:
    sql = """DELETE FROM retention_postponed WHERE saga_id = ANY(array(
                 SELECT saga_id FROM retention_postponed WHERE due_at <= $1
                 ORDER BY due_at LIMIT $2))
             RETURNING saga_id"""
    return set(await column(connection, sql, now, limit))


async def _advance(
    connection: Connection, cursor: tuple[datetime, str], before: datetime, limit: int
) -> set[str]:
    sql = """SELECT created_at, id FROM settlements
             WHERE (created_at, id) > ($1, $2) AND created_at < $3 ORDER BY 1, 2 LIMIT $4"""
    rows = await connection.fetch(sql, *cursor, before, limit)
    if rows:
        await connection.execute("UPDATE retention_cursor SET created_at = $1, id = $2", *rows[-1])
    return {row["id"] for row in rows}


async def _closed(connection: Connection, ids: list[str], before: datetime) -> list[str]:
    """Returns the ids of the settlements that have ended, and of every payout that they were in."""
    sql = """SELECT sagas FROM settlements s, LATERAL (SELECT s.id || array(
                 SELECT payout_id FROM payout_members WHERE settlement_id = s.id
             ) AS sagas OFFSET 0) l
             WHERE s.id = ANY($1) AND s.due_at IS NULL
               AND coalesce((SELECT state FROM payouts
                             WHERE id = coalesce(s.payout_id, s.advance_id)), s.state) = ANY($2)
               AND (SELECT coalesce(max(at), s.created_at) FROM journal
                    WHERE saga_id = ANY(sagas)) < $3"""
    rows = await connection.fetch(sql, ids, list(CLOSED), before)
    return sorted({id for row in rows for id in row["sagas"]})


async def _drop_signed_bytes(connection: Connection, effect_keys: Sequence[str]) -> None:
    sql = """SELECT effect_key, number, body FROM attempts
             WHERE effect_key = ANY($1) AND ending IS NOT NULL"""
    rows = await connection.fetch(sql, effect_keys)
    changes = [
        (key, number, trimmed)
        for key, number, body in rows
        if (trimmed := msgspec.msgpack.encode(_without_bytes(decode_attempt(body)))) != body
    ]
    sql = "UPDATE attempts SET body = $3 WHERE effect_key = $1 AND number = $2"
    await connection.executemany(sql, changes)


def _without_bulk(task: Task) -> Task:
    """Returns the task with only what a repeat is compared with, and what its channel shows."""
    match task:
        case Deposit():
            return replace(task, payment=replace(task.payment, authorization=b""))
        case Claim():
            return Claim()
        case ChannelRefund():
            rows = (replace(r, voucher=Voucher(r.voucher.ceiling, b"")) for r in task.claim.rows)
            return replace(task, signature=None, claim=Claim(rows=tuple(rows)))
    return task


def _without_bytes(attempt: Attempt) -> Attempt:
    """Returns the attempt with only what is read once it has ended: hash, signer and slot."""
    return replace(attempt, call=_NO_CALL, signed=replace(attempt.signed, raw=b"", notes={}))
