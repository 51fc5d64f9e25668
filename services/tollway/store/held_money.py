"""How much of the money in the treasuries a hold stops, or would stop."""

import asyncio
from collections.abc import Mapping
from typing import Final

from msgspec import Struct

from tollway.saga.fees import SUM_DECIMALS, rescale
from tollway.saga.records import Purpose
from tollway.saga.table import LEAVING, UNSENT, State
from tollway.store.database import Queryable, column
from tollway.store.held import HoldRules
from tollway.store.holds import Kind
from tollway.store.states import listed

_REFUNDING: Final = listed(LEAVING - UNSENT)
_IS_UNSIGNED: Final = """NOT EXISTS (
    SELECT FROM attempts WHERE (ending IS NULL OR ending = 'landed')
      AND effect_key IN ({0}.id || ':transfer', {0}.id || ':burn', {0}.id || ':refund') OFFSET 0)"""
_POOLS: Final = """SELECT merchant_id, network, decimals, count(*), sum(amount - withheld)
    FROM settlements WHERE {} GROUP BY 1, 2, 3"""
_IN_NO_PAYOUT: Final = "advance_id IS NULL AND payout_id IS NULL AND state <> 'accruing'"


def _sums(reached: str) -> str:
    """Each row of `owed` has the names by which a hold stops it, as in `held.on`.

    Sales are many, so those that meet `reached` are summed first, and the rest are left out.
    Conditions repeat those of partial indexes.
    """
    # Without IS TRUE the planner would also read the index of all that a merchant ever sold.
    confirming = f"{_IN_NO_PAYOUT} AND state = '{State.CONFIRMING}' AND ({reached}) IS TRUE"
    return f"""
    WITH unsent AS (
        SELECT * FROM payouts p
        WHERE state <> 'settled' AND state IN ({listed(UNSENT | {State.NEW})})
          AND {_IS_UNSIGNED.format("p")}
    ), pools(merchant_id, network, decimals, payments, amount) AS MATERIALIZED (
        {_POOLS.format(f"state = 'accruing' AND {reached}")}
        UNION ALL {_POOLS.format(confirming)}
    ), owed(names, decimals, payments, transfers, amount) AS (
        SELECT ARRAY[p.id, merchant_id, p.wallet] || CASE purpose
                   WHEN '{Purpose.MOVE}' THEN '{{}}'
                   WHEN '{Purpose.REFUND}' THEN ARRAY[p.network, settlement_id, m.wallet]
                   ELSE ARRAY[p.network, seller_network] END,
               decimals, members, (members = 0)::int, gross + from_reserve - withheld
        FROM unsent p LEFT JOIN merchants m ON m.id = merchant_id
        UNION ALL
        SELECT ARRAY[s.id, merchant_id, s.network] || CASE
                   WHEN state = '{State.UNCLAIMED}' AND (claim IS NOT NULL OR s.pay_unclaimed)
                   THEN ARRAY[m.network, m.wallet] ELSE ARRAY[payment->>'payer'] END,
               decimals, 1, 0, amount - withheld
        FROM settlements s LEFT JOIN merchants m ON m.id = merchant_id
        WHERE {_IN_NO_PAYOUT} AND state IN ('{State.UNCLAIMED}', {_REFUNDING})
          AND (state = '{State.UNCLAIMED}' OR {_IS_UNSIGNED.format("s")})
        UNION ALL
        SELECT ARRAY[merchant_id, pools.network, m.network, wallet], decimals, payments, 0, amount
        FROM pools LEFT JOIN merchants m ON m.id = merchant_id
        UNION ALL
        SELECT ARRAY[id], decimals, 1, 0, amount - withheld
        FROM (SELECT * FROM settlements WHERE id = ANY($1::text[]) OFFSET 0) s
        WHERE coalesce(payout_id, advance_id) IN (SELECT id FROM unsent)
           OR state = 'accruing' OR state = '{State.CONFIRMING}' AND advance_id IS NULL
    )
    SELECT name, decimals, sum(payments), sum(transfers), sum(amount)
    FROM owed, LATERAL (SELECT DISTINCT unnest(names)) named(name)
    WHERE name = ANY($1) GROUP BY 1, 2"""


class Kept(Struct):
    """Money for which nothing is signed, before fees. A reserve that stays is not counted."""

    payments: int = 0
    # Refunds of parts, withdrawals, and others that have no payment as a member.
    transfers: int = 0
    amount: int = 0
    decimals: int = SUM_DECIMALS


async def kept_by(
    source: Queryable, subjects: Mapping[str, Kind], rules: HoldRules
) -> dict[str, Kept]:
    """Returns what a hold on each subject stops. Money under two holds counts for both."""
    addresses = {subject for subject, kind in subjects.items() if kind is Kind.ADDRESS}
    covering = await _wallets_under(source, addresses, rules)
    kept = {subject: Kept() for subject in subjects}
    sql = "SELECT id FROM merchants WHERE wallet = ANY($1)"
    owners = await column(source, sql, [*addresses, *covering]) if addresses else []
    reached = "false"
    if Kind.NETWORK in subjects.values():
        reached = "true"
    elif Kind.MERCHANT in subjects.values() or owners:
        reached = "merchant_id = ANY($1)"
    names = list({*subjects, *covering, *owners})
    rows = await source.fetch(_sums(reached), names) if names else ()
    for name, decimals, payments, transfers, amount in rows:
        for each in (kept[subject] for subject in covering.get(name, {name}) & kept.keys()):
            each.payments += int(payments)
            each.transfers += int(transfers)
            each.amount += rescale(int(amount), decimals, SUM_DECIMALS)
    return kept


async def _wallets_under(
    source: Queryable, addresses: set[str], rules: HoldRules
) -> dict[str, set[str]]:
    """Returns the payees that these addresses cover, each with those that cover it."""
    # An EVM address has no alias.
    if all(address.startswith("0x") for address in addresses):
        return {}
    sql = f"""SELECT DISTINCT network, wallet FROM (
                  SELECT network, wallet FROM merchants
                  UNION ALL SELECT seller_network, wallet FROM payouts
                  WHERE state <> 'settled' AND state IN ({listed(UNSENT | {State.NEW})})
                  UNION ALL SELECT network, payment->>'payer' FROM settlements
                  WHERE payout_id IS NULL AND state <> 'accruing'
                    AND state IN ('{State.UNCLAIMED}', {_REFUNDING})) payees
              WHERE wallet NOT LIKE '0x%'"""
    payees = await source.fetch(sql)

    def covered() -> dict[str, set[str]]:
        found = ((wallet, rules.aliases(network, wallet) & addresses) for network, wallet in payees)
        return {wallet: covering for wallet, covering in found if covering}

    # Deriving thousands of Solana token accounts would hold the event loop.
    return await asyncio.to_thread(covered)
