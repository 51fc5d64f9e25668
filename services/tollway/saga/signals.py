"""What an operator's or seller's request may do to a saga, and when."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Final

from msgspec import Struct

from tollway.saga import table
from tollway.saga.records import ASSIGNED_DEPOSIT, Payout, Phase, Purpose, Saga, Settlement
from tollway.saga.table import State

# The sender of a void that takes a payment out of its payout because its seller was never told.
RETURNED_CLAIM: Final = "a returned claim"
# The sender of a void for a payout that is above CCTP's burn limit, or below its minimum fee.
CHANGED_TERMS: Final = "CCTP's terms"
# The sender of a void that takes a held payment out of its batch.
HELD_MEMBER: Final = "a hold"
# The sender of a void for a payout whose money a refund needs.
SHORT_REFUND: Final = "a waiting refund"
# The sender of a void for an advance whose pull was reversed.
REVERSED_PULL: Final = "a reversed pull"
# The sender of a cancel for a pull that was still unsigned when its call ran out of time.
OVERDUE_CALL: Final = "the gateway"
# The sender of a move out of a replaced treasury, and of the cancel of one that is outdated.
EMPTYING: Final = "a replacement"
# What these send is no administrative change. No admin token's name has a space.
OWN_SENDERS: Final = (
    RETURNED_CLAIM,
    CHANGED_TERMS,
    HELD_MEMBER,
    SHORT_REFUND,
    OVERDUE_CALL,
    REVERSED_PULL,
)


class SignalKind(StrEnum):
    RETRY = auto()
    REFUND = auto()
    CANCEL = auto()
    # Sent to a payout when its wallet or CCTP's terms change, or one of its members must leave.
    VOID = auto()


class Signal(Struct, frozen=True, kw_only=True):
    id: int
    saga_id: str
    kind: SignalKind
    sender: str


class Target(Struct, frozen=True, kw_only=True):
    """A signal's saga as found under its row lock, with the payout that it belongs to."""

    settlement: Settlement | None
    payout: Payout | None
    # The step of `active` has a signed attempt that landed or still can.
    signed: bool
    # The sum of the settlement's refunds that are not cancelled, and the ids of those not final.
    refunded: int = 0
    open_refunds: Sequence[str] = ()
    # The payout is an advance whose pull was reversed, and it is neither void nor booked as lost.
    is_unfunded: bool = False

    @property
    def is_split(self) -> bool:
        """Whether the settlement has refunds or has paid for some, and so cannot go back whole."""
        return bool(self.refunded or (self.settlement and self.settlement.withheld))

    @property
    def active(self) -> Saga:
        is_undone = self.settlement and self.settlement.state in table.UNDONE_PULL
        saga = self.settlement if is_undone else self.payout or self.settlement
        if saga is None:
            raise ValueError("a target has a settlement or a payout")
        return saga


class Apply(Struct, frozen=True):
    pass


class Hold(Struct, frozen=True):
    """The signal must wait. Meanwhile nothing new is signed for the step that it would stop."""


class Refuse(Struct, frozen=True):
    reason: str


Ruling = Apply | Hold | Refuse


