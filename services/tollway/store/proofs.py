"""The proofs that senders have stored."""

from collections.abc import Sequence

from tollway.messages.calls import Proof
from tollway.store.database import Queryable


async def may_store(source: Queryable) -> bool:
    """The recorder's role may not, since a pull's proof is what lets money leave."""
    return bool(await source.fetchval("SELECT has_table_privilege('proofs', 'INSERT')"))


async def find(source: Queryable, keys: Sequence[str]) -> list[Proof | None]:
    sql = """SELECT effect_key, tx_hash, event_id, amount, message FROM proofs
             WHERE effect_key = ANY($1)"""
    found = {
        key: Proof(tx_hash=tx_hash, event_id=event_id, amount=amount, message=message)
        for key, tx_hash, event_id, amount, message in await source.fetch(sql, keys)
    }
    return [found.get(key) for key in keys]
