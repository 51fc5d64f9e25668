"""Finds settlements, each with the payout whose step it shows."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Final

from msgspec import Struct

from tollway.saga.records import Entry, Payout, Saga, Settlement
from tollway.saga.table import CROSS_CHAIN, SAME_CHAIN, TRAITS, State, Status
from tollway.store.database import Queryable, records

MAX_JOURNAL_ENTRIES: Final = 5000

_PAYOUT_STATES: Final = {*SAME_CHAIN, *CROSS_CHAIN, State.SETTLED}
_JOINED: Final = """json_build_object(
    'settlement', s, 'payout', (SELECT p FROM payouts p WHERE id = s.payout_id))"""


class Found(Struct, frozen=True):
    settlement: Settlement
    payout: Payout | None

    @property
    def active(self) -> Saga:
        return self.payout or self.settlement


class Filter(Struct, frozen=True, kw_only=True):
    status: Status | None = None
    buyer_network: str | None = None
    seller_network: str | None = None
    protocol: str | None = None
    merchant_id: str | None = None
    unclaimed: bool | None = None
    since: datetime | None = None
    until: datetime | None = None
    # Where the page before this one ended.
    before: tuple[datetime, str] | None = None


def canonical_reference(text: str) -> str:
    """Hex has no case. Base58 has."""
    text = text.strip()
    return text.lower() if re.fullmatch(r"(?i)(0x|stl_|pay_|mer_)?[0-9a-f]+", text) else text


async def by_reference(source: Queryable, reference: str) -> Found | None:
    """By id, or by any hash that its pull was sent under."""
    found = await records(
        source,
        Found,
        f"""SELECT {_JOINED} FROM settlements s WHERE id = ANY(array(
                SELECT $1::text
                UNION ALL SELECT id FROM settlements WHERE pull_tx = $1
                UNION ALL SELECT split_part(effect_key, ':', 1) FROM attempts
                          WHERE tx_hash = $1 AND effect_key LIKE '%:pull')) LIMIT 1""",
        canonical_reference(reference),
    )
    return next(iter(found), None)


async def page(source: Queryable, wanted: Filter, limit: int) -> list[Found]:
    """Newest first."""
    conditions, arguments = _conditions(wanted)
    newest = f"ORDER BY s.created_at DESC, s.id DESC LIMIT {limit:d}"
    branches = " UNION ALL ".join(
        f"(SELECT s.* FROM settlements s WHERE {' AND '.join([branch, *conditions])} {newest})"
        for branch in _status_branches(wanted.status)
    )
    return await records(
        source, Found, f"SELECT {_JOINED} FROM ({branches}) s {newest}", *arguments
    )


async def journal(source: Queryable, saga_id: str) -> list[Entry]:
    """With the entries of every payout that it has been in, oldest first."""
    entries = await records(
        source,
        Entry,
        """SELECT row_to_json(j) FROM journal j WHERE saga_id = ANY(
               $1::text || array(SELECT payout_id FROM payout_members WHERE settlement_id = $1))
           ORDER BY id DESC LIMIT $2""",
        *(saga_id, MAX_JOURNAL_ENTRIES),
    )
    return entries[::-1]


def _conditions(wanted: Filter) -> tuple[list[str], list[object]]:
    tests = {
        "s.network = {}": wanted.buyer_network,
        "s.seller_network = {}": wanted.seller_network,
        "s.protocol = {}": wanted.protocol,
        "s.merchant_id = {}": wanted.merchant_id,
        "(s.claim IS NULL AND s.pull_tx IS NOT NULL) = {}": wanted.unclaimed,
        "s.created_at >= {}": wanted.since,
        "s.created_at < {}": wanted.until,
    }
    given = {test: value for test, value in tests.items() if value is not None}
    conditions = [test.format(f"${number}") for number, test in enumerate(given, 1)]
    if wanted.before:
        conditions.append(f"(s.created_at, s.id) < (${len(given) + 1}, ${len(given) + 2})")
    return conditions, [*given.values(), *(wanted.before or ())]


def _status_branches(status: Status | None) -> list[str]:
    """States are spelt out in the SQL, so that the planner can use the partial indexes."""
    if status is None:
        return ["true"]
    states = {state for state, traits in TRAITS.items() if traits.status is status}
    branches = []
    if State.ACCRUING in states:
        branches.append("s.state = 'accruing'")
    if own := states - {State.ACCRUING, State.IN_PAYOUT}:
        branches.append(f"s.payout_id IS NULL AND s.state IN ({_spelt(own)})")
    if shared := states & _PAYOUT_STATES - {State.NEW}:
        branches.append(
            f"s.payout_id IN (SELECT id FROM payouts WHERE state IN ({_spelt(shared)}))"
        )
    return branches


def _spelt(states: Iterable[State]) -> str:
    return ", ".join(f"'{state}'" for state in sorted(states))
