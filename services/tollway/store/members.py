"""The members of payouts, as they were frozen."""

from collections.abc import Sequence

from msgspec import Struct

from tollway.store.database import Queryable, as_columns, records


class Member(Struct, frozen=True, kw_only=True, gc=False):
    settlement_id: str
    payer: str
    protocol: str
    amount: int
    # What it was charged when it was accepted, and its part of the payout's fee.
    fee: int
    fee_share: int
    pull_tx: str
    withheld: int = 0
    external_id: str | None = None
    resource_url: str | None = None
    trace_id: str = ""


async def pages(
    source: Queryable, starts: Sequence[tuple[str, str]], limit: int
) -> list[list[Member]]:
    """Returns, for each (payout id, settlement id), up to `limit` members after that one."""
    if not starts:
        return []
    sql = """SELECT (SELECT coalesce(json_agg(member ORDER BY settlement_id), '[]') FROM (
                 SELECT settlement_id, fee_share, s.* FROM payout_members m, LATERAL (
                     SELECT payment->>'payer' AS payer, protocol, amount, pull_tx, withheld,
                            least(fee, amount - withheld) AS fee, external_id, resource_url,
                            substr(traceparent, 4, 32) AS trace_id
                     FROM settlements WHERE id = m.settlement_id OFFSET 0) s
                 WHERE m.payout_id = start.payout AND m.settlement_id > start.after
                 ORDER BY m.settlement_id LIMIT $3) member)
             FROM unnest($1::text[], $2::text[]) WITH ORDINALITY start(payout, after, place)
             ORDER BY place"""
    return await records(source, list[Member], sql, *as_columns(starts), limit)


async def count_through(source: Queryable, payout_id: str, settlement_id: str) -> int:
    """Returns how many members a list has shown once it has shown this one."""
    sql = "SELECT count(*) FROM payout_members WHERE payout_id = $1 AND settlement_id <= $2"
    return int(await source.fetchval(sql, payout_id, settlement_id))
