"""What a leaked treasury has lost, and whom its network still owes."""

from collections.abc import Collection
from typing import Final

from msgspec import Struct

from tollway.chains.ports import Outflow
from tollway.saga.records import Purpose
from tollway.saga.table import AWAITING_DEPTH, AWAITING_INCLUSION, State
from tollway.store import halts
from tollway.store.database import Queryable, column, records
from tollway.store.rosters import TreasuryRow
from tollway.store.states import listed

# What a halt is accounted as when it was signed with the leaked key.
THEFT: Final = "a theft"
# More than a rescue has moves under way.
MAX_COMPARED: Final = 100
BEING_PULLED: Final = AWAITING_INCLUSION | AWAITING_DEPTH


class Theft(Struct, frozen=True, kw_only=True):
    tx_hash: str
    # 0 for one that moved no USDC, such as an approval.
    amount: int = 0
    recipient: str = ""


class Debt(Struct, frozen=True, kw_only=True):
    # A merchant's id, or the address of a payer who is due a refund or a deposit back.
    creditor: str
    is_payer: bool
    payments: int
    amount: int


async def booked_thefts(source: Queryable, row: TreasuryRow) -> list[Theft]:
    """Returns one for each transfer of a transaction, in the order in which they were found."""
    sql = """SELECT json_build_object('tx_hash', h.tx_hash, 'amount', coalesce(-m.amount, 0),
                                      'recipient', coalesce(counterparty, ''))
             FROM halts h LEFT JOIN movements m
               ON m.network = h.network AND booked_as = 'stolen'
              AND split_part(event_id, ':', 1) = h.tx_hash
             WHERE h.network = $1 AND h.treasury = $2 AND accounted_as = $3
             ORDER BY place, event_id"""
    return await records(source, Theft, sql, row.network, row.tag, THEFT)


async def note_unknown(target: Queryable, row: TreasuryRow, tx_hashes: list[str]) -> None:
    """Adds to a treasury's halts. On Solana its guard sees nothing of what a delegate spends."""
    sql = """INSERT INTO halts (network, tx_hash, treasury) SELECT $1, unnest($3::text[]), $2
             ON CONFLICT DO NOTHING"""
    await target.execute(sql, row.network, row.tag, tx_hashes)


async def debt_like(source: Queryable, network: str, outflow: Outflow) -> str | None:
    """Returns a debt, a merchant or a deposit that the outflow could have paid. A move is none.

    A payment that a restore lost is a deposit now, which would be assigned or returned again.
    """
    alike = [d.id for d in await halts.debts(source, network, outflow, MAX_COMPARED) if d.alike]
    sql = f"""SELECT min(id) FROM unnest($1::text[]) debt(id) WHERE NOT EXISTS (
                  SELECT FROM payouts WHERE id = debt.id AND purpose = '{Purpose.MOVE}')"""
    if id := await source.fetchval(sql, alike):
        return str(id)
    if payees := await halts.payees(source, 1, outflow.recipient):
        return payees[0].id
    sql = """SELECT 'the deposit ' || min(event_id) FROM movements WHERE network = $1
               AND booked_as = 'deposit' AND amount = $2 AND lower(counterparty) = lower($3)"""
    deposit: str | None = await source.fetchval(sql, network, outflow.amount, outflow.recipient)
    return deposit


async def saved(source: Queryable, row: TreasuryRow) -> int:
    """Returns the sum of the final moves out of the treasury."""
    sql = f"""SELECT coalesce(sum(amount), 0) FROM payouts
              WHERE purpose = '{Purpose.MOVE}' AND network = $1 AND lower(treasury) = lower($2)
                AND departure IS NOT NULL"""
    return int(await source.fetchval(sql, row.network, row.address))


async def unswept(source: Queryable, row: TreasuryRow) -> int:
    """Returns what is credited to merchants, and can only be swept into this treasury."""
    sql = """SELECT claimed - swept FROM channel_receivers
             WHERE network = $1 AND receiver = lower($2)"""
    return int(await source.fetchval(sql, row.network, row.address) or 0)


async def pulls_into(source: Queryable, row: TreasuryRow, states: Collection[State]) -> list[str]:
    """Returns the payments to the treasury that are in these states, and can still be pulled."""
    sql = """SELECT id FROM settlements
             WHERE payout_id IS NULL AND state <> 'accruing' AND state = ANY($3) AND network = $1
               AND due_at IS NOT NULL AND lower(payment->>'pay_to') = lower($2) ORDER BY id"""
    return await column(source, sql, row.network, row.address, list(states))


async def signed_by(source: Queryable, row: TreasuryRow) -> list[str]:
    """Returns the sagas with a transaction of the treasury's key that can still land."""
    sql = """SELECT DISTINCT split_part(effect_key, ':', 1) FROM attempts
             WHERE network = $1 AND ending IS NULL AND service = 'burner'
               AND coalesce(treasury, '') = $2 AND step_of(effect_key) <> 'upkeep' ORDER BY 1"""
    return await column(source, sql, row.network, row.tag)


async def debts(source: Queryable, network: str) -> list[Debt]:
    """Returns what the network's treasuries hold for others, before fees. The largest is first."""
    refunding = listed((State.REFUNDING, State.REFUND_PENDING))
    sql = f"""WITH unpaid AS (
                  SELECT * FROM settlements WHERE state = 'accruing' AND network = $1
                  UNION ALL
                  SELECT * FROM settlements
                  WHERE payout_id IS NULL AND state <> 'accruing' AND network = $1
                    AND state IN ('{State.UNCLAIMED}', {refunding})
                  UNION ALL
                  SELECT * FROM settlements WHERE payout_id IN (
                      SELECT id FROM payouts
                      WHERE state <> 'settled' AND network = $1 AND departure IS NULL)
              ), parts AS (
                  SELECT CASE WHEN is_payer THEN payment->>'payer' ELSE merchant_id END AS creditor,
                         is_payer, 1 AS payments, amount - withheld AS amount
                  FROM unpaid, LATERAL (
                      SELECT state IN ({refunding})
                          OR state = '{State.UNCLAIMED}' AND claim IS NULL AND NOT pay_unclaimed
                          OR id IN (SELECT saga_id FROM signals WHERE kind = 'refund') AS is_payer
                  ) due
                  UNION ALL
                  SELECT merchant_id, false, 0, dust_out - dust_in FROM payouts
                  WHERE dust_in + dust_out > 0 AND network = $1 AND departure IS NOT NULL
                  UNION ALL
                  SELECT merchant_id, false, 0, balance FROM reserves WHERE network = $1
                  UNION ALL
                  SELECT CASE WHEN purpose IS NULL THEN merchant_id ELSE wallet END,
                         purpose IS NOT NULL, (purpose IS NOT NULL)::int, from_reserve
                  FROM payouts WHERE state <> 'settled' AND state <> '{State.VOIDED}'
                    AND from_reserve > 0 AND network = $1 AND departure IS NULL
                  UNION ALL
                  SELECT wallet, true, 1, amount FROM payouts
                  WHERE deposit IS NOT NULL AND state <> '{State.VOIDED}' AND network = $1
                    AND departure IS NULL
              )
              SELECT row_to_json(debt) FROM (
                  SELECT creditor, is_payer, sum(payments) AS payments, sum(amount) AS amount
                  FROM parts GROUP BY creditor, is_payer HAVING sum(amount) <> 0
              ) debt ORDER BY amount DESC, creditor"""
    return await records(source, Debt, sql, network)
