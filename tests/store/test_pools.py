"""What merchants are owed, and the payouts made of it."""

import asyncpg
import pytest

from tests.store.rows import (
    NETWORK,
    NOW,
    OTHER_NETWORK,
    POLICY,
    POOL,
    apply_signals,
    at,
    committer_of,
    merchant,
    open_payout,
    payable,
    payout,
    pool_of,
    settlement,
    states,
)
from tests.store.stores import SqlStore
from tests.support.sagas import PROOF
from tollway.saga.pooling import Accrual, Batch, Pool, PoolSummary
from tollway.saga.records import SAGA_VERSION
from tollway.saga.signals import SignalKind
from tollway.saga.table import State
from tollway.store import pools


async def test_a_summary_sums_what_accrues_on_one_network(store):
    await store.save(merchant())
    elsewhere = settlement(4, network=OTHER_NETWORK.id)
    await store.put(settlement(2), settlement(1), settlement(3, State.UNCLAIMED), elsewhere)
    here, there = sorted(await store.sagas.pool_summaries(batching=False), key=lambda t: t.network)
    assert here == PoolSummary(
        merchant=merchant(),
        network=NETWORK.id,
        decimals=6,
        owed=1800,
        first_accepted_at=settlement(1).created_at,
        first_pulled_at=settlement(1).pulled_at,
        stragglers=False,
    )
    assert there.owed == 900


@pytest.mark.parametrize(
    ("policy", "payout_fee", "batching"), [(None, 5, False), (POLICY, 5, True), (None, None, True)]
)
async def test_a_policy_or_what_is_left_from_one_makes_a_batch(store, policy, payout_fee, batching):
    await store.save(merchant(policy=policy))
    await store.put(settlement(1, payout_fee=payout_fee))
    assert len(await store.sagas.pool_summaries(batching=batching)) == 1
    assert await store.sagas.pool_summaries(batching=not batching) == []


@pytest.mark.parametrize(
    ("other", "caller", "is_straggler"),
    [
        (settlement(2, State.CONFIRMING), None, True),
        (settlement(2, State.UNCLAIMED), "told", True),
        (settlement(2, State.ACCRUING), "in/doubt", True),
        (settlement(2, State.ACCRUING), "told", False),
        (settlement(2, State.UNCLAIMED), None, False),
        (settlement(2, State.PULLING), None, False),
        (settlement(2, State.CONFIRMING, created_at=at(1)), None, False),
        (settlement(2, State.CONFIRMING, network=OTHER_NETWORK.id), None, False),
        (settlement(2, State.CONFIRMING, merchant_id="mer_2"), None, False),
    ],
)
async def test_pay_now_waits_for_what_was_sold_before_it(store, other, caller, is_straggler):
    await store.save(merchant(policy=POLICY, pay_now_at=NOW))
    await store.put(settlement(1), other)
    if caller:
        await store.claim(other.id, caller)
    [summary] = await store.sagas.pool_summaries(batching=True)
    assert summary.stragglers == is_straggler


async def test_a_pool_that_began_after_pay_now_has_no_stragglers(store):
    await store.save(merchant(policy=POLICY, pay_now_at=NOW))
    await store.put(settlement(1, created_at=at(1)), settlement(2, State.CONFIRMING))
    [summary] = await store.sagas.pool_summaries(batching=True)
    assert not summary.stragglers


async def test_a_pool_gives_its_oldest_accruals_up_to_the_limit(store):
    await store.save(merchant())
    await store.put(*map(settlement, (2, 1)))
    first = settlement(1)
    accrual = Accrual("stl_1", 1000, 100, 0, 0, first.created_at, first.pulled_at, "x402", "")
    assert await pool_of(store, 1) == Pool(
        merchant=merchant(),
        network=NETWORK.id,
        next_sequence=1,
        dust=0,
        full=True,
        accruals=[accrual],
    )
    assert not (await pool_of(store, 3)).full


async def test_a_pool_leaves_out_what_is_to_be_refunded_locked_or_too_new(store):
    await store.save(merchant())
    await store.put(*map(settlement, (1, 2, 3)), settlement(4, version=SAGA_VERSION + 1))
    await store.send_signal("stl_1", SignalKind.REFUND)
    async with store.sagas.transaction() as other:
        await other.lock_target("stl_2")
        assert await payable(store) == ["stl_3"]


async def test_one_coordinator_at_a_time_has_a_merchants_pools(store):
    assert await pool_of(store) is None
    await store.save(merchant())
    async with store.sagas.transaction() as other:
        assert await other.lock_pools([POOL], 10)
        assert await pool_of(store) is None
    assert await pool_of(store)


