"""The two sagas as they are stored. A field is a column."""

from datetime import datetime
from enum import StrEnum, auto
from hashlib import sha256
from typing import Final

from msgspec import Struct

from tollway.messages.calls import MintTarget, Payment, Proof
from tollway.messages.outcomes import Attested
from tollway.messages.steps import Step
from tollway.saga import table
from tollway.saga.table import State

# Raise it when a flow changes so that an older coordinator would take a wrong step.
SAGA_VERSION: Final = 6
# A saga has the lowest version that can run it.
PLAIN_VERSION: Final = 1
# Of a move or a return, which version 1 would book as a withdrawal.
PURPOSE_VERSION: Final = 2
# Of whatever gave to a reserve or takes from one, which version 2 would pay out a second time.
RESERVE_VERSION: Final = 3
# Of a channel's claim, which version 3 would book as money that is in the treasury already.
CHANNEL_VERSION: Final = 4
# Of an advance and its payment, which version 4 would pay again once the pull is final.
ADVANCE_VERSION: Final = 5
# Of a payout that was attested before its burn was final, in a state that version 5 lacks.
EARLY_MINT_VERSION: Final = 6
# The `protocol` of a settlement that is one claim on a channel.
CHANNEL_CLAIM: Final = "channel"
# The `protocol` of a settlement that an operator made of an unattributed deposit.
ASSIGNED_DEPOSIT: Final = "deposit"
# The `reason_code` of a saga that waits for a hold's release.
HELD: Final = "held"
# How the `reason` of a settlement starts that `is_refused`.
FAILS_ALONE: Final = "its pull failed in a shared transaction, and would fail alone"


class Phase(StrEnum):
    """What a saga is waiting for within its step, and so what happens when it is due."""

    IDLE = auto()
    ISSUED = auto()
    WAITING = auto()
    BACKING_OFF = auto()


class Purpose(StrEnum):
    """Why a treasury makes a transfer that pays no merchant and withdraws no fees."""

    # From a replaced treasury to its successor.
    MOVE = auto()
    # Of an unattributed deposit.
    RETURN = auto()
    # Of a payment or a part of one, out of its merchant's reserve.
    REFUND = auto()


class _Saga(Struct, frozen=True, kw_only=True):
    id: str
    version: int = PLAIN_VERSION
    network: str
    decimals: int
    traceparent: str = ""
    created_at: datetime

    state: State = State.NEW
    phase: Phase = Phase.IDLE
    due_at: datetime | None = None
    attempt: int = 0
    attempt_started_at: datetime | None = None
    delivery: int = 0
    # Consecutive commands that no worker answered.
    silences: int = 0
    # Why the last attempt failed or what it waits for, and the payment protocol's name for that.
    reason: str = ""
    reason_code: str = ""
    # An operator resumed its failed step, which has got no further since. No decision reads it.
    retried: bool | None = None

    @property
    def is_retrying(self) -> bool:
        return bool(self.retried) and self.state in table.RETRIED_FROM

    @property
    def is_stuck(self) -> bool:
        """Whether its step has failed. A retry alone does not change that."""
        return self.state in table.RESUMABLE or self.is_retrying

    @property
    def step(self) -> Step | None:
        return table.TRAITS[self.state].step


class Settlement(_Saga, frozen=True, kw_only=True):
    """One payment. Amounts are in the units of `network`, the buyer's."""

    merchant_id: str
    protocol: str
    seller_network: str
    payment: Payment
    # A digest of the authorization as it was first presented, by which a repeat is recognised.
    offer_digest: str = ""
    amount: int
    direct: bool = False
    # The platform's fee and the allowance for the pull.
    fee: int = 0
    # The fee quoted for a payout of its own. None if the payment was accepted for a batch.
    payout_fee: int | None = None
    bridge_fee: int = 0
    # The part of `payout_fee` that is rent, and whether the wallet then had no token account.
    rent: int | None = None
    lacked_account: bool | None = None
    pay_unclaimed: bool = False
    # The seller's reference for its order, and what was sold.
    external_id: str | None = None
    resource_url: str | None = None

    # What has gone from it into its merchant's reserve. Only its own refunds can take its `fee`.
    withheld: int = 0
    # Which call was told of success. The gateway writes it.
    claim: str | None = None
    pull_tx: str | None = None
    # When the pull was seen to be final.
    pulled_at: datetime | None = None
    payout_id: str | None = None
    refund_tx: str | None = None
    # The payout that was made for it before its pull was final, unless that is void.
    advance_id: str | None = None

    @property
    def paid_by(self) -> str | None:
        return self.payout_id or self.advance_id

    @property
    def flow(self) -> table.Transitions:
        return table.DIRECT if self.direct else table.CUSTODY

    @property
    def is_refused(self) -> bool:
        """Its seller is told why, and nothing more is signed. It fails once its block is final."""
        return self.state is State.PULLING and self.reason.startswith(FAILS_ALONE)

    @property
    def labels(self) -> dict[str, str]:
        return {
            "tollway.settlement_id": self.id,
            "tollway.buyer_network": self.network,
            "tollway.seller_network": self.seller_network,
            "tollway.protocol": self.protocol,
        } | ({"tollway.scheme": self.payment.kind} if self.payment.kind else {})


