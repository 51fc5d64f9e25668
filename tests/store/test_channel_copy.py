"""What the simulation's copy says of channels and zero charges is what the SQL says."""

from contextlib import nullcontext
from datetime import UTC, datetime
from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from tests.simulation.channel_contract import CONTRACT
from tests.simulation.treasuries import in_place_of_sql
from tests.store.rows import NETWORK, NOW, at, merchant, open_treasury, payout, settlement, signing
from tests.store.stores import CopiedStore, SqlStore
from tollway.chains.ports import History, Movement
from tollway.chains.sender.attempts import IS_HELD, EffectRequest
from tollway.messages.calls import Proof, Upkeep
from tollway.saga.channels.calls import (
    CallStatus,
    ChannelRefund,
    Claim,
    ClaimRow,
    Deposit,
    Sweep,
    effect_name,
    new_call,
)
from tollway.saga.channels.contract import ChannelConfig, ChannelState, Voucher
from tollway.saga.channels.records import Channel, FinalClaim
from tollway.saga.table import State
from tollway.store import funds, movements
from tollway.store.channels import authorizers, calls, channels, claims, sweeps
from tollway.store.zero_charges import ZeroCharge

STEPS = 150
MERCHANTS = ("mer_1", "mer_2")
IDS = ("0x1", "0x2", "0x3")
# By either store's clock.
LONG_AGO, FAR_AHEAD = datetime(2000, 1, 1, tzinfo=UTC), 2**40


def channel(id=IDS[0], **changes):
    """The last pays its merchant's wallet."""
    direct = id == IDS[-1]
    config = ChannelConfig(
        payer="buyer",
        payer_authorizer="buyer",
        receiver="seller" if direct else NETWORK.treasury,
        receiver_authorizer="authorizer",
        token="usdc",
        withdraw_delay=900,
        salt=b"",
    )
    times = dict.fromkeys(("created_at", "active_at", "due_at"), NOW)
    made = Channel(
        id=id, network=NETWORK.id, merchant_id="mer_1", config=config, direct=direct, **times
    )
    return replace(made, **changes)


def row(id, total):
    return ClaimRow(
        channel_id=id, config=channel(id).config, voucher=Voucher(total, b""), total=total
    )


def refund(id=IDS[0], nonce=0):
    return ChannelRefund(channel_id=id, config=channel(id).config, amount=1, nonce=nonce)


def by_id(rows):
    return sorted(rows, key=lambda each: each.id)


class Channels:
    """One store, as the code of channels calls it."""

    def __init__(self, store):
        self.store, self.is_sql = store, isinstance(store, SqlStore)
        self.database = store.database if self.is_sql else store
        self._numbers = count(1)

    def named(self):
        return nullcontext() if self.is_sql else in_place_of_sql()

    async def open(self):
        await open_treasury(self.store)
        for id in MERCHANTS:
            await self.store.save(merchant(id=id))
        await self.store.put(payout(1), payout(2, gross=0, from_reserve=5, amount=5))
        await channels.put(self.database, [channel(IDS[0]), channel(IDS[-1])])

    async def claim(self, id, amount, number=None):
        number = number or next(self._numbers)
        payment = replace(settlement(number).payment, amount=amount)
        final = FinalClaim(
            settlement_id=f"stl_{number}", channel_id=id, payment=payment, tx_hash="tx"
        )
        async with self.database.transaction() as connection:
            await claims.add(connection, channel(id), final)

    async def credit(self, state=State.ACCRUING, **changes):
        async with self.store.sagas.transaction() as transaction:
            new = await transaction.lock_new_claims([NETWORK.id], 100)
            await transaction.add_claims(
                [settlement(int(claim.payment.identity), state, **changes) for claim in new]
            )
        return new

    async def sweep(self, amount):
        treasury, name = await self.store.book().read(), f"sweep-{next(self._numbers)}"
        inflow = Movement(event_id=f"{name}:0", tx_hash=name, amount=amount, counterparty=CONTRACT)
        await movements.append(self.database, treasury, History(movements=[inflow], cursor=name))

    async def book(self):
        """Gives every posting so far."""
        await sweeps.book(self.database, NETWORK, await self.store.book().read(), CONTRACT)
        if self.is_sql:
            rows = await self.database.fetch("SELECT reference, kind, amount FROM ledger")
            return sorted(map(tuple, rows))
        return sorted((p.reference, p.kind, p.amount) for p in self.store.tables.ledger.values())

    async def read(self, now, meanwhile=None, **changes):
        """As the watcher does."""
        taken = by_id(await channels.take_due(self.database, NETWORK.id, now, at(10**6), 100))
        if meanwhile:
            await meanwhile()
        async with self.database.transaction() as connection:
            ids = await channels.lock_unchanged(connection, taken)
            read = [
                replace(c, **{"read_at": now, "due_at": now} | changes)
                for c in taken
                if c.id in ids
            ]
            await channels.store_readings(connection, read, at(10**6))
        return taken, ids


