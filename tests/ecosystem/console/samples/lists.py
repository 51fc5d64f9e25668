"""A voided payout, and text from outside in each column of the lists that has any."""

from tests.ecosystem.console.browsing import MARKUP
from tests.ecosystem.console.seeding import hex_of, payout_id, settlement_id

VOIDED = f"pay_{hex_of('voided by lists')[:32]}"
SUCCESSOR = payout_id(6020)


async def add(world):
    await world.sql(
        """WITH copy AS (
               INSERT INTO payouts SELECT (jsonb_populate_record(p, jsonb_build_object(
                   'id', $1::text, 'state', 'voided', 'sequence', -6020, 'departure', NULL,
                   'departed_at', NULL, 'attested', NULL, 'arrival', NULL))).*
               FROM payouts p WHERE id = $2)
           INSERT INTO payout_members
           SELECT $1, settlement_id, fee_share FROM payout_members WHERE payout_id = $2""",
        *(VOIDED, SUCCESSOR),
    )
    ids = [settlement_id(n) for n in (4, 6024)]
    await world.sql("UPDATE settlements SET external_id = $1 WHERE id = ANY($2)", MARKUP, ids)
