"""Refunds as they were asked for, each with its transfer once it has one."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tollway.saga.records import Payout, Purpose
from tollway.saga.refunds import Refund, RefundStatus, status_in
from tollway.saga.table import GOING_BACK, SAME_CHAIN, State
from tollway.store import totals
from tollway.store.database import Connection, Database, Queryable, column, record_or_none, records
from tollway.store.listing import Selection, where
from tollway.store.search import planned_afresh
from tollway.store.states import in_states, listed
from tollway.store.totals import Total

_WAITING: Final = "funded_at IS NULL AND cancelled_at IS NULL"
_JOINED: Final = """SELECT json_build_object(
        'refund', r, 'transfer', (SELECT p FROM payouts p WHERE id = r.id),
        'payer', payer, 'external_id', external_id, 'traceparent', traceparent,
        'is_pulled', pulled_at IS NOT NULL)
    FROM refunds r, LATERAL (SELECT payment->>'payer' AS payer, external_id, traceparent, pulled_at
                             FROM settlements WHERE id = r.settlement_id OFFSET 0) s"""


class RefundWithTransfer(Struct, frozen=True, kw_only=True):
    refund: Refund
    transfer: Payout | None
    # Its payment's.
    payer: str
    external_id: str | None
    traceparent: str
    is_pulled: bool

    @property
    def status(self) -> RefundStatus:
        if self.transfer:
            return status_in(self.transfer.state)
        return RefundStatus.CANCELLED if self.refund.cancelled_at else RefundStatus.WAITING


class RefundFilter(Selection, frozen=True, kw_only=True):
    status: RefundStatus | None = None
    settlement_id: str | None = None
    external_id: str | None = None
    only_stuck: bool = False


class Tally(Struct, frozen=True, kw_only=True):
    """One payment's refunds."""

    count: int
    # Of those that are not cancelled.
    amount: int
    # The ids of those that are neither cancelled nor final.
    unfinished: list[str]


class Backlog(Struct, frozen=True, kw_only=True):
    """The refunds on one network that wait for funds."""

    network: str
    count: int
    oldest_seconds: float


async def load(source: Queryable, ids: Collection[str]) -> list[RefundWithTransfer]:
    return await records(source, RefundWithTransfer, f"{_JOINED} WHERE id = ANY($1)", list(ids))


async def with_key(source: Queryable, merchant_id: str, key: str) -> RefundWithTransfer | None:
    sql = f"{_JOINED} WHERE merchant_id = $1 AND idempotency_key = $2"
    return await record_or_none(source, RefundWithTransfer, sql, merchant_id, key)


async def page(database: Database, wanted: RefundFilter, limit: int) -> list[RefundWithTransfer]:
    """Returns the matching refunds, newest first."""
    clauses, arguments = wanted.newest_first(limit, _tests(wanted), *_conditions(wanted))
    async with planned_afresh(database) as connection:
        return await records(connection, RefundWithTransfer, f"{_JOINED} {clauses}", *arguments)


async def total(database: Database, wanted: RefundFilter) -> Total:
    tests, arguments = replace(wanted, network=None).matching(_tests(wanted), *_conditions(wanted))
    on_network, arguments = where({"network = {}": wanted.network}, None, after=arguments)
    rows = f"""SELECT network, amount, created_at,
                      (SELECT decimals FROM settlements WHERE id = r.settlement_id)
               FROM refunds r WHERE {tests} ORDER BY created_at DESC"""
    async with planned_afresh(database) as connection:
        return await totals.of_rows(connection, rows, on_network, arguments)


def _tests(wanted: RefundFilter) -> dict[str, object]:
    of_order = "settlement_id = ANY(array(SELECT id FROM settlements WHERE external_id = {}))"
    return {"settlement_id = {}": wanted.settlement_id, of_order: wanted.external_id}


def _conditions(wanted: RefundFilter) -> Iterator[str]:
    if wanted.status:
        yield _has_status(wanted.status)
    if wanted.only_stuck:
        yield _has_open_transfer(in_states(SAME_CHAIN, stuck=True))