class Story(Channels):
    """The same seed asks the same of either store."""

    def __init__(self, store, seed):
        super().__init__(store)
        self.random, self.now, self.calls = Random(seed), NOW, {}

    async def step(self):
        self.now = at((self.now - NOW).total_seconds() + self.random.choice((1, 1, 1, 400)))
        steps = (self._show, self._tell, self._hurry, self._watch, self._ask, self._ask)
        steps += (self._advance, self._tell, self._claim, self._credit, self._sweep, self._hold)
        step = self.random.choice((*steps, self._meet_an_outage))
        return step.__name__, await step(self.random.choice, self.random.choice(IDS))

    def _state(self, pick):
        return ChannelState(balance=pick((0, 0, 9)), withdrawal_started=pick((0, 0, 5)))

    def _shown(self, pick, id):
        voucher = pick((None, Voucher(pick(range(1, 9)), b"signed")))
        seen = {"voucher": voucher, "charged": pick(range(4)), "state": self._state(pick)}
        own = {"merchant_id": pick(("mer_1", *MERCHANTS)), "traceparent": pick(("", "a", "b"))}
        return channel(id, due_at=self.now, **seen, **own)

    async def _show(self, pick, id):
        return await channels.put(
            self.database, [self._shown(pick, each) for each in (id, pick(IDS))]
        )

    async def _hurry(self, pick, id):
        await channels.hurry(self.database, NETWORK.id, [id], self.now, [id] * pick(range(3)))

    async def _meet_an_outage(self, pick, id):
        await channels.take_due(self.database, NETWORK.id, self.now, at(10**6), 100)
        await channels.give_back(self.database, IDS, self.now)

    async def _watch(self, pick, id):
        async def meanwhile():
            if pick((False, False, True)):
                await self._hurry(pick, id)
            if pick((False, False, True)):
                await self.read(at(10**6), due_at=self.now, read_at=at(pick(range(10**5))))

        changed_height = pick((0, 0, 7))
        due_at = at((self.now - NOW).total_seconds() + pick((0, 3, 500)))
        credited = {"credited": pick((0, 9)), "credited_until": pick((0, FAR_AHEAD, FAR_AHEAD))}
        return await self.read(
            self.now,
            meanwhile,
            state=self._state(pick),
            due_at=due_at,
            changed_height=changed_height,
            **credited,
        )

    async def _ask(self, pick, id):
        deposit = Deposit(channel_id=id, payment=settlement(pick((1, 2))).payment)
        sweep = Sweep(receiver=channel(id).config.receiver, until=1)
        task = pick((deposit, Claim(rows=(row(id, 1),)), refund(id), sweep))
        call = replace(new_call(NETWORK.id, pick(MERCHANTS), task, self.now), height=pick(range(9)))
        self.calls[call.id] = call
        return await calls.put(self.database, call)

    async def _advance(self, pick, id):
        taken = by_id(await calls.take_due(self.database, NETWORK.id, self.now, at(10**6), 100))
        stored = []
        for call in taken:
            status, height = pick(list(CallStatus)), pick(range(99))
            due_at = None if status in (CallStatus.FINAL, CallStatus.FAILED) else self.now
            found = {"effect_key": "key", "tx_hash": "tx", "reason": "why", "failures": 1}
            after = replace(call, status=status, due_at=due_at, height=height, **found)
            stored += [await calls.update(self.database, [(call, after)]) for _ in range(2)]
        return taken, stored

    async def _tell(self, pick, id):
        def telling():
            call_id, caller = pick(list(self.calls)[-3:] or ["cal_0"]), pick(("a/1", "a/2", "b/3"))
            return calls.Telling(call_id, caller, row(id, pick(range(1, 12))))

        told, back = await calls.tell(self.database, [telling(), telling()]), telling()
        await calls.give_success_back(self.database, back.call_id, back.caller)
        return told

    async def _claim(self, pick, id):
        await self.claim(pick((IDS[0], IDS[0], IDS[-1])), pick((10, 30)), pick((None, None, 1)))

    async def _credit(self, pick, id):
        paying = {"state": State.IN_PAYOUT, "payout_id": "pay_1"}
        return await self.credit(
            **pick(({}, {}, {"withheld": 5}, {"state": State.REFUNDING}, paying))
        )

    async def _sweep(self, pick, id):
        if amount := pick((0, 10, 25, 60)):
            await self.sweep(amount)
        return await self.book()

    async def _hold(self, pick, id):
        change = pick((self.store.hold, self.store.release, self.store.release))
        await change(pick(("mer_2", "buyer", NETWORK.id)))

    async def answers(self):
        database, network, treasury = self.database, NETWORK.id, await self.store.book().read()
        refunds = [call for call in self.calls.values() if isinstance(call.task, ChannelRefund)]
        keys = [f"upkeep:{network}:{effect_name(call, call.task)}" for call in refunds]
        sagas = ["pay_1", "pay_2", *(f"stl_{number}" for number in range(1, 30))]
        return {
            "channels": await channels.find(database, IDS),
            "has open": await channels.has_open(database, network),
            "pays": await channels.pays(database, "mer_2", network, NETWORK.treasury),
            "calls": await calls.find(database, list(self.calls)),
            "known": await channels.known(database, IDS, self.now),
            "height": await calls.newest_height(database, "mer_1", network, self.now),
            "sending": await calls.count_sending(database, "mer_1", network),
            "held": [await calls.held(database, keys, deny_list=on) for on in (False, True)],
            "has new claims": await self.store.sagas.has_new_claims(),
            "waiting": await sweeps.waiting(database, sagas),
            "needed": await sweeps.needed(database, network),
            "under way": await sweeps.is_under_way(database, network, NETWORK.treasury),
            "can pay": bool((await funds.expected_by(database, treasury)).channel),
        }

    async def told(self):
        with self.named():
            await self.open()
            return [(await self.step(), await self.answers()) for _ in range(STEPS)]


