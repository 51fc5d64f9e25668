"""What the ledger must hold. The recorder writes this, and the audit compares it."""

from enum import StrEnum, auto
from typing import Final

from msgspec import Struct

from tollway.saga.fees import rescale
from tollway.saga.records import CHANNEL_CLAIM, Payout, Purpose, Saga, Settlement


class Account(StrEnum):
    # Where money comes from.
    OPENING = auto()
    BUYERS = auto()
    STRANGERS = auto()
    # What is in the treasury.
    OWED = auto()
    FEES = auto()
    UNATTRIBUTED = auto()
    OPERATOR = auto()
    # A move leaves one treasury and enters another through these two, so both are always zero.
    MOVED = auto()
    BETWEEN_TREASURIES = auto()
    # Below zero by what is owed, or earned, and still in the channel contract.
    UNSWEPT = auto()
    # Below zero by the payments that the operator advanced, and whose pulls were reversed.
    LOST_ADVANCES = auto()
    # Claimed for a treasury, and not yet swept into it.
    IN_CHANNELS = auto()
    # Burned, and not yet minted.
    IN_FLIGHT = auto()
    # Where money ends.
    DELIVERED = auto()
    REFUNDED = auto()
    BRIDGE_FEES = auto()
    WITHDRAWN = auto()
    STOLEN = auto()


IN_TREASURY: Final = frozenset(
    {
        Account.OWED,
        Account.FEES,
        Account.UNATTRIBUTED,
        Account.OPERATOR,
        Account.MOVED,
        Account.UNSWEPT,
        Account.LOST_ADVANCES,
    }
)


class Posting(Struct, frozen=True, kw_only=True):
    """One amount from one account to another, so it cannot be out of balance."""

    # `reference` and `kind` together are unique: writing a posting again changes nothing.
    reference: str
    kind: str
    network: str
    merchant_id: str | None = None
    source: Account
    destination: Account
    amount: int
    decimals: int
    tx_hash: str | None = None


class BookedAs(StrEnum):
    DEPOSIT = auto()
    # A deposit that turned out to be a payment's pull.
    ATTRIBUTED = auto()
    # A deposit that the operator has taken as its own.
    KEPT = auto()
    # An outflow that the operator answers for.
    OPERATOR = auto()
    # A payout, some of whose payments the journal has lost.
    RECOVERED = auto()
    # Taken with a leaked key.
    STOLEN = auto()
    # The money of channels' claims, which were booked when they were final.
    SWEPT = auto()


class StrayMovement(Struct, frozen=True, kw_only=True):
    """USDC that entered (positive) or left a treasury, and that no saga explained in full."""

    network: str
    event_id: str
    tx_hash: str
    amount: int
    booked_as: BookedAs
    merchant_id: str | None = None
    # What an outflow is charged to.
    from_deposits: int = 0
    from_operator: int = 0

    @property
    def reference(self) -> str:
        return f"{self.network}/{self.event_id}"


_Leg = tuple[str, Account, Account, int, str | None]


def postings_of(saga: Saga) -> list[Posting]:
    """Returns the postings for what is final in the saga. Later states only add to them."""
    legs = _settlement_legs(saga) if isinstance(saga, Settlement) else _payout_legs(saga)
    if isinstance(saga, Payout) and saga.lost_at:
        # In the place of the pull, so the merchant's account closes as after any payout.
        legs.insert(0, ("lost_advance", Account.LOST_ADVANCES, Account.OWED, saga.gross, None))
    return _postings(legs, saga.id, saga.network, saga.decimals, saga.merchant_id)


def opening_postings(
    network: str, balance: int, decimals: int, name: str = "opening"
) -> list[Posting]:
    leg: _Leg = ("opening", Account.OPENING, Account.OPERATOR, balance, None)
    return _postings([leg], f"{network}/{name}", network, decimals)


