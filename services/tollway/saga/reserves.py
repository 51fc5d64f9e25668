"""Funds refunds from what their merchant is owed on their network.

Money goes from payments into the merchant's reserve, and from there into refunds. What a payment
gives is its `withheld`, which stays whatever becomes of its payouts. So at all times

    the reserve's balance = all that was withheld - all that unvoided payouts took from it

and since no balance can be negative, no refund is paid with anyone else's money.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual, Batch, PoolRoute, payout_to
from tollway.saga.records import RESERVE_VERSION, Payout, Purpose, Settlement
from tollway.saga.refunds import Refund, why_never, why_too_much
from tollway.saga.rent import RentBalance


class Need(Struct, frozen=True, kw_only=True):
    """A reserve that may need work, with enough about it to tell that it has changed."""

    merchant_id: str
    network: str
    balance: int
    target: int
    waiting: int
    # It has a refund that was never looked at, or sales to withhold.
    is_urgent: bool


class Funded(Struct, frozen=True, kw_only=True):
    """One payment's refunds that are funded and not cancelled."""

    count: int = 0
    amount: int = 0
    fees: int = 0


class Reserve(Struct, frozen=True, kw_only=True):
    """A reserve as found under its merchant's lock."""

    merchant: Merchant
    network: str
    balance: int
    target: int
    next_sequence: int
    # Oldest first, each with its payment, which is final or has ended.
    waiting: Sequence[tuple[Refund, Settlement]] = ()
    # Oldest first. `fee` is as it was charged, so `net` is negative where refunds have taken it.
    accruals: Sequence[Accrual] = ()
    # How many more wait: past the page, behind a locked one, held, or for a pull to be final.
    unread_refunds: int = 0
    # It may have more accruals than these.
    full: bool = False
    # By settlement id.
    funded: Mapping[str, Funded] = {}
    # The ids of the payments with a refund that is neither final nor cancelled.
    unfinished: frozenset[str] = frozenset()
    # What must stay for payments that are not among the accruals: what held ones gave beyond the
    # cost of their own refunds, and the fees that cancelled refunds had taken from the others.
    kept: int = 0
    rents: RentBalance = RentBalance()


class RefundTerms(Struct, frozen=True, kw_only=True):
    # From the reserve's network to itself, and to the merchant's wallet.
    back: PoolRoute
    onward: PoolRoute
    # How many refunds of one payment are sent at the operator's cost.
    free_per_payment: int


class Funding(Struct, frozen=True, kw_only=True):
    """All that changes. It must commit together."""

    merchant_id: str
    network: str
    balance_change: int
    # By settlement id, its new `withheld`.
    withheld: Mapping[str, int]
    # The refunds' transfers, the payout of any surplus, and that of the payments which gave all.
    batches: Sequence[Batch] = ()
    # By refund id, why it can never be funded.
    refused: Mapping[str, str] = {}
    # The refunds that must wait for funds, and how much they lack together.
    short: Sequence[Refund] = ()
    shortfall: int = 0

    @property
    def is_idle(self) -> bool:
        return not (self.withheld or self.batches or self.refused)


def fund(reserve: Reserve, terms: RefundTerms, now: datetime) -> Funding:
    """Funds the refunds in order until one is short, then brings the reserve to its target."""
    reserve = replace(reserve, balance=max(reserve.balance - reserve.kept, 0))
    pool = _Pool(reserve)
    sequences = count(reserve.next_sequence)
    payouts: list[Payout] = []
    refused: dict[str, str] = {}
    short: list[Refund] = []

    pool.restore_fees()
    for refund, payment in reserve.waiting:
        earlier = pool.funded_of(payment.id)
        fee = 0 if earlier.count < terms.free_per_payment else terms.back.tariff.payout_fee
        if why := _why_unfounded(refund, payment, earlier):
            refused[refund.id] = why
        elif short or not pool.pay(refund, fee):
            short.append(refund)
        else:
            payouts.append(transfer(refund, payment, fee, terms.back, next(sequences), now))

    if not short:
        pool.withhold_until(reserve.target)
        # Refunds that were not read may need the surplus.
        if not reserve.unread_refunds:
            pool.hand_back(pool.balance - reserve.target)
            surplus = pool.balance - reserve.target
            if payout := _payout_of_surplus(reserve, surplus, terms.onward, next(sequences), now):
                pool.balance -= payout.from_reserve
                payouts.append(payout)

    batches = [Batch(payout, (), ()) for payout in payouts]
    if spent := pool.spent():
        closing = payout_to(
            reserve.merchant, reserve.network, terms.onward, spent, next(sequences), now, amount=0
        )
        batches.append(Batch(closing, spent, [0] * len(spent)))
    return Funding(
        merchant_id=reserve.merchant.id,
        network=reserve.network,
        balance_change=pool.balance - reserve.balance,
        withheld=pool.changes(),
        batches=batches,
        refused=refused,
        short=short,
        shortfall=max(sum(refund.amount for refund in short) - pool.balance, 1) if short else 0,
    )


def gathered(reserve: Reserve, refund: Refund | None) -> Funding:
    """Only withholds: for a refund that is found to have been sent, or else up to the target."""
    pool = _Pool(reserve)
    if refund:
        pool.gather(refund.settlement_id, refund.amount)
    else:
        pool.withhold_until(reserve.target)
    return Funding(
        merchant_id=reserve.merchant.id,
        network=reserve.network,
        balance_change=pool.balance - reserve.balance,
        withheld=pool.changes(),
    )


