"""Merchants and their keys. A key is random, so a plain hash keeps it safe."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Final

import msgspec

from tollway.saga.merchants import Merchant
from tollway.saga.table import VOIDABLE
from tollway.store.database import (
    Connection,
    Queryable,
    column,
    insert_records,
    record_or_none,
    records,
    upsert,
)

# Names a key without giving it away: the start of its SHA-256.
_KEY_ID: Final = "'key_' || left(encode(sha256, 'hex'), 12)"
_WORKS: Final = "(expires_at IS NULL OR expires_at > now())"


class Key(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    key_id: str
    created_at: datetime
    expires_at: datetime | None = None


def key_hash(api_key: str) -> bytes:
    return sha256(api_key.encode(errors="replace")).digest()


async def add(connection: Connection, merchant: Merchant) -> None:
    await insert_records(connection, "merchants", [merchant])


async def save(connection: Connection, merchant: Merchant) -> None:
    await upsert(connection, "merchants", merchant)


async def add_key(connection: Connection, merchant_id: str, api_key: str) -> str:
    """Stores an API key's hash, and returns the key's id."""
    sql = f"INSERT INTO api_keys (sha256, merchant_id) VALUES ($1, $2) RETURNING {_KEY_ID}"
    return str(await connection.fetchval(sql, key_hash(api_key), merchant_id))


async def expire_keys(connection: Connection, merchant_id: str, seconds: int) -> None:
    """Makes all of a merchant's keys expire within `seconds`, or sooner if they already would."""
    sql = """UPDATE api_keys SET expires_at = least(expires_at, now() + make_interval(secs => $2))
             WHERE merchant_id = $1"""
    await connection.execute(sql, merchant_id, seconds)


async def remove_key(connection: Connection, merchant_id: str, key_id: str) -> bool:
    sql = f"DELETE FROM api_keys WHERE merchant_id = $1 AND {_KEY_ID} = $2 RETURNING true"
    return bool(await connection.fetchval(sql, merchant_id, key_id))


async def keys(source: Queryable, merchant_id: str) -> list[Key]:
    sql = f"""SELECT {_KEY_ID}, created_at, expires_at FROM api_keys
              WHERE merchant_id = $1 AND {_WORKS} ORDER BY created_at DESC"""
    return [Key(*row) for row in await source.fetch(sql, merchant_id)]


async def get(source: Queryable, merchant_id: str, *, lock: bool = False) -> Merchant | None:
    sql = f"SELECT row_to_json(m) FROM merchants m WHERE id = $1 {'FOR NO KEY UPDATE' * lock}"
    return await record_or_none(source, Merchant, sql, merchant_id)


async def with_keys(source: Queryable, hashes: Sequence[bytes]) -> list[Merchant | None]:
    sql = f"""SELECT sha256, row_to_json(m) FROM api_keys JOIN merchants m ON m.id = merchant_id
              WHERE sha256 = ANY($1) AND {_WORKS}"""
    rows = await source.fetch(sql, hashes)
    found = {row[0]: msgspec.json.decode(row[1], type=Merchant) for row in rows}
    return [found.get(hashed) for hashed in hashes]


async def with_ids(source: Queryable, ids: Sequence[str]) -> list[Merchant | None]:
    sql = "SELECT row_to_json(m) FROM merchants m WHERE id = ANY($1)"
    found = {merchant.id: merchant for merchant in await records(source, Merchant, sql, ids)}
    return [found.get(id) for id in ids]


async def page(source: Queryable, after: str, limit: int) -> list[Merchant]:
    sql = "SELECT row_to_json(m) FROM merchants m WHERE id > $1 ORDER BY id LIMIT $2"
    return await records(source, Merchant, sql, after, limit)


async def lock_voidable_payouts(connection: Connection, merchant_id: str) -> list[str]:
    sql = """SELECT id FROM payouts WHERE state <> 'settled' AND state = ANY($2)
               AND merchant_id = $1 ORDER BY id FOR NO KEY UPDATE"""
    return await column(connection, sql, merchant_id, list(VOIDABLE))
