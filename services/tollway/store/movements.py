"""The treasuries' movements, and the postings for those that no saga explains."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from typing import Final

from msgspec import Struct

from tollway.chains.network import Network
from tollway.chains.ports import History, Movement
from tollway.chains.tags import tagged
from tollway.messages.steps import Step
from tollway.saga.postings import BookedAs, StrayMovement, stray_postings
from tollway.saga.table import ABANDONED_PULL, TRAITS, State
from tollway.store import ledger, treasuries
from tollway.store.database import Connection, Database, Queryable, as_json, records
from tollway.store.treasuries import TreasuryRow, table_of

_LOCK: Final = 0x626F6F6B  # Any number that all who write here agree on.
PULL_STATES: Final = [state for state, traits in TRAITS.items() if traits.step is Step.PULL]

# An event id starts with the hash that was signed, which a stranger's fee bump leaves as it is.
_ITS_ATTEMPTS: Final = """SELECT FROM attempts a WHERE a.network = $1
    AND a.tx_hash IN (m.tx_hash, split_part(m.event_id, ':', 1))"""
# A movement's event id is tagged, and a proof's is not. So a move's proof explains both its sides.
UNPROVEN: Final = """m.network = $1 AND m.booked <> m.amount AND m.booked_as IS NULL
    AND NOT EXISTS (SELECT FROM proofs p
                    WHERE p.event_id = split_part(m.event_id, ':@', 1) AND p.network = $1)"""


class UnowedFunds(Struct, frozen=True):
    """What a treasury holds for no merchant, apart from fees. Either sum can be negative."""

    deposits: int
    operator: int


@asynccontextmanager
async def booking(database: Database) -> AsyncIterator[Connection]:
    """Opens a transaction during which no other audit, and no operator, books anything."""
    async with database.transaction() as connection:
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _LOCK)
        yield connection


async def append(database: Database, seen: TreasuryRow, page: History) -> bool:
    """Stores a page of history. Returns False, storing nothing, if another audit was first."""
    async with database.transaction() as connection:
        sql = f"""UPDATE {table_of(seen)} SET history_cursor = $3, moved = moved + $4,
                      surplus = coalesce($5 - opening_balance - moved - $4, surplus)
                  WHERE network = $1 AND address = $6 AND history_cursor IS NOT DISTINCT FROM $2
                  RETURNING network"""
        moved = sum(movement.amount for movement in page.movements)
        if not await connection.fetch(
            sql, seen.network, seen.history_cursor, page.cursor, moved, page.balance, seen.address
        ):
            return False
        sql = """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty)
                 SELECT $1, event_id || $3, tx_hash, amount, counterparty
                 FROM json_populate_recordset(NULL::movements, $2) WHERE amount <> 0"""
        await connection.execute(sql, seen.network, as_json(page.movements), tagged("", seen.tag))
    return True


async def book_deposits(
    database: Database, network: Network, limit: int, channel_contract: str = ""
) -> int:
    """Books as deposits the inflows that no pull explains or may yet explain. Returns how many.

    What the channel contract sent is left to `sweeps.book`.
    """
    async with booking(database) as connection:
        sql = f"""UPDATE movements SET booked_as = 'deposit'
                  WHERE network = $1 AND event_id = ANY(array(
                      SELECT event_id FROM movements m WHERE {UNPROVEN} AND amount > 0
                        AND NOT EXISTS ({_ITS_ATTEMPTS} AND a.ending IS NULL)
                        AND lower(counterparty) IS DISTINCT FROM lower(nullif($4, ''))
                        AND (amount, lower(counterparty)) NOT IN (
                            SELECT amount, lower(payment->>'payer') FROM settlements
                            WHERE due_at IS NOT NULL AND payout_id IS NULL AND state <> 'accruing'
                              AND (state = ANY($2) OR state = '{State.NEW}') AND network = $1
                              AND NOT direct)
                      LIMIT $3))
                  RETURNING row_to_json(movements)"""
        arguments = (network.id, PULL_STATES, limit, channel_contract)
        deposits = await records(connection, StrayMovement, sql, *arguments)
        await _post(connection, deposits, network)
    return len(deposits)


async def hurry_watches(database: Database, network: Network) -> None:
    """Makes an abandoned pull due now if an unexplained inflow of the last hour matches it."""
    sql = f"""UPDATE settlements SET due_at = now() WHERE id = ANY(array(
                  SELECT id FROM settlements
                  WHERE payout_id IS NULL AND state <> 'accruing' AND state = ANY($2)
                    AND phase = 'waiting' AND due_at > now() AND network = $1 AND NOT direct
                    AND (amount, lower(payment->>'payer')) IN (
                        SELECT amount, lower(counterparty) FROM movements m
                        WHERE {UNPROVEN} AND amount > 0 AND seen_at > now() - interval '1 hour'
                          AND NOT EXISTS ({_ITS_ATTEMPTS}))
                  FOR NO KEY UPDATE SKIP LOCKED))"""
    await database.execute(sql, network.id, list(ABANDONED_PULL))


async def attribute(connection: Connection, network: Network, event_ids: Collection[str]) -> None:
    """Reverses the deposits booked for these events, which turned out to be payments' pulls."""
    sql = """UPDATE movements SET booked_as = 'attributed'
             WHERE network = $1 AND event_id = ANY($2) AND booked_as = 'deposit'
             RETURNING row_to_json(movements)"""
    credited = await records(connection, StrayMovement, sql, network.id, list(event_ids))
    await _post(connection, credited, network)


