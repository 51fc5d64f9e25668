"""What the ledger must hold for a saga. The recorder writes this, and the audit compares it."""

from enum import StrEnum, auto
from typing import Final

from msgspec import Struct

from tollway.saga.fees import rescale
from tollway.saga.records import Payout, Saga, Settlement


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
    # Burned, and not yet minted.
    IN_FLIGHT = auto()
    # Where money ends.
    DELIVERED = auto()
    REFUNDED = auto()
    BRIDGE_FEES = auto()
    WITHDRAWN = auto()


IN_TREASURY: Final = frozenset({Account.OWED, Account.FEES, Account.UNATTRIBUTED, Account.OPERATOR})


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


_Leg = tuple[str, Account, Account, int, str | None]


def postings_of(saga: Saga) -> list[Posting]:
    """All that is final so far. The list only grows as the saga goes on."""
    legs = _settlement_legs(saga) if isinstance(saga, Settlement) else _payout_legs(saga)
    return [
        Posting(
            reference=saga.id,
            kind=kind,
            network=saga.network,
            merchant_id=saga.merchant_id,
            source=source,
            destination=destination,
            amount=amount,
            decimals=saga.decimals,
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
    if settlement.refund_tx:
        legs.append(("refund", Account.OWED, Account.REFUNDED, amount, settlement.refund_tx))
    return legs


def _payout_legs(payout: Payout) -> list[_Leg]:
    if payout.departure is None:
        return []
    left_in = payout.departure.tx_hash
    if payout.merchant_id is None:
        return [("withdrawal", Account.FEES, Account.WITHDRAWN, payout.amount, left_in)]
    # A fee is earned only when its payout is final.
    fee: _Leg = ("fee", Account.OWED, Account.FEES, payout.member_fees + payout.payout_fee, None)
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