def _why_unfounded(refund: Refund, payment: Settlement, earlier: Funded) -> str | None:
    """The gateway checked all this, but it faces the internet, and a pull can be reversed."""
    if (refund.merchant_id, refund.network) != (payment.merchant_id, payment.network):
        return "the payment is another merchant's, or on another network"
    return why_never(payment) or why_too_much(payment, earlier.amount, refund.amount)


class _Pool:
    """The reserve and the accruals, as money moves between them."""

    def __init__(self, reserve: Reserve) -> None:
        self.balance = reserve.balance
        self._reserve = reserve
        self._accruals = {accrual.settlement_id: accrual for accrual in reserve.accruals}
        self._withheld = Counter({id: a.withheld for id, a in self._accruals.items()})
        self._funded = dict(reserve.funded)
        # Those that may have something left, the oldest last.
        self._unspent = list(reversed(self._accruals))

    def funded_of(self, id: str) -> Funded:
        return self._funded.get(id, Funded())

    def restore_fees(self) -> None:
        """Gives back the fees that a refund took, if that refund has been cancelled since."""
        for id, accrual in self._accruals.items():
            allowed = max(accrual.amount - accrual.fee, self._own_cost(id))
            self._move(id, -min(max(self._withheld[id] - allowed, 0), self.balance))

    def pay(self, refund: Refund, fee: int) -> bool:
        id, cost = refund.settlement_id, refund.amount + fee
        if not self.gather(id, cost):
            return False
        self.balance -= cost
        old = self.funded_of(id)
        self._funded[id] = Funded(
            count=old.count + 1, amount=old.amount + refund.amount, fees=old.fees + fee
        )
        return True

    def gather(self, id: str, cost: int) -> bool:
        """Withholds a refund's cost: from its own payment first, and from others last.

        Returns False if that is too little. What was found then stays in the reserve.
        """
        own_fee = 0
        if own := self._accruals.get(id):
            wanted = min(own.amount, self._own_cost(id) + cost, self._withheld[id] + cost)
            self._withhold(id, wanted - self._withheld[id])
            # A fee is not earned before its payout, and is due only on what the buyer leaves.
            own_fee = max(wanted - self._withheld[id], 0)
        self.withhold_until(cost - own_fee)
        if is_enough := self.balance + own_fee >= cost:
            self._move(id, own_fee)
        return is_enough

    def withhold_until(self, balance: int) -> None:
        while self.balance < balance and self._unspent:
            self._withhold(self._unspent[-1], balance - self.balance)
            if self.balance < balance:
                self._unspent.pop()

    def hand_back(self, surplus: int) -> None:
        """Returns a surplus to payments that await a payout, so that it needs none of its own."""
        for id in self._accruals:
            amount = max(min(self._withheld[id] - self._own_cost(id), surplus), 0)
            self._move(id, -amount)
            surplus -= amount

    def spent(self) -> list[Accrual]:
        """Returns the payments that have nothing left, each with the fee that it still bears."""
        return [
            replace(accrual, withheld=withheld, fee=accrual.amount - withheld)
            for id, accrual in self._accruals.items()
            if (withheld := self._withheld[id]) >= accrual.amount - accrual.fee
            # A refund may yet need its fee, or give it back.
            and id not in self._reserve.unfinished
        ]

    def changes(self) -> dict[str, int]:
        return {
            id: self._withheld[id]
            for id, accrual in self._accruals.items()
            if self._withheld[id] != accrual.withheld
        }

    def _own_cost(self, id: str) -> int:
        return self.funded_of(id).amount + self.funded_of(id).fees

    def _withhold(self, id: str, most: int) -> None:
        accrual = self._accruals[id]
        self._move(id, max(min(most, accrual.amount - accrual.fee - self._withheld[id]), 0))

    def _move(self, id: str, amount: int) -> None:
        self._withheld[id] += amount
        self.balance += amount


def transfer(
    refund: Refund, payment: Settlement, fee: int, route: PoolRoute, sequence: int, now: datetime
) -> Payout:
    return Payout(
        id=refund.id,
        version=RESERVE_VERSION,
        purpose=Purpose.REFUND,
        merchant_id=payment.merchant_id,
        network=payment.network,
        decimals=payment.decimals,
        sequence=sequence,
        wallet=payment.payment.payer,
        seller_network=payment.network,
        seller_decimals=payment.decimals,
        seller_domain=route.seller_domain,
        settlement_id=payment.id,
        protocol=payment.protocol,
        traceparent=payment.traceparent,
        gross=0,
        from_reserve=refund.amount + fee,
        payout_fee=fee,
        amount=refund.amount,
        created_at=now,
    )


def _payout_of_surplus(
    reserve: Reserve, surplus: int, route: PoolRoute, sequence: int, now: datetime
) -> Payout | None:
    """None unless it is worth its fee, or a merchant could have any number sent for nothing."""
    tariff, rents = route.tariff, reserve.rents.due(())
    fee = tariff.payout_fee + rents * route.rent
    left = min(surplus - fee, route.limit)
    amount = left - tariff.dust(left)
    if amount <= max(bridge_fee := tariff.bridge_fee(amount), 0):
        return None
    payout = payout_to(
        reserve.merchant,
        reserve.network,
        route,
        (),
        sequence,
        now,
        from_reserve=amount + fee,
        payout_fee=fee,
        amount=amount,
        bridge_fee=bridge_fee,
        fast=tariff.bridge_ppm > 0,
    )
    return replace(payout, rents=rents) if route.rent else payout
