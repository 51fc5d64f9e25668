"""What merchants are owed, and the payouts made of it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import islice
from typing import Final

from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual, Batch, Pool, PoolSummary, takes_dust
from tollway.saga.records import SAGA_VERSION, Payout
from tollway.saga.table import State, Trigger
from tollway.store import rents, sagas
from tollway.store.database import Connection, Database, Queryable, as_columns, column, records
from tollway.store.states import state_after

# Members are read and written this many at a time, so that nothing holds the event loop for long.
MEMBERS_PER_STATEMENT: Final = 1000
IS_METERED: Final = "(payment->>'kind' IN ('upto', 'batch-settlement')) IS TRUE"
# In the order of `Accrual`'s fields.
ACCRUAL_COLUMNS: Final = f"""id, amount, least(fee, amount - withheld), payout_fee, bridge_fee,
    created_at, pulled_at, protocol, traceparent, withheld, rent, lacked_account, {IS_METERED}"""
# With `payout_id = $1`, the planner could read all of the payout's members to find these few.
_LISTED_MEMBERS: Final = "id = ANY($2) AND payout_id IS NOT DISTINCT FROM $1"
HELD: Final = "SELECT subject FROM holds"
_IN_DOUBT: Final = "SELECT settlement_id FROM replies_in_doubt WHERE held_since IS NOT NULL"
# An accrual that may go into a payout or a reserve now.
FREE: Final = f"""state = 'accruing' AND version <= {SAGA_VERSION}
    AND id NOT IN (SELECT saga_id FROM signals WHERE kind = 'refund')
    AND id NOT IN ({HELD}) AND id NOT IN ({_IN_DOUBT})"""
# The refunds `r` that are not funded, with their payments `s`. More conditions may follow.
WAITING_REFUNDS: Final = """refunds r, LATERAL (
        SELECT * FROM settlements WHERE id = r.settlement_id OFFSET 0) s
    WHERE funded_at IS NULL AND cancelled_at IS NULL"""
CAN_FUND_REFUND: Final = f"""(s.pulled_at IS NOT NULL
    AND (s.direct OR s.state IN ('{State.ACCRUING}', '{State.IN_PAYOUT}'))
    AND s.id NOT IN ({HELD}) AND s.id NOT IN ({_IN_DOUBT}))"""


async def summaries(
    source: Queryable, *, batching: bool, deny_list: bool = False
) -> list[PoolSummary]:
    """Returns the pools that are paid in batches, or else those that are paid at once.

    A merchant is paid in batches if it has a policy, or payments that it accepted under one.
    Held money is left out, so that it neither makes a pool due nor is summed again and again.
    """
    # Hops from merchant to merchant in the index, so immediate payouts never sum a large batch.
    # The flags are in the text, since as parameters they would have it planned at every call.
    sql = f"""WITH RECURSIVE owing(id) AS (
                  SELECT min(merchant_id) FROM settlements WHERE state = 'accruing'
                  UNION ALL
                  SELECT (SELECT min(merchant_id) FROM settlements
                          WHERE state = 'accruing' AND merchant_id > owing.id)
                  FROM owing WHERE id IS NOT NULL
              ), unheld AS MATERIALIZED (
                  SELECT m.* FROM owing JOIN merchants m USING (id)
                  WHERE NOT EXISTS (SELECT FROM holds WHERE subject IN (m.id, m.network))
                    AND NOT ({deny_list} AND EXISTS (
                        SELECT FROM bars WHERE kind = 'address' AND subject = wallet OFFSET 0))
              ), chosen AS MATERIALIZED (
                  SELECT * FROM unheld m
                  WHERE {batching} = (policy IS NOT NULL OR (
                      SELECT true FROM settlements WHERE state = 'accruing' AND merchant_id = m.id
                        AND payout_fee IS NULL LIMIT 1) IS TRUE)
              )
              SELECT json_build_object(
                  'merchant', m, 'network', network, 'decimals', decimals, 'owed', owed,
                  'first_accepted_at', accepted, 'first_pulled_at', pulled,
                  'stragglers', stragglers, 'released_until', released_until)
              FROM (SELECT chosen AS m FROM chosen) merchant, LATERAL (
                  SELECT network, decimals, sum(amount - fee - withheld) AS owed,
                         min(created_at) AS accepted, min(pulled_at) AS pulled
                  FROM settlements WHERE state = 'accruing' AND merchant_id = (m).id
                    AND withheld < amount - fee
                    AND id NOT IN ({HELD}) AND network NOT IN ({HELD})
                  GROUP BY network, decimals
              ) pool, LATERAL (
                  SELECT accepted <= (m).pay_now_at IS TRUE AND EXISTS (
                      SELECT FROM settlements s
                      WHERE s.state IN ('{State.CONFIRMING}', '{State.UNCLAIMED}')
                        AND s.payout_id IS NULL
                        AND (s.state = '{State.CONFIRMING}' OR s.claim IS NOT NULL)
                        AND s.network = pool.network AND s.merchant_id = (m).id
                        AND s.created_at <= (m).pay_now_at
                      UNION ALL
                      SELECT FROM replies_in_doubt, LATERAL (
                          SELECT * FROM settlements WHERE id = settlement_id OFFSET 0) s
                      WHERE held_since IS NOT NULL AND s.state = '{State.ACCRUING}'
                        AND s.network = pool.network AND s.merchant_id = (m).id
                        AND s.created_at <= (m).pay_now_at) AS stragglers
              ) waiting, LATERAL (
                  SELECT (SELECT pulled FROM payout_members WHERE settlement_id = s.id LIMIT 1)
                         AS released_until
                  FROM settlements s
                  WHERE state = 'accruing' AND merchant_id = (m).id AND network = pool.network
                    AND id NOT IN ({HELD})
                  ORDER BY pulled_at LIMIT 1
              ) oldest"""
    return await records(source, PoolSummary, sql)


async def lock(connection: Connection, keys: Collection[tuple[str, str]], limit: int) -> list[Pool]:
    """Locks and returns pools by (merchant, network), except those that must wait.

    A pool waits while another coordinator holds it, and while refunds or the reserve need it.
    """
    sql = "SELECT row_to_json(m) FROM merchants m WHERE id = ANY($1) FOR NO KEY UPDATE SKIP LOCKED"
    merchants = await records(connection, Merchant, sql, [merchant_id for merchant_id, _ in keys])
    by_id = {merchant.id: merchant for merchant in merchants}
    if not (held := [key for key in keys if key[0] in by_id]):
        return []
    columns = as_columns(held)

    accruals = defaultdict[tuple[str, str], list[Accrual]](list)
    sql = f"""SELECT pool.*, s.*
              FROM unnest($1::text[], $2::text[]) pool(merchant, network), LATERAL (
                  SELECT {ACCRUAL_COLUMNS} FROM settlements
                  WHERE {FREE} AND merchant_id = pool.merchant AND network = pool.network
                    AND withheld < amount - fee
                  ORDER BY pulled_at LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED) s"""
    found = await connection.cursor(sql, *columns, limit)
    while True:
        chunk = await found.fetch(MEMBERS_PER_STATEMENT)
        for merchant_id, network, *fields in chunk:
            accruals[merchant_id, network].append(Accrual(*fields))
        if len(chunk) < MEMBERS_PER_STATEMENT:
            break

    # Dust counts as left only once its payout can no longer be voided.
    sql = f"""SELECT pool.*,
                  (SELECT coalesce(max(sequence), 0) + 1 FROM payouts
                   WHERE merchant_id = pool.merchant AND network = pool.network),
                  (SELECT coalesce(sum(dust_out * (departure IS NOT NULL)::int - dust_in),
                                   0)::bigint
                   FROM payouts WHERE merchant_id = pool.merchant AND network = pool.network
                    AND dust_in + dust_out > 0 AND state <> '{State.VOIDED}' AND pool.batching)
              FROM unnest($1::text[], $2::text[], $3::bool[]) pool(merchant, network, batching)
              -- Members that are on their way back from a voided payout go into one with the rest.
              WHERE (merchant, network) NOT IN (SELECT merchant_id, network FROM releases)
                -- Refunds and the reserve come first.
                AND NOT EXISTS (SELECT FROM reserves WHERE balance < target
                                  AND merchant_id = pool.merchant AND network = pool.network)
                AND NOT EXISTS (SELECT FROM {WAITING_REFUNDS} AND {CAN_FUND_REFUND}
                                  AND r.merchant_id = pool.merchant AND r.network = pool.network
                                OFFSET 0)"""
    rows = await connection.fetch(
        sql, *columns, [takes_dust(by_id[key[0]], accruals[key]) for key in held]
    )
    return [
        Pool(
            merchant=by_id[merchant_id],
            network=network,
            next_sequence=next_sequence,
            dust=dust,
            full=len(accruals[merchant_id, network]) == limit,
            accruals=accruals[merchant_id, network],
            rents=await rents.for_pool(
                connection, by_id[merchant_id], accruals[merchant_id, network]
            ),
        )
        for merchant_id, network, _, next_sequence, dust in rows
    ]


async def add(connection: Connection, batches: Sequence[Batch]) -> None:
    await sagas.insert(connection, Payout, [batch.payout for batch in batches])
    members = (
        (batch.payout.id, member.settlement_id, fee_share, batch.payout.seller_network)
        for batch in batches
        for member, fee_share in zip(batch.members, batch.fee_shares, strict=True)
    )
    sql = f"""WITH member(payout_id, settlement_id, fee_share, seller_network) AS (
                  SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[], $4::text[])
              ), frozen AS (
                  INSERT INTO payout_members SELECT payout_id, settlement_id, fee_share FROM member
              )
              UPDATE settlements SET state = {state_after(Trigger.POOLED, Trigger.RECOVERED)},
                  payout_id = member.payout_id, seller_network = member.seller_network
              FROM member WHERE id = settlement_id AND id = ANY($2)"""
    while chunk := list(islice(members, MEMBERS_PER_STATEMENT)):
        await connection.execute(sql, *as_columns(chunk))


async def release_where(
    connection: Connection, condition: str, *arguments: object, skip_locked: bool = False
) -> None:
    """Sends the members of voided payouts that meet an SQL condition back to their pools."""
    sql = f"""UPDATE settlements SET state = {state_after(Trigger.RELEASED)}, payout_id = NULL
              WHERE id = ANY(array(SELECT id FROM settlements WHERE {condition}
                                   ORDER BY id FOR NO KEY UPDATE {"SKIP LOCKED" * skip_locked}))"""
    await connection.execute(sql, *arguments)


async def recall_advances(connection: Connection, voided: Sequence[str]) -> None:
    """Parts those of the payouts that are advances from their payments. Release members after it.

    An advance has one member, so to wait for that one's lock keeps the lock order.
    """
    sql = """WITH recalled AS (
                 UPDATE settlements SET advance_id = NULL
                 WHERE advance_id = ANY($1) AND id = ANY(array(
                     SELECT settlement_id FROM payouts WHERE id = ANY($1) AND advanced))
                 RETURNING network, amount, payout_id)
             UPDATE advance_totals SET outstanding = outstanding - total
             FROM (SELECT network, sum(amount) FROM recalled WHERE payout_id IS NULL
                   GROUP BY network) ended(id, total)
             WHERE network = ended.id"""
    await connection.execute(sql, voided)


async def start_release(connection: Connection, payout_id: str, first: Collection[str]) -> None:
    """Begins to send a voided payout's members back to their pool. `release_more` does the rest.

    Other sagas wait behind the payout's lock, so a large payout here releases only `first` and
    the members that await a refund. Locked members are skipped: the caller already holds one
    member's lock, so to wait for another would break the lock order.
    """
    await recall_advances(connection, [payout_id])
    ids = await _member_ids(connection, payout_id, "")
    sql = "SELECT members > $2 FROM payouts WHERE id = $1"
    if await connection.fetchval(sql, payout_id, MEMBERS_PER_STATEMENT):
        refunds = await column(connection, "SELECT saga_id FROM signals WHERE kind = 'refund'")
        ids = [*first, *refunds]
    await release_where(connection, _LISTED_MEMBERS, payout_id, ids, skip_locked=True)
    sql = """INSERT INTO releases SELECT id, merchant_id, network FROM payouts
             WHERE id = $1 AND EXISTS (SELECT FROM settlements WHERE payout_id = $1)"""
    await connection.execute(sql, payout_id)


async def release_more(database: Database) -> bool:
    """Releases one more page of a voided payout's members. Returns whether more may be left."""
    if not await database.fetchval("SELECT min(payout_id) FROM releases"):
        return False
    async with database.transaction() as connection:
        sql = "SELECT payout_id, after FROM releases LIMIT 1 FOR UPDATE SKIP LOCKED"
        if (row := await connection.fetchrow(sql)) is None:
            return False
        payout_id, after = row
        if ids := await _member_ids(connection, payout_id, after):
            await release_where(connection, _LISTED_MEMBERS, payout_id, ids)
            sql = "UPDATE releases SET after = $2 WHERE payout_id = $1"
            await connection.execute(sql, payout_id, ids[-1])
        else:
            await connection.execute("DELETE FROM releases WHERE payout_id = $1", payout_id)
    return True


async def _member_ids(connection: Connection, payout_id: str, after: str) -> list[str]:
    sql = """SELECT settlement_id FROM payout_members WHERE payout_id = $1 AND settlement_id > $2
             ORDER BY settlement_id LIMIT $3"""
    return await column(connection, sql, payout_id, after, MEMBERS_PER_STATEMENT)


async def bridge_rates(source: Queryable) -> dict[tuple[str, str], int]:
    rows = await source.fetch("SELECT source, destination, ppm FROM bridge_rates")
    return {(row["source"], row["destination"]): row["ppm"] for row in rows}


async def pay_now(connection: Connection, merchant_id: str, now: datetime) -> bool:
    sql = "UPDATE merchants SET pay_now_at = $2 WHERE id = $1 RETURNING id"
    return bool(await connection.fetch(sql, merchant_id, now))
