"""Finds and counts settlements, each with the payout whose step it shows."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Final, NamedTuple

from msgspec import Struct

from tollway.messages.steps import Step, effect_key
from tollway.saga.records import CHANNEL_CLAIM, Entry, Payout, Saga, Settlement
from tollway.saga.table import (
    ABANDONED_PULL,
    CROSS_CHAIN,
    CUSTODY,
    DIRECT,
    SAME_CHAIN,
    UNDONE_PULL,
    State,
)
from tollway.store import listing
from tollway.store.database import Connection, Database, Queryable, record_or_none, records
from tollway.store.listing import Selection, where
from tollway.store.states import in_state, listed

MAX_JOURNAL_ENTRIES: Final = 5000
MAX_TRANSACTIONS: Final = 1000
# Of the settlements that share a pull's hash. A stock seller's claim makes up to 100.
MAX_SHARING: Final = 1000

# States in which nothing is owed. The number of sagas in them grows without end.
CLOSED: Final = ABANDONED_PULL | {State.SETTLED, State.REFUNDED, State.VOIDED}
_OWN_STATES: Final = ({*CUSTODY, *DIRECT} | CLOSED) - {State.IN_PAYOUT, State.VOIDED}
_OPEN_PAYOUT_STATES: Final = {*SAME_CHAIN, *CROSS_CHAIN}
_FIELDS: Final = f"""
    'settlement', s,
    'payout', (SELECT p FROM payouts p WHERE id = coalesce(s.payout_id, s.advance_id)),
    'reply_in_doubt', (SELECT true FROM replies_in_doubt WHERE settlement_id = s.id) IS TRUE,
    'refunded', (SELECT coalesce(sum(amount), 0) FROM refunds
                 WHERE settlement_id = s.id AND cancelled_at IS NULL),
    'channel_id', CASE s.protocol WHEN '{CHANNEL_CLAIM}' THEN (
        SELECT channel_id FROM channel_claims WHERE settlement_id = s.id) END"""
_MEMBERS: Final = "SELECT settlement_id FROM payout_members WHERE payout_id = {}"
# While so few payouts are unsettled, a hash of them is quicker than a look-up for each settlement.
# The LIMIT keeps the planner from giving up the hash, and comparing every pair.
_MAX_HASHED: Final = 5000
_UNSETTLED: Final = f"FROM payouts WHERE state <> 'settled' LIMIT {_MAX_HASHED + 1}"
_IS_PAID_OUT: Final = f"""CASE
    WHEN (SELECT count(*) FROM (SELECT {_UNSETTLED}) few) <= {_MAX_HASHED}
    THEN s.payout_id NOT IN (SELECT id {_UNSETTLED})
    ELSE (SELECT state FROM payouts WHERE id = s.payout_id) = '{State.SETTLED}' END"""
# The saga of $1, every payout that it has been in, and its refunds.
_WITH_PAYOUTS: Final = """$1::text
    || array(SELECT payout_id FROM payout_members WHERE settlement_id = $1)
    || array(SELECT id FROM refunds WHERE settlement_id = $1)"""


class SettlementWithPayout(Struct, frozen=True):
    settlement: Settlement
    payout: Payout | None
    reply_in_doubt: bool = False
    # The sum of its refunds that are not cancelled.
    refunded: int = 0
    channel_id: str | None = None
    # If it was found by a hash that several settlements share, the ids of all.
    sharing: tuple[str, ...] = ()

    @property
    def active(self) -> Saga:
        is_undone = self.settlement.state in UNDONE_PULL
        return self.settlement if is_undone else self.payout or self.settlement


class Filter(Struct, frozen=True, kw_only=True):
    # Matches the settlement's state, or its payout's once it has one.
    states: frozenset[State] | None = None
    # Of the same saga: see `is_stuck`.
    stuck: bool | None = None
    buyer_network: str | None = None
    seller_network: str | None = None
    protocol: str | None = None
    merchant_id: str | None = None
    external_id: str | None = None
    payer: str | None = None
    payout_id: str | None = None
    tx_hash: str | None = None
    unclaimed: bool | None = None
    reply_in_doubt: bool | None = None
    since: datetime | None = None
    until: datetime | None = None
    # Where the page before this one ended.
    before: tuple[datetime, str] | None = None
    # The oldest row to take.
    through: tuple[datetime, str] | None = None


class Source(NamedTuple):
    """A FROM clause for the settlements `s` that show one state, or any."""

    state: State | None
    clause: str
    # An index gives them newest first.
    is_ordered: bool = False


class Sources(NamedTuple):
    """Separate parts of the settlements, of which those that pass `unindexed` match a filter."""

    parts: list[Source]
    unindexed: str
    arguments: list[object]


class StateTotal(Struct, frozen=True, kw_only=True):
    state: State
    network: str
    seller_network: str
    decimals: int
    count: int
    amount: int
    oldest: datetime


class Transaction(Struct, frozen=True, kw_only=True):
    effect_key: str
    network: str
    tx_hash: str
    # The attempt's number. None if someone else sent the transaction.
    number: int | None
    at: datetime
    ending: str | None
    detail: str


def canonical_reference(text: str) -> str:
    """Returns an id or hash as it is stored: hex in lower case, and base58 unchanged."""
    text = text.strip()
    return text.lower() if re.fullmatch(r"(?i)(0x|stl_|pay_|ref_|mer_)?[0-9a-f]+", text) else text


async def by_reference(source: Queryable, reference: str) -> SettlementWithPayout | None:
    """Finds a settlement by its id, or by any hash that its pull was sent under.

    Of several, it takes one that has not ended, so that whoever polls a hash waits for all.
    """
    sql = f"""WITH found AS MATERIALIZED (SELECT array(
                  SELECT $1::text COLLATE "C" WHERE starts_with($1, 'stl_')
                  UNION SELECT id FROM settlements WHERE pull_tx = $1
                  UNION SELECT split_part(effect_key, ':', 1) FROM attempts
                        WHERE tx_hash = $1 AND effect_key LIKE '%:pull'
                  ORDER BY 1 LIMIT {MAX_SHARING}) AS ids)
              SELECT json_build_object(
                  {_FIELDS}, 'sharing', CASE WHEN cardinality(ids) > 1 THEN ids ELSE '{{}}' END)
              FROM found, LATERAL (
                  SELECT * FROM settlements one WHERE id = ANY(ids)
                  ORDER BY coalesce((SELECT state FROM payouts WHERE id = one.payout_id), state)
                           IN ({listed(CLOSED)}), id LIMIT 1) s"""
    return await record_or_none(source, SettlementWithPayout, sql, canonical_reference(reference))


async def page(database: Database, wanted: Filter, limit: int) -> list[SettlementWithPayout]:
    """Returns the matching settlements, newest first."""
    newest = f"ORDER BY s.created_at DESC, s.id DESC LIMIT {limit:d}"
    async with planned_afresh(database) as connection:
        parts, unindexed, arguments = await sources(connection, wanted)
        if not parts:
            return []
        matches = " UNION ALL ".join(
            f"(SELECT s.id, s.created_at FROM {part.clause} AND {unindexed} {newest})"
            for part in parts
        )
        sql = f"""SELECT json_build_object({_FIELDS}) FROM settlements s
                  WHERE id = ANY(array(SELECT id FROM ({matches}) s {newest}))
                  ORDER BY s.created_at + interval '0' DESC, s.id DESC"""
        return await records(connection, SettlementWithPayout, sql, *arguments)


async def search_limit(database: Database, wanted: Filter) -> tuple[datetime, str] | None:
    """Returns where a page should stop, if it could otherwise read every settlement."""
    is_indexed = not (wanted.buyer_network or wanted.seller_network or wanted.protocol)
    if is_indexed or (wanted.states is not None and not wanted.states & CLOSED):
        return None
    rows = Selection(
        merchant_id=wanted.merchant_id, since=wanted.since, until=wanted.until, before=wanted.before
    )
    async with planned_afresh(database) as connection:
        return await listing.search_limit(connection, "settlements", rows)


async def state_totals(database: Database, wanted: Filter) -> list[StateTotal]:
    """Returns the matching settlements' totals by state and route. It reads every match."""
    async with planned_afresh(database) as connection:
        parts, unindexed, arguments = await sources(connection, wanted)
        if not parts:
            return []
        columns = f"""s.state, s.network, s.seller_network, s.decimals, s.amount, CASE
            WHEN s.state NOT IN ({listed(UNDONE_PULL)}) THEN coalesce(s.payout_id, s.advance_id)
            END AS payout_id"""
        matches = " UNION ALL ".join(
            f"SELECT {columns}, s.created_at FROM {part.clause} AND {unindexed}" for part in parts
        )
        sql = f"""SELECT row_to_json(t) FROM (
                      SELECT CASE WHEN payout_id IS NULL THEN s.state
                                  ELSE coalesce(p.state, '{State.SETTLED}') END AS state,
                             network, seller_network, decimals,
                             count(*), sum(amount) AS amount, min(created_at) AS oldest
                      FROM ({matches}) s LEFT JOIN (
                          SELECT id, state FROM payouts WHERE state <> 'settled' OFFSET 0
                      ) p ON p.id = s.payout_id
                      GROUP BY 1, 2, 3, 4) t"""
        return await records(connection, StateTotal, sql, *arguments)


