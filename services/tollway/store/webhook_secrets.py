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
    sql = f"SELECT count(*) FROM webhook_endpoints e WHERE NOT {KEY_IDS} <@ $1"
    return int(await source.fetchval(sql, list(key_ids)))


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