@pytest.mark.parametrize(("policy", "dust"), [(POLICY, 9 - 2), (None, 0)])
async def test_a_batch_takes_up_the_dust_of_payouts_that_have_left(store, policy, dust):
    await store.save(merchant(policy=policy))
    await store.put(
        payout(1, State.SETTLED, dust_out=9, departure=PROOF),
        payout(2, dust_in=2, dust_out=5),
        payout(7, State.VOIDED, dust_in=4),
        payout(8, State.SETTLED, dust_out=3, departure=PROOF, network=OTHER_NETWORK.id),
    )
    pool = await pool_of(store)
    assert (pool.dust, pool.next_sequence) == (dust, 8)


async def test_members_move_into_their_payout_and_take_its_destination(store):
    await store.save(merchant())
    await store.put(settlement(1))
    made = await open_payout(store, seller_network=OTHER_NETWORK.id, state=State.BURNING)
    assert await store.get("pay_1") == made
    assert await store.get("stl_1") == settlement(
        1, State.IN_PAYOUT, payout_id="pay_1", seller_network=OTHER_NETWORK.id
    )
    assert await store.sagas.pool_summaries(batching=False) == []


async def test_members_of_a_voided_payout_are_due_again(store):
    await store.save(merchant(policy=POLICY))
    await store.put(settlement(1))
    await open_payout(store)
    await store.send_signal("pay_1", SignalKind.VOID)
    await apply_signals(store)
    [summary] = await store.sagas.pool_summaries(batching=True)
    assert summary.released_until == settlement(1).pulled_at
    assert await store.get("stl_1") == settlement(1)


async def void_with_a_member_locked(store):
    await store.save(merchant())
    await store.put(settlement(1), settlement(2))
    await open_payout(store)
    await store.send_signal("pay_1", SignalKind.VOID)
    async with store.locked("stl_2"):
        await apply_signals(store)


async def test_a_member_that_is_locked_is_released_later_and_its_pool_waits(store):
    await void_with_a_member_locked(store)
    await store.sagas.pool_summaries(batching=True)
    assert await states(store, "stl_1", "stl_2") == [State.ACCRUING, State.IN_PAYOUT]
    assert await pool_of(store) is None
    await store.sagas.finish_releases()
    assert await payable(store) == ["stl_1", "stl_2"]


class ReleasedStore:
    """A store with the released port's methods, and no others."""

    def __init__(self, store):
        self.tallied = []
        self._store = store
        self.transaction, self.bridge_rates = store.transaction, store.bridge_rates
        self.take_letters, self.forget_letters = store.take_letters, store.forget_letters

    async def tallies(self, *, batching):
        self.tallied.append(batching)
        return await self._store.tallies(batching=batching)


async def test_a_store_written_to_the_released_port_still_serves_the_coordinator(database):
    store = await SqlStore.emptied(database)
    await void_with_a_member_locked(store)
    assert committer_of(store).store is store.sagas
    store.sagas = released = ReleasedStore(store.sagas)
    committer = committer_of(store)

    await committer.store.finish_releases()
    await committer.store.pool_summaries(batching=True)
    await committer.sweep()

    assert released.tallied == [True]
    assert await states(store, "stl_1", "stl_2") == [State.ACCRUING, State.ACCRUING]


async def test_the_released_calls_still_release_members(database):
    store = await SqlStore.emptied(database)
    await void_with_a_member_locked(store)
    assert [pool.owed for pool in await store.sagas.tallies(batching=False)] == [900]
    await store.sagas.tallies(batching=True)
    assert await payable(store) == ["stl_1", "stl_2"]
    made = await open_payout(store)
    async with database.transaction() as connection:
        await pools.release(connection, made.id)
    assert await payable(store) == ["stl_1", "stl_2"]


async def add_to_payout(store, member):
    """Puts a settlement into a payout without asking its pool, as `treasury account` does."""
    await store.put(member)
    accrual = Accrual(member.id, 1000, 100, 0, 0, member.created_at, member.pulled_at, "x402", "")
    async with store.sagas.transaction() as transaction:
        await transaction.add_batches([Batch(payout(), [accrual], [0])])


@pytest.mark.parametrize("state", [State.UNCLAIMED, State.REFUNDING, State.REFUND_PENDING])
async def test_a_recovered_payout_takes_what_looked_unclaimed_or_refundable(store, state):
    await store.save(merchant())
    await add_to_payout(store, settlement(1, state))
    assert await states(store, "stl_1") == [State.IN_PAYOUT]


@pytest.mark.parametrize("state", [State.CONFIRMING, State.REFUNDED])
async def test_a_move_that_the_table_lacks_fails_with_its_whole_payout(database, state):
    store = await SqlStore.emptied(database)
    await store.save(merchant())
    with pytest.raises(asyncpg.NotNullViolationError):
        await add_to_payout(store, settlement(1, state))
    assert (await store.get("stl_1"), await store.get("pay_1")) == (settlement(1, state), None)
