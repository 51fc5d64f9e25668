"""Merchants' reserves, and the funding of refunds from them."""

from collections.abc import Sequence
from datetime import datetime
from itertools import takewhile
from typing import Final

from msgspec import Struct

from tollway.saga.changes import Change
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual
from tollway.saga.records import RESERVE_VERSION, SAGA_VERSION, Entry, Purpose, Settlement
from tollway.saga.refunds import Refund
from tollway.saga.rent import RentBalance
from tollway.saga.reserves import Funded, Funding, Need, Reserve
from tollway.saga.signals import SHORT_REFUND, SignalKind
from tollway.saga.table import ABANDONED_PULL, GOING_BACK, VOIDABLE, State
from tollway.store import changes, pools, rents, sagas, signals, treasuries
from tollway.store.database import (
    Connection,
    Database,
    Queryable,
    as_columns,
    column,
    record_or_none,
    records,
)
from tollway.store.pools import FREE, HELD, WAITING_REFUNDS
from tollway.store.states import listed

MAX_REFUNDS_AT_ONCE: Final = 200
MAX_ACCRUALS_AT_ONCE: Final = 1000
MAX_VOIDS_AT_ONCE: Final = 100

_HAS_ENDED: Final = f"s.state IN ({listed(ABANDONED_PULL | GOING_BACK)})"
_IS_DECIDABLE: Final = f"s.version <= {SAGA_VERSION} AND ({pools.CAN_FUND_REFUND} OR {_HAS_ENDED})"
_IN_POOL: Final = "merchant_id = $1 AND network = $2"
# The payments that have given to a reserve and are held, or have given of their fee and are not $4.
_UNREAD_GIVERS: Final = f"""
    SELECT id, withheld, 0 AS may_give FROM holds, LATERAL (
        SELECT id, withheld, merchant_id, network FROM settlements WHERE id = subject OFFSET 0) s
    WHERE withheld > 0 AND {_IN_POOL}
    UNION ALL
    SELECT id, withheld, amount - fee FROM settlements
    WHERE state = 'accruing' AND withheld > 0 AND withheld > amount - fee AND {_IN_POOL}
      AND id <> ALL($4) AND id NOT IN ({HELD})"""


class Standing(Struct, frozen=True, kw_only=True):
    network: str
    target: int = 0
    balance: int = 0
    # The refunds that are not funded yet, and their sum.
    waiting: int = 0
    waiting_amount: int = 0


class Recount(Struct, frozen=True, kw_only=True):
    merchant_id: str
    network: str
    balance: int
    # All that was withheld, less all that was taken.
    counted: int


async def needs(source: Queryable) -> list[Need]:
    """Returns the reserves that are off their target, or have refunds to fund or sales to close."""
    sql = f"""WITH waiting AS (
                  SELECT r.merchant_id, r.network, count(*), bool_or(short_at IS NULL) AS is_new
                  FROM {WAITING_REFUNDS} AND {_IS_DECIDABLE} GROUP BY 1, 2
              ), pool AS (
                  SELECT merchant_id, network FROM waiting
                  UNION SELECT merchant_id, network FROM reserves r WHERE balance <> target
                      AND (balance > target OR EXISTS (
                          SELECT FROM settlements WHERE state = 'accruing'
                            AND merchant_id = r.merchant_id AND network = r.network OFFSET 0))
                  UNION SELECT merchant_id, network FROM settlements
                  WHERE state = 'accruing' AND withheld > 0 AND withheld >= amount - fee
              )
              SELECT row_to_json(need) FROM (
                  SELECT merchant_id, network, coalesce(balance, 0) AS balance,
                         coalesce(target, 0) AS target, coalesce(count, 0) AS waiting,
                         (is_new OR (count > 0 OR balance < target) AND EXISTS (
                             SELECT FROM settlements WHERE {FREE} AND withheld < amount - fee
                               AND merchant_id = pool.merchant_id AND network = pool.network
                             OFFSET 0)) IS TRUE AS is_urgent
                  FROM pool LEFT JOIN waiting USING (merchant_id, network)
                            LEFT JOIN reserves USING (merchant_id, network)
                  WHERE merchant_id NOT IN ({HELD}) AND network NOT IN ({HELD})
              ) need ORDER BY merchant_id, network"""
    return await records(source, Need, sql)


