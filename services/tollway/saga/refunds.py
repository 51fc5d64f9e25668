"""A refund of a payment or a part of one, and which payments can have one."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Final

from msgspec import Struct

from tollway.saga.records import ASSIGNED_DEPOSIT, Settlement
from tollway.saga.table import ABANDONED_PULL, GOING_BACK, TRAITS, State, Status

# Cancelled ones count too, so that all of a payment's refunds fit one page.
MAX_PER_PAYMENT: Final = 1000
# For one merchant and network.
MAX_WAITING: Final = 10_000


class Refund(Struct, frozen=True, kw_only=True):
    """What was asked. Once it is funded, a `Payout` with the same id sends it."""

    id: str
    settlement_id: str
    merchant_id: str
    network: str
    amount: int
    # Its request named no amount, and so asked for all that was left.
    is_rest: bool = False
    reason: str = ""
    idempotency_key: str | None = None
    sender: str
    created_at: datetime

    # When its merchant was first found to be owed too little.
    short_at: datetime | None = None
    funded_at: datetime | None = None
    cancelled_at: datetime | None = None
    # Set where Tollway cancelled it.
    cancel_reason: str = ""


class RefundStatus(StrEnum):
    WAITING = auto()
    REFUNDING = auto()
    FAILED = auto()
    REFUNDED = auto()
    CANCELLED = auto()


def status_in(state: State) -> RefundStatus:
    """Returns the status of a refund whose transfer is in this state."""
    if state is State.VOIDED:
        return RefundStatus.CANCELLED
    if state is State.SETTLED:
        return RefundStatus.REFUNDED
    return RefundStatus.FAILED if TRAITS[state].status is Status.FAILED else RefundStatus.REFUNDING


def why_never(settlement: Settlement) -> str | None:
    """Why no refund of the payment can ever be funded."""
    if settlement.protocol == ASSIGNED_DEPOSIT:
        # Its sender may be a mint or a contract.
        return "an assigned deposit has no buyer to refund"
    if settlement.state in GOING_BACK:
        return "the payment is already refunded whole, or being refunded"
    if settlement.state in ABANDONED_PULL:
        return "no money was pulled"
    return None


def why_refused(settlement: Settlement) -> str | None:
    """Why no refund of the payment may be asked for now."""
    if why := why_never(settlement):
        return why
    is_a_sale = settlement.state in (State.ACCRUING, State.IN_PAYOUT) or settlement.claim
    if not (is_a_sale or (settlement.direct and settlement.pulled_at)):
        return "no seller has been told of its success, so it may yet be refunded whole"
    return None


def why_too_much(settlement: Settlement, refunded: int, amount: int) -> str | None:
    """`refunded` is the sum of its other refunds that are not cancelled."""
    left = settlement.amount - refunded
    if 0 < amount <= left:
        return None
    return f"{left} of the payment's {settlement.amount} is left to refund"
