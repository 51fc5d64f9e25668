"""What a treasury's unknown transactions could have paid, and the journaling of what they did."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final

from msgspec import Struct

from tollway.chains.network import Network
from tollway.chains.ports import Attempt, Outflow, Signed
from tollway.chains.sender.attempts import End, Ending
from tollway.messages.calls import Call, Proof
from tollway.saga import table
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual
from tollway.saga.records import Payout, Saga
from tollway.saga.table import GOING_BACK, VOIDABLE, State, Trigger, states_with
from tollway.store import attempts, pools, sagas
from tollway.store.database import Connection, Database, Queryable, column, records
from tollway.store.states import listed

_UNSENT: Final = [State.NEW, *table.UNSENT]
_BEING_PULLED: Final = table.AWAITING_INCLUSION | table.AWAITING_DEPTH
_REFUNDING: Final = (State.REFUNDING, State.REFUND_PENDING)
_IN_CUSTODY: Final = [*_BEING_PULLED, *_REFUNDING, State.UNCLAIMED]

# `$2` is an `Outflow.recipient`: a wallet, or a burn's mint recipient in hex.
_TO_RECIPIENT: Final = """(lower(wallet) = lower($2)
    OR encode(decode(target->>'recipient', 'base64'), 'hex') = $2)"""


class Debt(Struct, frozen=True, kw_only=True):
    """Money that the journal would still send."""

    id: str
    state: State
    amount: int
    # Whether the outflow could have paid it, judging by recipient or by amount.
    alike: bool


async def unproven(source: Queryable, network: str, outflow: Outflow, limit: int) -> list[Saga]:
    """Returns the payouts and refunds that match the outflow, and that have no proof.

    A result that outlived a restore on the bus may have closed one, so recent postings count too.
    One whose own attempt holds the outflow's slot comes first, and then the oldest.
    """
    sql = f"""WITH recent AS MATERIALIZED (
                  SELECT id FROM payouts WHERE state <> 'settled' AND amount = $3
                  UNION SELECT id FROM settlements WHERE state = ANY($4) AND amount = $3
                                                     AND payout_id IS NULL AND state <> 'accruing'
                  UNION SELECT saga_id FROM unrecorded
                  UNION SELECT reference FROM ledger WHERE amount = $3 AND at >= (
                      SELECT min(found_at) - interval '1 day' FROM halts
                      WHERE network = $1 AND accounted_at IS NULL)
              ), candidate(id, created_at, key) AS (
                  SELECT id, created_at,
                         id || CASE seller_network WHEN network THEN ':transfer' ELSE ':burn' END
                  FROM recent JOIN payouts USING (id)
                  WHERE network = $1 AND amount = $3 AND state <> '{State.VOIDED}'
                    AND {_TO_RECIPIENT}
                  UNION ALL
                  SELECT id, created_at, id || ':refund' FROM recent JOIN settlements USING (id)
                  WHERE network = $1 AND amount = $3 AND lower(payment->>'payer') = lower($2)
                    AND (state = ANY($4) OR refund_tx IS NOT NULL))
              SELECT id FROM candidate WHERE NOT EXISTS (SELECT FROM proofs WHERE effect_key = key)
              ORDER BY EXISTS (SELECT FROM attempts WHERE effect_key = key AND slot = $5) DESC,
                       created_at, id LIMIT $6"""
    ids = await column(
        source, sql, network, outflow.recipient, outflow.amount, _REFUNDING, outflow.slot, limit
    )
    found = {saga.id: saga for saga in await sagas.load(source, ids)}
    return [found[id] for id in ids if id in found]


async def proven(source: Queryable, network: str, tx_hash: str) -> tuple[Saga, str] | None:
    """Returns the saga for which the hash was signed and its proof's event, if it has a proof."""
    sql = """SELECT split_part(effect_key, ':', 1), event_id
             FROM attempts a JOIN proofs USING (effect_key)
             WHERE a.tx_hash = $1 AND a.network = $2"""
    for saga_id, event_id in await source.fetch(sql, tx_hash, network):
        if found := await sagas.load(source, [saga_id]):
            return found[0], event_id
    return None


async def has_lost_member(source: Queryable, saga: Saga) -> bool:
    """Whether a returned claim has taken a payment out of this payout, which is not void yet."""
    if not isinstance(saga, Payout) or saga.state not in VOIDABLE or saga.advanced:
        return False
    sql = "SELECT count(*) < $2 FROM settlements WHERE payout_id = $1"
    return bool(await source.fetchval(sql, saga.id, saga.members))


async def payees(source: Queryable, limit: int, recipient: str) -> list[Merchant]:
    sql = f"SELECT row_to_json(m) FROM merchants m WHERE {_TO_RECIPIENT} ORDER BY id LIMIT $1"
    return await records(source, Merchant, sql, limit, recipient)


