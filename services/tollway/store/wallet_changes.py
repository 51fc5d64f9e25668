"""Changes of wallet that are pending."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct

from tollway.store.database import Connection, Queryable, record_or_none, records, upsert
from tollway.store.slices import Slice, slice_of


class WalletChange(Struct, frozen=True, kw_only=True):
    """An id stands for one merchant and one destination for ever: an approval rests on that."""

    id: str
    merchant_id: str
    old_wallet: str
    old_network: str
    wallet: str
    network: str
    requested_by: str
    requested_at: datetime
    due_at: datetime
    # How many are still missing.
    approvals_needed: int
    approved_by: tuple[str, ...] = ()
    # Of the admin tokens that asked for it or approved it.
    token_hashes: tuple[str, ...] = ()
    # Sent to the merchant. It cancels this change without an API key.
    cancel_token: str
    # When the new wallet is next checked, and why the last check did not pass.
    check_at: datetime
    problem: str = ""

    def __repr__(self) -> str:
        return f"WalletChange({self.id})"


async def save(connection: Connection, change: WalletChange) -> None:
    await upsert(connection, "wallet_changes", change)


async def get(source: Queryable, id: str, *, lock: bool = False) -> WalletChange | None:
    sql = f"SELECT row_to_json(c) FROM wallet_changes c WHERE id = $1 {'FOR UPDATE' * lock}"
    return await record_or_none(source, WalletChange, sql, id)


async def with_cancel_token(source: Queryable, token: str) -> WalletChange | None:
    sql = "SELECT row_to_json(c) FROM wallet_changes c WHERE cancel_token = $1"
    return await record_or_none(source, WalletChange, sql, token)


async def of_merchants(source: Queryable, merchant_ids: Collection[str]) -> dict[str, WalletChange]:
    sql = "SELECT row_to_json(c) FROM wallet_changes c WHERE merchant_id = ANY($1)"
    found = await records(source, WalletChange, sql, list(merchant_ids))
    return {change.merchant_id: change for change in found}


async def of_merchant(source: Queryable, merchant_id: str) -> WalletChange | None:
    return (await of_merchants(source, [merchant_id])).get(merchant_id)


async def page(source: Queryable, after: str, limit: int) -> list[WalletChange]:
    sql = "SELECT row_to_json(c) FROM wallet_changes c WHERE id > $1 ORDER BY id LIMIT $2"
    return await records(source, WalletChange, sql, after, limit)


async def soonest(source: Queryable, offset: int, limit: int) -> Slice[WalletChange]:
    rows = "SELECT * FROM wallet_changes"
    return await slice_of(source, WalletChange, rows, "due_at, id", offset, limit)


async def count(source: Queryable) -> int:
    return int(await source.fetchval("SELECT count(*) FROM wallet_changes"))


async def take_due(
    source: Queryable, now: datetime, again_at: datetime, limit: int
) -> list[WalletChange]:
    """Returns approved changes whose time has come. They are offered again at `again_at`."""
    sql = """UPDATE wallet_changes c SET check_at = $2 WHERE id = ANY(array(
                 SELECT id FROM wallet_changes
                 WHERE due_at <= $1 AND check_at <= $1 AND approvals_needed = 0
                 ORDER BY check_at LIMIT $3 FOR UPDATE SKIP LOCKED))
             RETURNING row_to_json(c)"""
    return await records(source, WalletChange, sql, now, again_at, limit)


async def set_problem(source: Queryable, id: str, problem: str) -> None:
    await source.execute("UPDATE wallet_changes SET problem = $2 WHERE id = $1", id, problem)


async def remove(connection: Connection, id: str) -> WalletChange | None:
    """Ends a change and returns it. Of all who try to apply or cancel one, only one gets it."""
    sql = "DELETE FROM wallet_changes c WHERE id = $1 RETURNING row_to_json(c)"
    return await record_or_none(connection, WalletChange, sql, id)
