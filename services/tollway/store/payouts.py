"""Finds payouts."""

from collections.abc import Collection

from tollway.saga.records import Payout, Purpose
from tollway.saga.table import State
from tollway.store.database import Queryable, record_or_none, records
from tollway.store.listing import Selection
from tollway.store.states import listed


class PayoutFilter(Selection, frozen=True, kw_only=True):
    states: Collection[State] = ()


async def get(source: Queryable, id: str) -> Payout | None:
    sql = "SELECT row_to_json(p) FROM payouts p WHERE id = $1"
    return await record_or_none(source, Payout, sql, id)


async def page(source: Queryable, wanted: PayoutFilter, limit: int) -> list[Payout]:
    """Returns the matching payouts, newest first. The transfers of refunds are left out."""
    no_refund = f"purpose IS DISTINCT FROM '{Purpose.REFUND}'"
    in_state = f"state IN ({listed(wanted.states)})" if wanted.states else "true"
    clauses, arguments = wanted.newest_first(limit, {}, no_refund, in_state)
    sql = f"SELECT row_to_json(p) FROM payouts p {clauses}"
    return await records(source, Payout, sql, *arguments)
