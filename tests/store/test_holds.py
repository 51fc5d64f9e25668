"""What holds stop, in the senders' journal and in the coordinator."""

import pytest

from tests.store.rows import (
    NETWORK,
    NOW,
    OTHER_NETWORK,
    POLICY,
    apply_signals,
    at,
    committer_of,
    merchant,
    open_payout,
    payable,
    payout,
    settlement,
    signing,
    states,
    waiting_signals,
)
from tests.store.stores import SqlStore
from tollway.chains.ports import History
from tollway.chains.sender.attempts import IS_HELD, End, Ending
from tollway.coordinator.events import EventHandler
from tollway.messages.envelopes import Nudge, Result
from tollway.messages.outcomes import Failed, Waiting
from tollway.messages.steps import Step
from tollway.saga.pooling import is_due
from tollway.saga.records import HELD, Phase, Purpose
from tollway.saga.signals import SignalKind
from tollway.saga.table import State
from tollway.store import progress

ISSUED = {"phase": Phase.ISSUED, "due_at": at(20), "attempt": 1, "attempt_started_at": NOW}
BRIDGED = {"state": State.BURNING, "seller_network": OTHER_NETWORK.id}


@pytest.fixture
async def burner(store):
    await store.book().open(History(cursor="10", balance=0))
    await store.save(merchant())
    return store.journal(treasury=True)


async def coordinate(store, *events):
    """Does one turn of each of the coordinator's loops but the pooler's."""
    handler = EventHandler(committer_of(store))
    for event in events:
        await handler.handle(event)
    await handler.review_holds()
    await handler.wake_due()
    await apply_signals(store)


def result(outcome, saga_id="pay_1", step=Step.TRANSFER):
    return Result(saga_id=saga_id, step=step, delivery=0, outcome=outcome)


@pytest.mark.parametrize(
    ("subject", "is_stopped"),
    [
        *((s, True) for s in ("stl_2", "mer_1", NETWORK.id, OTHER_NETWORK.id, "seller")),
        *((s, False) for s in ("stl_3", "mer_2", "eip155:3", "buyer")),
    ],
)
async def test_what_stops_a_burn(store, burner, subject, is_stopped):
    await store.put(settlement(1), settlement(2))
    await open_payout(store, **BRIDGED)
    await store.put(settlement(3))
    await store.hold(subject)
    burn = signing(step=Step.BURN)
    assert await burner.append([burn]) == ({"pay_1:burn": IS_HELD} if is_stopped else {})
    if is_stopped:
        assert (await burner.effects(["pay_1:burn"]))["pay_1:burn"].attempts == []
        await store.release(subject)
        assert await burner.append([burn]) == {}


@pytest.mark.parametrize(
    ("subject", "is_stopped"),
    [
        *((s, True) for s in ("stl_1", "mer_1", NETWORK.id, "buyer")),
        *((s, False) for s in ("stl_2", OTHER_NETWORK.id, "seller")),
    ],
)
async def test_what_stops_a_refund(store, burner, subject, is_stopped):
    await store.save(merchant(network=OTHER_NETWORK.id))
    await store.put(settlement(1, State.REFUNDING, seller_network=OTHER_NETWORK.id))
    await store.hold(subject)
    assert bool(await burner.append([signing("stl_1", Step.REFUND)])) == is_stopped


@pytest.mark.parametrize("subject", ["pay_1", NETWORK.id, "seller"])
async def test_what_stops_a_withdrawal(store, burner, subject):
    await store.put(payout(merchant_id=None))
    await store.hold(subject)
    assert await burner.append([signing()]) == {"pay_1:transfer": IS_HELD}


async def test_a_held_network_still_pulls_and_moves_money_between_its_treasuries(store, burner):
    await store.put(settlement(1, State.PULLING), payout(merchant_id=None, purpose=Purpose.MOVE))
    await store.hold(NETWORK.id)
    assert await store.journal().append([signing("stl_1", Step.PULL, signer="gas")]) == {}
    assert await burner.append([signing()]) == {}


async def test_what_was_signed_is_followed_and_repriced_but_not_signed_anew(store, burner):
    await store.put(payout(**ISSUED))
    assert await burner.append([signing()]) == {}
    await store.hold("mer_1")
    assert await burner.append_replacement(signing(number=2)[1])
    await coordinate(store, result(Waiting(0)))
    assert (await store.get("pay_1")).delivery == 1

    await burner.conclude([Ending(f"pay_1-{n}", End.VOID) for n in (1, 2)], {}, NOW)
    assert await burner.append([signing(number=3, slot=1)]) == {"pay_1:transfer": IS_HELD}
    await coordinate(store, Nudge(saga_id="pay_1", cause="due"))
    assert (await store.get("pay_1")).reason_code == HELD


@pytest.mark.parametrize(
    ("saga", "subject"),
    [
        (payout(**ISSUED, reason="no gas", reason_code="out_of_gas"), "mer_1"),
        (settlement(1, State.REFUNDING, **ISSUED), "buyer"),
    ],
    ids=["payout", "refund"],
)
async def test_a_held_saga_rests_for_days_and_resumes_at_once(store, burner, saga, subject):
    await store.put(saga)
    await store.hold(subject)
    await coordinate(store, result(Failed("it cannot", can_heal=False), saga.id, saga.step))
    for day in range(3):
        store.now = at(day * 86400)
        await coordinate(store)
        now = await store.get(saga.id)
        assert (now.state, now.attempt, now.delivery, now.reason) == (saga.state, 1, 0, "")

    await store.release(subject)
    await coordinate(store)
    now = await store.get(saga.id)
    assert (now.phase, now.attempt, now.delivery, now.reason_code) == (Phase.ISSUED, 1, 1, "")
    assert now.attempt_started_at == store.now


