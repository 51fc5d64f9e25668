"""The payments that may be paid ahead, and each network's running count of what is at risk.

A network's row of `advance_totals` is the lock under which its limit is decided. Take it after
those of merchants and sagas.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Final

from tollway.chains.network import Network
from tollway.saga.advances import AdvanceNews, Exposure, accrual_of, may_be_advanced
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual, Batch, Pool
from tollway.saga.postings import Account
from tollway.saga.records import ADVANCE_VERSION, SAGA_VERSION, Payout, Settlement
from tollway.saga.signals import REVERSED_PULL, SignalKind
from tollway.saga.table import UNDONE_PULL, State
from tollway.store import held, movements, rents, sagas, signals, treasuries
from tollway.store.database import Connection, Queryable, as_columns, column, records
from tollway.store.held import HoldRules
from tollway.store.rosters import Roster, Standing
from tollway.store.states import listed

# A candidate waits for its claim and its reply. It is looked at ever more rarely, and then left.
FIRST_PAUSE: Final = timedelta(seconds=0.2)
CANDIDATE_SECONDS: Final = 120


async def note(connection: Connection, news: AdvanceNews, now: datetime) -> None:
    if news.candidates:
        sql = """INSERT INTO advance_candidates
                 SELECT *, $3, $3 FROM unnest($1::text[], $2::text[]) ON CONFLICT DO NOTHING"""
        rows = [(settlement.id, settlement.network) for settlement in news.candidates]
        await connection.execute(sql, *as_columns(rows), now)
    if news.unfunded:
        await signals.put(connection, list(news.unfunded), SignalKind.VOID, REVERSED_PULL, now)
    for network in sorted({*news.repaid, *news.lost}):
        lost = news.lost.get(network, 0)
        await _count(connection, network, -news.repaid.get(network, 0) - lost, lost)


async def take_candidates(source: Queryable, now: datetime, limit: int) -> dict[str, list[str]]:
    """Returns the ids of the candidates that are due, by network, and sets their next turn."""
    sql = """WITH due AS (
                 SELECT settlement_id, queued_at < $3 AS is_old FROM advance_candidates
                 WHERE due_at <= $1 ORDER BY due_at LIMIT $2 FOR UPDATE SKIP LOCKED
             ), dropped AS (
                 DELETE FROM advance_candidates
                 WHERE settlement_id = ANY(array(SELECT settlement_id FROM due WHERE is_old))
             )
             UPDATE advance_candidates SET due_at = $1 + greatest($1 - queued_at, $4::interval)
             WHERE settlement_id = ANY(array(SELECT settlement_id FROM due WHERE NOT is_old))
             RETURNING network, settlement_id"""
    oldest = now - timedelta(seconds=CANDIDATE_SECONDS)
    found = defaultdict[str, list[str]](list)
    for network, id in await source.fetch(sql, now, limit, oldest, FIRST_PAUSE):
        found[network].append(id)
    return dict(found)


async def lock_payable(
    connection: Connection, network: str, ids: Collection[str], rules: HoldRules
) -> list[Pool]:
    """Locks, by merchant, those of the payments that may be advanced now."""
    sql = """SELECT row_to_json(m) FROM merchants m
             WHERE id IN (SELECT merchant_id FROM settlements
                          WHERE id = ANY($1) AND claim IS NOT NULL)
               AND policy IS NULL FOR NO KEY UPDATE SKIP LOCKED"""
    if not (merchants := await records(connection, Merchant, sql, list(ids))):
        return []
    merchant_ids = [merchant.id for merchant in merchants]
    sql = """SELECT row_to_json(s) FROM (
                 SELECT * FROM settlements WHERE id = ANY($1) AND claim IS NOT NULL
                 OFFSET 0 FOR NO KEY UPDATE SKIP LOCKED) s
             WHERE merchant_id = ANY($2) AND network = $3 AND version <= $4
             ORDER BY created_at, id"""
    arguments = (list(ids), merchant_ids, network, SAGA_VERSION)
    locked = list(filter(may_be_advanced, await records(connection, Settlement, sql, *arguments)))
    stopped = await _stopped(connection, locked, rules)

    accruals = defaultdict[str, list[Accrual]](list)
    for settlement in locked:
        if settlement.id not in stopped:
            accruals[settlement.merchant_id].append(accrual_of(settlement))
    # Refunds and the reserve come first, and only final payments can give to them.
    sql = """SELECT id, (SELECT coalesce(max(sequence), 0) + 1 FROM payouts
                         WHERE merchant_id = m.id AND network = $2)
             FROM unnest($1::text[]) m(id)
             WHERE NOT EXISTS (SELECT FROM reserves WHERE balance < target
                                 AND merchant_id = m.id AND network = $2)
               AND NOT EXISTS (SELECT FROM refunds WHERE funded_at IS NULL AND cancelled_at IS NULL
                                 AND merchant_id = m.id AND network = $2)"""
    sequences = dict(map(tuple, await connection.fetch(sql, list(accruals), network)))
    return [
        Pool(
            merchant=merchant,
            network=network,
            next_sequence=sequences[merchant.id],
            dust=0,
            accruals=accruals[merchant.id],
            rents=await rents.for_pool(connection, merchant, accruals[merchant.id]),
        )
        for merchant in merchants
        if merchant.id in sequences
    ]


async def _stopped(
    connection: Connection, locked: Sequence[Settlement], rules: HoldRules
) -> set[str]:
    """Returns the ids of those that are held, are to be refunded or may yet lose their claim.

    Also of those that no puller has signed for: anyone on the bus can say "included".
    """
    ids = [settlement.id for settlement in locked]
    sql = """SELECT settlement_id FROM replies_in_doubt WHERE settlement_id = ANY($1)
             UNION ALL SELECT saga_id FROM signals WHERE saga_id = ANY($1) AND kind = 'refund'"""
    unsigned = set(ids) - await sagas.signed(connection, locked)
    return {*await column(connection, sql, ids), *await held.on(connection, ids, rules), *unsigned}


async def lock(connection: Connection, network: str) -> None:
    """Makes all who would advance or withdraw the operator's money wait until the commit."""
    sql = "INSERT INTO advance_totals (network) VALUES ($1) ON CONFLICT DO NOTHING"
    await connection.execute(sql, network)
    sql = "SELECT FROM advance_totals WHERE network = $1 FOR NO KEY UPDATE"
    await connection.execute(sql, network)


