"""How much may be advanced, and what a lost advance does to the books."""

from collections import Counter

import pytest
from msgspec.structs import replace

from tests.store.rows import NETWORK, NOW, ROUTE, merchant, payout, settlement
from tests.support.sagas import PROOF
from tollway.saga.advances import Exposure, accrual_of, plan_advances
from tollway.saga.pooling import Pool
from tollway.saga.postings import Account, postings_of, treasury_change
from tollway.saga.table import State


@pytest.mark.parametrize(
    ("exposure", "room"),
    [
        (Exposure(backing=500), 100),
        (Exposure(outstanding=30, lost=20, backing=500), 50),
        (Exposure(outstanding=30, lost=20, backing=40), 10),
        (Exposure(outstanding=30, backing=10), -20),
    ],
)
def test_the_room_is_within_both_the_limit_and_the_backing(exposure, room):
    assert exposure.room(100) == room


def test_a_payment_that_does_not_fit_leaves_the_room_to_smaller_ones():
    amounts = {1: 1000, 2: 5000, 3: 1500, 4: 1000}
    accruals = [accrual_of(settlement(n, amount=a, payout_fee=10)) for n, a in amounts.items()]
    pool = Pool(merchant=merchant(), network=NETWORK.id, next_sequence=1, dust=0, accruals=accruals)
    made = [batch.payout for batch in plan_advances(pool, ROUTE, 2500, NOW)]
    assert [(p.settlement_id, p.amount) for p in made] == [("stl_1", 890), ("stl_3", 1390)]


def test_a_loss_closes_the_merchants_account_and_moves_nothing_on_chain():
    paid = payout(1, State.SETTLED, amount=900, member_fees=100, departure=PROOF, advanced=True)
    postings, books = postings_of(replace(paid, lost_at=NOW)), Counter()
    for posting in postings:
        books.update({posting.source: -posting.amount, posting.destination: posting.amount})
    assert books == Counter(
        {Account.LOST_ADVANCES: -1000, Account.DELIVERED: 900, Account.FEES: 100}
    )
    assert sum(map(treasury_change, postings)) == -900
    assert set(postings_of(paid)) < set(postings)
