"""Whether a payment can be delivered, and on what terms. Pure."""

from datetime import datetime

from tollway.chains.ports import Refusal
from tollway.messages.calls import Payment
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import PoolRoute
from tollway.saga.records import Settlement, settlement_id
from tollway.saga.table import ABANDONED_PULL, AWAITING_INCLUSION, CLAIMABLE
from tollway.store.zero_charges import ZeroCharge


def admit(
    payment: Payment,
    merchant: Merchant,
    route: PoolRoute,
    treasury: str,
    protocol: str,
    now: datetime,
    is_metered: bool = False,
) -> Settlement:
    """Returns the settlement that the payment would become. Raises `Refusal`.

    A metered charge comes after the seller has served, so it is never too small.
    """
    direct = is_direct(payment, merchant, treasury)
    fee, payout_fee, bridge_fee = (
        (0, None, 0) if direct else _fees(payment.amount, merchant, route, is_metered)
    )
    return Settlement(
        id=settlement_id(payment),
        network=payment.network,
        decimals=route.tariff.decimals,
        merchant_id=merchant.id,
        protocol=protocol,
        seller_network=merchant.network,
        payment=payment,
        amount=payment.amount,
        direct=direct,
        fee=fee,
        payout_fee=payout_fee,
        bridge_fee=bridge_fee,
        rent=None if payout_fee is None else route.quoted_rent or None,
        lacked_account=route.lacks_account or None,
        pay_unclaimed=merchant.pay_unclaimed,
        created_at=now,
        due_at=now,
    )


def is_direct(payment: Payment, merchant: Merchant, treasury: str) -> bool:
    """Raises `Refusal` if the merchant cannot be paid at the payment's `payTo`."""
    if merchant.suspended:
        raise Refusal("merchant_suspended", "the operator has suspended this merchant")
    direct = (payment.network, payment.pay_to) == (merchant.network, merchant.wallet)
    if not direct and payment.pay_to != treasury:
        raise Refusal(
            "invalid_payment_requirements",
            f"payTo must be the treasury, {treasury}, or the merchant's wallet on its own network",
        )
    return direct


def _fees(
    amount: int, merchant: Merchant, route: PoolRoute, is_metered: bool
) -> tuple[int, int | None, int]:
    if amount > route.limit:
        raise Refusal("amount_above_limit", f"this route carries at most {route.limit} at once")
    tariff = route.quoted_tariff
    quote = tariff.quote(amount)
    fee = quote.platform_fee + quote.pull_fee
    if is_metered and tariff.is_below_fees(amount, in_batch=merchant.policy is not None):
        return tariff.cut_fee(amount), None, 0
    if merchant.policy is not None:
        if amount <= fee:
            raise Refusal("amount_below_fees", f"the amount must be above the fee, {fee}")
        return fee, None, 0
    if not quote.seller_receives:
        detail = f"this route needs an amount of at least {tariff.minimum_amount()}"
        if route.quoted_rent:
            detail += f", of which {route.quoted_rent} is rent for the merchant's token account"
        raise Refusal("amount_below_fees", detail)
    return fee, quote.payout_fee, quote.bridge_fee


def check_repeat(known: Settlement, payment: Payment, merchant: Merchant) -> None:
    """Raises `Refusal` if a repeat names another merchant, recipient or amount than the first."""
    first = (known.merchant_id, known.payment.pay_to, known.payment.amount)
    if first != (merchant.id, payment.pay_to, payment.amount):
        raise Refusal(
            "payment_conflict", "it was already presented with another merchant, payTo or amount"
        )


def refusal_after_zero(known: ZeroCharge, merchant: Merchant, charge: int | None) -> Refusal:
    """Returns the answer to a payment that was settled for nothing. `/verify` has no charge."""
    if known.merchant_id == merchant.id and not charge:
        return Refusal("duplicate_settlement", "it was settled for nothing, which is final")
    return Refusal("payment_conflict", "it was already settled for nothing, which is final")


def final_refusal(settlement: Settlement) -> Refusal | None:
    """Returns why no caller can get this payment's success any more, or None if one still can."""
    if settlement.claim is not None:
        return Refusal("duplicate_settlement", "its success was already handed out")
    if settlement.is_refused:
        return Refusal(settlement.reason_code, settlement.reason)
    if settlement.state in AWAITING_INCLUSION or settlement.state in CLAIMABLE:
        return None
    if settlement.state in ABANDONED_PULL:
        return Refusal(
            settlement.reason_code or "transaction_failed",
            f"{settlement.state.upper()}: {settlement.reason or 'an operator cancelled it'}",
        )
    return Refusal("payment_refunded", "it is being returned to the payer")
