"""The ways to pay whose contracts have code, as last seen on each network."""

from collections.abc import Collection

from tollway.store.database import Queryable


async def load(source: Queryable, network: str) -> frozenset[str]:
    sql = "SELECT kinds FROM deployed_kinds WHERE network = $1"
    return frozenset(await source.fetchval(sql, network) or ())


async def save(target: Queryable, network: str, kinds: Collection[str]) -> None:
    sql = """INSERT INTO deployed_kinds AS old VALUES ($1, $2)
             ON CONFLICT (network) DO UPDATE SET kinds = $2 WHERE old.kinds <> $2"""
    await target.execute(sql, network, sorted(kinds))