async def lock(connection: Connection, merchant_id: str, network: str) -> Reserve | None:
    """Locks a merchant, and returns its reserve. None if it must be left alone for now.

    Only who holds that lock lowers a balance, so the balance needs no lock of its own.
    """
    # After a restore, a sale that looks unpaid may have been paid out.
    if await treasuries.why_cannot_sign(connection, network):
        return None
    sql = "SELECT row_to_json(m) FROM merchants m WHERE id = $1 FOR NO KEY UPDATE SKIP LOCKED"
    if (merchant := await record_or_none(connection, Merchant, sql, merchant_id)) is None:
        return None
    if (waiting := await _lock_waiting(connection, merchant_id, network)) is None:
        return None
    return await read_locked(connection, merchant, network, waiting)


async def read_locked(
    connection: Connection,
    merchant: Merchant,
    network: str,
    waiting: Sequence[tuple[Refund, Settlement]],
) -> Reserve:
    """Locks the accruals that may fund these refunds, and returns the reserve."""
    payments = [payment.id for _, payment in waiting]
    accruals, has_more = await _lock_accruals(connection, merchant.id, network, payments)
    # One statement, so that a cancel shows in the balance and in the refunds, or in neither.
    sql = f"""SELECT coalesce(balance, 0), coalesce(target, 0),
                     (SELECT coalesce(max(sequence), 0) + 1 FROM payouts WHERE {_IN_POOL}),
                     array(SELECT (r.settlement_id, count(p.id), coalesce(sum(p.amount), 0)::bigint,
                                   coalesce(sum(payout_fee), 0)::bigint, bool_or(departure IS NULL))
                           FROM refunds r LEFT JOIN payouts p USING (id)
                           WHERE r.settlement_id = ANY($3) AND cancelled_at IS NULL
                           GROUP BY r.settlement_id),
                     (SELECT count(*) FROM refunds
                      WHERE funded_at IS NULL AND cancelled_at IS NULL AND {_IN_POOL}),
                     (SELECT coalesce(sum(greatest(withheld - greatest(may_give, (
                                 SELECT sum(from_reserve) FROM refunds r JOIN payouts USING (id)
                                 WHERE r.settlement_id = s.id AND cancelled_at IS NULL)), 0)),
                             0)::bigint FROM ({_UNREAD_GIVERS}) s)
              FROM (SELECT) one LEFT JOIN reserves ON {_IN_POOL}"""
    locked = [accrual.settlement_id for accrual in accruals]
    [(balance, target, sequence, refunded, all_waiting, kept)] = await connection.fetch(
        sql, merchant.id, network, [*payments, *locked], locked
    )
    return Reserve(
        merchant=merchant,
        network=network,
        balance=balance,
        target=target,
        next_sequence=sequence,
        waiting=waiting,
        accruals=accruals,
        unread_refunds=max(all_waiting - len(waiting), 0),
        full=has_more,
        funded={id: Funded(count=n, amount=sent, fees=fees) for id, n, sent, fees, _ in refunded},
        unfinished=frozenset(id for id, *_, is_unfinished in refunded if is_unfinished),
        kept=kept,
        rents=await rents.balance(connection, merchant) if balance > target else RentBalance(),
    )


async def _lock_waiting(
    connection: Connection, merchant_id: str, network: str
) -> list[tuple[Refund, Settlement]] | None:
    """Returns the oldest refunds that can be decided, up to the first that another has locked.

    None if that is the oldest. A payment's lock keeps a whole refund from starting beside a part.
    """
    sql = f"""SELECT r.id FROM {WAITING_REFUNDS} AND {_IS_DECIDABLE}
                AND r.merchant_id = $1 AND r.network = $2 ORDER BY r.created_at, r.id LIMIT $3"""
    if not (ids := await column(connection, sql, merchant_id, network, MAX_REFUNDS_AT_ONCE)):
        return []
    sql = f"""SELECT json_build_array(r, s)
              FROM refunds r JOIN settlements s ON s.id = settlement_id
              WHERE r.id = ANY($1) AND funded_at IS NULL AND cancelled_at IS NULL
                AND {_IS_DECIDABLE} FOR NO KEY UPDATE OF r, s SKIP LOCKED"""
    found = await records(connection, tuple[Refund, Settlement], sql, ids)
    locked = {refund.id: (refund, payment) for refund, payment in found}
    return [locked[id] for id in takewhile(locked.__contains__, ids)] or None


