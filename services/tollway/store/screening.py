"""Whose addresses the money in a treasury involves, and the hits that have been held."""

from collections.abc import Collection, Sequence
from datetime import datetime
from enum import StrEnum, auto
from typing import Final

from msgspec import Struct

from tollway.saga.records import Purpose
from tollway.saga.table import UNSENT, State
from tollway.store.database import Connection, Queryable, as_columns, records
from tollway.store.holds import Cause, Kind
from tollway.store.slices import Slice, slice_of
from tollway.store.states import listed

_ACCRUING: Final = f"""
    SELECT '{Kind.SETTLEMENT}' AS kind, id AS subject, network, payment->>'payer' AS address
    FROM settlements WHERE state = 'accruing' AND network = $1
    UNION ALL SELECT '{Kind.MERCHANT}', id, network, wallet FROM merchants
    WHERE id IN (SELECT merchant_id FROM settlements WHERE state = 'accruing' AND network = $1)"""


# The payers whose money a payout or refund `p` takes out of a reserve. First in is first out, so
# they are those behind the newest, who gave the balance, and within what is not yet sent.
_GIVERS: Final = f"""
    WITH RECURSIVE held(balance, unsent) AS (
        SELECT balance, (SELECT sum(from_reserve) FROM payouts
                         WHERE state <> 'settled' AND state IN ({listed({State.NEW, *UNSENT})})
                           AND merchant_id = p.merchant_id AND network = p.network)
        FROM reserves WHERE merchant_id = p.merchant_id AND network = p.network
    ), giver(pulled_at, id, payer, given) AS (
        SELECT 'infinity'::timestamptz, '' COLLATE "C", '', 0::bigint
        UNION ALL
        SELECT s.pulled_at, s.id, payment->>'payer', given + withheld FROM held, giver, LATERAL (
            SELECT * FROM settlements WHERE withheld > 0
              AND merchant_id = p.merchant_id AND network = p.network
              AND (pulled_at, id) < (giver.pulled_at, giver.id)
            ORDER BY pulled_at DESC, id DESC LIMIT 1) s
        WHERE given < balance + unsent
    )
    SELECT DISTINCT payer FROM held, giver WHERE given > balance AND payer <> p.wallet"""


class Source(StrEnum):
    LIST = auto()
    HOOK = auto()


class Exposure(Struct, frozen=True, gc=False):
    """An address, and what is held if it is a hit."""

    kind: Kind
    subject: str
    network: str
    address: str


class Hit(Struct, frozen=True):
    subject: str
    address: str
    source: Source


class PastHit(Hit, frozen=True):
    found_at: datetime
    # Whether the hold that it caused still stands.
    is_held: bool


async def exposures_of(source: Queryable, saga_ids: Sequence[str]) -> list[list[Exposure]]:
    """Returns, for each payout or refund, its wallet and its payers, or the sender of its deposit.

    A payout's members are those that were frozen: the seller's role can clear a `payout_id`.
    """
    sql = f"""SELECT (SELECT coalesce(json_agg(e), '[]') FROM (
                  SELECT CASE WHEN merchant_id IS NULL THEN '{Kind.PAYOUT}'
                              ELSE '{Kind.MERCHANT}' END,
                         coalesce(merchant_id, id), seller_network, wallet
                  FROM payouts WHERE id = saga_id AND purpose IS DISTINCT FROM '{Purpose.REFUND}'
                  UNION ALL SELECT '{Kind.PAYOUT}', p.id, p.network, m.counterparty FROM payouts p
                  JOIN movements m ON m.network = p.network AND m.event_id = p.deposit
                  WHERE p.id = saga_id
                  UNION ALL SELECT '{Kind.MERCHANT}', p.merchant_id, p.network, payer
                  FROM payouts p, LATERAL ({_GIVERS}) givers
                  WHERE p.id = saga_id AND from_reserve > 0
                  UNION ALL SELECT '{Kind.MERCHANT}', m.id, m.network, m.wallet
                  FROM settlements s JOIN merchants m ON m.id = merchant_id WHERE s.id = refunded
                  UNION ALL SELECT '{Kind.SETTLEMENT}', id, network, payment->>'payer'
                  FROM settlements WHERE id = ANY(refunded || array(
                      SELECT m.settlement_id FROM payouts p JOIN payout_members m
                      ON m.payout_id = p.id WHERE p.id = saga_id AND p.state <> $2))
              ) e(kind, subject, network, address))
              FROM unnest($1::text[]) WITH ORDINALITY sagas(saga_id, place), LATERAL (
                  SELECT coalesce((SELECT settlement_id::text FROM refunds WHERE id = saga_id),
                                  saga_id)) payment(refunded)
              ORDER BY place"""
    return await records(source, list[Exposure], sql, saga_ids, State.VOIDED)


async def accruing_addresses(source: Queryable, network: str) -> list[tuple[str, str]]:
    """Returns the payers and wallets of the money that waits for a payout, with their networks."""
    sql = f"""SELECT coalesce(array_agg(DISTINCT ARRAY[address, network]), '{{}}')
              FROM ({_ACCRUING}) e"""
    return [(address, id) for address, id in await source.fetchval(sql, network)]


async def accruing_exposures(
    source: Queryable, network: str, addresses: Collection[str]
) -> list[Exposure]:
    sql = f"SELECT row_to_json(e) FROM ({_ACCRUING}) e WHERE address = ANY($2)"
    return await records(source, Exposure, sql, network, list(addresses))


async def known_hits(source: Queryable, subjects: Collection[str]) -> set[Hit]:
    sql = "SELECT row_to_json(h) FROM screening_hits h WHERE subject = ANY($1)"
    return set(await records(source, Hit, sql, list(subjects)))


async def past_hits(source: Queryable, offset: int, limit: int) -> Slice[PastHit]:
    """Those whose hold stands come first, and then the newest."""
    # A subject has one such hold at a time, and its hits are stored with it.
    rows = f"""SELECT hit.*, hold.subject IS NOT NULL
                   AND found_at = max(found_at) OVER (PARTITION BY hit.subject) AS is_held
               FROM screening_hits hit LEFT JOIN holds hold
                 ON hold.subject = hit.subject AND cause = '{Cause.SCREENING}'"""
    order = "is_held DESC, found_at DESC, subject, address, source"
    return await slice_of(source, PastHit, rows, order, offset, limit)


async def add_hits(connection: Connection, hits: Collection[Hit], now: datetime) -> list[Hit]:
    """Stores hits, and returns those that are new."""
    sql = """INSERT INTO screening_hits AS h (subject, address, source, found_at)
             SELECT *, $4 FROM unnest($1::text[], $2::text[], $3::text[])
             ON CONFLICT DO NOTHING RETURNING row_to_json(h)"""
    columns = as_columns([(hit.subject, hit.address, hit.source) for hit in hits])
    return await records(connection, Hit, sql, *columns, now)
