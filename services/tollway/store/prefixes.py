"""Completes an id, hash or address from its start, and perhaps its end."""

from collections.abc import Collection
from typing import Final

from tollway.store.database import Queryable, column

# Each is the first column of an index.
SETTLEMENTS: Final = ("settlements", "id")
PAYOUTS: Final = ("payouts", "id")
REFUNDS: Final = ("refunds", "id")
CHANNELS: Final = ("channels", "id")
WALLET_CHANGES: Final = ("wallet_changes", "id")
PAYERS: Final = ("settlements", "lower(payment->>'payer')")
CHANNEL_PAYERS: Final = ("channels", "lower(config->>'payer')")
HASHES: Final = (("attempts", "tx_hash"), ("proofs", "tx_hash"), ("settlements", "pull_tx"))

# Of the values with one start, no more than these are tried against an end.
MAX_CANDIDATES: Final = 200


async def completions(
    source: Queryable, place: tuple[str, str], starts: Collection[str], end: str, limit: int
) -> list[str]:
    """Returns distinct values. `end` matches in any letter case."""
    table, value = place
    # It steps from value to value, since one payer can have a million rows.
    sql = f"""WITH RECURSIVE found (start, value, place) AS (
                  SELECT start, (SELECT {value} FROM {table} WHERE {value} >= start
                                 ORDER BY {value} LIMIT 1), 1
                  FROM unnest($1::text[]) start
                  UNION ALL
                  SELECT start, (SELECT {value} FROM {table} WHERE {value} > found.value
                                 ORDER BY {value} LIMIT 1), place + 1
                  FROM found WHERE starts_with(value, start) AND place < {MAX_CANDIDATES})
              SELECT value FROM found
              WHERE starts_with(value, start) AND lower(right(value, length($2))) = lower($2)
              LIMIT $3"""
    return await column(source, sql, sorted(starts), end, limit)


async def channels_of(source: Queryable, tx_hash: str, limit: int) -> list[str]:
    """Returns the ids of the channels that a transaction was signed for."""
    sql = """SELECT DISTINCT unnest(channel_ids) FROM channel_calls WHERE id = ANY(array(
                 SELECT split_part(effect_key, ':', 1) FROM attempts WHERE tx_hash = $1
                 UNION SELECT split_part(effect_key, ':', 1) FROM proofs WHERE tx_hash = $1))
             ORDER BY 1 LIMIT $2"""
    return await column(source, sql, tx_hash, limit)