async def debts(source: Queryable, network: str, outflow: Outflow, limit: int) -> list[Debt]:
    """Returns what the network's treasury still owes. Debts like the outflow come first."""
    sql = f"""WITH unsent AS (
                  SELECT * FROM payouts
                  WHERE state <> 'settled' AND state = ANY($4) AND network = $1
                    AND NOT EXISTS (SELECT FROM proofs
                                    WHERE effect_key IN (id || ':transfer', id || ':burn'))
              ), held AS (
                  SELECT * FROM settlements WHERE state = 'accruing' AND network = $1
                  UNION ALL
                  SELECT * FROM settlements
                  WHERE payout_id IS NULL AND state <> 'accruing' AND state = ANY($5)
                    AND network = $1 AND NOT direct
                    AND NOT EXISTS (SELECT FROM proofs WHERE effect_key = id || ':refund')
                  UNION ALL
                  SELECT * FROM settlements WHERE payout_id IN (
                      SELECT id FROM unsent UNION SELECT payout_id FROM releases WHERE network = $1)
              )
              SELECT row_to_json(debt) FROM (
                  SELECT id, state, amount, amount = $3 OR {_TO_RECIPIENT} IS TRUE AS alike
                  FROM unsent
                  UNION ALL
                  SELECT id, state, amount,
                         (amount >= $3 AND lower(payment->>'payer') = lower($2))
                         OR merchant_id IN (SELECT id FROM merchants WHERE {_TO_RECIPIENT})
                  FROM held
                  UNION ALL
                  SELECT r.id, '{State.NEW}', r.amount,
                         r.amount = $3 AND lower(payment->>'payer') = lower($2)
                  FROM {pools.WAITING_REFUNDS} AND r.network = $1
                  UNION ALL
                  SELECT merchant_id, '{State.ACCRUING}', balance,
                         merchant_id IN (SELECT id FROM merchants WHERE {_TO_RECIPIENT})
                         OR merchant_id = ANY(array(
                             SELECT DISTINCT merchant_id FROM settlements
                             WHERE lower(payment->>'payer') = lower($2) AND network = $1))
                  FROM reserves WHERE network = $1 AND balance > 0
              ) debt ORDER BY alike DESC, id LIMIT $6"""
    return await records(
        source, Debt, sql, network, outflow.recipient, outflow.amount, _UNSENT, _IN_CUSTODY, limit
    )


async def partly_refunded(
    source: Queryable, network: str, outflow: Outflow, limit: int, merchant_id: str | None = None
) -> list[str]:
    """Returns the ids of the newest payments of which the outflow could have refunded a part."""
    sql = f"""SELECT id FROM settlements s
              WHERE lower(payment->>'payer') = lower($2) AND network = $1 AND amount >= $3
                AND pulled_at IS NOT NULL AND state NOT IN ({listed(GOING_BACK)})
                AND merchant_id = coalesce($5, merchant_id)
              ORDER BY created_at DESC LIMIT $4"""
    return await column(source, sql, network, outflow.recipient, outflow.amount, limit, merchant_id)


async def being_pulled(source: Queryable, merchant_id: str, network: str) -> str | None:
    sql = """SELECT id FROM settlements WHERE payout_id IS NULL AND state <> 'accruing'
               AND state = ANY($3) AND merchant_id = $1 AND network = $2 AND NOT direct LIMIT 1"""
    id: str | None = await source.fetchval(sql, merchant_id, network, list(_BEING_PULLED))
    return id


async def lock_unsent_payouts(connection: Connection, merchant_id: str, network: str) -> list[Saga]:
    sql = """SELECT array(SELECT id FROM payouts
                 WHERE state <> 'settled' AND state = ANY($3) AND merchant_id = $1 AND network = $2
                   AND purpose IS NULL
                   AND NOT EXISTS (SELECT FROM proofs
                                   WHERE effect_key IN (id || ':transfer', id || ':burn')))"""
    ids = await connection.fetchval(sql, merchant_id, network, list(VOIDABLE))
    return [saga for saga in await sagas.load(connection, ids, lock=True) if saga.state in VOIDABLE]


async def release_at_once(
    connection: Connection, merchant_id: str, network: str, voided: Sequence[str]
) -> None:
    """Sends back to their pool all members of `voided`, and of payouts still being emptied."""
    members = """payout_id = ANY($3::text[] || array(
        SELECT payout_id::text FROM releases WHERE merchant_id = $1 AND network = $2))"""
    await pools.recall_advances(connection, voided)
    await pools.release_where(connection, members, merchant_id, network, voided)


