"""Claims on a payment's success: which call to the gateway may tell its seller of it.

A caller from `new_caller` leaves its reply in doubt when it claims, until `record_replies` or
`give_back` says how the reply ended. Any other text is a caller that is taken to have been told.
"""

import secrets
from collections.abc import Collection, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Final

import msgspec

from tollway.messages.steps import Step, effect_key
from tollway.saga.records import FAILS_ALONE, Entry, Settlement
from tollway.saga.signals import RETURNED_CLAIM, SignalKind, Target
from tollway.saga.table import AWAITING_INCLUSION, CLAIMABLE, VOIDABLE, State, Trigger, states_with
from tollway.store import sagas, signals
from tollway.store.database import Connection, Database, as_columns, column, records
from tollway.store.states import state_after

MAX_HOLDS_ENDED: Final = 1000


def new_caller(key: str | None = None) -> str:
    """Returns `claim/suffix`, a name for one call. Calls with one idempotency key share a claim."""
    own = secrets.token_hex(8)
    claim = sha256(key.encode()).hexdigest()[:32] if key else own
    return f"{claim}/{own}"


def claim_of(caller: str) -> str:
    return caller.partition("/")[0]


async def find(database: Database, ids: Sequence[str]) -> list[Settlement | None]:
    sql = "SELECT row_to_json(s) FROM settlements s WHERE id = ANY($1)"
    found = {row.id: row for row in await records(database, Settlement, sql, ids)}
    return [found.get(id) for id in ids]


async def decided(database: Database, ids: Sequence[str]) -> list[str]:
    """Returns the ids of those whose caller need not wait for the pull any longer."""
    sql = """SELECT id FROM settlements
             WHERE id = ANY($1) AND (state <> ALL($2) OR claim IS NOT NULL
                                     OR state = $3 AND starts_with(reason, $4))"""
    return await column(database, sql, ids, list(AWAITING_INCLUSION), State.PULLING, FAILS_ALONE)


async def claim(
    database: Database, claims: Sequence[tuple[str, str]], now: datetime
) -> list[Settlement | None]:
    """Claims each (settlement id, caller), and returns the settlements as they are afterwards.

    A caller may be told of success if its row comes back with its claim. It gets None if its key
    holds the claim but it may not be told now. A payment that is to be refunded is not claimed,
    or its buyer would have both goods and money.
    """
    firsts = dict(reversed(claims))
    sql = f"""WITH won AS (
                  UPDATE settlements s
                  SET claim = split_part(new.caller, '/', 1),
                      due_at = CASE state WHEN '{State.UNCLAIMED}' THEN $3 ELSE due_at END
                  FROM unnest($1::text[], $2::text[]) new(id, caller)
                  WHERE s.id = new.id AND s.id = ANY(array(
                      SELECT id FROM settlements
                      WHERE id = ANY($1) AND claim IS NULL AND state = ANY($4)
                        AND id NOT IN (SELECT saga_id FROM signals WHERE kind = 'refund')
                      ORDER BY id FOR NO KEY UPDATE))
                  RETURNING s.id, s.claim, new.caller, row_to_json(s) AS settlement
              ), in_doubt AS (
                  INSERT INTO replies_in_doubt
                  SELECT id, ARRAY[caller], $3 FROM won WHERE caller <> claim
                  ON CONFLICT (settlement_id)
                  DO UPDATE SET callers = excluded.callers, held_since = excluded.held_since
              )
              SELECT settlement FROM won"""
    won = await records(
        database, Settlement, sql, list(firsts), list(firsts.values()), now, list(CLAIMABLE)
    )
    rows: dict[tuple[str, str], Settlement | None] = {(s.id, firsts[s.id]): s for s in won}
    if rest := [pair for pair in claims if pair not in rows]:
        rows |= await _claim_again(database, rest)
    return [rows.get(pair) for pair in claims]


async def _claim_again(
    database: Database, claims: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], Settlement]:
    """Returns the rows of callers that did not win, except where `claim` must give None.

    A repeat joins the callers in doubt before it is told, so none of them can give the claim back.
    """
    found = await _with_callers(database, claims)
    if joining := [pair for pair, (_, _, must_join) in found.items() if must_join]:
        sql = """UPDATE replies_in_doubt d SET callers = callers || array(
                     SELECT caller FROM unnest($1::text[], $2::text[]) new(id, caller)
                     WHERE id = d.settlement_id AND caller <> ALL(callers)
                       AND split_part(caller, '/', 1) = (SELECT claim FROM settlements
                                                         WHERE id = d.settlement_id))
                 WHERE settlement_id = ANY(array(
                     SELECT settlement_id FROM replies_in_doubt WHERE settlement_id = ANY($1)
                     ORDER BY settlement_id FOR UPDATE))"""
        await database.execute(sql, *as_columns(joining))
        found = await _with_callers(database, claims)
    return {
        (id, caller): row
        for (id, caller), (row, stands, must_join) in found.items()
        if row.claim != claim_of(caller) or (stands and not must_join)
    }


