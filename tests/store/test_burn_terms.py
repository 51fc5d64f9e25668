"""Payouts that CCTP's terms have outdated are voided, and no others."""

import pytest

from tests.store.rows import (
    NETWORK,
    NOW,
    OTHER_NETWORK,
    apply_signals,
    merchant,
    open_payout,
    payout,
    settlement,
    signing,
    states,
    waiting_signals,
)
from tollway.chains.ports import BurnTerms, History
from tollway.chains.sender.attempts import End, Ending
from tollway.messages.steps import Step
from tollway.saga.fees import MAX_AMOUNT
from tollway.saga.records import Phase
from tollway.saga.table import State

TERMS = BurnTerms(limit=10**7, min_fee_parts=1000)
REFUSED = {"state": State.BURN_PENDING, "phase": Phase.BACKING_OFF, "seller_network": "there"}


@pytest.fixture(autouse=True)
async def terms_are_known(store):
    await store.book().open(History(cursor="10", balance=0))
    await store.save_terms(NETWORK.id, BurnTerms(limit=1))
    await store.save_terms(NETWORK.id, TERMS)


async def test_the_last_terms_of_each_network_are_kept(store):
    await store.save_terms(OTHER_NETWORK.id, BurnTerms(limit=2**256 - 1))
    terms = await store.sagas.burn_terms()
    assert terms[NETWORK.id] == TERMS
    assert terms[OTHER_NETWORK.id].limit >= MAX_AMOUNT


@pytest.mark.parametrize(
    ("changes", "is_voided"),
    [
        ({"gross": 1000}, True),
        ({"gross": 1000, "bridge_fee": 1}, False),
        ({"gross": 1_009_999, "bridge_fee": 99}, True),
        ({"gross": 1_009_999, "bridge_fee": 100}, False),
        ({"gross": 1_099_990, "decimals": 7, "bridge_fee": 90}, True),
        ({"gross": 1_099_990, "decimals": 7, "bridge_fee": 100}, False),
        ({"gross": 10**7, "bridge_fee": 1000, "members": 2}, False),
        ({"gross": 10**7 + 1, "bridge_fee": 1000, "members": 2}, True),
        # One payment is never split, so to make it again would change nothing.
        ({"gross": 10**7 + 1, "bridge_fee": 1000, "members": 1}, False),
        ({"gross": MAX_AMOUNT}, True),
        ({"state": State.BURNING}, True),
        ({"state": State.BURNING, "phase": Phase.WAITING}, False),
        ({"state": State.MINT_PENDING}, False),
        ({"network": OTHER_NETWORK.id}, False),
    ],
)
async def test_only_a_refused_payout_that_breaks_the_terms_is_voided(store, changes, is_voided):
    await store.put(payout(**REFUSED | changes))
    await store.sagas.void_outdated(NOW)
    assert await waiting_signals(store) == [("pay_1", "void")] * is_voided


async def test_it_is_voided_only_once_no_attempt_can_land(store):
    await store.save(merchant())
    await store.put(settlement())
    await open_payout(store, **REFUSED)
    journal = store.journal(treasury=True)
    assert await journal.append([signing(step=Step.BURN)]) == {}

    await store.sagas.void_outdated(NOW)
    await apply_signals(store)
    assert await states(store, "pay_1", "stl_1") == [State.BURN_PENDING, State.IN_PAYOUT]

    await journal.conclude([Ending("pay_1-1", End.MISSED)], {}, NOW)
    store.now = NOW.replace(minute=1)
    await apply_signals(store)
    assert await states(store, "pay_1", "stl_1") == [State.VOIDED, State.ACCRUING]


async def test_nothing_is_voided_while_the_journal_may_lack_a_burn(store):
    await store.put(payout(**REFUSED))
    await store.restart()
    await store.sagas.void_outdated(NOW)
    assert await waiting_signals(store) == []
