"""Who signs for the channels that still hold money."""

from tollway.store.database import Queryable


async def count_by_authorizer(source: Queryable, network: str) -> dict[tuple[str, str], int]:
    """Returns how many are open, by merchant and authorizer."""
    sql = """SELECT merchant_id, config->>'receiver_authorizer', count(*) FROM channels
             WHERE network = $1 AND is_open GROUP BY 1, 2"""
    return {(merchant, address): n for merchant, address, n in await source.fetch(sql, network)}


async def oldest_signers(
    source: Queryable, network: str, limit: int | None
) -> list[tuple[str, str]]:
    """Returns the merchant and the authorizer of each open channel, oldest first."""
    sql = """SELECT merchant_id, config->>'receiver_authorizer' FROM channels
             WHERE network = $1 AND is_open ORDER BY created_at, id LIMIT $2"""
    return [(merchant, address) for merchant, address in await source.fetch(sql, network, limit)]