async def _with_callers(
    database: Database, claims: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], tuple[Settlement, bool, bool]]:
    """Returns each row, whether its success stands, and whether the caller must yet join it.

    One statement: a claim that is seen with no reply in doubt was told, and is never given back.
    """
    sql = """SELECT new.id, caller, row_to_json(s), stands, coalesce(
                        stands AND claim = split_part(caller, '/', 1) AND (
                            SELECT caller <> ALL(callers) FROM replies_in_doubt
                            WHERE settlement_id = s.id), false)
             FROM unnest($1::text[], $2::text[]) new(id, caller),
                  LATERAL (SELECT * FROM settlements WHERE id = new.id OFFSET 0) s,
                  LATERAL (SELECT state = ANY($3) AND NOT EXISTS (
                      SELECT FROM signals WHERE saga_id = s.id AND kind = 'refund') AS stands) t"""
    rows = await database.fetch(sql, *as_columns(claims), list(CLAIMABLE))
    return {
        (id, caller): (msgspec.json.decode(row, type=Settlement), stands, must_join)
        for id, caller, row, stands, must_join in rows
    }


async def record_replies(database: Database, settlement_ids: Collection[str]) -> None:
    """Records that these settlements' success was written out, so their claims are final."""
    sql = """DELETE FROM replies_in_doubt WHERE settlement_id = ANY(array(
                 SELECT settlement_id FROM replies_in_doubt WHERE settlement_id = ANY($1)
                 ORDER BY settlement_id FOR UPDATE))"""
    await database.execute(sql, list(settlement_ids))


async def end_holds(database: Database, claimed_before: datetime) -> None:
    """Lets payments be paid out whose gateway never said how the reply ended."""
    sql = """UPDATE replies_in_doubt SET held_since = NULL WHERE settlement_id = ANY(array(
                 SELECT settlement_id FROM replies_in_doubt WHERE held_since < $1
                 LIMIT $2 FOR UPDATE SKIP LOCKED))"""
    await database.execute(sql, claimed_before, MAX_HOLDS_ENDED)


async def give_back(
    database: Database, settlement_id: str, caller: str, grace_ends_at: datetime
) -> None:
    """Undoes the claim of a caller that was not told, and takes the payment out of its payout.

    The claim stays if another call with its key may have been told. It also stays, in doubt, if
    the payout is signed or a part was withheld: a payment that is spent never shows as given back.
    """
    async with database.transaction() as connection:
        try:
            target = await signals.lock_target(connection, settlement_id)
        except signals.UnknownSaga:
            return
        settlement, payout = target.settlement, target.payout
        if settlement is None or settlement.claim != claim_of(caller):
            return
        if caller != settlement.claim and not await _leaves_last(connection, settlement_id, caller):
            return
        now = await connection.fetchval("SELECT now()")
        event, detail = str(Trigger.CLAIM_RETURNED), "its caller left before it was told"
        if target.is_split:
            event, state = "claim_kept", settlement.state
            detail += ", but a part of it had gone to refunds or the reserve"
        elif settlement.advance_id:
            event, state = "claim_kept", settlement.state
            detail += ", but it was already advanced"
        elif payout is None or settlement.pay_unclaimed:
            state = await _undo(connection, settlement, grace_ends_at)
        elif _can_be_stopped(target):
            # We hold the payout's lock, and the burner signs nothing for it while a void waits.
            if payout.state is not State.VOIDED:
                await signals.put(connection, [payout.id], SignalKind.VOID, RETURNED_CLAIM, now)
            state = await _undo(connection, settlement, grace_ends_at)
        else:
            event, state = "claim_kept", settlement.state
            detail += ", but its payout was already signed"
        entry = Entry(saga_id=settlement_id, at=now, event=event, state=state, detail=detail)
        await sagas.write_journal(connection, [entry])


def _can_be_stopped(target: Target) -> bool:
    # Not a new one: only an operator's accounting stores such a payout, and it has paid.
    return target.active.state in VOIDABLE | {State.VOIDED} and not target.signed


async def _leaves_last(connection: Connection, settlement_id: str, caller: str) -> bool:
    """Removes a caller from those whose reply is in doubt. Returns whether it was the last."""
    sql = """UPDATE replies_in_doubt SET callers = array_remove(callers, $2)
             WHERE settlement_id = $1 AND $2 = ANY(callers) RETURNING callers = '{}'"""
    return bool(await connection.fetchval(sql, settlement_id, caller))


async def _undo(connection: Connection, settlement: Settlement, grace_ends_at: datetime) -> State:
    """Clears the claim, and starts the grace period if the pull is final. Returns the state."""
    sql = """WITH known AS (DELETE FROM replies_in_doubt WHERE settlement_id = $1)
             UPDATE settlements SET claim = NULL WHERE id = $1"""
    await connection.execute(sql, settlement.id)
    stays_in_payout = settlement.state is State.IN_PAYOUT and settlement.pay_unclaimed
    if stays_in_payout or settlement.state not in states_with(Trigger.CLAIM_RETURNED):
        return settlement.state
    sql = f"""UPDATE settlements SET state = {state_after(Trigger.CLAIM_RETURNED)}, due_at = $2,
                  payout_id = NULL WHERE id = $1 RETURNING state"""
    return State(await connection.fetchval(sql, settlement.id, grace_ends_at))


async def newest_pull_hash(database: Database, settlement_id: str) -> str | None:
    """Returns the hash of our last attempt, or else of a pull that someone else submitted."""
    sql = """SELECT coalesce(
                 (SELECT tx_hash FROM attempts WHERE effect_key = $1 ORDER BY number DESC LIMIT 1),
                 (SELECT tx_hash FROM proofs WHERE effect_key = $1),
                 (SELECT pull_tx FROM settlements WHERE id = $2))"""
    key = effect_key(settlement_id, Step.PULL)
    tx_hash: str | None = await database.fetchval(sql, key, settlement_id)
    return tx_hash


async def challenge_secret(database: Database) -> bytes:
    return bytes(await database.fetchval("SELECT secret FROM challenge_secret"))
