"""Inserts new settlements, and counts what each payer has promised and has still to pay."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tollway.messages.calls import Payment
from tollway.saga.records import Settlement
from tollway.saga.table import AWAITING_INCLUSION
from tollway.store.database import Queryable, as_columns, as_json, column


class Payer(NamedTuple):
    network: str
    address: str


class PayerSummary(NamedTuple):
    """The total ever accepted from a payer, and its payments that are still to be pulled."""

    accepted: int
    under_way: Sequence[Payment]


class NewSettlement(NamedTuple):
    settlement: Settlement
    # The most that the payer's accepted total may reach with this payment. None sets no limit.
    ceiling: int | None


async def totals(source: Queryable, payers: Sequence[Payer]) -> list[int]:
    sql = """SELECT (SELECT accepted FROM payer_totals
                     WHERE (network, payer) = (a.network, a.payer))
             FROM unnest($1::text[], $2::text[]) WITH ORDINALITY a(network, payer, place)
             ORDER BY place"""
    return [int(total or 0) for total in await column(source, sql, *as_columns(payers))]


async def summaries(source: Queryable, payers: Sequence[Payer]) -> list[PayerSummary]:
    # One statement, so that every payment in a total is either under way or past its pull.
    sql = """SELECT network, payer, NULL AS payment,
                    (SELECT accepted FROM payer_totals
                     WHERE (network, payer) = (a.network, a.payer))
             FROM unnest($1::text[], $2::text[]) a(network, payer)
             UNION ALL
             SELECT network, payment->>'payer', payment, NULL FROM settlements
             WHERE payout_id IS NULL AND state <> 'accruing' AND state = ANY($3)
               AND payment->>'payer' = ANY($2)"""
    rows = await source.fetch(sql, *as_columns(payers), list(AWAITING_INCLUSION))
    accepted, under_way = {}, defaultdict[Payer, list[Payment]](list)
    for network, address, payment, total in rows:
        if payment is None:
            accepted[Payer(network, address)] = int(total or 0)
        else:
            under_way[Payer(network, address)].append(msgspec.json.decode(payment, type=Payment))
    return [PayerSummary(accepted[payer], under_way[payer]) for payer in payers]


async def insert(source: Queryable, batch: Sequence[NewSettlement]) -> set[str]:
    """Stores each payer's settlements, in order, as far as a ceiling allows. Returns new ids.

    The payer's row is locked and counted in the same statement, so racing replicas cannot pass it.
    """
    counted = [(s, ceiling) for s, ceiling in batch if ceiling is not None]
    sql = """WITH asked AS (
                 SELECT *, sum(amount) OVER (PARTITION BY network, payer ORDER BY place) AS running
                 FROM unnest($2::text[], $3::text[], $4::text[], $5::bigint[], $6::numeric[])
                      WITH ORDINALITY a(id, network, payer, amount, ceiling, place)
             ), counted AS (
                 INSERT INTO payer_totals AS t
                 SELECT network, payer, fitting, fitting FROM (
                     SELECT network, payer,
                            coalesce(max(running) FILTER (WHERE running <= ceiling), 0) AS fitting
                     FROM asked GROUP BY network, payer) first ORDER BY network, payer
                 ON CONFLICT (network, payer) DO UPDATE SET (accepted, added) = (
                     SELECT t.accepted + coalesce(max(running), 0), coalesce(max(running), 0)
                     FROM asked WHERE (network, payer) = (t.network, t.payer)
                       AND t.accepted + running <= ceiling)
                 RETURNING network, payer, added
             )
             INSERT INTO settlements
             SELECT * FROM json_populate_recordset(NULL::settlements, $1)
             WHERE id <> ALL(array(SELECT id FROM asked JOIN counted USING (network, payer)
                                   WHERE running > added))
             ORDER BY id ON CONFLICT (id) DO NOTHING RETURNING id"""
    rows = await source.fetch(
        sql,
        as_json(settlement for settlement, _ in batch),
        [s.id for s, _ in counted],
        [s.network for s, _ in counted],
        [s.payment.payer for s, _ in counted],
        [s.amount for s, _ in counted],
        [ceiling for _, ceiling in counted],
    )
    return {row["id"] for row in rows}


async def accept(source: Queryable, batch: Sequence[NewSettlement]) -> list[bool]:
    """Returns whether each settlement was stored. Of several with one id, only the first can be."""
    firsts: dict[str, NewSettlement] = {}
    for each in batch:
        firsts.setdefault(each.settlement.id, each)
    new = await insert(source, list(firsts.values()))
    return [c.settlement.id in new and firsts[c.settlement.id] is c for c in batch]
