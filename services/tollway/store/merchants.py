"""Merchants and their keys. A key is random, so a plain hash keeps it safe."""

from collections.abc import Collection, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Final, NamedTuple

import msgspec

from tollway.saga.merchants import Merchant
from tollway.saga.table import VOIDABLE
from tollway.store.controls import Bar, Kind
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
_EXPIRING: Final = "expires_at = least(expires_at, now() + make_interval(secs => $2))"

# The one scope of a full key.
EVERY_SCOPE: Final = "all"
_KEY_TABLES: Final = ("api_keys", "scoped_keys")
_KEYS: Final = f"""(
    SELECT sha256, merchant_id, created_at, expires_at, ARRAY['{EVERY_SCOPE}'] AS scopes
    FROM api_keys UNION ALL
    SELECT sha256, merchant_id, created_at, expires_at, scopes FROM scoped_keys) k"""


class Key(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    key_id: str
    created_at: datetime
    expires_at: datetime | None = None
    scopes: tuple[str, ...] = ()


class KeyHolder(NamedTuple):
    merchant: Merchant
    scopes: tuple[str, ...]


def key_hash(api_key: str) -> bytes:
    return sha256(api_key.encode(errors="replace")).digest()


async def add(connection: Connection, merchant: Merchant) -> None:
    await insert_records(connection, "merchants", [merchant])


async def save(connection: Connection, merchant: Merchant) -> None:
    await upsert(connection, "merchants", merchant)


async def add_key(
    connection: Connection, merchant_id: str, api_key: str, scopes: Sequence[str] = (EVERY_SCOPE,)
) -> str:
    """Stores an API key's hash, and returns the key's id."""
    if EVERY_SCOPE in scopes:
        sql = f"INSERT INTO api_keys (sha256, merchant_id) VALUES ($1, $2) RETURNING {_KEY_ID}"
        return str(await connection.fetchval(sql, key_hash(api_key), merchant_id))
    sql = f"""INSERT INTO scoped_keys (sha256, merchant_id, scopes) VALUES ($1, $2, $3)
              RETURNING {_KEY_ID}"""
    return str(await connection.fetchval(sql, key_hash(api_key), merchant_id, scopes))


async def expire_keys(connection: Connection, merchant_id: str, seconds: int) -> None:
    """Makes a merchant's full keys expire within `seconds`, or sooner if they already would."""
    sql = f"UPDATE api_keys SET {_EXPIRING} WHERE merchant_id = $1"
    await connection.execute(sql, merchant_id, seconds)


async def expire_key(connection: Connection, merchant_id: str, key_id: str, seconds: int) -> None:
    for table in _KEY_TABLES:
        sql = f"UPDATE {table} SET {_EXPIRING} WHERE merchant_id = $1 AND {_KEY_ID} = $3"
        await connection.execute(sql, merchant_id, seconds, key_id)


async def remove_key(connection: Connection, merchant_id: str, key_id: str) -> bool:
    for table in _KEY_TABLES:
        sql = f"DELETE FROM {table} WHERE merchant_id = $1 AND {_KEY_ID} = $2 RETURNING true"
        if await connection.fetchval(sql, merchant_id, key_id):
            return True
    return False


async def keys(source: Queryable, merchant_id: str) -> list[Key]:
    sql = f"""SELECT {_KEY_ID}, created_at, expires_at, scopes FROM {_KEYS}
              WHERE merchant_id = $1 AND {_WORKS} ORDER BY created_at DESC"""
    return [
        Key(row[0], row[1], row[2], tuple(row[3])) for row in await source.fetch(sql, merchant_id)
    ]


async def get(source: Queryable, merchant_id: str, *, lock: bool = False) -> Merchant | None:
    sql = f"SELECT row_to_json(m) FROM merchants m WHERE id = $1 {'FOR NO KEY UPDATE' * lock}"
    return await record_or_none(source, Merchant, sql, merchant_id)


async def key_holders(source: Queryable, hashes: Sequence[bytes]) -> list[KeyHolder | None]:
    sql = f"""SELECT sha256, row_to_json(m), scopes
              FROM {_KEYS} JOIN merchants m ON m.id = merchant_id
              WHERE sha256 = ANY($1) AND {_WORKS}"""
    found = {
        hashed: KeyHolder(msgspec.json.decode(merchant, type=Merchant), tuple(scopes))
        for hashed, merchant, scopes in await source.fetch(sql, hashes)
    }
    return [found.get(hashed) for hashed in hashes]


async def with_keys(source: Queryable, hashes: Sequence[bytes]) -> list[Merchant | None]:
    """Returns each key's merchant, if it is a full key."""
    holders = await key_holders(source, hashes)
    return [each.merchant if each and EVERY_SCOPE in each.scopes else None for each in holders]


async def with_ids(source: Queryable, ids: Sequence[str]) -> list[Merchant | None]:
    sql = "SELECT row_to_json(m) FROM merchants m WHERE id = ANY($1)"
    found = {merchant.id: merchant for merchant in await records(source, Merchant, sql, ids)}
    return [found.get(id) for id in ids]


async def names(source: Queryable, ids: Sequence[str]) -> dict[str, str]:
    rows = await source.fetch("SELECT id, name FROM merchants WHERE id = ANY($1)", ids)
    return {row["id"]: row["name"] for row in rows}


async def page(source: Queryable, after: str, limit: int) -> list[Merchant]:
    sql = "SELECT row_to_json(m) FROM merchants m WHERE id > $1 ORDER BY id LIMIT $2"
    return await records(source, Merchant, sql, after, limit)


async def bars_on(source: Queryable, subjects: Collection[str]) -> list[Bar]:
    """Returns the pauses and denials of these merchants, networks and wallets, oldest first."""
    sql = """SELECT row_to_json(b) FROM bars b WHERE kind = ANY($1) AND subject = ANY($2)
             ORDER BY since"""
    return await records(source, Bar, sql, list(Kind), list(subjects))


async def lock_voidable_payouts(connection: Connection, merchant_id: str) -> list[str]:
    sql = """SELECT id FROM payouts WHERE state <> 'settled' AND state = ANY($2)
               AND merchant_id = $1 AND purpose IS NULL ORDER BY id FOR NO KEY UPDATE"""
    return await column(connection, sql, merchant_id, list(VOIDABLE))
