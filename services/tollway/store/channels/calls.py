"""The calls to the channel contract that are asked for, under way or done."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Final

from msgspec import Struct

from tollway.saga.channels.calls import EFFECT_NAME, CallStatus, ChannelCall
from tollway.store.database import Queryable, as_json, column, records
from tollway.store.settlements import claim_of

# No node that is further behind than this is believed anyway.
RECENT: Final = timedelta(minutes=10)
_PROGRESS: Final = (
    "status",
    "due_at",
    "failures",
    "effect_key",
    "tx_hash",
    "height",
    "reason",
    "reason_code",
)


class Activity(Struct, frozen=True):
    """What we have lately done with some channels."""

    # A node below this block would show them as they were before that.
    height: int
    # The id of a refund that is not in a block yet.
    refund: str | None


async def find(source: Queryable, ids: Sequence[str]) -> list[ChannelCall | None]:
    sql = "SELECT row_to_json(c) FROM channel_calls c WHERE id = ANY($1)"
    found = {call.id: call for call in await records(source, ChannelCall, sql, ids)}
    return [found.get(id) for id in ids]


async def put(target: Queryable, call: ChannelCall) -> bool:
    """Stores the call, or begins it again if it has ended. Returns whether it did either.

    A reorganisation can put a sweep before its claim, so that it is final and has done nothing.
    """
    sql = f"""INSERT INTO channel_calls AS c
              SELECT * FROM json_populate_recordset(NULL::channel_calls, $1)
              ON CONFLICT (id) DO UPDATE SET
                  task = excluded.task, channel_ids = excluded.channel_ids, failures = 0,
                  height = excluded.height,
                  status = excluded.status, due_at = excluded.due_at, reason = '', reason_code = '',
                  created_at = excluded.created_at, merchant_id = excluded.merchant_id
              WHERE c.status = '{CallStatus.FAILED}'
                 OR c.status = '{CallStatus.FINAL}' AND c.task->>'type' IN ('claim', 'sweep')
              RETURNING true"""
    return bool(await target.fetchval(sql, as_json([call])))


async def take_due(
    target: Queryable, network: str, now: datetime, again_at: datetime, limit: int
) -> list[ChannelCall]:
    """Returns calls that are due, first those that a seller waits for, and puts them off."""
    sql = f"""UPDATE channel_calls c SET due_at = $3 WHERE id = ANY(array(
                  SELECT id FROM channel_calls WHERE network = $1 AND due_at <= $2
                  ORDER BY status <> '{CallStatus.SENDING}', due_at LIMIT $4
                  FOR NO KEY UPDATE SKIP LOCKED))
              RETURNING row_to_json(c)"""
    return await records(target, ChannelCall, sql, network, now, again_at, limit)


async def update(target: Queryable, before: ChannelCall, after: ChannelCall) -> bool:
    """Stores a call's progress, unless another worker has taken it since `before` was."""
    sql = f"""UPDATE channel_calls c SET {", ".join(f"{name} = new.{name}" for name in _PROGRESS)}
              FROM json_populate_recordset(NULL::channel_calls, $1) new
              WHERE c.id = $2 AND c.due_at = $3 RETURNING true"""
    return bool(await target.fetchval(sql, as_json([after]), before.id, before.due_at))


async def take_success(target: Queryable, id: str, caller: str) -> bool:
    """Gives a deposit's one success to a caller from `new_caller`, or again to its key.

    Once two calls have shared it, neither can give it back.
    """
    sql = """UPDATE channel_calls SET told = CASE coalesce(told, $2) WHEN $2 THEN $2 ELSE $3 END
             WHERE id = $1 AND split_part(coalesce(told, $2), '/', 1) = $3 RETURNING true"""
    return bool(await target.fetchval(sql, id, caller, claim_of(caller)))


async def give_success_back(target: Queryable, id: str, caller: str) -> None:
    await target.execute(
        "UPDATE channel_calls SET told = NULL WHERE (id, told) = ($1, $2)", id, caller
    )


async def activity(source: Queryable, channel_ids: Collection[str], now: datetime) -> Activity:
    sql = f"""SELECT coalesce(max(height), 0), min(id) FILTER (
                  WHERE status = '{CallStatus.SENDING}' AND task->>'type' = 'refund')
              FROM channel_calls
              WHERE channel_ids && $1::text[] AND (due_at IS NOT NULL OR created_at > $2)"""
    [row] = await source.fetch(sql, list(channel_ids), now - RECENT)
    return Activity(*row)


async def newest_height(source: Queryable, merchant_id: str, network: str, now: datetime) -> int:
    """Returns a block that shows all that was lately done for the merchant."""
    sql = """SELECT coalesce(max(height), 0) FROM channel_calls
             WHERE merchant_id = $1 AND network = $2 AND created_at > $3"""
    return int(await source.fetchval(sql, merchant_id, network, now - RECENT))


async def count_sending(source: Queryable, merchant_id: str, network: str) -> int:
    sql = f"""SELECT count(*) FROM channel_calls WHERE network = $2 AND due_at IS NOT NULL
                AND status = '{CallStatus.SENDING}' AND merchant_id = $1"""
    return int(await source.fetchval(sql, merchant_id, network))


async def held(source: Queryable, keys: Sequence[str], *, deny_list: bool) -> set[str]:
    """Returns the effect keys of those refunds whose merchant, network or payer is held."""
    sql = f"""SELECT key FROM unnest($1::text[]) key JOIN channel_calls c
                ON c.id = split_part(split_part(key, ':{EFFECT_NAME}:', 2), ':', 1) COLLATE "C"
              WHERE EXISTS (SELECT FROM holds WHERE subject IN (c.merchant_id, c.network))
                 OR $2 AND EXISTS (SELECT FROM bars WHERE kind = 'address'
                                   AND lower(subject) = lower(task->'config'->>'payer'))"""
    return set(await column(source, sql, keys, deny_list))