class Inclusions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What of a payout is in a block. A reorganisation takes it back, and no books use it."""

    burn: Proof | None = None
    burned_at: datetime | None = None
    # When Iris could first have attested that burn.
    attestable_at: datetime | None = None
    # The transfer or the mint.
    delivery_tx: str | None = None
    delivered_at: datetime | None = None

    # The `delivery` of the last command beside the burn's, and since when its answer is expected.
    asked_in: int = 0
    expected_at: datetime | None = None
    # When the burn's own wait ends. The payout is due sooner while an answer is expected.
    burn_due_at: datetime | None = None


class Payout(_Saga, frozen=True, kw_only=True):
    """Moves money out of one treasury to one wallet. Amounts are in the treasury's units.

    gross + dust_in + from_reserve = member_fees + payout_fee + amount + dust_out + withheld
    """

    # None for a withdrawal of fees, a move or a return.
    merchant_id: str | None
    purpose: Purpose | None = None
    # The address of the only treasury that may send it. None for whichever is current.
    treasury: str | None = None
    sequence: int
    wallet: str
    seller_network: str
    seller_decimals: int
    seller_domain: int
    target: MintTarget | None = None
    members: int = 0
    # Its only member, or the payment that it refunds. It continues that one's trace.
    settlement_id: str | None = None
    protocol: str | None = None
    # The event of the unattributed deposit that it sends back.
    deposit: str | None = None

    gross: int
    member_fees: int = 0
    # Below zero where it gives back member fees, to keep a quote after Circle raised its own fee.
    payout_fee: int = 0
    # How many openings of the wallet's token account that pays for. None while rent is free.
    rents: int | None = None
    # What CCTP's six decimals could not carry: taken up from earlier payouts, and left by this one.
    dust_in: int = 0
    dust_out: int = 0
    # What its members had given to the merchant's reserve, and what it takes out of that.
    withheld: int = 0
    from_reserve: int = 0
    # Zero if its members gave all. Then it sends nothing, and only earns their fees.
    amount: int
    # The most that Circle may take out of `amount`.
    bridge_fee: int = 0
    # None in the rows of a release that knew no minimum fee.
    fast: bool | None = None

    departure: Proof | None = None
    departed_at: datetime | None = None
    attested: Attested | None = None
    arrival: Proof | None = None
    included: Inclusions | None = None

    # True if it was made before its member's pull was final.
    advanced: bool | None = None
    # When it was found to have left for a pull that was reversed.
    lost_at: datetime | None = None

    def __post_init__(self) -> None:
        spent = self.member_fees + self.payout_fee + self.amount + self.dust_out + self.withheld
        is_sound = self.amount > self.bridge_fee or (self.withheld and not self.amount)
        if self.gross + self.dust_in + self.from_reserve != spent or not is_sound:
            raise ValueError(f"the amounts of payout {self.id} do not add up")

    @property
    def is_fast(self) -> bool:
        return self.bridge_fee > 0 if self.fast is None else self.fast

    @property
    def bridged(self) -> bool:
        return self.seller_network != self.network

    @property
    def flow(self) -> table.Transitions:
        if not self.amount:
            return table.WITHHELD
        return table.CROSS_CHAIN if self.bridged else table.SAME_CHAIN

    @property
    def labels(self) -> dict[str, str]:
        labels = {
            "tollway.refund_id" if self.purpose is Purpose.REFUND else "tollway.payout_id": self.id,
            "tollway.settlement_id": self.settlement_id,
            "tollway.buyer_network": self.network,
            "tollway.seller_network": self.seller_network,
            "tollway.protocol": self.protocol,
        }
        return {name: value for name, value in labels.items() if value}


Saga = Settlement | Payout


class Entry(Struct, frozen=True, kw_only=True):
    """One line of the journal."""

    saga_id: str
    at: datetime
    # A `Trigger`, or the name of an event that changed no state.
    event: str
    state: State | None = None
    step: Step | None = None
    attempt: int = 0
    detail: str = ""
    tx_hash: str | None = None
    sender: str | None = None


def _derived_id(prefix: str, *parts: object) -> str:
    return prefix + sha256("\n".join(map(str, parts)).encode()).hexdigest()[:32]


def settlement_id(payment: Payment) -> str:
    return _derived_id("stl_", payment.network, payment.identity)


def payout_id(merchant_id: str | None, network: str, sequence: int, *content: object) -> str:
    """Returns an id that covers the content, since a restored database repeats sequence numbers.

    A result that is still on the bus can then never be taken for another payout's.
    """
    return _derived_id("pay_", merchant_id, network, sequence, *content)


def refund_id(merchant_id: str, *content: object) -> str:
    return _derived_id("ref_", merchant_id, *content)


def is_payout_id(saga_id: str) -> bool:
    """Whether the saga is a `Payout`, as the transfer of a refund is too."""
    return saga_id.startswith(("pay_", "ref_"))


def is_refund_id(id: str) -> bool:
    return id.startswith("ref_")