async def journal(source: Queryable, saga_id: str) -> list[Entry]:
    """Returns the journal of a saga, of every payout that it has been in and its refunds."""
    sql = f"""SELECT row_to_json(j) FROM journal j WHERE saga_id = ANY({_WITH_PAYOUTS})
              ORDER BY id DESC LIMIT $2"""
    entries = await records(source, Entry, sql, saga_id, MAX_JOURNAL_ENTRIES)
    return entries[::-1]


async def transactions(source: Queryable, saga_id: str) -> list[Transaction]:
    """Returns the transactions signed for, or credited to, a saga, its payouts and its refunds."""
    ids = await source.fetchval(f"SELECT {_WITH_PAYOUTS}", saga_id)
    sql = """SELECT row_to_json(t) FROM (
                 SELECT effect_key, network, tx_hash, number, signed_at AS at, ending, detail
                 FROM attempts WHERE effect_key = ANY($1)
                 UNION ALL
                 SELECT effect_key, network, tx_hash, NULL, proven_at, 'landed', '' FROM proofs p
                 WHERE effect_key = ANY($1)
                   AND NOT EXISTS (SELECT FROM attempts
                                   WHERE effect_key = p.effect_key AND tx_hash = p.tx_hash OFFSET 0)
             ) t ORDER BY at DESC LIMIT $2"""
    keys = [effect_key(id, step) for id in ids for step in Step]
    found = await records(source, Transaction, sql, keys, MAX_TRANSACTIONS)
    return found[::-1]


