"""The channels that sellers have shown us."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Final

import msgspec
from msgspec import Struct

from tollway.saga.changes import Change
from tollway.saga.channels.calls import CallStatus
from tollway.saga.channels.records import Channel, Withdrawal
from tollway.saga.table import State
from tollway.store import changes
from tollway.store.channels.calls import RECENT
from tollway.store.database import Connection, Queryable, as_json, column, records

_COLUMNS: Final = ", ".join(Channel.__struct_fields__)
_READ: Final = (
    "state",
    "read_at",
    "changed_height",
    "credited",
    "anchor",
    "credited_until",
    "awaited",
)


class Known(Struct, frozen=True):
    """A channel's row if it has one, and what we have lately done with it."""

    channel: Channel | None
    # A node below this block would show it as it was before that.
    height: int
    # A refund from it is not in a block yet.
    is_refunding: bool


async def known(source: Queryable, ids: Sequence[str], now: datetime) -> list[Known]:
    sql = f"""SELECT json_build_object(
                  'channel', (SELECT c FROM channels c WHERE id = asked), 'height', height,
                  'is_refunding', is_refunding)
              FROM unnest($1::text[]) WITH ORDINALITY a(asked, place), LATERAL (
                  SELECT coalesce(max(height), 0) AS height, bool_or(
                      status = '{CallStatus.SENDING}' AND task->>'type' = 'refund'
                  ) IS TRUE AS is_refunding
                  FROM channel_calls
                  WHERE channel_ids @> ARRAY[asked]
                    AND (due_at IS NOT NULL OR created_at > $2)) done
              ORDER BY place"""
    return await records(source, Known, sql, ids, now - RECENT)


async def find(source: Queryable, ids: Collection[str]) -> dict[str, Channel]:
    sql = "SELECT row_to_json(c) FROM channels c WHERE id = ANY($1)"
    return {channel.id: channel for channel in await records(source, Channel, sql, list(ids))}


async def put(target: Queryable, channels: Sequence[Channel]) -> list[bool]:
    """Stores new channels, and the better vouchers of known ones.

    Returns whether each belongs to its merchant. Another's is left as it is.
    """
    owned: set[tuple[str, str]] = set()
    for each_once in _rounds(channels):
        ids = await _put(target, each_once)
        owned |= {(c.id, c.merchant_id) for c in each_once if c.id in ids}
    return [(channel.id, channel.merchant_id) in owned for channel in channels]


def _rounds(channels: Sequence[Channel]) -> Iterable[list[Channel]]:
    """One statement can change a row only once."""
    rounds, seen = defaultdict[int, list[Channel]](list), Counter[str]()
    for channel in channels:
        rounds[seen[channel.id]].append(channel)
        seen[channel.id] += 1
    return rounds.values()


async def _put(target: Queryable, channels: Sequence[Channel]) -> set[str]:
    # Of one voucher, the newer word on what was charged stands.
    better = "excluded.voucher->'ceiling' >= coalesce(c.voucher->'ceiling', '0')"
    sql = f"""INSERT INTO channels AS c ({_COLUMNS})
              SELECT {_COLUMNS} FROM json_populate_recordset(NULL::channels, $1) ORDER BY id
              ON CONFLICT (id) DO UPDATE SET
                  voucher = CASE WHEN {better} THEN excluded.voucher ELSE c.voucher END,
                  charged = CASE WHEN {better} THEN excluded.charged ELSE c.charged END,
                  traceparent = coalesce(nullif(excluded.traceparent, ''), c.traceparent),
                  -- A change that the watcher has missed, or a voucher for it to claim in time.
                  due_at = CASE WHEN excluded.state <> c.state
                                  OR (c.state->>'withdrawal_started')::bigint > 0
                                THEN least(c.due_at, excluded.due_at) ELSE c.due_at END
              WHERE c.merchant_id = excluded.merchant_id
              RETURNING id"""
    return set(await column(target, sql, as_json(channels)))


async def pays(source: Queryable, merchant_id: str, network: str, receiver: str) -> bool:
    """Whether one of the merchant's channels has this receiver."""
    sql = """SELECT FROM channels WHERE merchant_id = $1 AND network = $2
               AND config->>'receiver' = $3 LIMIT 1"""
    return bool(await source.fetch(sql, merchant_id, network, receiver))


async def hurry(
    target: Queryable, network: str, ids: Collection[str], now: datetime, billed: Sequence[str] = ()
) -> None:
    """Has the channels read now, and a few times soon after.

    A channel's next claim pays for one more call each time that `billed` names it.
    """
    sql = """UPDATE channels SET due_at = $3, active_at = $3,
                 unbilled_calls = unbilled_calls + cardinality(array_positions($4::text[], id))
             WHERE id = ANY(array(SELECT id FROM channels WHERE id = ANY($2) AND network = $1
                                  ORDER BY id FOR NO KEY UPDATE))"""
    await target.execute(sql, network, list(ids), now, billed)


async def has_open(source: Queryable, network: str) -> bool:
    return bool(
        await source.fetch("SELECT FROM channels WHERE network = $1 AND is_open LIMIT 1", network)
    )


async def take_due(
    target: Queryable, network: str, now: datetime, again_at: datetime, limit: int
) -> list[Channel]:
    """Returns channels that are due to be read, and puts them off until `again_at`."""
    sql = """UPDATE channels c SET due_at = $3 WHERE id = ANY(array(
                 SELECT id FROM channels WHERE network = $1 AND due_at <= $2
                 ORDER BY due_at LIMIT $4 FOR NO KEY UPDATE SKIP LOCKED))
             RETURNING row_to_json(c)"""
    return await records(target, Channel, sql, network, now, again_at, limit)


async def give_back(target: Queryable, ids: Collection[str], due_at: datetime) -> None:
    sql = """UPDATE channels SET due_at = least(due_at, $2) WHERE id = ANY(array(
                 SELECT id FROM channels WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE))"""
    await target.execute(sql, list(ids), due_at)


async def lock_unchanged(connection: Connection, taken: Sequence[Channel]) -> set[str]:
    """Locks the channels. Returns the ids of those that no other watcher has read meanwhile."""
    sql = "SELECT id, read_at FROM channels WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE"
    rows = await connection.fetch(sql, [channel.id for channel in taken])
    return {id for id, _ in set(map(tuple, rows)) & {(c.id, c.read_at) for c in taken}}


async def store_readings(
    connection: Connection, channels: Sequence[Channel], taken_until: datetime
) -> None:
    """A channel that was hurried while it was being read stays due."""
    sql = f"""UPDATE channels c SET {", ".join(f"{name} = new.{name}" for name in _READ)},
                  active_at = greatest(c.active_at, new.active_at),
                  due_at = CASE c.due_at WHEN $2 THEN new.due_at ELSE c.due_at END
              FROM json_populate_recordset(NULL::channels, $1) new
              WHERE c.id = new.id AND c.id = ANY($3)"""
    await connection.execute(sql, as_json(channels), taken_until, [c.id for c in channels])


async def tell_of_withdrawal(
    connection: Connection, channel: Channel, withdrawal: Withdrawal, now: datetime
) -> None:
    """Queues a webhook event. A channel's change borrows `NEW`, and its reason is JSON."""
    reason = msgspec.json.encode(withdrawal).decode()
    change = Change(
        saga_id=channel.id, merchant_id=channel.merchant_id, state=State.NEW, reason=reason, at=now
    )
    await changes.put(connection, [change])