def rule(kind: SignalKind, target: Target) -> Ruling:
    match kind, target.settlement, target.payout:
        case SignalKind.RETRY, _, _:
            return _retry(target.active)
        case SignalKind.CANCEL, Settlement() as settlement, _:
            return _cancel(settlement, target.signed)
        case SignalKind.CANCEL, None, Payout(merchant_id=None) as withdrawal:
            return _void(withdrawal, target.signed)
        case SignalKind.CANCEL, None, Payout(purpose=Purpose.REFUND) as refund:
            return _void(refund, target.signed)
        case SignalKind.VOID, _, Payout(purpose=Purpose.REFUND):
            return Refuse("a refund goes to its payer, whatever the merchant's wallet")
        case SignalKind.REFUND, Settlement(), _ if target.is_split:
            return Refuse(
                "a part of it has gone to refunds or the reserve: ask for a refund of the rest"
            )
        case SignalKind.REFUND, Settlement(protocol=protocol), _ if protocol == ASSIGNED_DEPOSIT:
            # Its sender may be a mint or a contract.
            return Refuse("an assigned deposit has no buyer to refund")
        case SignalKind.REFUND, Settlement() as settlement, None:
            return _refund(settlement)
        case SignalKind.REFUND, Settlement(state=State.PULL_REVERSED) as settlement, _:
            return _refund(settlement)
        case SignalKind.REFUND, Settlement(advance_id=str(), payout_id=None), Payout() as advance:
            # It waits for its pull even if the advance is unsigned, and none is signed meanwhile.
            return _void(advance, signed=True)
        case SignalKind.REFUND, Settlement(), Payout(state=State.VOIDED):
            return Hold()  # It is on its way back to the pool.
        case SignalKind.REFUND, Settlement(), Payout() as payout:
            return _void(payout, target.signed)
        case SignalKind.VOID, _, Payout(departure=None) as payout if target.is_unfunded:
            # It ends as void or as a loss, so it must outlast a transaction that is not final.
            return _void(payout, target.signed) if payout.state in table.VOIDABLE else Hold()
        case SignalKind.VOID, _, Payout() as payout:
            return _void(payout, target.signed)
    return Refuse(f"{kind} does not apply to {target.active.id}")


def _retry(saga: Saga) -> Ruling:
    if saga.state in table.RESUMABLE:
        return Apply()
    if saga.state in table.ABANDONED_PULL:
        return Refuse("a failed pull cannot be resumed: the buyer must sign a new payment")
    if saga.state in (State.SETTLED, State.REFUNDED, State.VOIDED):
        return Refuse(f"it is already {saga.state}")
    if saga.state is State.NEW:
        return Hold()
    if saga.step is None:
        return Refuse("no step is under way: it waits in the treasury")
    # The step is still trying. The coordinator cuts a backoff short, and waits out an attempt.
    return Apply() if saga.phase is not Phase.ISSUED else Hold()


def _cancel(settlement: Settlement, signed: bool) -> Ruling:
    if settlement.state in table.ABANDONED_PULL:
        return Refuse("its pull has already ended")
    if settlement.state in (State.NEW, State.PULLING) and not signed:
        return Apply()
    return Refuse("its pull is already signed: ask for a refund instead")


def _refund(settlement: Settlement) -> Ruling:
    if settlement.direct:
        return Refuse("a direct payment never enters the treasury")
    if settlement.state in table.AWAITING_INCLUSION | table.AWAITING_DEPTH:
        return Hold()
    if settlement.state in table.ABANDONED_PULL:
        return Refuse("no money was pulled")
    if settlement.state in (State.UNCLAIMED, State.ACCRUING):
        return Apply()
    return Refuse("it is already refunded or being refunded")


def _void(payout: Payout, signed: bool) -> Ruling:
    if payout.state is State.NEW:
        return Hold()
    if payout.state is State.VOIDED:
        return Refuse("the payout is already void")
    if payout.state not in table.VOIDABLE:
        return Refuse("the money has already left the treasury")
    return Hold() if signed else Apply()


def why_too_late_to_hold(target: Target) -> str | None:
    """Why no hold could keep the money in the treasury, whatever becomes of its attempts."""
    settlement, payout = target.settlement, target.payout
    if target.open_refunds:
        return None
    if payout and not payout.amount:
        return "all of it has gone to refunds or the merchant's reserve"
    if payout and payout.departure:
        return f"the money has already left the treasury, in {payout.departure.tx_hash}"
    if settlement is None:
        return "it was cancelled" if target.active.state is State.VOIDED else None
    if settlement.direct:
        return "a direct payment never enters the treasury"
    if settlement.refund_tx:
        return f"it was already refunded, in {settlement.refund_tx}"
    # Until its authorization is void, a failed pull can still bring money to be refunded.
    if settlement.state in table.ABANDONED_PULL and settlement.due_at is None:
        return "no money was pulled"
    return None