@asynccontextmanager
async def planned_afresh(database: Database) -> AsyncIterator[Connection]:
    """Opens a transaction that plans each query anew: the best index depends on the values."""
    async with database.transaction() as connection:
        await connection.execute("SET LOCAL plan_cache_mode = force_custom_plan")
        yield connection


async def sources(connection: Connection, wanted: Filter) -> Sources:
    indexed = {
        "s.merchant_id = {}": wanted.merchant_id,
        "s.external_id = {}": wanted.external_id,
        "lower(s.payment->>'payer') = lower({})": wanted.payer,
        "(s.claim IS NULL AND s.pull_tx IS NOT NULL) = {}": wanted.unclaimed,
        "s.created_at >= {}": wanted.since,
        "s.created_at < {}": wanted.until,
        f"s.id = ANY(array({_MEMBERS}))": wanted.payout_id,
        "s.id = ANY({})": wanted.tx_hash and await _moved_by(connection, wanted.tx_hash),
    }
    others = {
        "s.network = {}": wanted.buyer_network,
        "s.seller_network = {}": wanted.seller_network,
        "s.protocol = {}": wanted.protocol,
    }
    in_doubt = "true"
    if wanted.reply_in_doubt is not None:
        test = "= ANY" if wanted.reply_in_doubt else "<> ALL"
        in_doubt = f"s.id {test}(SELECT settlement_id FROM replies_in_doubt)"
    tests, arguments = where(indexed, wanted.before, in_doubt, table="s.", through=wanted.through)
    unindexed, arguments = where(others, None, after=arguments)
    if wanted.states is None and wanted.stuck is None:
        parts = [Source(None, f"settlements s WHERE {tests}", is_ordered=True)]
    else:
        states = sorted(State if wanted.states is None else wanted.states)
        parts = [part for state in states for part in _showing(state, wanted.stuck, tests)]
    return Sources(parts, unindexed, arguments)


