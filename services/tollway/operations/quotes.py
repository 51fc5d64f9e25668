"""What a payment would be charged."""

from tollway.config.pricing import PriceList
from tollway.config.settings import Settings
from tollway.operations.json_body import Json
from tollway.saga.fees import MAX_AMOUNT, rescale
from tollway.saga.merchants import Merchant, PayoutPolicy
from tollway.saga.pooling import PoolRoute
from tollway.store import burn_terms, pools, prices
from tollway.store.database import Queryable


class BatchQuote(Json):
    """A batch of such payments at today's prices. Only `feePerPayment` is fixed at acceptance."""

    fee_per_payment: str
    minimum_amount: str
    # These are left out where only its age would make the batch due, or `amount` is too small.
    due_at_amount: str | None = None
    payments: str | None = None
    # Of one of them: its share of `payoutFee` and `bridgeFee`, and what is left of it.
    payout_fee_share: str | None = None
    seller_receives: str | None = None


class FeeQuote(Json):
    """In the source's atomic units, but `sellerReceives` in the destination's."""

    platform_fee: str
    gas_allowance: str
    total_deduction: str
    minimum_amount: str
    seller_receives: str
    # The parts of the allowance. A batch pays `payoutFee` once, and `pullFee` for each member.
    pull_fee: str
    payout_fee: str
    bridge_fee: str
    # Whose prices these are. Left out for those that anyone gets.
    merchant_id: str | None = None
    # What opening the wallet's token account costs, and how much of `payoutFee` is for that.
    account_rent: str | None = None
    rent_fee: str | None = None
    # Under the merchant's policy.
    batch: BatchQuote | None = None
    # For an `upto` charge below the fees: all that is taken from it before it joins a batch.
    reduced_fee: str | None = None


async def price_list(source: Queryable, settings: Settings) -> PriceList:
    """Returns the prices as they are stored now."""
    rates, terms = await pools.bridge_rates(source), await burn_terms.load(source)
    return PriceList(settings, rates, terms, await prices.fresh_costs(source))


def fee_quote(
    route: PoolRoute, amount: int, merchant: Merchant | None = None, is_metered: bool = False
) -> FeeQuote:
    tariff = route.quoted_tariff
    quote, policy = tariff.quote(amount), merchant.policy if merchant else None
    is_cut = is_metered and tariff.is_below_fees(amount, in_batch=policy is not None)
    return FeeQuote(
        platform_fee=str(quote.platform_fee),
        gas_allowance=str(quote.gas_allowance),
        total_deduction=str(quote.platform_fee + quote.gas_allowance),
        minimum_amount=str(tariff.minimum_amount()),
        seller_receives=str(quote.seller_receives),
        pull_fee=str(quote.pull_fee),
        payout_fee=str(quote.payout_fee),
        bridge_fee=str(quote.bridge_fee),
        merchant_id=merchant.id if merchant else None,
        account_rent=str(route.rent) if route.rent else None,
        rent_fee=str(route.quoted_rent) if route.quoted_rent else None,
        batch=_batch_quote(route, amount, policy) if policy else None,
        reduced_fee=str(tariff.cut_fee(amount)) if is_cut else None,
    )


def _batch_quote(route: PoolRoute, amount: int, policy: PayoutPolicy) -> BatchQuote:
    tariff = route.quoted_tariff
    fee, due_at = tariff.fee_per_payment(amount), policy.due_at(route.tariff)
    quote = BatchQuote(str(fee), str(tariff.minimum_in_batch()))
    if amount > fee and due_at < MAX_AMOUNT:
        due_at = max(rescale(due_at, 6, tariff.decimals), tariff.payout_fee + tariff.grain)
        net = amount - fee
        payments = -(-due_at // net)
        payout_fee = tariff.payout_fee + tariff.bridge_fee(payments * net - tariff.payout_fee)
        share = -(-payout_fee // payments)
        quote.due_at_amount, quote.payments = str(due_at), str(payments)
        quote.payout_fee_share = str(share)
        left = max(net - share, 0)
        quote.seller_receives = str(rescale(left, tariff.decimals, tariff.seller_decimals))
    return quote