def _has_status(status: RefundStatus) -> str:
    match status:
        case RefundStatus.WAITING:
            return _WAITING
        case RefundStatus.CANCELLED:
            return "cancelled_at IS NOT NULL"
        case RefundStatus.REFUNDED:
            return f"(SELECT state FROM payouts WHERE id = r.id) = '{State.SETTLED}'"
    states = listed(state for state in SAME_CHAIN if status_in(state) is status)
    return _has_open_transfer(f"state IN ({states})")


def _has_open_transfer(condition: str) -> str:
    return f"""id = ANY(array(SELECT id FROM payouts WHERE state <> 'settled'
                                AND {condition} AND purpose = '{Purpose.REFUND}'))"""


async def tally(source: Queryable, settlement_id: str) -> Tally:
    sql = """SELECT json_build_object(
                 'count', count(*),
                 'amount', coalesce(sum(amount) FILTER (WHERE cancelled_at IS NULL), 0),
                 'unfinished', coalesce(array_agg(id) FILTER (WHERE cancelled_at IS NULL
                     AND (SELECT departure FROM payouts WHERE id = r.id) IS NULL), '{}'))
             FROM refunds r WHERE settlement_id = $1"""
    return (await records(source, Tally, sql, settlement_id))[0]


async def count_waiting(source: Queryable, merchant_id: str, network: str) -> int:
    sql = f"SELECT count(*) FROM refunds WHERE {_WAITING} AND merchant_id = $1 AND network = $2"
    return int(await source.fetchval(sql, merchant_id, network))


async def insert(connection: Connection, refund: Refund) -> bool:
    """Stores a request. Returns False if its merchant has used its key. Lock its payment first."""
    sql = """INSERT INTO refunds (id, settlement_id, merchant_id, network, amount, is_rest, reason,
                                  idempotency_key, sender, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
             ON CONFLICT DO NOTHING RETURNING id"""
    values = (getattr(refund, name) for name in Refund.__struct_fields__[:10])
    return bool(await connection.fetch(sql, *values))


async def lock_waiting(connection: Connection, settlement_id: str, amount: int) -> Refund | None:
    sql = f"""SELECT row_to_json(r) FROM refunds r
              WHERE settlement_id = $1 AND amount = $2 AND {_WAITING}
              ORDER BY created_at LIMIT 1 FOR NO KEY UPDATE"""
    return await record_or_none(connection, Refund, sql, settlement_id, amount)


async def cancel_waiting(connection: Connection, id: str, now: datetime) -> bool:
    """Returns False if the refund is funded, or was cancelled before."""
    sql = f"UPDATE refunds SET cancelled_at = $2 WHERE id = $1 AND {_WAITING} RETURNING id"
    return bool(await connection.fetch(sql, id, now))


async def backlogs(source: Queryable) -> list[Backlog]:
    sql = f"""SELECT row_to_json(t) FROM (
                  SELECT network, count(*),
                         extract(epoch FROM now() - min(short_at)) AS oldest_seconds
                  FROM refunds WHERE {_WAITING} AND short_at IS NOT NULL GROUP BY network) t"""
    return await records(source, Backlog, sql)


async def unfounded(source: Queryable, ids: Sequence[str]) -> list[str]:
    """Returns those of the refunds whose transfer would give a buyer more than it paid.

    So would one to another address, or one that another merchant pays for.
    """
    sql = f"""SELECT id FROM payouts p
              WHERE id = ANY($1) AND state <> '{State.VOIDED}' AND NOT EXISTS (
                  SELECT FROM refunds r JOIN settlements s ON s.id = r.settlement_id
                  WHERE r.id = p.id AND cancelled_at IS NULL
                    AND s.pulled_at IS NOT NULL AND s.state NOT IN ({listed(GOING_BACK)})
                    AND (s.id, s.merchant_id, s.network, s.network, s.payment->>'payer', r.amount)
                      = (p.settlement_id, p.merchant_id, p.network, p.seller_network, p.wallet,
                         p.amount)
                    AND s.amount >= (SELECT sum(sent.amount) FROM refunds other
                                     JOIN payouts sent USING (id)
                                     WHERE other.settlement_id = s.id
                                       AND sent.state <> '{State.VOIDED}'))"""
    return await column(source, sql, ids)