async def book_as(connection: Connection, network: Network, event_id: str, what: BookedAs) -> None:
    sql = """UPDATE movements SET booked_as = $3 WHERE network = $1 AND event_id = $2
             RETURNING row_to_json(movements)"""
    booked = await records(connection, StrayMovement, sql, network.id, event_id, what)
    await _post(connection, booked, network)


async def charge(connection: Connection, network: Network, outflow: StrayMovement) -> None:
    sql = """UPDATE movements SET booked_as = $3, merchant_id = $4, from_deposits = $5,
                                  from_operator = $6 WHERE network = $1 AND event_id = $2"""
    await connection.execute(
        sql,
        network.id,
        outflow.event_id,
        outflow.booked_as,
        outflow.merchant_id,
        outflow.from_deposits,
        outflow.from_operator,
    )
    await _post(connection, [outflow], network)


async def unowed_funds(source: Queryable, network: str) -> UnowedFunds:
    sql = f"""SELECT coalesce(sum(amount * (booked_as = 'deposit')::int - from_deposits), 0)
                        - (SELECT coalesce(sum(amount), 0) FROM payouts WHERE network = $1
                             AND deposit IS NOT NULL AND state <> '{State.VOIDED}'),
                    -- What a treasury held when it was given up is the operator's loss.
                    (SELECT coalesce(sum(CASE WHEN closed_at IS NOT NULL AND remaining <> ''
                                              THEN -moved ELSE opening_balance END), 0)
                     FROM {treasuries.ALL} t LEFT JOIN treasury_standings USING (network, address)
                     WHERE network = $1 AND (tag = '' OR standing IS NOT NULL))
                        + coalesce(sum(amount * (booked_as = 'kept')::int - from_operator), 0)
                        - (SELECT coalesce(sum(lost + written_off), 0) FROM advance_totals
                           WHERE network = $1)
             FROM movements WHERE network = $1 AND booked_as IS NOT NULL"""
    [row] = await source.fetch(sql, network)
    return UnowedFunds(*map(int, row))


async def strays(source: Queryable, network: str, after: str, limit: int) -> list[StrayMovement]:
    sql = """SELECT row_to_json(m) FROM movements m
             WHERE network = $1 AND booked_as IS NOT NULL AND event_id > $2
             ORDER BY event_id LIMIT $3"""
    return await records(source, StrayMovement, sql, network, after, limit)


async def outflows_in(
    source: Queryable, network: str, tx_hash: str, tag: str = ""
) -> list[Movement]:
    """Returns the transaction's outflows from one treasury that nothing explains yet."""
    sql = f"""SELECT row_to_json(m) FROM movements m WHERE {UNPROVEN} AND amount < 0
                AND $2 IN (tx_hash, split_part(event_id, ':', 1))
                AND split_part(event_id, ':@', 2) = $3 ORDER BY event_id"""
    return await records(source, Movement, sql, network, tx_hash, tag)


async def has_event(source: Queryable, row: TreasuryRow, event_id: str) -> bool:
    """Whether the treasury's history, as far as it is copied, holds the chain's event."""
    sql = "SELECT FROM movements WHERE network = $1 AND event_id = $2"
    return bool(await source.fetch(sql, row.network, tagged(event_id, row.tag)))


async def unexplained_outflows(
    source: Queryable, network: str, unconfirmed: Sequence[Movement], limit: int
) -> list[Movement]:
    """Returns the outflows that nothing explains: final ones, and those among `unconfirmed`."""
    sql = f"""SELECT DISTINCT ON (event_id) row_to_json(outflow) FROM (
                  SELECT * FROM movements m WHERE {UNPROVEN} AND amount < 0
                    AND NOT EXISTS ({_ITS_ATTEMPTS} AND a.ending IS NULL)
                  UNION ALL
                  SELECT * FROM json_populate_recordset(NULL::movements, $2) m
                  WHERE amount < 0 AND NOT EXISTS ({_ITS_ATTEMPTS})
              ) outflow LIMIT $3"""
    return await records(source, Movement, sql, network, as_json(unconfirmed), limit)


async def _post(connection: Connection, booked: Sequence[StrayMovement], network: Network) -> None:
    postings = [posting for stray in booked for posting in stray_postings(stray, network.decimals)]
    await ledger.post(connection, postings)
