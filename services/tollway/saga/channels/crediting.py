"""Makes a settlement of a final claim, which is then held, refunded and paid out like any other."""

from datetime import datetime
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tollway.messages.calls import Payment
from tollway.saga.fees import Tariff
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import PoolRoute
from tollway.saga.records import CHANNEL_CLAIM, CHANNEL_VERSION, Phase, Settlement, settlement_id
from tollway.saga.table import State

# The most gas that each takes on the real contracts. The fee for a pull is the yardstick.
PULL_GAS: Final = 86_000
CLAIM_AND_SWEEP_GAS: Final = 118_000
DEPOSIT_OR_REFUND_GAS: Final = 141_000


class NewClaim(Struct, frozen=True, kw_only=True):
    payment: Payment
    tx_hash: str = ""
    # The channel's deposits and refunds that we have sent since its last claim.
    calls: int = 0
    merchant: Merchant
    direct: bool
    traceparent: str = ""


def gas_fee(tariff: Tariff, calls: int) -> int:
    """Returns the allowance for a claim, its sweep, and this many deposits and refunds."""
    return -(-tariff.pull_fee * (CLAIM_AND_SWEEP_GAS + calls * DEPOSIT_OR_REFUND_GAS) // PULL_GAS)


def settlement_of(
    claim: NewClaim, route: PoolRoute, now: datetime, *, charges_gas: bool
) -> Settlement:
    """It starts with its pull in a block, so only the chain can end it, and no one can cancel it.

    Without `charges_gas`, it bears the fees of one payment of its amount.
    """
    payment, merchant, tariff = claim.payment, claim.merchant, route.tariff
    if charges_gas:
        tariff = replace(tariff, pull_fee=gas_fee(tariff, claim.calls))
    fee, payout_fee, bridge_fee = 0, None, 0
    if not claim.direct:
        # The seller has served already, so a small claim is never refused, and never all fees.
        fee, in_batch = tariff.fee_per_payment(payment.amount), merchant.policy is not None
        if tariff.is_below_fees(payment.amount, in_batch=in_batch):
            fee = tariff.cut_fee(payment.amount)
        elif not in_batch:
            quote = tariff.quote(payment.amount)
            payout_fee, bridge_fee = quote.payout_fee, quote.bridge_fee
    return Settlement(
        id=settlement_id(payment),
        version=CHANNEL_VERSION,
        network=payment.network,
        decimals=tariff.decimals,
        traceparent=claim.traceparent,
        created_at=now,
        state=State.CONFIRMING_DIRECT if claim.direct else State.CONFIRMING,
        phase=Phase.WAITING,
        due_at=now,
        attempt=1,
        attempt_started_at=now,
        merchant_id=merchant.id,
        protocol=CHANNEL_CLAIM,
        seller_network=merchant.network,
        payment=payment,
        amount=payment.amount,
        direct=claim.direct,
        fee=fee,
        payout_fee=payout_fee,
        bridge_fee=bridge_fee,
        # Or it would look like a payment that was never served.
        claim=CHANNEL_CLAIM,
        pay_unclaimed=True,
        pull_tx=claim.tx_hash,
    )
