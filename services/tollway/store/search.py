"""Finds and counts settlements, each with the payout whose step it shows."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Final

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
from tollway.store.database import Connection, Database, Queryable, record_or_none, records
from tollway.store.listing import where
from tollway.store.states import listed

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
    async with _planned_afresh(database) as connection:
        sources, arguments = await _sources(connection, wanted)
        if not sources:
            return []
        matches = " UNION ALL ".join(
            f"(SELECT s.id, s.created_at FROM {source} {newest})" for source in sources
        )
        sql = f"""SELECT json_build_object({_FIELDS}) FROM settlements s
                  WHERE id = ANY(array(SELECT id FROM ({matches}) s {newest}))
                  ORDER BY s.created_at + interval '0' DESC, s.id DESC"""
        return await records(connection, SettlementWithPayout, sql, *arguments)


async def state_totals(database: Database, wanted: Filter) -> list[StateTotal]:
    """Returns the matching settlements' totals by state and route. It reads every match."""
    async with _planned_afresh(database) as connection:
        sources, arguments = await _sources(connection, wanted)
        if not sources:
            return []
        columns = f"""s.state, s.network, s.seller_network, s.decimals, s.amount, CASE
            WHEN s.state NOT IN ({listed(UNDONE_PULL)}) THEN coalesce(s.payout_id, s.advance_id)
            END AS payout_id"""
        matches = " UNION ALL ".join(f"SELECT {columns}, s.created_at FROM {s}" for s in sources)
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
async def _planned_afresh(database: Database) -> AsyncIterator[Connection]:
    """Opens a transaction that plans each query anew: the best index depends on the values."""
    async with database.transaction() as connection:
        await connection.execute("SET LOCAL plan_cache_mode = force_custom_plan")
        yield connection


async def _sources(connection: Connection, wanted: Filter) -> tuple[list[str], list[object]]:
    """Returns FROM clauses that each select a separate part of the matches, and their arguments."""
    tests = {
        "s.network = {}": wanted.buyer_network,
        "s.seller_network = {}": wanted.seller_network,
        "s.protocol = {}": wanted.protocol,
        "s.merchant_id = {}": wanted.merchant_id,
        "s.external_id = {}": wanted.external_id,
        "lower(s.payment->>'payer') = lower({})": wanted.payer,
        "(s.claim IS NULL AND s.pull_tx IS NOT NULL) = {}": wanted.unclaimed,
        "s.created_at >= {}": wanted.since,
        "s.created_at < {}": wanted.until,
        "s.id IN (SELECT settlement_id FROM payout_members WHERE payout_id = {})": wanted.payout_id,
        "s.id = ANY({})": wanted.tx_hash and await _moved_by(connection, wanted.tx_hash),
    }
    in_doubt = "true"
    if wanted.reply_in_doubt is not None:
        test = "= ANY" if wanted.reply_in_doubt else "<> ALL"
        in_doubt = f"s.id {test}(SELECT settlement_id FROM replies_in_doubt)"
    clause, arguments = where(tests, wanted.before, in_doubt, table="s.")
    return _by_state(wanted.states, clause), arguments


def _by_state(states: frozenset[State] | None, tests: str) -> list[str]:
    """Returns a FROM clause for each group of states that one partial index serves.

    OFFSET 0 makes the planner start from the open sagas, which are few. It would rather walk back
    through time until the page is full, which reads every settlement when the matches are old.
    """
    if states is None:
        return [f"settlements s WHERE {tests}"]
    own = states & _OWN_STATES
    sources = [
        f"settlements s WHERE payout_id IS NULL AND state = '{state}' AND {tests}"
        for state in sorted(own & (CLOSED | {State.ACCRUING}))
    ]
    if working := own - CLOSED - {State.ACCRUING}:
        sources.append(
            f"""(SELECT * FROM settlements WHERE payout_id IS NULL AND state IN ({listed(working)})
                 AND (advance_id IS NULL OR state = '{State.REPULLING}') OFFSET 0) s
                WHERE {tests}"""
        )
    if shared := states & _OPEN_PAYOUT_STATES:
        sources.append(
            f"""(SELECT id FROM payouts WHERE state IN ({listed(shared)})) p,
                LATERAL (SELECT * FROM settlements WHERE payout_id = p.id OFFSET 0) s
                WHERE {tests}"""
        )
    if of_advances := states & {*_OPEN_PAYOUT_STATES, State.SETTLED}:
        sources.append(
            f"""(SELECT * FROM settlements WHERE payout_id IS NULL AND advance_id IS NOT NULL
                   AND state = '{State.CONFIRMING}' OFFSET 0) s
                WHERE {tests} AND (SELECT state FROM payouts WHERE id = s.advance_id)
                                  IN ({listed(of_advances)})"""
        )
    if State.SETTLED in states:
        sources.append(
            f"""settlements s WHERE state = '{State.IN_PAYOUT}' AND {tests}
                AND (SELECT state FROM payouts WHERE id = s.payout_id) = '{State.SETTLED}'"""
        )
    return sources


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