async def lock_exposure(connection: Connection, network: Network) -> Exposure | None:
    """None while the books cannot say that the operator's money is in the treasury that pays."""
    await lock(connection, network.id)
    roster = await treasuries.roster(connection, network)
    return await exposure(connection, roster) if is_steady(roster) else None


def is_steady(roster: Roster) -> bool:
    return roster.state == "open" and not roster.being_emptied


async def totals(source: Queryable) -> Mapping[str, Exposure]:
    """Returns the networks that have had advances, each without its `backing`."""
    sql = "SELECT network, outstanding, lost FROM advance_totals"
    return {
        network: Exposure(outstanding=outstanding, lost=lost)
        for network, outstanding, lost in await source.fetch(sql)
    }


async def unfunded(source: Queryable) -> Mapping[str, int]:
    """Returns, by network, what is outstanding on pulls that have left the chain.

    An authorization can last for ever, and no loss is booked while it does.
    """
    sql = f"""SELECT network, sum(amount)::bigint FROM settlements
              WHERE payout_id IS NULL AND state <> 'accruing' AND state IN ({listed(UNDONE_PULL)})
                AND advance_id IS NOT NULL
                AND (SELECT lost_at FROM payouts WHERE id = advance_id) IS NULL
              GROUP BY network"""
    return dict(map(tuple, await source.fetch(sql)))


