"""The changes to a saga that its merchant is told of."""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from tollway.saga.engine import Decision
from tollway.saga.records import is_refund_id
from tollway.saga.table import TRAITS, State, Status


class EventType(StrEnum):
    SETTLED = "settlement.settled"
    FAILED = "settlement.failed"
    REFUNDED = "settlement.refunded"
    PAID_OUT = "payout.paid"
    REFUND_WAITING = "refund.waiting"
    REFUND_SUCCEEDED = "refund.succeeded"
    REFUND_FAILED = "refund.failed"
    REFUND_CANCELLED = "refund.cancelled"
    WITHDRAWAL_STARTED = "channel.withdrawal_started"

    @property
    def is_of_refund(self) -> bool:
        return self.startswith("refund.")

    @property
    def is_of_channel(self) -> bool:
        return self.startswith("channel.")


class Change(Struct, frozen=True, kw_only=True):
    """A saga's change of state. The recorder makes a webhook event for each payment in it."""

    saga_id: str
    merchant_id: str
    state: State
    reason: str
    at: datetime
    # The id of the payout's last member whose event is already made.
    after: str = ""

    @property
    def is_of_channel(self) -> bool:
        """Then `saga_id` is a channel's id, and `reason` is the JSON of a withdrawal."""
        return self.saga_id.startswith("0x")

    @property
    def settlement_event(self) -> EventType:
        """The type of event that the settlement, or each member of the payout, gets."""
        return _EVENTS[TRAITS[self.state].status]

    @property
    def refund_event(self) -> EventType:
        return _REFUND_EVENTS[self.state]


_EVENTS = {
    Status.SETTLED: EventType.SETTLED,
    Status.FAILED: EventType.FAILED,
    Status.REFUNDED: EventType.REFUNDED,
}
# A refund that is not funded has no transfer. Its changes borrow `NEW` and `VOIDED`.
_REFUND_EVENTS = {
    State.NEW: EventType.REFUND_WAITING,
    State.SETTLED: EventType.REFUND_SUCCEEDED,
    State.TRANSFER_PENDING: EventType.REFUND_FAILED,
    State.VOIDED: EventType.REFUND_CANCELLED,
}


def change_of(decision: Decision) -> Change | None:
    saga = decision.saga
    if saga.state is decision.before.state or saga.merchant_id is None:
        return None
    if is_refund_id(saga.id):
        if saga.state not in _REFUND_EVENTS:
            return None
    elif TRAITS[saga.state].status not in _EVENTS:
        return None
    return Change(
        saga_id=saga.id,
        merchant_id=saga.merchant_id,
        state=saga.state,
        reason=saga.reason,
        at=decision.entries[-1].at,
    )
