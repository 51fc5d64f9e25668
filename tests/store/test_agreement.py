"""Random stories leave both stores the same at every step, which finds drift that no case names."""

from contextlib import suppress
from random import Random

import pytest
from msgspec import UNSET
from msgspec.structs import replace

from tests.store import rows
from tests.store.stores import CopiedStore, SqlStore
from tollway.chains.sender.attempts import End, Ending
from tollway.messages.calls import Proof
from tollway.saga.signals import SignalKind
from tollway.saga.table import State, Trigger
from tollway.store.signals import UnknownSaga

STEPS = 80
REFUND_STEPS = 60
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


class Shop:
    """One store's side of a story of refunds."""

    def __init__(self, store):
        self.store, self.payments, self.refunds, self.payouts = store, [], [], []

    async def sell(self, **changes):
        await self.store.put(sale := rows.settlement(len(self.payments) + 1, **changes))
        self.payments.append(sale.id)

    async def refund(self, id, amount, key):
        reply = await self.store.refund(id, amount, key)
        if reply.startswith("ref_") and reply not in self.refunds:
            self.refunds.append(reply)
        return reply

    async def fund(self):
        funding = await rows.fund_refunds(self.store)
        self.payouts += [batch.payout.id for batch in funding.batches] if funding else []
        return funding

    async def fund_beside(self, id):
        async with self.store.locked(id):
            return await self.fund()

    async def pay(self):
        if made := await rows.open_payout(self.store):
            self.payouts.append(made.id)

    async def sign(self, id):
        return await self.store.journal().append([rows.signing(id, slot=self.payouts.index(id))])

    async def land(self, id):
        async with rows.committer_of(self.store).unit_of_work() as work:
            for saga in await work.transaction.lock([id]):
                if saga.state is State.TRANSFERRING:
                    decision = work.decide(saga)
                    proof = Proof(tx_hash=id, event_id=id, amount=saga.amount)
                    decision.saga = replace(saga, departure=proof)
                    decision.fire(Trigger.DONE)
            await work.transaction.update(work.decisions)

    async def after(self, step):
        store = self.store
        reply = await step(self) or None
        await store.sagas.finish_releases()
        async with store.sagas.transaction() as transaction:
            reserve = await transaction.lock_reserve(*rows.POOL)
            targets = [await transaction.lock_target(id) for id in self.payments]
        return {
            "reply": reply,
            "sagas": [await store.get(id) for id in self.payouts],
            "targets": [replace(t, open_refunds=sorted(t.open_refunds)) for t in targets],
            "refunds": [await store.status(id) for id in self.refunds[-3:]],
            "reserve": reserve,
            "needs": await store.sagas.reserve_needs(),
            "summaries": await store.sagas.pool_summaries(batching=False),
            "pool": await rows.pool_of(store),
            "signals": sorted(await rows.waiting_signals(store)),
        }


def any_refund_step(random, seen):
    id, key = random.choice(seen.payments), random.choice((None, None, None, "a", "b"))
    amount, target = random.choice((UNSET, 50, 300, 950)), random.choice((0, 0, 400, 1500))
    sale = random.choice(
        (
            *({}, {}, {"claim": "caller"}),
            {"state": State.SETTLED, "direct": True, "payment": rows.direct_sale(0).payment},
            {"state": State.CONFIRMING, "claim": "caller", "pulled_at": None},
        )
    )
    weights = {
        lambda shop: shop.refund(id, amount, key): 6,
        lambda shop: shop.store.set_target(*rows.POOL, target): 1,
        lambda shop: shop.store.send_signal(id, SignalKind.REFUND): 0.5,
        lambda shop: shop.store.give_back(id, "caller", rows.at(400)): 1,
        lambda shop: shop.store.hold(id): 1,
        lambda shop: shop.store.release(id): 3,
        lambda shop: shop.sell(**sale): 2 * (len(seen.payments) < 6),
        lambda shop: shop.fund_beside(id): 2,
        lambda shop: rows.apply_signals(shop.store): 4,
        Shop.fund: 5,
        Shop.pay: 3,
    }
    if seen.refunds:
        refund = random.choice(seen.refunds[-3:])
        weights[lambda shop: shop.store.cancel(refund)] = 4
    if seen.payouts:
        payout = random.choice(seen.payouts[-3:])
        weights |= {lambda shop: shop.sign(payout): 1, lambda shop: shop.land(payout): 1}
    return random.choices(list(weights), weights.values())[0]


@pytest.mark.parametrize("seed", range(4))
async def test_both_stores_tell_the_same_story_of_refunds(database, seed):
    random, shops = Random(seed), (Shop(await SqlStore.emptied(database)), Shop(CopiedStore()))
    for shop in shops:
        await shop.store.save(rows.merchant())
        await rows.open_treasury(shop.store)
        await shop.sell()
    for second in range(REFUND_STEPS):
        step = any_refund_step(random, shops[0])
        for shop in shops:
            shop.store.now = rows.at(second)
        real, copied = [await shop.after(step) for shop in shops]
        assert copied == real, f"at step {second}"
