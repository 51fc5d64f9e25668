"""The token accounts that we have opened for merchants, and the rent that they have paid."""

from collections.abc import Sequence

from tollway.chains.families import family_of
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual, takes_dust
from tollway.saga.rent import RentBalance
from tollway.saga.table import State
from tollway.store.database import Queryable


async def balance(source: Queryable, merchant: Merchant) -> RentBalance:
    """Returns the balance of the merchant's wallet. An opening while rent was free is no debt."""
    sql = f"""SELECT count(p.rents) - (
                  SELECT coalesce(sum(rents), 0) FROM payouts
                  WHERE rents > 0 AND merchant_id = $1 AND wallet = $2 AND state <> '{State.VOIDED}'
              ), max(a.ended_at)
              FROM attempts a LEFT JOIN payouts p
                ON p.id = split_part(a.effect_key, ':', 1) AND p.merchant_id = $1
              WHERE a.opened_for = $2"""
    [(unpaid, last_opened_at)] = await source.fetch(sql, merchant.id, merchant.wallet)
    return RentBalance(unpaid, last_opened_at)


async def for_pool(source: Queryable, merchant: Merchant, owed: Sequence[Accrual]) -> RentBalance:
    """As `balance`, but with no query unless a payout of these accruals could charge rent."""
    may_charge = takes_dust(merchant, owed) or any(accrual.rent for accrual in owed)
    if may_charge and family_of(merchant.network).opens_accounts:
        return await balance(source, merchant)
    return RentBalance()
