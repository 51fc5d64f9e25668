"""What one treasury holds and expects, by final facts alone."""

from typing import Final

from msgspec import Struct

from tollway.chains.tags import tagged
from tollway.saga.records import Payout, Purpose
from tollway.saga.table import ABANDONED_PULL, AWAITING_DEPTH, AWAITING_INCLUSION, State
from tollway.store import treasuries
from tollway.store.database import Connection, Queryable, records
from tollway.store.rosters import TreasuryRow

_BEING_PULLED: Final = [*AWAITING_INCLUSION, *AWAITING_DEPTH]


class Funds(Struct, frozen=True, kw_only=True):
    # As far as its history has been copied.
    balance: int = 0
    # Proven since then.
    incoming: int = 0
    # Proven since then, or signed and still able to land.
    outgoing: int = 0

    @property
    def spendable(self) -> int:
        return self.balance + self.incoming - self.outgoing


class Expected(Struct, frozen=True, kw_only=True):
    """The ids of one saga of each kind that may still bring a treasury money."""

    pull: str | None = None
    # Anyone can still submit its authorization.
    failed_pull: str | None = None
    move: str | None = None
    # It holds money that its seller may still claim, or has claimed and that is not swept.
    channel: str | None = None


async def lock(connection: Connection, network: str) -> None:
    """Makes others who would spend the network's funds by this count wait until the commit."""
    sql = "SELECT pg_advisory_xact_lock(hashtext('funds'), hashtext($1))"
    await connection.execute(sql, network)


async def of(source: Queryable, row: TreasuryRow) -> Funds:
    """One statement, so that no effect is counted twice or missed as it becomes a movement."""
    sql = f"""WITH uncopied AS MATERIALIZED (
                  SELECT effect_key, split_part(effect_key, ':', 1) AS id, amount FROM proofs p
                  WHERE NOT audited AND network = $1 AND NOT EXISTS (
                      SELECT FROM movements WHERE network = $1 AND event_id = p.event_id || $4)
                    -- A channel's claim brings nothing by itself.
                    AND NOT EXISTS (SELECT FROM channel_claims
                                    WHERE settlement_id = split_part(effect_key, ':', 1))
              ), signed AS (
                  SELECT effect_key FROM attempts
                  WHERE network = $1 AND ending IS NULL AND coalesce(treasury, '') = $2
                  UNION
                  SELECT effect_key FROM uncopied JOIN attempts USING (effect_key)
                  WHERE ending = 'landed' AND coalesce(treasury, '') = $2
              )
              SELECT json_build_object(
                  'balance', opening_balance + moved + least(surplus, 0),
                  'incoming', (SELECT coalesce(sum(amount), 0) FROM uncopied u
                      WHERE lower($3) = lower(CASE step_of(effect_key)
                          WHEN 'pull' THEN
                              (SELECT payment->>'pay_to' FROM settlements WHERE id = u.id)
                          WHEN 'transfer' THEN (SELECT wallet FROM payouts WHERE id = u.id) END)),
                  'outgoing', (SELECT coalesce(sum(CASE
                          WHEN step = 'refund' THEN (SELECT amount FROM settlements WHERE id = saga)
                          WHEN step IN ('transfer', 'burn') THEN
                              (SELECT amount FROM payouts WHERE id = saga) END), 0)
                      FROM signed, step_of(effect_key) step, split_part(effect_key, ':', 1) saga))
              FROM {treasuries.ALL} t WHERE network = $1 AND tag = $2"""
    arguments = (row.network, row.tag, row.address, tagged("", row.tag))
    return next(iter(await records(source, Funds, sql, *arguments)), Funds())


async def expected_by(source: Queryable, row: TreasuryRow) -> Expected:
    pull = """SELECT id FROM settlements
              WHERE payout_id IS NULL AND state <> 'accruing' AND due_at IS NOT NULL
                AND network = $1 AND lower(payment->>'pay_to') = lower($2)"""
    sql = f"""SELECT json_build_object(
                  'pull', ({pull} AND state = ANY($3) LIMIT 1),
                  'failed_pull', ({pull} AND state = ANY($4) LIMIT 1),
                  'move', (SELECT id FROM payouts
                           WHERE purpose = '{Purpose.MOVE}' AND network = $1 AND departure IS NULL
                             AND state <> '{State.VOIDED}' AND lower(wallet) = lower($2)
                           LIMIT 1),
                  'channel', coalesce(
                      (SELECT id FROM channels WHERE is_open AND network = $1
                         AND lower(config->>'receiver') = lower($2) LIMIT 1),
                      (SELECT id FROM channels WHERE changed_height > 0 AND network = $1
                         AND lower(config->>'receiver') = lower($2) LIMIT 1),
                      (SELECT c.id FROM channel_calls call
                       JOIN channels c ON c.id = ANY(channel_ids)
                       WHERE call.network = $1 AND call.due_at IS NOT NULL
                         AND lower(config->>'receiver') = lower($2) LIMIT 1),
                      (SELECT channel_id FROM channel_claims
                       JOIN channel_receivers USING (network, receiver)
                       WHERE (network, receiver) = ($1, lower($2)) AND position > swept
                       LIMIT 1)))"""
    arguments = (row.network, row.address, _BEING_PULLED, list(ABANDONED_PULL))
    return (await records(source, Expected, sql, *arguments))[0]


async def unsent_transfers(source: Queryable, row: TreasuryRow) -> list[Payout]:
    """Returns the transfers that only this treasury may make, and that are not final yet."""
    sql = f"""SELECT row_to_json(p) FROM payouts p
              WHERE purpose IS NOT NULL AND network = $1 AND lower(treasury) = lower($2)
                AND departure IS NULL AND state <> '{State.VOIDED}' ORDER BY created_at"""
    return await records(source, Payout, sql, row.network, row.address)
