"""Merchants and their keys. A key is random, so a plain hash keeps it safe."""

from hashlib import sha256

from tollway.saga.merchants import Merchant
from tollway.saga.table import VOIDABLE
from tollway.store.database import Connection, Queryable, as_json, records


def key_hash(api_key: str) -> bytes:
    return sha256(api_key.encode(errors="replace")).digest()


async def save(connection: Connection, merchant: Merchant) -> None:
    changes = ", ".join(f"{name} = excluded.{name}" for name in Merchant.__struct_fields__)
    await connection.execute(
        f"""INSERT INTO merchants SELECT * FROM json_populate_recordset(NULL::merchants, $1)
            ON CONFLICT (id) DO UPDATE SET {changes}""",
        as_json([merchant]),
    )


async def add_key(connection: Connection, merchant_id: str, api_key: str) -> None:
    sql = "INSERT INTO api_keys (sha256, merchant_id) VALUES ($1, $2)"
    await connection.execute(sql, key_hash(api_key), merchant_id)


async def get(source: Queryable, merchant_id: str, *, lock: bool = False) -> Merchant | None:
    sql = f"SELECT row_to_json(m) FROM merchants m WHERE id = $1 {'FOR NO KEY UPDATE' * lock}"
    return next(iter(await records(source, Merchant, sql, merchant_id)), None)


async def with_key(source: Queryable, hashed: bytes) -> Merchant | None:
    sql = """SELECT row_to_json(m) FROM api_keys JOIN merchants m ON m.id = merchant_id
             WHERE sha256 = $1 AND (expires_at IS NULL OR expires_at > now())"""
    return next(iter(await records(source, Merchant, sql, hashed)), None)


async def page(source: Queryable, after: str, limit: int) -> list[Merchant]:
    sql = "SELECT row_to_json(m) FROM merchants m WHERE id > $1 ORDER BY id LIMIT $2"
    return await records(source, Merchant, sql, after, limit)


async def lock_voidable_payouts(connection: Connection, merchant_id: str) -> list[str]:
    rows = await connection.fetch(
        """SELECT id FROM payouts WHERE state <> 'settled' AND state = ANY($2) AND merchant_id = $1
           ORDER BY id FOR NO KEY UPDATE""",
        *(merchant_id, list(VOIDABLE)),
    )
    return [row["id"] for row in rows]
