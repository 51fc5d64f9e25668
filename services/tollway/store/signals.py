"""Signals that wait for the coordinator."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from tollway.saga.records import Payout, Settlement, is_payout_id
from tollway.saga.signals import Refuse, Signal, SignalKind, Target, rule
from tollway.saga.table import State
from tollway.store import refunds, sagas
from tollway.store.database import Connection, Database, Queryable, records
from tollway.store.journal import AdminEntry


class UnknownSaga(LookupError):
    pass


class _Moved(Exception):
    """The settlement joined or left a payout before the lock was ours."""


async def lock_target(connection: Connection, saga_id: str) -> Target:
    """Locks and returns a saga, with its payout if it is in one. Raises `UnknownSaga`."""
    while True:
        # The savepoint frees a failed try's locks, or the next would lock a payout out of order.
        with suppress(_Moved):
            async with connection.transaction():
                return await _lock_as_found(connection, saga_id)


async def _lock_as_found(connection: Connection, saga_id: str) -> Target:
    payout_id = saga_id
    if not is_payout_id(saga_id):
        sql = "SELECT coalesce(payout_id, advance_id) FROM settlements WHERE id = $1"
        payout_id = await connection.fetchval(sql, saga_id)
    ids = {saga_id, payout_id or saga_id}
    if len(found := await sagas.load(connection, ids, lock=True)) < len(ids):
        raise UnknownSaga(saga_id)
    payout = next((saga for saga in found if isinstance(saga, Payout)), None)
    settlement = next((saga for saga in found if isinstance(saga, Settlement)), None)
    if settlement is not None and settlement.paid_by != payout_id:
        raise _Moved
    signed = await sagas.signed(connection, found[:1])
    target = Target(settlement=settlement, payout=payout, signed=bool(signed))
    if settlement is None:
        return replace(target, is_unfunded=await _is_unfunded(connection, payout))
    tally = await refunds.tally(connection, settlement.id)
    return replace(target, refunded=tally.amount, open_refunds=tuple(tally.unfinished))


async def _is_unfunded(connection: Connection, payout: Payout | None) -> bool:
    """Locks an advance's payment, or its reversal could count on a void that is being refused."""
    if payout is None or not payout.advanced or payout.lost_at:
        return False
    sql = """SELECT advance_id = $2 AND state = $3 FROM settlements WHERE id = $1
             FOR NO KEY UPDATE"""
    arguments = (payout.settlement_id, payout.id, State.PULL_REVERSED)
    return bool(await connection.fetchval(sql, *arguments))


async def send(
    database: Database, saga_id: str, kind: SignalKind, sender: str, now: datetime
) -> Refuse | None:
    """Journals a signal, or says why it can never apply. Raises `UnknownSaga`."""
    async with database.transaction() as connection:
        target = await lock_target(connection, saga_id)
        ruling = rule(kind, target)
        if isinstance(ruling, Refuse):
            return ruling
        await put(connection, [saga_id], kind, sender, now, {saga_id: target.active.state})
    return None


async def put(
    connection: Connection,
    saga_ids: list[str],
    kind: SignalKind,
    sender: str,
    now: datetime,
    states: Mapping[str, str] = {},
) -> None:
    """`states` says, for the journal, what the sender found."""
    sql = """INSERT INTO signals (saga_id, kind, sender, due_at)
             SELECT unnest($1::text[]), $2, $3, $4 ON CONFLICT DO NOTHING"""
    await connection.execute(sql, saga_ids, kind, sender, now)
    entries = [
        AdminEntry(
            saga_id=id,
            at=now,
            event=f"{kind}_requested",
            sender=sender,
            before={"state": states[id]} if id in states else None,
            after={"signal": kind},
        )
        for id in saga_ids
    ]
    await sagas.write_journal(connection, entries)


async def is_waiting(source: Queryable, saga_id: str, kind: SignalKind) -> bool:
    sql = "SELECT FROM signals WHERE saga_id = $1 AND kind = $2"
    return bool(await source.fetch(sql, saga_id, kind))


async def take_due(
    source: Queryable, now: datetime, again_at: datetime, limit: int
) -> list[Signal]:
    sql = """UPDATE signals s SET due_at = $2 WHERE id = ANY(array(
                 SELECT id FROM signals WHERE due_at <= $1 ORDER BY due_at LIMIT $3
                 FOR UPDATE SKIP LOCKED))
             RETURNING row_to_json(s)"""
    signals = await records(source, Signal, sql, now, again_at, limit)
    return sorted(signals, key=lambda signal: signal.id)


async def remove(connection: Connection, signal: Signal) -> bool:
    """Deletes a signal. Returns False if another coordinator has already dealt with it."""
    return bool(await connection.fetch("DELETE FROM signals WHERE id = $1 RETURNING id", signal.id))
