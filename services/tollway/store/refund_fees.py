"""Which of the refunds that wait will cost their merchant a fee."""

from tollway.store.database import Queryable


async def count_due(source: Queryable, merchant_id: str, network: str, free: int) -> int:
    """Counts the waiting refunds that are not among the first `free` of their payment."""
    sql = """SELECT count(*) FROM (
                 SELECT funded_at, row_number() OVER (
                     PARTITION BY settlement_id ORDER BY funded_at NULLS LAST) AS place
                 FROM refunds WHERE cancelled_at IS NULL AND settlement_id IN (
                     SELECT settlement_id FROM refunds WHERE merchant_id = $1 AND network = $2
                       AND funded_at IS NULL AND cancelled_at IS NULL)) r
             WHERE funded_at IS NULL AND place > $3"""
    return int(await source.fetchval(sql, merchant_id, network, free))
