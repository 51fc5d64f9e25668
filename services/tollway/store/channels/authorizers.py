"""The public keys from which each merchant's authorizer is derived."""

from collections.abc import Sequence

from tollway.store.database import Queryable, column


async def publish(target: Queryable, network: str, public_keys: Sequence[str]) -> None:
    """New channels get the first. A key is never removed, since its channels never change."""
    sql = """WITH dropped AS (
                 UPDATE authorizers SET is_held = false
                 WHERE network = $1 AND public_key <> ALL($2))
             INSERT INTO authorizers AS old
             SELECT $1, key, CASE WHEN key = $3 THEN now() END FROM unnest($2::text[]) key
             ON CONFLICT (network, public_key)
             DO UPDATE SET chosen_at = coalesce(excluded.chosen_at, old.chosen_at),
                           is_held = true"""
    await target.execute(sql, network, sorted(set(public_keys)), public_keys[0])


async def dropped(source: Queryable, network: str) -> list[str]:
    """Returns the keys that have left `authorizerKeys`."""
    sql = "SELECT public_key FROM authorizers WHERE network = $1 AND NOT is_held"
    return await column(source, sql, network)


async def load(source: Queryable, network: str) -> list[str]:
    """Returns the network's keys, first the one for new channels."""
    sql = """SELECT public_key FROM authorizers WHERE network = $1
             ORDER BY chosen_at DESC NULLS LAST, public_key"""
    return await column(source, sql, network)
