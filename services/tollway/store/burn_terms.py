"""What CCTP asks of a burn on each network, and the payouts that no longer meet it."""

from datetime import datetime
from typing import Final

from tollway.chains.ports import BurnTerms
from tollway.saga.fees import MAX_AMOUNT, MIN_FEE_SCALE
from tollway.saga.records import SAGA_VERSION, Phase
from tollway.saga.signals import CHANGED_TERMS, SignalKind
from tollway.saga.table import State
from tollway.store import signals, treasuries
from tollway.store.database import Database, Queryable

MAX_VOIDS_PER_NETWORK: Final = 100


async def save(target: Queryable, network: str, terms: BurnTerms) -> None:
    sql = """INSERT INTO burn_terms AS old VALUES ($1, $2, $3)
             ON CONFLICT (network) DO UPDATE SET burn_limit = $2, min_fee_parts = $3
             WHERE (old.burn_limit, old.min_fee_parts) <> ($2, $3)"""
    await target.execute(sql, network, min(terms.limit, MAX_AMOUNT), terms.min_fee_parts)


async def load(source: Queryable) -> dict[str, BurnTerms]:
    rows = await source.fetch("SELECT network, burn_limit, min_fee_parts FROM burn_terms")
    return {network: BurnTerms(limit=limit, min_fee_parts=parts) for network, limit, parts in rows}


async def void_outdated(database: Database, now: datetime) -> None:
    """Asks to void each payout that has failed to burn, and would meet the terms if made again.

    The signal waits, as any does, until none of the payout's attempts can land.
    """
    sql = f"""SELECT network, array(
                  SELECT id FROM payouts p, CAST(10 ^ (decimals - 6) AS bigint) grain
                  WHERE p.network = t.network AND version <= $1 AND phase = '{Phase.BACKING_OFF}'
                    AND state IN ('{State.BURNING}', '{State.BURN_PENDING}')
                    AND ((amount > burn_limit AND (members > 1 OR from_reserve > 0))
                      OR (min_fee_parts > 0 AND bridge_fee < grain * greatest(1,
                          div((amount / grain)::numeric * min_fee_parts, {MIN_FEE_SCALE}))))
                    AND id NOT IN (SELECT saga_id FROM signals WHERE kind = '{SignalKind.VOID}')
                  LIMIT $2)
              FROM burn_terms t"""
    for network, ids in await database.fetch(sql, SAGA_VERSION, MAX_VOIDS_PER_NETWORK):
        # After a restore, such a payout may be what explains a burn that the journal lacks.
        if ids and not await treasuries.why_cannot_sign(database, network):
            async with database.transaction() as connection:
                await signals.put(connection, ids, SignalKind.VOID, CHANGED_TERMS, now)
