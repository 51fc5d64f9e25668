"""Finds payouts."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from tollway.saga.records import Payout, Purpose
from tollway.saga.table import State
from tollway.store.database import Queryable, record_or_none, records
from tollway.store.states import listed


class PayoutFilter(Struct, frozen=True, kw_only=True):
    states: Collection[State] = ()
    merchant_id: str | None = None
    network: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    # Where the page before this one ended.
    before: tuple[datetime, str] | None = None


async def get(source: Queryable, id: str) -> Payout | None:
    sql = "SELECT row_to_json(p) FROM payouts p WHERE id = $1"
    return await record_or_none(source, Payout, sql, id)


async def page(source: Queryable, wanted: PayoutFilter, limit: int) -> list[Payout]:
    """Returns the matching payouts, newest first. The transfers of refunds are left out."""
    tests = {
        "merchant_id = {}": wanted.merchant_id,
        "network = {}": wanted.network,
        "created_at >= {}": wanted.since,
        "created_at < {}": wanted.until,
    }
    given = {test: value for test, value in tests.items() if value is not None}
    conditions = [test.format(f"${number}") for number, test in enumerate(given, 1)]
    conditions.append(f"purpose IS DISTINCT FROM '{Purpose.REFUND}'")
    if wanted.before:
        conditions.append(f"(created_at, id) < (${len(given) + 1}, ${len(given) + 2})")
    if wanted.states:
        conditions.append(f"state IN ({listed(wanted.states)})")
    sql = f"""SELECT row_to_json(p) FROM payouts p WHERE {" AND ".join(conditions)}
              ORDER BY created_at DESC, id DESC LIMIT {limit:d}"""
    return await records(source, Payout, sql, *given.values(), *(wanted.before or ()))