async def test_a_held_payout_is_no_stall_of_its_treasury(database):
    store = await SqlStore.emptied(database)
    await store.put(payout(**ISSUED, reason_code="gas_price_above_ceiling"))

    async def stalled_seconds():
        await database.execute("UPDATE treasury_progress SET heard_at = now() - interval '1 hour'")
        await progress.report(database, NETWORK.id, progress.Beat(), 60)
        return (await progress.load(database))[NETWORK.id].stalls[progress.Stall.PAYOUTS]

    assert [await stalled_seconds(), await stalled_seconds()] == [0, 60]
    await store.hold("mer_1")
    await coordinate(store, result(Waiting(2)))
    assert await stalled_seconds() == 0


async def test_it_rests_until_its_last_hold_is_released(store, burner):
    await store.put(payout(**ISSUED))
    await store.hold("mer_1")
    await store.hold("seller")
    await coordinate(store, result(Waiting(2)))
    await store.release("mer_1")
    await coordinate(store)
    assert (await store.get("pay_1")).delivery == 0


async def test_a_resting_saga_that_was_signed_between_two_holds_is_followed(store, burner):
    await store.put(payout(**ISSUED))
    await store.hold("mer_1")
    await coordinate(store, result(Waiting(2)))
    await store.release("mer_1")
    assert await burner.append([signing()]) == {}
    await store.hold("mer_1")
    await coordinate(store)
    assert (await store.get("pay_1")).phase is Phase.ISSUED


async def test_an_unclaimed_payment_is_not_refunded_until_its_release(store, burner):
    await store.put(*(settlement(n, State.UNCLAIMED, due_at=NOW, pull_tx="0x") for n in (1, 2)))
    await store.hold("mer_1")
    await coordinate(store)
    assert await states(store, "stl_1", "stl_2") == [State.UNCLAIMED] * 2

    await store.claim("stl_2", "caller")
    await coordinate(store)
    assert await states(store, "stl_1", "stl_2") == [State.UNCLAIMED, State.ACCRUING]

    await store.release("mer_1")
    await coordinate(store)
    assert await states(store, "stl_1", "stl_2") == [State.REFUNDING, State.ACCRUING]


async def test_a_held_payment_leaves_its_batch_and_the_others_are_due(store, burner):
    await store.save(merchant(policy=POLICY))
    await store.put(*map(settlement, (1, 2, 3)))
    await open_payout(store)
    await store.hold("stl_1")
    await coordinate(store)

    assert await states(store, "pay_1", "stl_1") == [State.VOIDED, State.ACCRUING]
    assert await payable(store) == ["stl_2", "stl_3"]
    [summary] = await store.sagas.pool_summaries(batching=True)
    assert (summary.owed, is_due(summary, NOW)) == (1800, True)

    await open_payout(store)
    assert await store.sagas.pool_summaries(batching=True) == []
    await store.release("stl_1")
    [summary] = await store.sagas.pool_summaries(batching=True)
    assert (summary.owed, is_due(summary, NOW)) == (900, True)


async def test_a_signed_batch_is_kept_until_its_transaction_is_dead(store, burner):
    await store.put(settlement(1), settlement(2))
    await open_payout(store)
    assert await burner.append([signing()]) == {}
    await store.hold("stl_1")
    await coordinate(store)
    assert await states(store, "pay_1") == [State.TRANSFERRING]

    await burner.conclude([Ending("pay_1-1", End.VOID)], {}, NOW)
    store.now = at(5)
    await coordinate(store)
    assert await payable(store) == ["stl_2"]


async def test_a_batch_is_kept_while_a_restored_journal_is_checked(store, burner):
    await store.put(settlement(1), settlement(2))
    await open_payout(store)
    await store.hold("stl_1")
    await store.restart()
    await store.sagas.review_holds(NOW)
    assert await waiting_signals(store) == []


@pytest.mark.parametrize("subject", ["mer_1", NETWORK.id, OTHER_NETWORK.id, "seller"])
async def test_a_held_pool_opens_no_payout(store, burner, subject):
    await store.save(merchant(network=OTHER_NETWORK.id))
    await store.put(settlement())
    await store.hold(subject)
    assert await store.sagas.pool_summaries(batching=False) == []
    await store.release(subject)
    assert len(await store.sagas.pool_summaries(batching=False)) == 1


async def test_a_refund_can_be_asked_for_under_a_hold_and_waits_for_it(store, burner):
    await store.put(settlement())
    await open_payout(store, **ISSUED)
    await store.hold("stl_1")
    await coordinate(store, result(Waiting(2)))
    assert await store.send_signal("stl_1", SignalKind.REFUND) is None
    await coordinate(store)
    assert await states(store, "pay_1", "stl_1") == [State.VOIDED, State.REFUNDING]
    assert await burner.append([signing("stl_1", Step.REFUND)]) == {"stl_1:refund": IS_HELD}