async def lock_accruals(
    connection: Connection, merchant_id: str, network: str, *, unclaimed: bool
) -> list[Accrual]:
    """Locks and returns a pool's accruing settlements, oldest first.

    With `unclaimed`, it takes instead those that look unclaimed or due a refund. After a restore,
    they may have been paid out.
    """
    which = (
        f"""payout_id IS NULL AND state <> 'accruing'
            AND state IN ({listed(states_with(Trigger.RECOVERED))})"""
        if unclaimed
        else "state = 'accruing'"
    )
    # Locked by id, as everywhere else.
    sql = f"""SELECT * FROM (
                  SELECT {pools.ACCRUAL_COLUMNS} FROM settlements
                  WHERE {which} AND merchant_id = $1 AND network = $2
                  ORDER BY id FOR NO KEY UPDATE) locked
              ORDER BY pulled_at, id"""
    locked = [Accrual(*row) for row in await connection.fetch(sql, merchant_id, network)]
    if not unclaimed:
        return locked
    # Read after the locks, to see a refund that a burner was storing meanwhile.
    sql = """SELECT id FROM unnest($1::text[]) id
             WHERE EXISTS (SELECT FROM attempts WHERE effect_key = id || ':refund')
                OR EXISTS (SELECT FROM proofs WHERE effect_key = id || ':refund')"""
    refunds = set(await column(connection, sql, [accrual.settlement_id for accrual in locked]))
    return [accrual for accrual in locked if accrual.settlement_id not in refunds]


async def stop_timers(connection: Connection, settlement_ids: Sequence[str]) -> None:
    sql = "UPDATE settlements SET phase = 'idle', due_at = NULL WHERE id = ANY($1)"
    await connection.execute(sql, settlement_ids)


async def next_sequence(source: Queryable, merchant_id: str, network: str) -> int:
    sql = "SELECT max(sequence) FROM payouts WHERE merchant_id = $1 AND network = $2"
    return int(await source.fetchval(sql, merchant_id, network) or 0) + 1


async def rival(source: Queryable, key: str, slot: int | None) -> str | None:
    """Returns the hash of a transaction, not in `slot`, that made this effect or still can."""
    sql = """SELECT tx_hash FROM proofs WHERE effect_key = $1
             UNION ALL SELECT tx_hash FROM attempts
             WHERE effect_key = $1 AND ending IS NULL AND (slot = $2) IS NOT TRUE LIMIT 1"""
    tx_hash: str | None = await source.fetchval(sql, key, slot)
    return tx_hash


async def lift(
    connection: Connection, network: str, tx_hash: str, sender: str, accounted_as: str
) -> bool:
    """Marks an unknown transaction as accounted for. Returns False if it already was."""
    sql = """UPDATE halts SET accounted_at = now(), accounted_by = $3, accounted_as = $4
             WHERE network = $1 AND tx_hash = $2 AND accounted_at IS NULL RETURNING tx_hash"""
    return bool(await connection.fetch(sql, network, tx_hash, sender, accounted_as))


class UnjournaledTransaction(Struct, frozen=True, kw_only=True):
    """A transaction that landed, taken into the journal without its bytes."""

    key: str
    call: Call
    signed: Signed
    proof: Proof | None = None
    # That of the treasury that signed it.
    tag: str = ""


async def adopt(
    database: Database,
    connection: Connection,
    network: Network,
    new: UnjournaledTransaction,
    now: datetime,
) -> bool:
    """Journals a landed transaction, and voids our own attempts in its slot.

    Returns False if its event already proves another effect.
    """
    signed, proofs = new.signed, {new.key: new.proof} if new.proof else {}
    landed = Ending(signed.tx_hash, End.LANDED, "an operator accounted for it")
    sql = "SELECT effect_key FROM attempts WHERE tx_hash = $1 AND network = $2"
    if signed_for := await connection.fetchval(sql, signed.tx_hash, network.id):
        # The journal called it void. If it stands for something else, its own effect is still due.
        endings = [landed] if signed_for == new.key else []
        return not await attempts.conclude(connection, network.id, endings, proofs, now)
    number = await connection.fetchval(
        "SELECT coalesce(max(number), 0) + 1 FROM attempts WHERE effect_key = $1", new.key
    )
    sql = """SELECT EXISTS (SELECT FROM attempts WHERE network = $1 AND signer = $2 AND slot = $3
                                                   AND NOT replacement),
                    array(SELECT tx_hash FROM attempts WHERE network = $1 AND signer = $2
                                                         AND slot = $3 AND ending IS NULL)"""
    [(held, displaced)] = await connection.fetch(sql, network.id, signed.signer, signed.slot)
    attempt = Attempt(
        effect_key=new.key,
        number=number,
        call=new.call,
        signed=signed,
        signed_at=now,
        treasury=new.tag,
    )
    journal = attempts.SqlAttemptStore(database, network, "burner", treasury=True)
    await journal.insert(connection, [attempt], replacement=held)
    endings = [
        Ending(tx_hash, End.VOID, f"{signed.tx_hash} took its slot") for tx_hash in displaced
    ]
    return not await attempts.conclude(connection, network.id, [*endings, landed], proofs, now)