def _showing(state: State, stuck: bool | None, tests: str) -> Iterator[Source]:
    """Yields the settlements that are in a state, and those whose payout is.

    OFFSET 0 makes the planner start from the open sagas, which are few. It would rather walk back
    through time until the page is full, which reads every settlement when the matches are old.
    """
    if (is_in_state := in_state(state, stuck=stuck)) is None:
        return
    own = f"payout_id IS NULL AND {is_in_state}"
    advanced = f"payout_id IS NULL AND state = '{State.CONFIRMING}'"
    if state is State.CONFIRMING:
        # These can be many, and are the newest.
        yield Source(state, f"settlements s WHERE {own} AND advance_id IS NULL AND {tests}")
    elif state is State.SETTLED:
        # Direct payments and members together, so that one walk back through time finds both.
        is_settled = f"({own} OR state = '{State.IN_PAYOUT}' AND {_IS_PAID_OUT})"
        yield Source(state, f"settlements s WHERE {tests} AND {is_settled}", is_ordered=True)
    elif state in _OWN_STATES & (CLOSED | {State.ACCRUING}):
        yield Source(state, f"settlements s WHERE {own} AND {tests}", is_ordered=state in CLOSED)
    elif state in _OWN_STATES:
        yield Source(state, f"(SELECT * FROM settlements WHERE {own} OFFSET 0) s WHERE {tests}")
    if state in _OPEN_PAYOUT_STATES:
        clause = f"""(SELECT id, advanced, settlement_id FROM payouts WHERE {is_in_state}) p,
            LATERAL (SELECT * FROM settlements WHERE payout_id = p.id
                     UNION ALL
                     SELECT * FROM (SELECT * FROM settlements
                                    WHERE p.advanced AND id = p.settlement_id OFFSET 0) member
                     WHERE advance_id = p.id AND {advanced} OFFSET 0) s
            WHERE {tests}"""
        yield Source(state, clause)
    if state is State.SETTLED:
        clause = f"""(SELECT * FROM settlements WHERE {advanced}
                        AND advance_id IS NOT NULL OFFSET 0) s
            WHERE {tests} AND (SELECT state FROM payouts WHERE id = s.advance_id) = '{state}'"""
        yield Source(state, clause)


async def _moved_by(source: Queryable, tx_hash: str) -> list[str]:
    """Returns the ids of the settlements that a transaction moved, or was signed to move."""
    bare = canonical_reference(tx_hash).removeprefix("0x")
    sql = """WITH sagas AS (SELECT array(
                 SELECT split_part(effect_key, ':', 1) FROM attempts WHERE tx_hash = ANY($1)
                 UNION SELECT split_part(effect_key, ':', 1) FROM proofs WHERE tx_hash = ANY($1)
                 UNION SELECT id FROM settlements WHERE pull_tx = ANY($1)) AS ids)
             SELECT ids || array(SELECT settlement_id FROM payout_members
                                 WHERE payout_id = ANY(ids))
                        || array(SELECT settlement_id FROM refunds WHERE id = ANY(ids))
             FROM sagas"""
    ids: list[str] = await source.fetchval(sql, [bare, f"0x{bare}"])
    return ids