async def _lock_accruals(
    connection: Connection, merchant_id: str, network: str, payments: Sequence[str]
) -> tuple[list[Accrual], bool]:
    """Returns these payments, those that have given before, and the oldest that can give."""
    oldest = f"ORDER BY pulled_at LIMIT {MAX_ACCRUALS_AT_ONCE}"
    pool = f"SELECT id FROM settlements WHERE {FREE} AND {_IN_POOL}"
    sql = f"""SELECT id, amount, fee, payout_fee, bridge_fee, created_at, pulled_at, protocol,
                     traceparent, withheld
              FROM settlements WHERE (state = 'accruing') IS TRUE AND id = ANY(array(
                  ({pool} AND id = ANY($3))
                  UNION ({pool} AND withheld > 0
                         ORDER BY withheld > amount - fee DESC LIMIT {MAX_ACCRUALS_AT_ONCE})
                  UNION ({pool} AND withheld < amount - fee {oldest})))
              ORDER BY pulled_at, id FOR NO KEY UPDATE SKIP LOCKED"""
    rows = await connection.fetch(sql, merchant_id, network, payments)
    accruals = [Accrual(*row) for row in rows]
    return accruals, sum(accrual.net > 0 for accrual in accruals) >= MAX_ACCRUALS_AT_ONCE


async def apply(connection: Connection, funding: Funding, now: datetime) -> None:
    refunds = [b.payout for b in funding.batches if b.payout.purpose is Purpose.REFUND]
    # An older coordinator must neither pay out what was withheld, nor refund the payment whole.
    withheld = {refund.settlement_id: None for refund in refunds} | dict(funding.withheld)
    if withheld:
        sql = """UPDATE settlements s SET withheld = coalesce(new.withheld, s.withheld),
                                          version = greatest(version, $3)
                 FROM unnest($1::text[], $2::bigint[]) new(id, withheld)
                 WHERE s.id = new.id AND s.id = ANY($1)"""
        await connection.execute(sql, *as_columns(withheld.items()), RESERVE_VERSION)
    if funding.batches:
        await pools.add(connection, funding.batches)
    if refunds:
        sql = "UPDATE refunds SET funded_at = $2 WHERE id = ANY($1)"
        await connection.execute(sql, [refund.id for refund in refunds], now)
    await _note_unfunded(connection, funding, now)
    if funding.withheld or funding.batches:
        key = (funding.merchant_id, funding.network)
        sql = "INSERT INTO reserves (merchant_id, network) VALUES ($1, $2) ON CONFLICT DO NOTHING"
        await connection.execute(sql, *key)
        sql = f"UPDATE reserves SET balance = balance + $3 WHERE {_IN_POOL}"
        await connection.execute(sql, *key, funding.balance_change)


async def _note_unfunded(connection: Connection, funding: Funding, now: datetime) -> None:
    news = [(id, "cancelled", State.VOIDED, why) for id, why in funding.refused.items()]
    if news:
        sql = """UPDATE refunds r SET cancelled_at = $3, cancel_reason = new.why
                 FROM unnest($1::text[], $2::text[]) new(id, why) WHERE r.id = new.id"""
        await connection.execute(sql, *as_columns(funding.refused.items()), now)
    if funding.shortfall:
        # Those that were not read wait behind the others.
        sql = f"""UPDATE refunds SET short_at = $3 WHERE id = ANY(array(
                      SELECT r.id FROM {WAITING_REFUNDS} AND {pools.CAN_FUND_REFUND}
                        AND r.merchant_id = $1 AND r.network = $2 AND short_at IS NULL
                      FOR NO KEY UPDATE OF r SKIP LOCKED)) RETURNING id"""
        ids = await column(connection, sql, funding.merchant_id, funding.network, now)
        news += [(id, "waiting", State.NEW, "the merchant is owed too little") for id in ids]
    entries = [Entry(saga_id=id, at=now, event=event, detail=why) for id, event, _, why in news]
    await sagas.write_journal(connection, entries)
    told = [
        Change(saga_id=id, merchant_id=funding.merchant_id, state=state, reason=why, at=now)
        for id, _, state, why in news
    ]
    await changes.put(connection, told)