@pytest.mark.parametrize("seed", range(2))
async def test_both_stores_answer_alike_after_every_step(database, seed):
    real = await Story(await SqlStore.emptied(database), seed).told()
    copy = await Story(CopiedStore(), seed).told()
    for number, (expected, found) in enumerate(zip(real, copy, strict=True)):
        assert found[0] == expected[0], number
        assert found[1] == expected[1], (number, found[0])


@pytest.fixture
async def opened(store):
    with (opened := Channels(store)).named():
        await opened.open()
        yield opened


async def test_a_sweep_pays_for_the_oldest_claims_and_the_rest_waits_for_every_channel(opened):
    database, ids = opened.database, ["stl_1", "stl_2", "pay_1"]
    await opened.claim(IDS[0], 10)
    await opened.credit()
    assert await sweeps.needed(database, NETWORK.id) == []
    await opened.claim(IDS[0], 30)
    await opened.credit(State.IN_PAYOUT, payout_id="pay_1")
    assert await sweeps.needed(database, NETWORK.id) == [NETWORK.treasury]
    assert await sweeps.waiting(database, ids) == [True, True, True]

    # A claim's proof brings the treasury nothing.
    proofs = {"stl_1:pull": Proof(tx_hash="tx", event_id="tx:claim", amount=10)}
    await opened.store.journal().conclude([], proofs, NOW)
    assert (await funds.of(database, await opened.store.book().read())).incoming == 0

    await opened.sweep(15)
    assert [posting[1:] for posting in await opened.book()] == [("sweep", 15)]
    assert await sweeps.waiting(database, ids) == [False, True, True]

    await opened.read(NOW, read_at=LONG_AGO, due_at=at(1000))
    await opened.sweep(32)
    assert [posting[1:] for posting in await opened.book()] == [("sweep", 15), ("sweep", 25)]
    assert await sweeps.waiting(database, ids) == [False, False, False]
    taken, _ = await opened.read(NOW, credited_until=FAR_AHEAD)
    assert [each.id for each in taken] == [IDS[0]]
    assert ("deposit", 7) in [posting[1:] for posting in await opened.book()]


async def test_new_channels_get_the_key_that_was_last_first(opened):
    for keys in (["b", "c"], ["a", "b"]):
        await authorizers.publish(opened.database, NETWORK.id, keys)
    assert await authorizers.load(opened.database, NETWORK.id) == ["a", "b", "c"]
    assert await authorizers.dropped(opened.database, NETWORK.id) == ["c"]


async def test_a_held_refund_is_not_signed(opened):
    store, call = opened.store, new_call(NETWORK.id, "mer_1", refund(), NOW)
    await calls.put(opened.database, call)
    order = EffectRequest.for_upkeep(NETWORK.id, Upkeep(name=effect_name(call, call.task)))
    fresh = [(order, replace(signing()[1], effect_key=order.key, call=order.call))]
    await store.hold("mer_1")
    assert await store.journal().append(fresh) == {order.key: IS_HELD}
    await store.release("mer_1")
    assert await store.journal().append(fresh) == {}


async def test_a_payment_is_a_settlement_or_a_charge_of_zero_and_never_both(store):
    def permitted(number):
        new = settlement(number, State.NEW, pulled_at=None, due_at=NOW)
        return replace(new, payment=replace(new.payment, identity=f"permit2:buyer:{number}"))

    zero = ZeroCharge("mer_1", "claim")
    await store.save(merchant())
    assert await store.insert_zero_charge("stl_1", zero)
    assert not await store.insert_zero_charge("stl_1", zero._replace(claim="another"))
    assert not await store.accept(permitted(1))
    assert await store.accept(permitted(2))
    assert not await store.insert_zero_charge("stl_2", zero)
    assert [await store.find_zero_charge(id) for id in ("stl_1", "stl_2")] == [zero, None]
