"""Which keys the stored webhook secrets need."""

from collections.abc import Collection
from typing import Final, NamedTuple

from tollway.config.keyring import key_id_sql
from tollway.store.database import Connection, Queryable, as_columns

_OTHER_SECRET: Final = (
    "coalesce(CASE WHEN e.old_secret_until > now() THEN e.old_secret END, e.secret)"
)
# The keys of an endpoint `e`: its secret's, and its old secret's for as long as that signs.
KEY_IDS: Final = f"ARRAY[{key_id_sql('e.secret')}, {key_id_sql(_OTHER_SECRET)}]"


class StoredSecrets(NamedTuple):
    id: str
    merchant_id: str
    secret: str
    # None once it signs no more.
    old_secret: str | None


async def count_needing_other_keys(source: Queryable, key_ids: Collection[str]) -> int:
    """Counts a former endpoint only while a notice waits for it: none can get a new secret."""
    sql = f"""SELECT count(*) FROM webhook_endpoints e WHERE NOT {KEY_IDS} <@ $1
              AND (kept_until IS NULL OR EXISTS (
                  SELECT FROM webhook_deliveries
                  WHERE endpoint_id = e.id AND due_at IS NOT NULL))"""
    return int(await source.fetchval(sql, list(key_ids)))


async def count_to_rewrite(source: Queryable, key_id: str, readable: Collection[str]) -> int:
    """Counts the endpoints, former ones too, that can be opened and are not under this key."""
    sql = f"""SELECT count(*) FROM webhook_endpoints e
              WHERE {KEY_IDS} <@ $2 AND NOT {KEY_IDS} <@ ARRAY[$1::text]"""
    return int(await source.fetchval(sql, key_id, list(readable)))


async def lock_page(
    connection: Connection, key_id: str, after: str, limit: int
) -> list[StoredSecrets]:
    """Locks and returns the endpoints that hold anything that is not under this key."""
    sql = f"""SELECT id, merchant_id, secret, CASE WHEN old_secret_until > now() THEN old_secret END
              FROM webhook_endpoints
              WHERE id > $2 AND ({key_id_sql("secret")} <> $1 OR {key_id_sql("old_secret")} <> $1)
              ORDER BY id LIMIT $3 FOR NO KEY UPDATE"""
    return [StoredSecrets(*row) for row in await connection.fetch(sql, key_id, after, limit)]


async def save(connection: Connection, rows: Collection[StoredSecrets]) -> None:
    sql = """UPDATE webhook_endpoints e SET secret = new.secret, old_secret = new.old_secret
             FROM unnest($1::text[], $2::text[], $3::text[], $4::text[])
                  new(id, merchant_id, secret, old_secret)
             WHERE e.id = new.id"""
    if rows:
        await connection.execute(sql, *as_columns(rows))
