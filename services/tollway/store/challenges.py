"""Which payment answers each MPP challenge."""

from collections.abc import Sequence
from typing import NamedTuple

from tollway.saga.table import ABANDONED_PULL
from tollway.store.database import Queryable, as_columns


class ChallengeAnswer(NamedTuple):
    merchant_id: str
    # The challenge's digest.
    digest: str
    settlement_id: str


async def record(source: Queryable, answers: Sequence[ChallengeAnswer]) -> list[bool]:
    """Returns whether each payment is now its challenge's answer. It can replace a failed pull."""
    firsts = {answer[:2]: answer for answer in reversed(answers)}
    sql = """INSERT INTO challenge_answers AS old
             SELECT * FROM unnest($1::text[], $2::text[], $3::text[]) ORDER BY 1, 2
             ON CONFLICT (merchant_id, digest) DO UPDATE SET settlement_id = excluded.settlement_id
             WHERE old.settlement_id = excluded.settlement_id
                OR (SELECT state FROM settlements WHERE id = old.settlement_id) = ANY($4)
             RETURNING merchant_id, digest, settlement_id"""
    rows = await source.fetch(sql, *as_columns(firsts.values()), list(ABANDONED_PULL))
    recorded = {ChallengeAnswer(*row) for row in rows}
    return [answer in recorded for answer in answers]


async def has_rival(source: Queryable, answer: ChallengeAnswer) -> bool:
    """Whether another payment answers the challenge, so that `record` would refuse this one."""
    sql = """SELECT true FROM challenge_answers a
             WHERE merchant_id = $1 AND digest = $2 AND settlement_id <> $3 AND NOT EXISTS (
                 SELECT FROM settlements WHERE id = a.settlement_id AND state = ANY($4))"""
    return bool(await source.fetchval(sql, *answer, list(ABANDONED_PULL)))
