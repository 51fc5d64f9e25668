"""Who gets a payment's success, and what giving it back undoes."""

import asyncio

import pytest
from msgspec.structs import replace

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
from tests.store.stores import SqlStore
from tollway.chains.sender.attempts import End, Ending
from tollway.saga.signals import SignalKind
from tollway.saga.table import CLAIMABLE, CUSTODY, DIRECT, State
from tollway.store import settlements

GRACE_END = at(600)


async def claim_in_payout(store, payout_state=State.TRANSFERRING, **changes):
    """The gateway is so late to give `stl_1` back that a payout has it, together with `stl_2`."""
    await store.save(merchant())
    await store.put(settlement(1, **changes), settlement(2, claim="told"))
    await store.claim("stl_1", "key/1")
    await store.end_holds(at(1))
    assert (await open_payout(store, state=payout_state)).members == 2


async def test_a_payment_is_accepted_once(store):
    first = settlement(1, State.NEW)
    assert await store.find(first.id) is None
    assert await store.accept(first)
    assert not await store.accept(replace(first, merchant_id="mer_2"))
    assert await store.find(first.id) == first


async def test_only_money_that_has_arrived_and_stays_can_be_claimed(store):
    won = set()
    for number, state in enumerate(sorted({*CUSTODY, *DIRECT, State.SETTLED, State.REFUNDED})):
        payout_id = "pay_1" if state is State.IN_PAYOUT else None
        await store.put(row := settlement(number, state, payout_id=payout_id))
        if (await store.claim(row.id, "caller")).claim:
            won.add(state)
    assert won == CLAIMABLE
    assert await store.claim("stl_unknown", "caller") is None


async def test_a_caller_waits_only_while_the_pull_may_yet_land_and_no_one_has_the_success(database):
    store = await SqlStore.emptied(database)
    waiting = [settlement(1, State.NEW), settlement(2, State.PULLING)]
    over = [settlement(3, State.CONFIRMING), settlement(4, State.PULL_FAILED)]
    over.append(settlement(5, State.REPULLING, claim="told"))
    await store.put(*waiting, *over)
    found = await settlements.decided(database, [row.id for row in waiting + over])
    assert sorted(found) == [row.id for row in over]


async def test_one_of_many_callers_gets_the_success(store):
    await store.put(settlement(1, State.CONFIRMING))
    rows = await asyncio.gather(*(store.claim("stl_1", f"key{n}/call") for n in range(4)))
    assert sum(row.claim == f"key{n}" for n, row in enumerate(rows)) == 1


@pytest.mark.parametrize(("state", "due_at"), [(State.UNCLAIMED, NOW), (State.CONFIRMING, at(9))])
async def test_a_claim_ends_the_grace_period_and_no_other_wait(store, state, due_at):
    await store.put(settlement(1, state, due_at=at(9)))
    assert (await store.claim("stl_1", "caller")).due_at == due_at


async def test_a_payment_that_waits_for_its_refund_is_not_claimed(store):
    await store.put(settlement(1, State.UNCLAIMED, due_at=at(9)))
    await store.send_signal("stl_1", SignalKind.REFUND)
    assert (await store.claim("stl_1", "caller")).claim is None


async def test_a_key_gets_its_success_again_until_a_refund_is_asked(store):
    await store.put(settlement(1))
    await store.claim("stl_1", "key/1")
    assert (await store.claim("stl_1", "key/2")).claim == "key"
    assert (await store.claim("stl_1", "other/3")).claim == "key"
    await store.send_signal("stl_1", SignalKind.REFUND)
    assert await store.claim("stl_1", "key/4") is None
    await apply_signals(store)
    assert await store.claim("stl_1", "key/5") is None


async def test_a_payment_is_not_paid_out_until_its_reply_is_recorded_or_its_hold_ends(store):
    await store.save(merchant())
    await store.put(*map(settlement, (1, 2, 3)))
    for id, caller in (("stl_1", "a/1"), ("stl_2", "b/2"), ("stl_3", "taken to be told")):
        await store.claim(id, caller)
    await store.end_holds(NOW)
    assert await payable(store) == ["stl_3"]
    await store.record_replies(["stl_1"])
    assert await payable(store) == ["stl_1", "stl_3"]
    await store.end_holds(at(1))
    assert await payable(store) == ["stl_1", "stl_2", "stl_3"]


