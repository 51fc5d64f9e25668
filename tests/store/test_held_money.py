"""The money that a hold is said to keep is the money that it stops."""

from types import SimpleNamespace

import pytest

from tests.store.rows import (
    NETWORK,
    OTHER_NETWORK,
    fund_refunds,
    hold,
    merchant,
    open_payout,
    open_treasury,
    payout,
    settlement,
    signing,
)
from tests.store.stores import HOLD_RULES, SqlStore
from tollway.saga.records import Purpose
from tollway.saga.table import State
from tollway.store import held, held_money
from tollway.store.held import HoldRules

HOME, AWAY = NETWORK.id, OTHER_NETWORK.id


@pytest.fixture
async def store(database):
    store = await SqlStore.emptied(database)
    await open_treasury(store)
    await store.save(merchant(network=AWAY))
    await store.save(merchant(id="mer_2", wallet="other"))
    return store


async def kept_by(store, subject, rules=HOLD_RULES):
    found = (await held_money.kept_by(store.database, {subject: hold(subject).kind}, rules))[
        subject
    ]
    return found.payments, found.transfers, found.amount


async def test_each_kind_of_hold_counts_what_the_burner_would_refuse(store):
    await store.put(settlement(1), settlement(2))
    await open_payout(store, state=State.BURNING, seller_network=AWAY, gross=2000)
    sagas = [
        settlement(3, amount=2_000),
        settlement(4, State.CONFIRMING, amount=4_000),
        settlement(5, State.UNCLAIMED, amount=8_000),
        settlement(6, State.REFUNDING, amount=16_000),
        settlement(7, merchant_id="mer_2", network=AWAY, amount=32_000),
        payout(2, merchant_id=None, wallet="ours", gross=64_000),
        payout(3, merchant_id=None, wallet="next", gross=128_000, purpose=Purpose.MOVE),
    ]
    await store.put(*sagas, settlement(8, State.REFUNDED), payout(4, State.ATTESTING))
    amounts = {"pay_1": 2000} | {saga.id: saga.amount for saga in sagas}
    for subject in (
        *("mer_1", "mer_2", HOME, AWAY, "seller", "other", "buyer", "ours"),
        *("stl_3", "stl_4", "stl_6", "pay_2", "pay_3"),
    ):
        await store.hold(subject)
        stopped = await held.on(store.database, [*amounts, "stl_8", "pay_4"], HOLD_RULES)
        assert stopped, subject
        assert (await kept_by(store, subject))[2] == 10 * sum(map(amounts.get, stopped)), subject
        await store.release(subject)
    assert await kept_by(store, "stl_1") == (1, 0, 10_000)
    assert await kept_by(store, HOME) == (7, 1, 1_280_000)


async def test_what_is_signed_is_not_kept(store):
    await store.put(settlement(1))
    await open_payout(store)
    assert await kept_by(store, "mer_1") == await kept_by(store, "stl_1") == (1, 0, 10_000)
    await store.journal(treasury=True).append([signing()])
    assert await kept_by(store, "mer_1") == await kept_by(store, "stl_1") == (0, 0, 0)


async def test_a_refunded_part_counts_once(store):
    await store.put(settlement(1))
    await store.refund("stl_1", 300)
    await fund_refunds(store)
    assert await kept_by(store, "mer_1") == await kept_by(store, "stl_1") == (1, 1, 10_000)
    assert await kept_by(store, "buyer") == (0, 1, 3_000)


async def test_an_alias_covers_its_wallet_and_seven_decimals_add_to_six(store):
    await store.put(settlement(1), settlement(2, network=AWAY, decimals=7))
    network = SimpleNamespace(aliases_of=lambda wallet: {wallet, f"account of {wallet}"})
    rules = HoldRules(deny_list=True, networks={AWAY: network})
    assert await kept_by(store, "account of seller", rules) == (2, 0, 11_000)
