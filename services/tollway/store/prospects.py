"""One merchant's money that is in no payout yet, and what comes before its payout."""

from typing import Final

from msgspec.structs import replace

from tollway.chains.families import family_of
from tollway.saga.merchants import Merchant
from tollway.saga.next_payout import Prospect
from tollway.saga.table import State
from tollway.store import held, rents
from tollway.store.database import Database, records
from tollway.store.held import HoldRules
from tollway.store.planning import grouping_by_hash
from tollway.store.pools import HELD, IS_METERED, WAITING_REFUNDS

# The conditions repeat those of partial indexes.
_UNPAID: Final = f"""
    SELECT * FROM settlements WHERE state = 'accruing' AND merchant_id = $1
    UNION ALL
    SELECT * FROM settlements WHERE payout_id IS NULL AND state <> 'accruing' AND merchant_id = $1
      AND state IN ('{State.CONFIRMING}', '{State.UNCLAIMED}') AND advance_id IS NULL"""
# Of the payments that are not final or not claimed, those that "pay now" waits for.
_ONLY_STRAGGLERS: Final = "AND created_at <= (SELECT pay_now_at FROM merchants WHERE id = $1)"


async def of(
    database: Database, merchant: Merchant, rules: HoldRules | None, *, with_pending: bool = True
) -> list[Prospect]:
    """Without `rules` it reads no hold, so that a seller cannot learn of one from the result.

    Without `with_pending` it reads far fewer rows, and `pending` and `held` may fall short.
    """
    payments = _UNPAID if with_pending else f"{_UNPAID} {_ONLY_STRAGGLERS}"
    if rules is None:
        is_held = "false"
    elif await held.on_merchants(database, [merchant.id], rules):
        is_held = "true"
    else:
        is_held = f"(s.id IN ({HELD}) OR s.network IN ({HELD}))"
    # It matters only without a policy, and to open each payment of a large batch would be slow.
    is_metered = "false" if merchant.policy else IS_METERED
    sql = f"""WITH unpaid AS (
                  SELECT *, amount - fee - withheld AS net, {is_held} AS is_held,
                         state = 'accruing' AND NOT {is_held} AS is_payable
                  FROM ({payments}) s WHERE withheld < amount - fee
              ), sums AS (
                  SELECT network, decimals, sum(net) FILTER (WHERE is_payable) AS owed,
                         min(created_at) FILTER (WHERE is_payable) AS accepted,
                         min(pulled_at) FILTER (WHERE is_payable) AS pulled,
                         bool_or(is_payable AND payout_fee IS NOT NULL) AS has_quote,
                         bool_and({is_metered}) FILTER (WHERE is_payable) AS is_metered,
                         max(created_at) FILTER (WHERE is_payable AND lacked_account) AS lacked,
                         sum(net) FILTER (WHERE state <> 'accruing' AND NOT is_held) AS pending,
                         sum(net) FILTER (WHERE is_held) AS held,
                         min(created_at) FILTER (WHERE state = '{State.CONFIRMING}'
                             OR state = '{State.UNCLAIMED}' AND claim IS NOT NULL) AS straggling
                  FROM unpaid GROUP BY network, decimals
              ), refunding AS (
                  SELECT DISTINCT r.network, true AS refunds_wait FROM {WAITING_REFUNDS}
                    AND r.merchant_id = $1 AND s.pulled_at IS NOT NULL AND NOT {is_held}
              ), reserving AS (
                  SELECT network, true AS reserve_is_short FROM reserves
                  WHERE merchant_id = $1 AND balance < target
              ), found AS (
                  SELECT * FROM sums FULL JOIN refunding USING (network)
                                     FULL JOIN reserving USING (network)
              )
              SELECT json_build_object(
                  'network', found.network, 'has_quote', has_quote IS TRUE,
                  'is_metered', is_metered IS TRUE, 'lacked_account_at', lacked,
                  'pending', coalesce(pending, 0), 'held', coalesce(held, 0),
                  'refunds_wait', refunds_wait IS TRUE,
                  'reserve_is_short', reserve_is_short IS TRUE,
                  'pool', CASE WHEN owed IS NOT NULL THEN json_build_object(
                      'merchant', m, 'network', found.network, 'decimals', decimals, 'owed', owed,
                      'first_accepted_at', accepted, 'first_pulled_at', pulled,
                      'stragglers', straggling <= pay_now_at IS TRUE,
                      'released_until', (
                          SELECT pulled FROM settlements s
                          JOIN payout_members ON settlement_id = s.id
                          WHERE state = 'accruing' AND merchant_id = $1
                            AND s.network = found.network AND pulled_at = pulled LIMIT 1)) END)
              FROM found, merchants m WHERE m.id = $1"""
    async with grouping_by_hash(database) as connection:
        found = await records(connection, Prospect, sql, merchant.id)
    if not (found and family_of(merchant.network).opens_accounts):
        return found
    balance = await rents.balance(database, merchant)
    return [replace(prospect, rents=balance) for prospect in found]
