"""What merchants have yet to receive, from the open sagas: the ledger has only what is final."""

from collections.abc import Collection
from datetime import datetime
from enum import StrEnum, auto
from typing import Final

from msgspec import Struct

from tollway.saga.records import HELD as WAITS_FOR_RELEASE
from tollway.saga.table import CROSS_CHAIN, SAME_CHAIN, UNSENT, State
from tollway.store.database import Database, records
from tollway.store.planning import grouping_by_hash
from tollway.store.pools import HELD
from tollway.store.states import in_states, listed

_UNDELIVERED: Final = {*SAME_CHAIN, *CROSS_CHAIN} - {State.RECORDING, State.RECORD_PENDING}


class Place(StrEnum):
    # In no payout yet.
    CONFIRMING = auto()
    UNCLAIMED = auto()
    ACCRUED = auto()
    RESERVE = auto()
    # In a payout.
    UNSENT = auto()
    BRIDGING = auto()
    STUCK = auto()


class Part(Struct, frozen=True, kw_only=True):
    """A merchant's money in one place, after the fees that are fixed by then."""

    merchant_id: str
    network: str
    decimals: int
    place: Place
    # For payments, it tells of holds on them or their network, and not of those on the merchant.
    is_held: bool
    amount: int
    # Of its payments or payouts: how many, when the oldest was made, and the id of one.
    count: int
    since: datetime | None
    example: str | None


# The conditions repeat those of partial indexes.
_PAYMENTS: Final = f"""
    SELECT * FROM settlements WHERE state = 'accruing' AND merchant_id = ANY($1)
    UNION ALL
    SELECT * FROM settlements WHERE payout_id IS NULL AND state <> 'accruing'
      AND state IN ('{State.CONFIRMING}', '{State.UNCLAIMED}') AND advance_id IS NULL
      -- A subquery is hashed. An array would be read through for each of these many rows.
      AND (merchant_id IN (SELECT unnest($1::text[]))) IS TRUE
    UNION ALL
    -- The members of a large payout return to their pool some time after it is voided.
    SELECT s.* FROM payouts p, LATERAL (SELECT * FROM settlements WHERE payout_id = p.id OFFSET 0) s
    WHERE p.state <> 'settled' AND p.state = '{State.VOIDED}'
      AND (p.merchant_id = ANY($1)) IS TRUE"""

_PARTS: Final = f"""
    SELECT merchant_id, network, decimals,
           CASE state WHEN '{State.CONFIRMING}' THEN '{Place.CONFIRMING}'
                      WHEN '{State.UNCLAIMED}' THEN '{Place.UNCLAIMED}'
                      ELSE '{Place.ACCRUED}' END AS place,
           id IN ({HELD}) OR network IN ({HELD}) AS is_held,
           sum(amount - fee - withheld) AS amount, count(*),
           min(created_at) AS since, min(id) AS example
    FROM ({_PAYMENTS}) s WHERE withheld < amount - fee GROUP BY 1, 2, 3, 4, 5
    UNION ALL
    SELECT merchant_id, network, decimals,
           CASE WHEN {in_states(_UNDELIVERED, stuck=True)} THEN '{Place.STUCK}'
                WHEN state IN ({listed(UNSENT | {State.NEW})}) THEN '{Place.UNSENT}'
                ELSE '{Place.BRIDGING}' END,
           state IN ({listed(UNSENT)}) AND reason_code = '{WAITS_FOR_RELEASE}',
           sum(amount), count(*), min(created_at), min(id)
    FROM payouts WHERE state <> 'settled' AND state IN ({listed(_UNDELIVERED)})
      AND (merchant_id = ANY($1)) IS TRUE AND purpose IS NULL AND amount > 0
      AND included->>'delivered_at' IS NULL
    GROUP BY 1, 2, 3, 4, 5
    UNION ALL
    SELECT merchant_id, network, decimals, '{Place.RESERVE}', false, balance, 0, NULL, NULL
    FROM reserves r, LATERAL (
        SELECT decimals FROM settlements
        WHERE withheld > 0 AND merchant_id = r.merchant_id AND network = r.network LIMIT 1) giver
    WHERE merchant_id = ANY($1) AND balance > 0"""


async def parts(database: Database, merchant_ids: Collection[str]) -> list[Part]:
    """One statement reads them all, so money that moves meanwhile is counted once."""
    if not merchant_ids:
        return []
    sql = f"SELECT row_to_json(part) FROM ({_PARTS}) part"
    async with grouping_by_hash(database) as connection:
        return await records(connection, Part, sql, list(merchant_ids))
