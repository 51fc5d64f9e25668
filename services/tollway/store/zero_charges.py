"""Payments that were settled for nothing. Triggers keep a payment out of one table or the other."""

from collections.abc import Sequence
from typing import NamedTuple

from tollway.store.database import Queryable


class ZeroCharge(NamedTuple):
    merchant_id: str
    # Which call was told of success, as in a settlement.
    claim: str


async def find(source: Queryable, ids: Sequence[str]) -> list[ZeroCharge | None]:
    sql = "SELECT id, merchant_id, claim FROM zero_charges WHERE id = ANY($1)"
    found = {id: ZeroCharge(*rest) for id, *rest in await source.fetch(sql, ids)}
    return [found.get(id) for id in ids]


async def insert(target: Queryable, id: str, charge: ZeroCharge) -> bool:
    """Returns False if the payment already has a charge, of zero or more."""
    sql = """INSERT INTO zero_charges (id, merchant_id, claim) VALUES ($1, $2, $3)
             ON CONFLICT DO NOTHING RETURNING true"""
    return bool(await target.fetchval(sql, id, *charge))
