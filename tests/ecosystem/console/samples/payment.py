"""Text from outside on the pages of a failed payment, of its payout and of the refunds."""

from tests.ecosystem.console.browsing import ESCAPE, MARKUP
from tests.ecosystem.console.seeding import payout_id, settlement_id


async def add(world):
    await world.sql(
        """WITH a AS (UPDATE settlements SET resource_url = $1 WHERE id = $3),
                b AS (UPDATE payouts SET reason = $2 WHERE id = $4),
                c AS (UPDATE refunds SET reason = $1 WHERE id IN (
                          SELECT id FROM refunds ORDER BY created_at DESC LIMIT 3))
           INSERT INTO journal (saga_id, at, event, step, attempt, detail)
           VALUES ($4, now(), 'attempt_failed', 'mint', 11, $2)""",
        *(MARKUP, MARKUP + ESCAPE, settlement_id(13), payout_id(13)),
    )
