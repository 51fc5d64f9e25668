"""How refunds are funded: by example, and by seeded stories in which no unit may be lost."""

from random import Random

import pytest
from msgspec.structs import replace

from tests.support.sagas import START, settlement
from tollway.messages.calls import MintTarget
from tollway.saga.fees import Tariff
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual, PoolRoute
from tollway.saga.records import Purpose
from tollway.saga.refunds import Refund
from tollway.saga.rent import RentBalance
from tollway.saga.reserves import Funded, RefundTerms, Reserve, fund
from tollway.saga.table import State

NETWORK = "eip155:1"
MERCHANT = Merchant(
    id="mer_1",
    wallet="seller",
    network="eip155:2",
    target=MintTarget(recipient=bytes(32)),
    created_at=START,
)
TRANSFER_FEE, BRIDGE_FEE, RENT = 3, 20, 7


def route(fee, *, bridged):
    tariff = Tariff(platform_bps=0, pull_fee=0, payout_fee=fee, bridged=bridged)
    return PoolRoute(tariff=tariff, seller_domain=2, limit=10**9, rent=RENT * bridged)


TERMS = RefundTerms(
    back=route(TRANSFER_FEE, bridged=False),
    onward=route(BRIDGE_FEE, bridged=True),
    free_per_payment=1,
)


class Account:
    """One merchant's rows, kept as the store keeps them."""

    def __init__(self, target=0):
        self.target, self.balance, self.rents = target, 0, RentBalance()
        self.payments, self.accruals, self.waiting = {}, {}, []
        # By refund id, those that are funded: under way, and final.
        self.sending, self.sent = {}, {}
        self.payouts = []

    def sell(self, amount, fee=10, *, is_paid_out=False, state=State.ACCRUING):
        id = f"stl_{len(self.payments)}"
        self.payments[id] = settlement(state, id=id, amount=amount, fee=fee, pulled_at=START)
        if not is_paid_out:
            self.accruals[id] = Accrual(id, amount, fee, None, 0, START, START, "x402", "")
        return id

    def ask(self, payment, amount, **changes):
        id = f"ref_{payment}_{amount}_{len(self.waiting) + len(self.sending) + len(self.payouts)}"
        fields = {"settlement_id": payment, "merchant_id": "mer_1", "network": NETWORK} | changes
        self.waiting.append(Refund(id=id, amount=amount, sender="s", created_at=START, **fields))
        return id

    def land(self):
        self.sent, self.sending = self.sent | self.sending, {}

    def cancel(self, id):
        self.balance += self.sending.pop(id).from_reserve

    def funded(self, payment):
        own = [t for t in (self.sending | self.sent).values() if t.settlement_id == payment]
        amount, fees = sum(t.amount for t in own), sum(t.payout_fee for t in own)
        return Funded(count=len(own), amount=amount, fees=fees)

    def fund(self):
        reserve = Reserve(
            merchant=MERCHANT,
            network=NETWORK,
            balance=self.balance,
            target=self.target,
            next_sequence=len(self.payouts) + 1,
            waiting=[(refund, self.payments[refund.settlement_id]) for refund in self.waiting],
            accruals=list(self.accruals.values()),
            funded={id: self.funded(id) for id in self.payments},
            unfinished=frozenset(r.settlement_id for r in (*self.waiting, *self.sending.values())),
            rents=self.rents,
        )
        funding = fund(reserve, TERMS, START)
        self.balance += funding.balance_change
        for id, withheld in funding.withheld.items():
            self.accruals[id] = replace(self.accruals[id], withheld=withheld)
        for batch in funding.batches:
            self.payouts.append(batch.payout)
            if batch.payout.purpose is Purpose.REFUND:
                self.sending[batch.payout.id] = batch.payout
            for member in batch.members:
                del self.accruals[member.settlement_id]
        self.waiting = list(funding.short)
        return funding

    def withheld(self):
        return [accrual.withheld for accrual in self.accruals.values()]


def test_a_refund_takes_its_own_payment_then_the_reserve_then_the_oldest():
    account = Account()
    oldest, _, own = account.sell(500), account.sell(500), account.sell(100)
    account.balance = 30
    account.ask(own, 80)
    account.ask(account.sell(100, is_paid_out=True), 70)

    assert account.fund().withheld == {own: 80, oldest: 40}
    assert account.balance == 0


