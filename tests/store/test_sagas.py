"""The coordinator's port: locks, updates, timers and the outbox."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.store.rows import NOW, at, payout, settlement, signing, states
from tests.support.sagas import PROOF, RULES
from tollway.chains.sender.attempts import End, Ending
from tollway.messages.envelopes import OutgoingMessage, Result
from tollway.messages.outcomes import Landed
from tollway.messages.steps import Step
from tollway.saga.engine import Decision, DecisionInputs
from tollway.saga.records import SAGA_VERSION, Phase
from tollway.saga.table import State, Trigger


def decide(saga):
    return Decision(saga, DecisionInputs(now=NOW, rules=RULES))


def started(saga):
    (decision := decide(saga)).fire(Trigger.START)
    return decision


def letter(name):
    return OutgoingMessage(
        subject="subject", message_id=name, body=name.encode(), traceparent="trace"
    )


async def send(store, letters, sweep_at=NOW):
    async with store.sagas.transaction() as transaction:
        await transaction.journal([], letters, sweep_at)


async def test_a_lock_leaves_out_what_is_unknown_resting_or_too_new(store):
    awake = [payout(1), settlement(1, State.PULLING)]
    await store.put(*awake, settlement(2), settlement(3, State.PULLING, version=SAGA_VERSION + 1))
    ids = ["stl_4", "stl_3", "stl_2", "stl_1", "pay_1"]
    async with store.sagas.transaction() as transaction:
        assert await transaction.lock(ids) == awake
    assert await store.sagas.existing(ids) == set(ids[1:])


async def test_a_second_lock_waits_and_sees_what_the_first_committed(store):
    await store.put(settlement(1, State.NEW))

    async def start():
        async with store.sagas.transaction() as transaction:
            [saga] = await transaction.lock(["stl_1"])
            await asyncio.sleep(0)
            if saga.state is State.NEW:
                await transaction.update([started(saga)])
            return saga.state

    assert sorted(await asyncio.gather(start(), start())) == [State.NEW, State.PULLING]


async def test_a_transaction_that_fails_writes_nothing(store):
    await store.put(saga := settlement(1, State.NEW))

    async def fail():
        async with store.sagas.transaction() as transaction:
            await transaction.update([decision := started(saga)])
            await transaction.journal([decision], {saga.id: letter("one")}, NOW)
            raise RuntimeError

    with pytest.raises(RuntimeError):
        await fail()
    assert await states(store, saga.id) == [State.NEW]
    assert await store.sagas.take_unpublished(NOW, NOW, 10) == {}


async def test_an_update_writes_progress_and_findings_but_not_the_claim(store):
    saga = settlement(1, State.PULLING, phase=Phase.ISSUED, pulled_at=None)
    await store.put(replace(saga, claim="the gateway's"))
    decision = decide(saga)
    decision.apply_result(
        Result(saga_id=saga.id, step=Step.PULL, delivery=0, outcome=Landed(PROOF))
    )
    async with store.sagas.transaction() as transaction:
        await transaction.update([decision])
    assert decision.saga.pull_tx == PROOF.tx_hash
    assert await store.get(saga.id) == replace(decision.saga, claim="the gateway's")


async def test_what_is_due_comes_oldest_first_up_to_the_limit_of_each_kind(store):
    await store.put(
        *(settlement(n, State.PULLING, due_at=at(-n)) for n in (1, 2, 3)),
        settlement(4, State.PULLING, due_at=at(1)),
        settlement(5, State.PULLING, due_at=at(-9), version=SAGA_VERSION + 1),
        payout(1, due_at=NOW),
        payout(2, State.SETTLED),
    )
    assert await store.sagas.due(NOW, 2) == ["pay_1", "stl_3", "stl_2"]


@pytest.mark.parametrize(
    ("end", "is_signed"), [(None, True), (End.LANDED, True), (End.MISSED, False), (End.VOID, False)]
)
async def test_a_step_is_signed_while_an_attempt_has_landed_or_can(store, end, is_signed):
    await store.put(*(sagas := [payout(1), payout(2), settlement(1)]))
    await store.journal().append([signing()])
    await store.journal().conclude([Ending("pay_1-1", end)] if end else [], {}, NOW)
    async with store.sagas.transaction() as transaction:
        assert await transaction.signed(sagas) == ({"pay_1"} if is_signed else set())


async def test_a_step_that_a_stranger_made_is_signed(store):
    await store.put(saga := settlement(1, State.PULLING))
    await store.journal().conclude([], {"stl_1:pull": PROOF}, NOW)
    async with store.sagas.transaction() as transaction:
        assert await transaction.signed([saga]) == {"stl_1"}


async def test_a_letter_is_swept_when_due_and_again_until_it_is_forgotten(store):
    await send(store, letters := {"stl_1": letter("one")}, at(3))
    assert await store.sagas.take_unpublished(at(2), at(5), 10) == {}
    assert await store.sagas.take_unpublished(at(3), at(6), 10) == letters
    assert await store.sagas.take_unpublished(at(5), at(8), 10) == {}
    assert await store.sagas.take_unpublished(at(6), at(9), 10) == letters
    await store.sagas.forget_published([("stl_1", "one")])
    assert await store.sagas.take_unpublished(at(99), at(99), 10) == {}


async def test_a_newer_letter_replaces_the_older_and_is_not_forgotten_with_it(store):
    await send(store, {"stl_1": letter("old")})
    await send(store, {"stl_1": letter("new")})
    await store.sagas.forget_published([("stl_1", "old")])
    assert await store.sagas.take_unpublished(NOW, NOW, 10) == {"stl_1": letter("new")}


async def test_a_sweep_keeps_to_its_limit(store):
    await send(store, {f"stl_{n}": letter(str(n)) for n in range(3)})
    assert [len(await store.sagas.take_unpublished(NOW, at(3), 2)) for _ in range(3)] == [2, 1, 0]
