"""All that an explanation is made from."""

from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import Struct

from tollway.operations.hold_views import Held
from tollway.operations.next_payouts import NextPayout
from tollway.saga.merchants import Merchant
from tollway.saga.records import Entry, Payout, Purpose, Saga, Settlement, is_refund_id
from tollway.saga.refunds import Refund
from tollway.saga.signals import SignalKind, Target
from tollway.saga.table import GOING_BACK, LEAVING, VOIDABLE, State
from tollway.store.case_facts import FormerMembers, RelatedRows
from tollway.store.controls import Bar
from tollway.store.search import CLOSED

_AT_REST: Final = frozenset({State.UNCLAIMED, State.ACCRUING})


class Case(Struct, frozen=True, kw_only=True):
    """A settlement with its payout, a payout alone, or a refund with its transfer as `payout`."""

    settlement: Settlement | None = None
    payout: Payout | None = None
    refund: Refund | None = None
    # The payment that `refund` is of.
    payment: Settlement | None = None
    merchant: Merchant | None = None
    journal: Sequence[Entry] = ()
    related: RelatedRows = RelatedRows()
    # The step that is under way has a transaction that has landed or still can.
    signed: bool = False
    # The sum of the settlement's refunds that are not cancelled, and the ids of those not final.
    refunded: int = 0
    open_refunds: Sequence[str] = ()
    reply_in_doubt: bool = False
    channel_id: str | None = None
    # Some of its money is still in the channel contract.
    is_unswept: bool = False
    held: Held | None = None
    pauses: Sequence[Bar] = ()
    # open, checking or halted.
    treasury: str = "open"
    next_payout: NextPayout | None = None
    # Of a voided payout.
    former_members: Sequence[FormerMembers] = ()
    network_names: Mapping[str, str] = {}

    @property
    def subject(self) -> Settlement | Payout | Refund:
        return self.refund or self.settlement or self.target.active

    @property
    def target(self) -> Target:
        return Target(
            settlement=self.settlement,
            payout=self.payout,
            signed=self.signed,
            refunded=self.refunded,
            open_refunds=self.open_refunds,
        )

    @property
    def active(self) -> Saga | None:
        """The saga whose step is under way. A refund has none until it is funded."""
        return self.target.active if self.settlement or self.payout else None

    @property
    def live_payout(self) -> Payout | None:
        return self.payout if self.payout and self.payout.state is not State.VOIDED else None

    @property
    def is_in_treasury(self) -> bool:
        """Whether it still needs the treasury to send it, or to set money aside for it."""
        if (saga := self.active) is None:
            return bool(self.refund and not self.refund.cancelled_at)
        if isinstance(saga, Payout) and saga.state is State.NEW:
            return saga.amount > 0
        return self.is_at_rest or saga.state in LEAVING

    @property
    def is_at_rest(self) -> bool:
        """Whether it is in the treasury, and in no payout or refund yet."""
        return self.settlement is not None and self.settlement.state in _AT_REST

    @property
    def is_payout_signed(self) -> bool:
        """While an advance's pull is off the chain, `signed` is of that pull."""
        return self.signed and self.active is self.payout

    @property
    def is_stopped_by_hold(self) -> bool:
        return bool(self.held and self.is_in_treasury and not self.signed)

    @property
    def is_whole_refund_held(self) -> bool:
        """A refund goes to the payer, so a hold on where the payout would go lets it pass."""
        subject, holds = self.subject, [self.held, *(self.held.others or ())] if self.held else []
        own = (subject.id, subject.merchant_id, subject.network)
        return any(hold.subject in own for hold in holds)

    @property
    def is_to_be_voided(self) -> bool:
        is_asked = self.awaits(SignalKind.VOID) or self.awaits(SignalKind.CANCEL)
        return is_asked and self.payout is not None and self.payout.state in VOIDABLE

    @property
    def is_journal_trimmed(self) -> bool:
        """Retention leaves only the entries that name a sender, and all those of refunds."""
        if self.refund or self.active is None or self.active.state not in CLOSED:
            return False
        return all(entry.sender or is_refund_id(entry.saga_id) for entry in self.journal)

    @property
    def network(self) -> str:
        """The name of the network whose treasury has the money, or had it."""
        return self.name_of(self.subject.network)

    @property
    def payee(self) -> str:
        """Who gets the money that the treasury sends."""
        if self.refund or (self.settlement and self.settlement.state in GOING_BACK):
            return "the payer"
        if self.payout is None or self.payout.merchant_id:
            return "the seller"
        if self.payout.purpose is Purpose.MOVE:
            return "the new treasury"
        return "the depositor" if self.payout.purpose is Purpose.RETURN else "the operator"

    def awaits(self, signal: SignalKind) -> bool:
        return signal in self.related.signals

    def name_of(self, network: str) -> str:
        return self.network_names.get(network, network)