def test_a_small_refund_does_not_pass_an_older_one_that_is_short():
    account = Account()
    gone, _ = account.sell(1000, is_paid_out=True), account.sell(110)
    ids = [account.ask(gone, 500), account.ask(gone, 5)]

    funding = account.fund()

    assert [refund.id for refund in funding.short] == ids
    assert (funding.shortfall, account.balance, account.sending) == (405, 100, {})
    [closing] = account.payouts
    assert (closing.amount, closing.member_fees, closing.withheld) == (0, 10, 100)


def test_a_fee_is_taken_only_by_its_own_payments_refunds():
    account = Account()
    gone, own = account.sell(100, is_paid_out=True), account.sell(100)
    account.ask(own, 100)
    account.fund()
    assert (len(account.sending), account.withheld()) == (1, [100])

    account.sell(100)
    account.ask(gone, 91)
    assert account.fund().shortfall == 1


def test_a_cancel_brings_back_the_fee_before_another_refund_can_spend_it():
    account = Account()
    gone, own = account.sell(100, is_paid_out=True), account.sell(100)
    whole = account.ask(own, 100)
    account.fund()
    account.cancel(whole)
    account.ask(gone, 100)

    assert account.fund().shortfall == 10
    assert account.payouts[-1].member_fees == 10


def test_only_a_payments_first_refunds_are_free():
    account = Account()
    own = account.sell(1000)
    for amount in (1, 2, 3):
        account.ask(own, amount)
    account.fund()
    assert [t.payout_fee for t in account.sending.values()] == [0, TRANSFER_FEE, TRANSFER_FEE]


@pytest.mark.parametrize(
    ("state", "amount", "changes"),
    [
        (State.IN_PAYOUT, 101, {}),
        (State.IN_PAYOUT, 1, {"merchant_id": "mer_2"}),
        (State.IN_PAYOUT, 1, {"network": "eip155:2"}),
        (State.PULL_REVERSED, 1, {}),
        (State.REFUNDING, 1, {}),
    ],
)
def test_a_request_that_its_payment_does_not_allow_is_refused(state, amount, changes):
    account = Account()
    account.sell(1000)
    id = account.ask(account.sell(100, is_paid_out=True, state=state), amount, **changes)
    funding = account.fund()
    assert (list(funding.refused), funding.batches, funding.withheld) == ([id], [], {})


@pytest.mark.parametrize(
    ("surplus", "unpaid_rents", "sent"),
    [(BRIDGE_FEE, 0, []), (BRIDGE_FEE + 1, 0, [1]), (100, 1, [100 - BRIDGE_FEE - RENT])],
)
def test_a_surplus_is_paid_out_only_at_its_own_cost(surplus, unpaid_rents, sent):
    account = Account(target=50)
    account.balance, account.rents = 50 + surplus, RentBalance(unpaid_rents)
    account.fund()
    assert [payout.amount for payout in account.payouts] == sent
    assert account.balance == 50 + (0 if sent else surplus)


@pytest.mark.parametrize("seed", range(150))
def test_no_story_makes_or_loses_a_unit(seed):
    random, account = Random(seed), Account()
    brought = 0
    for _ in range(40):
        match random.choice(("sell", "sell", "ask", "ask", "ask", "land", "cancel", "target")):
            case "sell":
                amount, is_paid_out = random.randint(11, 300), random.random() < 0.3
                account.sell(amount, is_paid_out=is_paid_out)
                brought += 0 if is_paid_out else amount
            case "ask" if account.payments:
                payment = random.choice(list(account.payments.values()))
                account.ask(payment.id, random.choice((payment.amount, random.randint(1, 150))))
            case "land":
                account.land()
            case "cancel" if account.sending:
                account.cancel(random.choice(list(account.sending)))
            case "target":
                account.target = random.choice((0, 0, 40, 400))
        account.fund()

        refunds = (account.sending | account.sent).values()
        others = [payout for payout in account.payouts if payout.purpose is None]
        gone = sum(p.amount + p.payout_fee + p.member_fees for p in (*refunds, *others))
        left = sum(accrual.amount - accrual.withheld for accrual in account.accruals.values())
        assert account.balance >= 0
        assert brought == gone + left + account.balance
        for id, payment in account.payments.items():
            funded = account.funded(id)
            assert funded.amount <= payment.amount
            if accrual := account.accruals.get(id):
                most = max(accrual.amount - accrual.fee, funded.amount + funded.fees)
                assert 0 <= accrual.withheld <= min(most, accrual.amount)
        if account.waiting or account.balance < account.target:
            assert all(accrual.net <= 0 for accrual in account.accruals.values())
        # It comes to rest, so the coordinator's loop cannot spin.
        account.fund()
        assert account.fund().is_idle