def stray_postings(stray: StrayMovement, decimals: int) -> list[Posting]:
    amount, tx_hash = stray.amount, stray.tx_hash
    legs: list[_Leg]
    if stray.booked_as is BookedAs.SWEPT:
        legs = [("sweep", Account.IN_CHANNELS, Account.UNSWEPT, amount, tx_hash)]
    elif amount > 0:
        legs = [("deposit", Account.STRANGERS, Account.UNATTRIBUTED, amount, tx_hash)]
        if stray.booked_as is BookedAs.ATTRIBUTED:
            legs.append(("attributed", Account.UNATTRIBUTED, Account.STRANGERS, amount, tx_hash))
        elif stray.booked_as is BookedAs.KEPT:
            legs.append(("kept", Account.UNATTRIBUTED, Account.OPERATOR, amount, tx_hash))
    elif stray.booked_as is BookedAs.STOLEN:
        legs = [("stolen", Account.OPERATOR, Account.STOLEN, stray.from_operator, tx_hash)]
    else:
        how = stray.booked_as
        to = Account.OWED if how is BookedAs.RECOVERED else Account.WITHDRAWN
        legs = [
            (f"{how}_deposits", Account.UNATTRIBUTED, to, stray.from_deposits, tx_hash),
            (f"{how}_funds", Account.OPERATOR, to, stray.from_operator, tx_hash),
        ]
    return _postings(legs, stray.reference, stray.network, decimals, stray.merchant_id)


def treasury_change(posting: Posting) -> int:
    return posting.amount * ((posting.destination in IN_TREASURY) - (posting.source in IN_TREASURY))


def _postings(
    legs: list[_Leg], reference: str, network: str, decimals: int, merchant_id: str | None = None
) -> list[Posting]:
    return [
        Posting(
            reference=reference,
            kind=kind,
            network=network,
            merchant_id=merchant_id,
            source=source,
            destination=destination,
            amount=amount,
            decimals=decimals,
            tx_hash=tx_hash,
        )
        for kind, source, destination, amount, tx_hash in legs
        if amount
    ]


def _settlement_legs(settlement: Settlement) -> list[_Leg]:
    amount, pull_tx = settlement.amount, settlement.pull_tx
    if settlement.pulled_at is None:
        return []
    if settlement.direct:
        return [("direct", Account.BUYERS, Account.DELIVERED, amount, pull_tx)]
    legs: list[_Leg] = [("pull", Account.BUYERS, Account.OWED, amount, pull_tx)]
    if settlement.protocol == CHANNEL_CLAIM:
        legs.append(("unswept", Account.UNSWEPT, Account.IN_CHANNELS, amount, pull_tx))
    if settlement.refund_tx:
        legs.append(("refund", Account.OWED, Account.REFUNDED, amount, settlement.refund_tx))
    return legs


def _payout_legs(payout: Payout) -> list[_Leg]:
    # A fee is earned only when its payout is final.
    fee: _Leg = ("fee", Account.OWED, Account.FEES, payout.member_fees + payout.payout_fee, None)
    if not payout.amount:
        return [fee]
    if payout.departure is None:
        return []
    left_in = payout.departure.tx_hash
    if payout.purpose is Purpose.MOVE:
        return [
            ("move_out", Account.MOVED, Account.BETWEEN_TREASURIES, payout.amount, left_in),
            ("move_in", Account.BETWEEN_TREASURIES, Account.MOVED, payout.amount, left_in),
        ]
    if payout.purpose is Purpose.RETURN:
        return [("returned", Account.UNATTRIBUTED, Account.STRANGERS, payout.amount, left_in)]
    if payout.purpose is Purpose.REFUND:
        return [
            ("refund", Account.OWED, Account.REFUNDED, payout.amount, left_in),
            ("refund_fee", Account.OWED, Account.FEES, payout.payout_fee, None),
        ]
    if payout.merchant_id is None:
        return [("withdrawal", Account.FEES, Account.WITHDRAWN, payout.amount, left_in)]
    if not payout.bridged:
        return [("transfer", Account.OWED, Account.DELIVERED, payout.amount, left_in), fee]
    burn: _Leg = ("burn", Account.OWED, Account.IN_FLIGHT, payout.amount, left_in)
    if (arrival := payout.arrival) is None:
        return [burn]
    minted = rescale(arrival.amount, payout.seller_decimals, payout.decimals)
    return [
        burn,
        ("mint", Account.IN_FLIGHT, Account.DELIVERED, minted, arrival.tx_hash),
        ("bridge_fee", Account.IN_FLIGHT, Account.BRIDGE_FEES, payout.amount - minted, None),
        fee,
    ]
