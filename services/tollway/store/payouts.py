"""Finds payouts."""

from collections.abc import Collection
from datetime import datetime

from msgspec.structs import replace

from tollway.saga.records import Payout, Purpose
from tollway.saga.table import State
from tollway.store import listing, totals
from tollway.store.database import Database, Queryable, record_or_none, records
from tollway.store.listing import Selection, where
from tollway.store.search import canonical_reference, planned_afresh
from tollway.store.states import in_states
from tollway.store.totals import Total


class PayoutFilter(Selection, frozen=True, kw_only=True):
    states: Collection[State] = ()
    # See `is_stuck`.
    stuck: bool | None = None


async def get(source: Queryable, id: str) -> Payout | None:
    sql = "SELECT row_to_json(p) FROM payouts p WHERE id = $1"
    return await record_or_none(source, Payout, sql, id)


async def sent_in(source: Queryable, tx_hash: str) -> Payout | None:
    """Returns a payout that the transaction moved, or was signed to move."""
    bare = canonical_reference(tx_hash).removeprefix("0x")
    sql = """SELECT row_to_json(p) FROM payouts p WHERE id = ANY(array(
                 SELECT split_part(effect_key, ':', 1) FROM attempts WHERE tx_hash = ANY($1)
                 UNION SELECT split_part(effect_key, ':', 1) FROM proofs WHERE tx_hash = ANY($1)))
             ORDER BY id LIMIT 1"""
    return await record_or_none(source, Payout, sql, [bare, f"0x{bare}"])


async def page(source: Queryable, wanted: PayoutFilter, limit: int) -> list[Payout]:
    """Returns the matching payouts, newest first. The transfers of refunds are left out."""
    clauses, arguments = wanted.newest_first(limit, {}, *_conditions(wanted))
    # Only the page's rows are turned into JSON, and not all that are sorted.
    sql = f"SELECT row_to_json(p) FROM (SELECT * FROM payouts {clauses}) p"
    return await records(source, Payout, sql, *arguments)


async def search_limit(source: Queryable, wanted: PayoutFilter) -> tuple[datetime, str] | None:
    """Returns where a page should stop, if it could otherwise read every payout."""
    if wanted.network is None or not _has_settled(wanted):
        return None
    return await listing.search_limit(source, "payouts", wanted)


async def total(database: Database, wanted: PayoutFilter) -> Total:
    """Adds up what the payouts send."""
    tests, arguments = replace(wanted, network=None).matching({}, *_conditions(wanted))
    on_network, arguments = where({"network = {}": wanted.network}, None, after=arguments)
    rows = f"""SELECT network, amount, decimals, created_at FROM payouts
               WHERE {tests} {"ORDER BY created_at DESC" * _has_settled(wanted)}"""
    async with planned_afresh(database) as connection:
        return await totals.of_rows(connection, rows, on_network, arguments)


def _has_settled(wanted: PayoutFilter) -> bool:
    """All the others have an index by state."""
    return not wanted.stuck and (not wanted.states or State.SETTLED in wanted.states)


def _conditions(wanted: PayoutFilter) -> list[str]:
    conditions = [f"purpose IS DISTINCT FROM '{Purpose.REFUND}'"]
    if wanted.states or wanted.stuck is not None:
        conditions.append(in_states(wanted.states or State, stuck=wanted.stuck))
    return conditions
