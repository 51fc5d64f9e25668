"""Random stories leave both stores the same at every step, which finds drift that no case names."""

from contextlib import suppress
from random import Random

import pytest

from tests.store import rows
from tests.store.stores import CopiedStore, SqlStore
from tollway.chains.sender.attempts import End, Ending
from tollway.saga.signals import SignalKind
from tollway.saga.table import State
from tollway.store.signals import UnknownSaga

STEPS = 80
SETTLEMENTS = ["stl_1", "stl_2", "stl_3"]
PAYOUTS = ["pay_1", "pay_2", "pay_3"]
CALLERS = ["a/1", "a/2", "b/3", "plain"]


async def wake(store):
    async with rows.committer_of(store).unit_of_work() as work:
        for saga in await work.transaction.lock(await store.sagas.due(store.now, 10)):
            work.decide(saga).apply_timer()
        await work.transaction.update(work.decisions)


def any_step(random):
    id, caller, payout = map(random.choice, (SETTLEMENTS, CALLERS, PAYOUTS))
    refunds = random.random() < 0.3
    target, kind = (id, SignalKind.REFUND) if refunds else (payout, random.choice(list(SignalKind)))
    ending = Ending(f"{payout}-1", random.choice(list(End)))
    signing = rows.signing(payout, slot=PAYOUTS.index(payout))
    weights = {
        lambda store: store.claim(id, caller): 6,
        lambda store: store.give_back(id, caller, rows.at(40)): 8,
        lambda store: store.record_replies([id]): 1,
        lambda store: store.end_holds(store.now): 3,
        lambda store: store.send_signal(target, kind): 1,
        lambda store: store.journal().append([signing]): 1,
        lambda store: store.journal().conclude([ending], {}, store.now): 1,
        rows.open_payout: 3,
        rows.apply_signals: 2,
        wake: 3,
    }
    return random.choices(list(weights), weights.values())[0]


async def after(step, store):
    reply = UnknownSaga
    with suppress(UnknownSaga):
        reply = await step(store) or None
    await store.sagas.finish_releases()
    return {
        "reply": reply,
        "sagas": [await store.get(id) for id in (*SETTLEMENTS, *PAYOUTS)],
        "summaries": await store.sagas.pool_summaries(batching=True),
        "pool": await rows.pool_of(store),
        "signals": await rows.waiting_signals(store),
    }


@pytest.mark.parametrize("seed", range(8))
async def test_both_stores_tell_the_same_story(database, seed):
    random, stores = Random(seed), (await SqlStore.emptied(database), CopiedStore())
    chosen = [random.random() < 0.2 for _ in SETTLEMENTS]
    for store in stores:
        await store.save(rows.merchant(policy=rows.POLICY, pay_now_at=rows.NOW))
        for number, pay_unclaimed in enumerate(chosen, 1):
            waiting = {"due_at": rows.at(60), "pay_unclaimed": pay_unclaimed}
            await store.put(rows.settlement(number, State.UNCLAIMED, **waiting))
    for second in range(STEPS):
        step = any_step(random)
        for store in stores:
            store.now = rows.at(second)
        real, copied = [await after(step, store) for store in stores]
        assert copied == real, f"at step {second}"
