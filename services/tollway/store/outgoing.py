"""Money that is signed for and not yet delivered, which no hold can stop."""

from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from tollway.messages.steps import Step
from tollway.saga.table import LEAVING, TRAITS, UNSENT, State
from tollway.store.database import Queryable, records
from tollway.store.states import listed

_BURNED: Final = [s for s, traits in TRAITS.items() if traits.step in (Step.ATTESTATION, Step.MINT)]


class Outgoing(Struct, frozen=True, kw_only=True):
    """One transaction of a payout or a refund. Fee bumps each have their own."""

    saga_id: str
    merchant_id: str | None
    network: str
    destination: str
    recipient: str
    amount: int
    tx_hash: str
    # It is final. Otherwise it may be in a block, on its way to one, or never land.
    landed: bool


async def under_way(source: Queryable, saga_ids: Sequence[str] | None = None) -> list[Outgoing]:
    """Returns the transactions of these sagas, or of all, that have landed or still can."""
    sql = f"""WITH saga(saga_id, merchant_id, network, destination, recipient, amount) AS (
                  SELECT id, merchant_id, network, seller_network, wallet, amount FROM payouts
                  WHERE state <> 'settled' AND state IN ({listed([State.NEW, *UNSENT, *_BURNED])})
                  UNION ALL
                  SELECT id, merchant_id, network, network, payment->>'payer', amount
                  FROM settlements WHERE payout_id IS NULL AND state <> 'accruing'
                    AND state IN ({listed(LEAVING - UNSENT)})
              )
              SELECT row_to_json(t) FROM (
                  SELECT saga.*, tx_hash, ending IS NOT NULL AS landed FROM saga, LATERAL (
                      SELECT * FROM attempts WHERE effect_key IN (
                          saga_id || ':transfer', saga_id || ':burn', saga_id || ':refund')
                      OFFSET 0) a
                  WHERE ($1::text[] IS NULL OR saga_id = ANY($1))
                    AND (ending IS NULL OR ending = 'landed')
                  ORDER BY signed_at, tx_hash) t"""
    return await records(source, Outgoing, sql, saga_ids)
