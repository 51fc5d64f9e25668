"""Attempts whose time is up while no node shows how they ended."""

from datetime import datetime

from msgspec import Struct

from tollway.store.database import Queryable, records


class Doubt(Struct, frozen=True, kw_only=True, rename="camel"):
    tx_hash: str
    network: str
    effect_key: str
    signed_at: datetime
    reason: str
    # The treasury's history has it, so it has landed and only its receipt is missing.
    seen_final: bool


async def open_ones(source: Queryable, limit: int, tx_hash: str | None = None) -> list[Doubt]:
    """Returns attempts in doubt, oldest first. `tx_hash` matches in any case, `0x` or not."""
    sql = """SELECT json_build_object(
                 'txHash', tx_hash, 'network', network, 'effectKey', effect_key,
                 'signedAt', signed_at, 'reason', doubt, 'seenFinal', seen_final)
             FROM attempts WHERE ending IS NULL AND doubt IS NOT NULL
               AND ($2::text IS NULL OR lower(tx_hash) IN (lower($2), '0x' || lower($2)))
             ORDER BY signed_at LIMIT $1"""
    return await records(source, Doubt, sql, limit, tx_hash)