@pytest.mark.parametrize("caller", ["key/1", "plain"])
@pytest.mark.parametrize(
    ("state", "then", "due_at"),
    [
        (State.CONFIRMING, State.CONFIRMING, at(9)),
        (State.UNCLAIMED, State.UNCLAIMED, GRACE_END),
        (State.ACCRUING, State.UNCLAIMED, GRACE_END),
    ],
)
async def test_a_claim_that_is_given_back_is_open_to_anyone(store, caller, state, then, due_at):
    await store.put(settlement(1, state, due_at=at(9)))
    await store.claim("stl_1", caller)
    await store.give_back("stl_1", caller, GRACE_END)
    assert await store.get("stl_1") == settlement(1, then, due_at=due_at)
    assert (await store.claim("stl_1", "other/2")).claim == "other"


async def test_only_its_holder_gives_a_claim_back(store):
    await store.put(settlement(1))
    claimed = await store.claim("stl_1", "key/1")
    for caller in ("other/1", "key/2"):
        await store.give_back("stl_1", caller, GRACE_END)
    await store.give_back("stl_unknown", "key/1", GRACE_END)
    assert await store.get("stl_1") == claimed


async def test_a_claim_goes_back_only_when_every_call_with_its_key_has_left(store):
    await store.put(settlement(1))
    for caller in ("key/1", "key/2"):
        await store.claim("stl_1", caller)
    for _ in range(2):
        await store.give_back("stl_1", "key/1", GRACE_END)
    assert (await store.get("stl_1")).claim == "key"
    await store.give_back("stl_1", "key/2", GRACE_END)
    assert (await store.get("stl_1")).claim is None


async def test_a_success_that_was_told_never_goes_back(store):
    await store.put(settlement(1))
    await store.claim("stl_1", "key/1")
    await store.record_replies(["stl_1"])
    await store.claim("stl_1", "key/2")
    for caller in ("key/1", "key/2"):
        await store.give_back("stl_1", caller, GRACE_END)
    assert (await store.get("stl_1")).claim == "key"


async def test_giving_back_stops_a_payout_that_is_not_signed(store):
    await claim_in_payout(store)
    await store.give_back("stl_1", "key/1", GRACE_END)
    assert await store.get("stl_1") == settlement(1, State.UNCLAIMED, due_at=GRACE_END)
    assert await store.journal().append([signing()])
    await apply_signals(store)
    assert await states(store, "pay_1", "stl_1") == [State.VOIDED, State.UNCLAIMED]
    assert await payable(store) == ["stl_2"]


@pytest.mark.parametrize(("end", "claim"), [(None, "key"), (End.LANDED, "key"), (End.VOID, None)])
async def test_a_claim_stays_if_its_payout_can_land(store, end, claim):
    await claim_in_payout(store)
    await store.journal().append([signing()])
    await store.journal().conclude([Ending("pay_1-1", end)] if end else [], {}, NOW)
    await store.give_back("stl_1", "key/1", GRACE_END)
    assert (await store.get("stl_1")).claim == claim
    assert await waiting_signals(store) == ([] if claim else [("pay_1", SignalKind.VOID)])


async def test_a_claim_stays_if_an_operator_has_just_rebuilt_its_payout(store):
    """Such a payout has paid, though it has no step until the coordinator starts it."""
    await claim_in_payout(store, payout_state=State.NEW)
    await store.give_back("stl_1", "key/1", GRACE_END)
    row = await store.get("stl_1")
    assert (row.claim, row.payout_id) == ("key", "pay_1")


async def test_a_merchant_that_takes_unclaimed_payments_keeps_its_payout(store):
    await claim_in_payout(store, pay_unclaimed=True)
    await store.give_back("stl_1", "key/1", GRACE_END)
    row = await store.get("stl_1")
    assert (row.claim, row.payout_id) == (None, "pay_1")
    assert await waiting_signals(store) == []