async def has_written_off(source: Queryable, network: str) -> bool:
    sql = "SELECT FROM advance_totals WHERE network = $1 AND written_off > 0"
    return bool(await source.fetch(sql, network))


async def exposure(source: Queryable, roster: Roster) -> Exposure:
    """Fees count once the audit has passed them, since it keeps their running sum."""
    network = roster.network.id
    sql = f"""SELECT coalesce(outstanding, 0), coalesce(lost, 0),
                     (SELECT coalesce(sum(balance), 0) FROM audited_balances
                      WHERE network = $1 AND account = '{Account.FEES}')
                     - (SELECT coalesce(sum(amount), 0) FROM payouts p
                        WHERE merchant_id IS NULL AND purpose IS NULL AND network = $1
                          AND state <> '{State.VOIDED}' AND NOT EXISTS (
                              SELECT FROM audited_postings
                              WHERE reference = p.id AND kind = 'withdrawal' OFFSET 0))
              FROM (SELECT) one LEFT JOIN advance_totals ON network = $1"""
    [(outstanding, lost, fees)] = await source.fetch(sql, network)
    backing = int(fees) + await funds_besides_fees(source, roster)
    return Exposure(outstanding=outstanding, lost=lost, backing=backing)


async def funds_besides_fees(source: Queryable, roster: Roster) -> int:
    """Strangers' deposits add nothing, and what a treasury is short of is taken off."""
    unowed = await movements.unowed_funds(source, roster.network.id)
    short = sum(min(row.surplus, 0) for row in roster.rows if row.standing is not Standing.STANDBY)
    return unowed.operator + min(unowed.deposits, 0) + short


async def add(connection: Connection, pools: Sequence[Pool], batches: Sequence[Batch]) -> None:
    """Stores the advances of these locked pools. Their other payments wait for finality."""
    sql = "DELETE FROM advance_candidates WHERE settlement_id = ANY($1)"
    await connection.execute(sql, [each.settlement_id for pool in pools for each in pool.accruals])
    if not (payouts := [batch.payout for batch in batches]):
        return
    await sagas.insert(connection, Payout, payouts)
    sql = """WITH member(payout_id, settlement_id, fee_share, seller_network) AS (
                 SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[], $4::text[])
             ), frozen AS (
                 INSERT INTO payout_members SELECT payout_id, settlement_id, fee_share FROM member
             )
             UPDATE settlements SET advance_id = member.payout_id, version = greatest(version, $5),
                                    seller_network = member.seller_network
             FROM member WHERE id = settlement_id AND id = ANY($2)"""
    rows = [(p.id, p.settlement_id, p.payout_fee, p.seller_network) for p in payouts]
    await connection.execute(sql, *as_columns(rows), ADVANCE_VERSION)
    await _count(connection, payouts[0].network, sum(payout.gross for payout in payouts))


async def payments_of(
    source: Queryable, payouts: Sequence[Payout]
) -> list[tuple[Settlement, bool]]:
    """Returns each advance's payment, and whether a signal waits to refund it."""
    sql = """SELECT json_build_array(s, EXISTS (
                 SELECT FROM signals WHERE saga_id = s.id AND kind = 'refund'))
             FROM unnest($1::text[]) WITH ORDINALITY wanted(id, place),
                  LATERAL (SELECT * FROM settlements WHERE id = wanted.id OFFSET 0) s
             ORDER BY place"""
    ids = [payout.settlement_id for payout in payouts]
    return await records(source, tuple[Settlement, bool], sql, ids)


async def write_off(connection: Connection, network: str, amount: int) -> None:
    sql = """UPDATE advance_totals SET lost = lost - $2, written_off = written_off + $2
             WHERE network = $1"""
    await connection.execute(sql, network, amount)


async def _count(connection: Connection, network: str, outstanding: int, lost: int = 0) -> None:
    sql = """UPDATE advance_totals SET outstanding = outstanding + $2, lost = lost + $3
             WHERE network = $1"""
    await connection.execute(sql, network, outstanding, lost)
