"""Which money the holds and the deny list stop, and what they came too late for."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Final, Self

from msgspec import Struct

from tollway.chains.network import Network
from tollway.config.settings import Settings
from tollway.saga.records import HELD, SAGA_VERSION, Purpose
from tollway.saga.signals import HELD_MEMBER, SignalKind
from tollway.saga.table import ABANDONED_PULL, LEAVING, UNSENT, VOIDABLE, State
from tollway.store import holds, signals, treasuries
from tollway.store.database import Database, Queryable, column, records
from tollway.store.holds import Cause, Hold, Kind, Tally
from tollway.store.states import listed

_REFUNDING: Final = listed(LEAVING - UNSENT)
# Members as they were frozen: the seller's role can clear a settlement's own `payout_id`.
_HELD_MEMBERS: Final = """holds h, LATERAL (
    SELECT payout_id FROM payout_members WHERE settlement_id = h.subject OFFSET 0) member"""
# The conditions repeat those of partial indexes, which the planner could not prove otherwise.
WAITING_FOR_RELEASE: Final = f"""
    SELECT id FROM payouts
    WHERE state <> 'settled' AND state IN ({listed(UNSENT)}) AND reason_code = '{HELD}'
    UNION ALL
    SELECT id FROM settlements WHERE payout_id IS NULL AND state <> 'accruing'
      AND state IN ('{State.UNCLAIMED}', {_REFUNDING}) AND reason_code = '{HELD}'"""


class HoldRules(Struct, frozen=True, kw_only=True):
    """What the settings say about which money is held."""

    deny_list: bool = False
    networks: Mapping[str, Network] = {}

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(deny_list=settings.holds.deny_list, networks=settings.networks)

    def aliases(self, network: str, wallet: str) -> set[str]:
        return self.networks[network].aliases_of(wallet) if network in self.networks else {wallet}


NO_DENY_LIST: Final = HoldRules()


class _Owed(Struct, frozen=True, kw_only=True):
    """Money that has not left: where it would go, and the holds that name it."""

    id: str
    destination: str
    recipient: str
    holds: list[Hold] = []


async def on(source: Queryable, ids: Collection[str], rules: HoldRules) -> dict[str, list[Hold]]:
    """Returns what holds each of these sagas, oldest first, leaving out those that nothing holds.

    Nothing holds money that has left. A settlement in a payout is asked about by the payout's id.
    """
    if not ids:
        return {}
    sql = f"""WITH owed(id, merchant_id, network, destination, recipient, stays_ours) AS (
                  SELECT id, merchant_id, network, seller_network, wallet,
                         purpose IS NOT DISTINCT FROM '{Purpose.MOVE}'
                  FROM payouts
                  WHERE id = ANY($1) AND (state IN ({listed(UNSENT | {State.NEW})})) IS TRUE
                  UNION ALL
                  SELECT s.id, merchant_id, s.network,
                         CASE WHEN goes_back THEN s.network ELSE coalesce(m.network, '') END,
                         CASE WHEN goes_back THEN payment->>'payer' ELSE coalesce(wallet, '') END,
                         false
                  FROM settlements s LEFT JOIN merchants m ON m.id = merchant_id, LATERAL (
                      SELECT state IN ({_REFUNDING}, {listed(ABANDONED_PULL)})
                          OR state = '{State.UNCLAIMED}' AND claim IS NULL AND NOT s.pay_unclaimed
                  ) way(goes_back)
                  WHERE s.id = ANY($1) AND NOT direct
                    AND state NOT IN ('{State.IN_PAYOUT}', '{State.REFUNDED}')
                    -- A failed pull can bring money only while it is watched.
                    AND (state NOT IN ({listed(ABANDONED_PULL)}) OR due_at IS NOT NULL)
              ), found(id, hold) AS (
                  SELECT id, h FROM owed
                  JOIN holds h ON subject = ANY(ARRAY[id, merchant_id, network, destination])
                  -- A move between our treasuries takes nothing out. After a leak it cannot wait.
                  WHERE NOT (stays_ours AND kind = '{Kind.NETWORK}')
                  UNION ALL SELECT payout_id, h FROM {_HELD_MEMBERS}
                  UNION ALL SELECT id, h FROM payouts JOIN holds h ON subject = settlement_id
                  WHERE id = ANY($1) AND purpose = '{Purpose.REFUND}'
              )
              SELECT row_to_json(t) FROM (
                  SELECT owed.*, coalesce(holds, '[]') AS holds FROM owed LEFT JOIN (
                      SELECT id, json_agg(hold) AS holds FROM found GROUP BY id) named USING (id)
                  WHERE $2 OR holds IS NOT NULL) t
              UNION ALL
              -- A merchant whose wallet is denied could send its money to buyers of its own.
              SELECT json_build_object('id', o.id, 'destination', m.network, 'recipient', wallet)
              FROM owed o JOIN merchants m ON m.id = merchant_id
              WHERE $2 AND o.id IN (SELECT id FROM refunds WHERE id = ANY($1))"""
    return await _judge(
        source, await records(source, _Owed, sql, list(ids), rules.deny_list), rules
    )


async def on_merchants(
    source: Queryable, ids: Collection[str], rules: HoldRules
) -> dict[str, list[Hold]]:
    """Returns what holds all payouts to each of these merchants, as `on` does for sagas."""
    sql = """SELECT row_to_json(t) FROM (
                 SELECT id, network AS destination, wallet AS recipient,
                        array(SELECT h FROM holds h WHERE subject IN (m.id, m.network)) AS holds
                 FROM merchants m WHERE id = ANY($1)) t"""
    return await _judge(source, await records(source, _Owed, sql, list(ids)), rules)


async def _judge(source: Queryable, owed: list[_Owed], rules: HoldRules) -> dict[str, list[Hold]]:
    found = defaultdict[str, list[Hold]](list)
    for each in owed:
        found[each.id] += each.holds
    if rules.deny_list:
        payees = [each for each in owed if each.recipient]
        aliases = [(each.id, rules.aliases(each.destination, each.recipient)) for each in payees]
        denials = await holds.denials(source, {name for _, names in aliases for name in names})
        for id, names in aliases:
            found[id] += [denials[name] for name in names & denials.keys()]
    return {id: sorted(some, key=lambda hold: hold.since) for id, some in found.items() if some}


async def denials_in_force(source: Queryable, rules: HoldRules) -> list[Hold]:
    """Returns the entries of the deny list that money is waiting on."""
    if not rules.deny_list:
        return []
    sql = f"""{WAITING_FOR_RELEASE} UNION ALL
              SELECT accrual.id FROM merchants m
              JOIN bars ON kind = '{Kind.ADDRESS}' AND subject = wallet, LATERAL (
                  SELECT id FROM settlements WHERE state = 'accruing' AND merchant_id = m.id LIMIT 1
              ) accrual"""
    found = await on(source, await column(source, sql), rules)
    return list({hold for some in found.values() for hold in some if hold.kind is Kind.ADDRESS})


async def tallies(source: Queryable, rules: HoldRules) -> list[Tally]:
    """Counts the holds, and the entries of the deny list that money is waiting on."""
    found = await holds.tallies(source)
    if denials := await denials_in_force(source, rules):
        since = min(denial.since for denial in denials)
        found.append(
            Tally(kind=Kind.ADDRESS, cause=Cause.OPERATOR, count=len(denials), since=since)
        )
    return found


async def wake_released(database: Database, rules: HoldRules, now: datetime) -> None:
    """Makes due the sagas that wait for a release that has come, or that were signed after all."""
    sql = f"""SELECT id, EXISTS (
                  SELECT FROM attempts WHERE (ending IS NULL OR ending = 'landed')
                    AND effect_key IN (id || ':transfer', id || ':burn', id || ':refund'))
              FROM ({WAITING_FOR_RELEASE}) waiting"""
    waiting = await database.fetch(sql)
    held = await on(database, [id for id, is_signed in waiting if not is_signed], rules)
    if not (free := [id for id, _ in waiting if id not in held]):
        return
    for table in ("payouts", "settlements"):
        sql = f"""UPDATE {table} SET due_at = $2 WHERE id = ANY(array(
                      SELECT id FROM {table} WHERE id = ANY($1) AND reason_code = '{HELD}'
                        AND due_at > $2 FOR NO KEY UPDATE SKIP LOCKED))"""
        await database.execute(sql, free, now)


async def void_batches(database: Database, now: datetime) -> None:
    """Asks to void each batch with a held member, so that the others can form a new one."""
    sql = f"""SELECT p.network, array_agg(DISTINCT p.id) FROM {_HELD_MEMBERS},
                  LATERAL (SELECT * FROM payouts WHERE id = member.payout_id OFFSET 0) p
              WHERE members > 1 AND version <= $1 AND state IN ({listed(VOIDABLE)})
                AND p.id NOT IN (SELECT saga_id FROM signals WHERE kind = '{SignalKind.VOID}')
              GROUP BY p.network"""
    for network, ids in await database.fetch(sql, SAGA_VERSION):
        # After a restore, such a payout may be what explains a transaction that the journal lacks.
        if not await treasuries.why_cannot_sign(database, network):
            async with database.transaction() as connection:
                await signals.put(connection, ids, SignalKind.VOID, HELD_MEMBER, now)
