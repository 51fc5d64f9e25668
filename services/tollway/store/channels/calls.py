"""The calls to the channel contract that are asked for, under way or done."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Final

from msgspec import Struct

from tollway.saga.channels.calls import EFFECT_NAME, CallStatus, ChannelCall, ClaimRow
from tollway.store.database import Database, Queryable, as_columns, as_json, column, records

# No node that is further behind than this is believed anyway.
RECENT: Final = timedelta(minutes=10)
_PROGRESS: Final = (
    "status",
    "due_at",
    "failures",
    "effect_key",
    "tx_hash",
    "height",
    "block_hash",
    "reason",
    "reason_code",
)


class Telling(Struct, frozen=True):
    """A caller from `new_caller` wants the success of a deposit that came with this voucher."""

    call_id: str
    caller: str
    row: ClaimRow


async def find(source: Queryable, ids: Sequence[str]) -> list[ChannelCall | None]:
    sql = "SELECT row_to_json(c) FROM channel_calls c WHERE id = ANY($1)"
    found = {call.id: call for call in await records(source, ChannelCall, sql, ids)}
    return [found.get(id) for id in ids]


async def put(target: Queryable, *batch: ChannelCall) -> set[str]:
    """Stores each call, or begins it again if it has ended. Returns the ids for which it did.

    A reorganisation can put a sweep before its claim, so that it is final and has done nothing.
    """
    sql = f"""INSERT INTO channel_calls AS c
              SELECT * FROM json_populate_recordset(NULL::channel_calls, $1) ORDER BY id
              ON CONFLICT (id) DO UPDATE SET
                  task = excluded.task, channel_ids = excluded.channel_ids, failures = 0,
                  height = excluded.height,
                  status = excluded.status, due_at = excluded.due_at, reason = '', reason_code = '',
                  created_at = excluded.created_at, merchant_id = excluded.merchant_id
              WHERE c.status = '{CallStatus.FAILED}'
                 OR c.status = '{CallStatus.FINAL}' AND c.task->>'type' IN ('claim', 'sweep')
              RETURNING id"""
    return set(await column(target, sql, as_json({call.id: call for call in batch}.values())))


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


async def update(target: Queryable, changes: Sequence[tuple[ChannelCall, ChannelCall]]) -> set[str]:
    """Stores each call's progress, unless another worker has taken it since. Returns those ids."""
    sql = f"""UPDATE channel_calls c SET {", ".join(f"{name} = new.{name}" for name in _PROGRESS)}
              FROM json_populate_recordset(NULL::channel_calls, $1) new
              JOIN unnest($2::text[], $3::timestamptz[]) taken(id, until) USING (id)
              WHERE c.id = new.id AND c.due_at = taken.until AND c.id = ANY({_locked("$2")})
              RETURNING c.id"""
    news = [{name: getattr(after, name) for name in ("id", *_PROGRESS)} for _, after in changes]
    leases = as_columns((before.id, before.due_at) for before, _ in changes)
    return set(await column(target, sql, as_json(news), *leases))


async def tell(database: Database, batch: Sequence[Telling]) -> list[bool]:
    """Gives each deposit's one success to a caller, or again to its key, and keeps its voucher.

    Once two calls have shared a success, neither can give it back.
    """
    firsts = {telling.call_id: telling for telling in reversed(batch)}
    sql = f"""UPDATE channel_calls c SET told = CASE coalesce(told, caller) WHEN caller THEN caller
                                                     ELSE split_part(caller, '/', 1) END
              FROM unnest($1::text[], $2::text[]) new(id, caller)
              WHERE c.id = new.id AND c.id = ANY({_locked("$1")})
                AND split_part(coalesce(told, caller), '/', 1) = split_part(caller, '/', 1)
              RETURNING c.id"""
    async with database.transaction() as connection:
        callers = as_columns((id, telling.caller) for id, telling in firsts.items())
        told = set(await column(connection, sql, *callers))
        await _keep_vouchers(connection, [firsts[id].row for id in told])
    later = [telling for telling in batch if firsts[telling.call_id] is not telling]
    answers = iter(await tell(database, later) if later else ())
    return [t.call_id in told if firsts[t.call_id] is t else next(answers) for t in batch]


async def _keep_vouchers(target: Queryable, rows: Sequence[ClaimRow]) -> None:
    best = {row.channel_id: row for row in sorted(rows, key=lambda row: row.total)}
    sql = """UPDATE channels c SET voucher = new.voucher, charged = new.charged
             FROM json_populate_recordset(NULL::channels, $1) new
             WHERE c.id = new.id AND new.voucher->'ceiling' >= coalesce(c.voucher->'ceiling', '0')
               AND c.id = ANY(array(
                   SELECT id FROM channels WHERE id = ANY($2) ORDER BY id FOR NO KEY UPDATE))"""
    news = ({"id": id, "voucher": row.voucher, "charged": row.total} for id, row in best.items())
    await target.execute(sql, as_json(news), list(best))


def _locked(ids: str) -> str:
    """Locks the calls in order of id. Calls are always locked before channels."""
    return (
        f"array(SELECT id FROM channel_calls WHERE id = ANY({ids}) ORDER BY id FOR NO KEY UPDATE)"
    )


async def give_success_back(target: Queryable, id: str, caller: str) -> None:
    await target.execute(
        "UPDATE channel_calls SET told = NULL WHERE (id, told) = ($1, $2)", id, caller
    )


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
