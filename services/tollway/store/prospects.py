"""One merchant's money that is in no payout yet."""

from tollway.saga.merchants import Merchant
from tollway.saga.next_payout import Prospect
from tollway.saga.table import State
from tollway.store import held
from tollway.store.database import Queryable, records
from tollway.store.held import HoldRules


async def of(source: Queryable, merchant: Merchant, rules: HoldRules | None) -> list[Prospect]:
    """Without `rules` it reads no hold, so that a seller cannot learn of one from the result."""
    is_held = "false"
    if rules:
        is_held = "id IN (SELECT subject FROM holds) OR network IN (SELECT subject FROM holds)"
        if await held.on_merchants(source, [merchant.id], rules):
            is_held = "true"
    sql = f"""WITH unpaid AS (
                  SELECT *, state = 'accruing' AND NOT is_held AS is_payable FROM (
                      SELECT *, amount - fee - withheld AS net, {is_held} AS is_held FROM (
                          SELECT * FROM settlements WHERE state = 'accruing' AND merchant_id = $1
                          UNION ALL
                          SELECT * FROM settlements
                          WHERE payout_id IS NULL AND state <> 'accruing' AND merchant_id = $1
                            AND state IN ('{State.CONFIRMING}', '{State.UNCLAIMED}')) s
                  ) s WHERE net > 0
              ), sums AS (
                  SELECT network, decimals, sum(net) FILTER (WHERE is_payable) AS owed,
                         min(created_at) FILTER (WHERE is_payable) AS accepted,
                         min(pulled_at) FILTER (WHERE is_payable) AS pulled,
                         bool_or(is_payable AND payout_fee IS NOT NULL) AS has_quote,
                         sum(net) FILTER (WHERE state <> 'accruing' AND NOT is_held) AS pending,
                         sum(net) FILTER (WHERE is_held) AS held,
                         min(created_at) FILTER (WHERE state = '{State.CONFIRMING}'
                             OR state = '{State.UNCLAIMED}' AND claim IS NOT NULL) AS straggling
                  FROM unpaid GROUP BY network, decimals
              )
              SELECT json_build_object(
                  'network', sums.network, 'decimals', decimals, 'has_quote', has_quote,
                  'pending', coalesce(pending, 0), 'held', coalesce(held, 0),
                  'pool', CASE WHEN owed IS NOT NULL THEN json_build_object(
                      'merchant', m, 'network', sums.network, 'decimals', decimals, 'owed', owed,
                      'first_accepted_at', accepted, 'first_pulled_at', pulled,
                      'stragglers', straggling <= pay_now_at IS TRUE,
                      'released_until', (
                          SELECT pulled FROM settlements s
                          JOIN payout_members ON settlement_id = s.id
                          WHERE state = 'accruing' AND merchant_id = $1
                            AND s.network = sums.network AND pulled_at = pulled LIMIT 1)) END)
              FROM sums, merchants m WHERE m.id = $1"""
    return await records(source, Prospect, sql, merchant.id)
