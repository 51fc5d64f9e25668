"""USDC that came into a treasury by no payment, and what has become of it."""

from datetime import datetime
from typing import Final

from msgspec import Struct

from tollway.chains.network import Network
from tollway.chains.ports import Movement
from tollway.messages.steps import Step, effect_key
from tollway.saga.postings import BookedAs
from tollway.saga.records import Settlement
from tollway.saga.table import State
from tollway.store import movements, sagas
from tollway.store.database import Connection, Queryable, records

# The few movements that no saga explains. OFFSET keeps a list from walking all of them by time.
_STRAYS: Final = """SELECT * FROM movements
    WHERE network = ANY($1) AND booked_as IS NOT NULL OFFSET 0"""
# Read once for a statement, and not for each deposit.
_CHARGED: Final = """unnest(array(
    SELECT c FROM movements c
    WHERE network = ANY($1) AND booked_as IS NOT NULL AND from_deposits > 0))"""
# Each `m` with the payout that returns it, and the payment whose pull it is.
_ROWS: Final = f"""(
    SELECT m.*, r.id AS payout_id, r.departure IS NOT NULL AS is_returned, s.id AS settlement_id,
           s.protocol, coalesce(nullif(split_part(m.event_id, ':@', 2), ''), (
               SELECT address FROM treasuries WHERE network = m.network)) AS treasury, (
               SELECT min(tx_hash) FROM {_CHARGED} later
               WHERE later.network = m.network AND later.seen_at >= m.seen_at) AS charged_in
    FROM ({_STRAYS}) m
    LEFT JOIN payouts r
      ON r.network = m.network AND r.deposit = m.event_id AND r.state <> '{State.VOIDED}'
    LEFT JOIN proofs p ON p.network = m.network AND p.event_id = split_part(m.event_id, ':@', 1)
    LEFT JOIN settlements s ON s.id = split_part(p.effect_key, ':', 1) COLLATE "C"
    WHERE m.booked_as <> '{BookedAs.SWEPT}' AND m.amount > 0) d"""
_DEPOSITS: Final = f"SELECT row_to_json(d) FROM {_ROWS}"
_IS_OPEN: Final = "booked_as = 'deposit' AND NOT is_returned AND settlement_id IS NULL"


class Deposit(Struct, frozen=True, kw_only=True):
    network: str
    # The address that it was sent to.
    treasury: str
    event_id: str
    tx_hash: str
    amount: int
    # Its sender.
    counterparty: str
    seen_at: datetime
    booked_as: BookedAs
    payout_id: str | None
    is_returned: bool
    settlement_id: str | None
    protocol: str | None
    # A later outflow that was charged to the deposits as a whole, and so may have been this money.
    charged_in: str | None

    @property
    def movement(self) -> Movement:
        return Movement(**{name: getattr(self, name) for name in Movement.__struct_fields__})


async def find(source: Queryable, networks: list[str], reference: str) -> list[Deposit]:
    """Returns the deposits with this event id or hash, in any letter case and without its 0x."""
    sql = f"""{_DEPOSITS} WHERE ARRAY[lower(event_id), lower(tx_hash)] && ARRAY[$2, '0x' || $2]
              ORDER BY event_id"""
    return await records(source, Deposit, sql, networks, reference.lower().removeprefix("0x"))


async def page(
    source: Queryable, networks: list[str], after: Deposit | None, limit: int, *, only_open: bool
) -> list[Deposit]:
    """Returns deposits, newest first."""
    sql = f"""{_DEPOSITS}
              WHERE (NOT $2 OR {_IS_OPEN})
                AND ((seen_at, event_id) < ($3, $4)) IS NOT FALSE
              ORDER BY seen_at DESC, event_id DESC LIMIT $5"""
    position = (after.seen_at, after.event_id) if after else (None, None)
    return await records(source, Deposit, sql, networks, only_open, *position, limit)


async def count(source: Queryable, networks: list[str], most: int, *, only_open: bool) -> int:
    """Counts what `page` lists, and stops at `most`."""
    sql = f"""SELECT count(*) FROM (
                  SELECT FROM {_ROWS} WHERE {_IS_OPEN if only_open else "true"} LIMIT $2) c"""
    return int(await source.fetchval(sql, networks, most))


async def claimant(source: Queryable, deposit: Deposit) -> str | None:
    """Returns a payment whose pull the deposit may be, though no proof says so.

    A transaction's transfers are numbered across the listed treasuries. So during a deploy that
    changes the list, a proof can name another of them than the history does.
    """
    sql = """SELECT id FROM (
                 SELECT * FROM settlements
                 WHERE payout_id IS NULL AND state <> 'accruing' AND state = ANY($5)
                   AND due_at IS NOT NULL
                 UNION ALL SELECT * FROM settlements WHERE pull_tx = $4) s
             WHERE network = $1 AND amount = $2 AND lower(payment->>'payer') = lower($3)
               AND NOT direct AND NOT EXISTS (
                   SELECT FROM proofs p WHERE effect_key = id || ':pull'
                     AND (p.tx_hash <> $4 OR EXISTS (
                         SELECT FROM movements m WHERE m.network = $1 AND m.amount = $2
                           AND split_part(m.event_id, ':@', 1) = p.event_id)))
             LIMIT 1"""
    match = (deposit.network, deposit.amount, deposit.counterparty, deposit.tx_hash)
    id: str | None = await source.fetchval(sql, *match, [State.NEW, *movements.PULL_STATES])
    return id


async def reserve(connection: Connection, deposit: Deposit, settlement_id: str | None) -> bool:
    """Takes the deposit's event, so that it proves no other payment. False if one has it.

    A cancelled return keeps the event for whatever is done with the deposit next.
    """
    own_key = f"deposit:{deposit.network}:{deposit.event_id}"
    key = effect_key(settlement_id, Step.PULL) if settlement_id else own_key
    sql = """INSERT INTO proofs AS old (effect_key, network, event_id, tx_hash, amount, message,
                                        proven_at, audited)
             VALUES ($1, $3, $4, $5, $6, '', now(), $1 = $2)
             ON CONFLICT (event_id, network)
             DO UPDATE SET effect_key = $1, audited = excluded.audited WHERE old.effect_key = $2
             RETURNING true"""
    # A movement's id also names its treasury, and a proof's does not.
    event = (deposit.network, deposit.event_id.partition(":@")[0], deposit.tx_hash, deposit.amount)
    return bool(await connection.fetchval(sql, key, own_key, *event))


async def count_returns(source: Queryable, deposit: Deposit) -> int:
    sql = "SELECT count(*) FROM payouts WHERE merchant_id IS NULL AND (network, deposit) = ($1, $2)"
    return int(await source.fetchval(sql, deposit.network, deposit.event_id))


async def credit(
    connection: Connection, network: Network, deposit: Deposit, settlement: Settlement
) -> None:
    """Stores the payment that the deposit has become. The recorder books its pull."""
    await sagas.insert(connection, Settlement, [settlement])
    await connection.execute("INSERT INTO unrecorded (saga_id) VALUES ($1)", settlement.id)
    await movements.book_as(connection, network, deposit.event_id, BookedAs.ATTRIBUTED)
