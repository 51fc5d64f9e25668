"""Signals, from their sending to what the coordinator makes of them."""

import pytest

from tests.store.rows import (
    NOW,
    apply_signals,
    at,
    merchant,
    open_payout,
    payable,
    settlement,
    signing,
    states,
    waiting_signals,
)
from tollway.chains.sender.attempts import End, Ending
from tollway.saga.records import SAGA_VERSION
from tollway.saga.signals import Refuse, SignalKind, Target
from tollway.saga.table import State
from tollway.store.signals import UnknownSaga


@pytest.fixture
async def paying(store):
    await store.save(merchant())
    await store.put(settlement(1), settlement(2))
    return await open_payout(store)


@pytest.mark.parametrize("id", ["stl_unknown", "pay_unknown", "stl_1"])
async def test_a_saga_that_is_missing_or_too_new_is_unknown(store, id):
    await store.put(settlement(1, version=SAGA_VERSION + 1))
    with pytest.raises(UnknownSaga):
        await store.send_signal(id, SignalKind.REFUND)


async def test_a_signal_that_can_never_apply_is_refused_and_not_stored(store):
    await store.put(settlement(1, State.REFUNDED))
    assert isinstance(await store.send_signal("stl_1", SignalKind.REFUND), Refuse)
    assert await waiting_signals(store) == []


async def test_a_signal_that_is_sent_twice_is_removed_once(store):
    await store.put(settlement(1))
    assert [await store.send_signal("stl_1", SignalKind.REFUND) for _ in range(2)] == [None, None]
    [signal] = await store.sagas.take_signals(NOW, at(1), 10)
    for is_first in (True, False):
        async with store.sagas.transaction() as transaction:
            assert await transaction.remove_signal(signal) == is_first


async def test_the_signals_that_waited_longest_are_taken_and_put_off(store):
    for number in (1, 2, 3):
        await store.put(settlement(number))
        store.now = at(-number)
        await store.send_signal(f"stl_{number}", SignalKind.REFUND)

    async def take(now):
        return [signal.saga_id for signal in await store.sagas.take_signals(now, at(5), 2)]

    assert [await take(NOW) for _ in range(3)] == [["stl_2", "stl_3"], ["stl_1"], []]
    assert len(await take(at(5))) == 2


async def test_a_target_comes_with_its_payout_and_whether_that_is_signed(store, paying):
    await store.journal().append([signing()])
    for id, member in (("stl_1", await store.get("stl_1")), ("pay_1", None)):
        async with store.sagas.transaction() as transaction:
            found = await transaction.lock_target(id)
        assert found == Target(settlement=member, payout=paying, signed=True)


async def test_a_refund_voids_the_payout_and_frees_the_other_members(store, paying):
    await store.send_signal("stl_1", SignalKind.REFUND)
    await apply_signals(store)
    assert await states(store, "pay_1", "stl_1") == [State.VOIDED, State.REFUNDING]
    assert (await store.get("stl_1")).payout_id is None
    assert await payable(store) == ["stl_2"]
    assert await waiting_signals(store) == []


async def test_a_refund_waits_while_the_payout_can_land(store, paying):
    await store.journal().append([signing()])
    await store.send_signal("stl_1", SignalKind.REFUND)
    await apply_signals(store)
    assert await states(store, "pay_1", "stl_1") == [State.TRANSFERRING, State.IN_PAYOUT]
    await store.journal().conclude([Ending("pay_1-1", End.VOID)], {}, NOW)
    store.now = at(5)
    await apply_signals(store)
    assert await states(store, "pay_1", "stl_1") == [State.VOIDED, State.REFUNDING]