async def void_payouts(database: Database, funding: Funding, now: datetime) -> None:
    """Asks to void as many of the merchant's unsigned payouts as its short refunds need."""
    sql = f"""WITH unsent AS (
                  SELECT id, created_at, amount, ARRAY[id || ':transfer', id || ':burn'] AS keys
                  FROM payouts
                  WHERE state <> 'settled' AND state IN ({listed(VOIDABLE)}) AND {_IN_POOL}
                    AND purpose IS NULL AND version <= {SAGA_VERSION}
              )
              SELECT id FROM (
                  SELECT id, sum(amount) OVER (
                      ORDER BY id IN (SELECT payout_id FROM settlements WHERE id = ANY($4)) IS TRUE
                               DESC, created_at DESC, id) - amount AS before
                  FROM unsent WHERE is_unsigned(keys)
              ) chosen
              WHERE before < $3
                -- Money that is on its way back may be enough.
                AND NOT EXISTS (SELECT FROM releases WHERE {_IN_POOL})
                AND NOT EXISTS (SELECT FROM signals JOIN unsent ON saga_id = unsent.id
                                WHERE kind = '{SignalKind.VOID}'
                                  AND is_unsigned(keys))
                AND NOT EXISTS (SELECT FROM settlements
                                WHERE {FREE} AND {_IN_POOL} AND withheld < amount - fee)
              LIMIT {MAX_VOIDS_AT_ONCE}"""
    payments = [refund.settlement_id for refund in funding.short]
    key = (funding.merchant_id, funding.network)
    ids = await column(database, sql, *key, funding.shortfall, payments)
    if ids:
        async with database.transaction() as connection:
            await signals.put(connection, ids, SignalKind.VOID, SHORT_REFUND, now)


async def standings(source: Queryable, merchant_id: str) -> list[Standing]:
    """Returns one for each network where the merchant has a reserve or a refund that waits."""
    sql = """SELECT json_strip_nulls(row_to_json(t)) FROM (
                 SELECT * FROM (SELECT network, target, balance FROM reserves
                                WHERE merchant_id = $1) kept
                 FULL JOIN (SELECT network, count(*) AS waiting, sum(amount) AS waiting_amount
                            FROM refunds WHERE merchant_id = $1 AND funded_at IS NULL
                              AND cancelled_at IS NULL GROUP BY network) asked USING (network)
             ) t ORDER BY network"""
    return await records(source, Standing, sql, merchant_id)


async def recount(source: Queryable, after: str, limit: int) -> list[Recount]:
    """Returns the reserves of the next `limit` merchants that have one. One snapshot."""
    pool = "merchant_id = r.merchant_id AND network = r.network"
    sql = f"""SELECT json_build_object(
                  'merchant_id', merchant_id, 'network', network, 'balance', balance, 'counted',
                  (SELECT coalesce(sum(withheld - from_reserve), 0) FROM payouts
                   WHERE withheld + from_reserve > 0 AND state <> '{State.VOIDED}' AND {pool})
                  + (SELECT coalesce(sum(withheld), 0) FROM settlements
                     WHERE state = 'accruing' AND withheld > 0 AND {pool})
                  + (SELECT coalesce(sum(withheld), 0) FROM settlements
                     WHERE payout_id IN (SELECT payout_id FROM releases WHERE {pool})))
              FROM reserves r WHERE merchant_id = ANY(array(
                  SELECT DISTINCT merchant_id FROM reserves WHERE merchant_id > $1
                  ORDER BY 1 LIMIT $2))
              ORDER BY merchant_id"""
    return await records(source, Recount, sql, after, limit)


async def set_target(connection: Connection, merchant_id: str, network: str, target: int) -> int:
    """Returns the target that it had."""
    sql = "INSERT INTO reserves (merchant_id, network) VALUES ($1, $2) ON CONFLICT DO NOTHING"
    await connection.execute(sql, merchant_id, network)
    sql = f"SELECT target FROM reserves WHERE {_IN_POOL} FOR NO KEY UPDATE"
    before: int = await connection.fetchval(sql, merchant_id, network)
    sql = f"UPDATE reserves SET target = $3 WHERE {_IN_POOL}"
    await connection.execute(sql, merchant_id, network, target)
    return before
