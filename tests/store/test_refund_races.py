"""Refunds against each other and the coordinator, on real connections that wait for row locks."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.store import rows
from tests.store.rows import POOL, fund_refunds, settlement
from tests.store.stores import SqlStore
from tests.support.world import until
from tollway.saga.pooling import Batch
from tollway.saga.signals import Refuse, SignalKind
from tollway.saga.table import State
from tollway.store import refunds, reserves


@pytest.fixture
async def store(database):
    store = await SqlStore.emptied(database)
    await store.save(rows.merchant())
    await rows.open_treasury(store)
    await store.put(settlement(1), settlement(2))
    return store


async def queued(store, *calls):
    """Starts each call when those before it wait for a lock, so that they get it in this order."""
    sql = """SELECT count(*) >= $1 FROM pg_stat_activity
             WHERE datname = current_database() AND wait_event_type = 'Lock'"""
    tasks = []

    async def all_wait():
        assert not tasks[-1].done(), "the call waited for no lock"
        return await store.database.fetchval(sql, len(tasks))

    for call in calls:
        tasks.append(asyncio.create_task(call))
        await until(all_wait, "the call to wait")
    return asyncio.gather(*tasks)


@asynccontextmanager
async def uncommitted_funding(store):
    async with rows.committer_of(store).unit_of_work() as work:
        yield await rows.funding_in(work, store.now)


async def test_of_two_parts_that_exceed_the_payment_the_second_is_refused(store):
    async with store.locked("stl_1"):
        replies = await queued(store, store.refund("stl_1", 600), store.refund("stl_1", 401))

    assert (await replies)[1] == "refund_too_large"
    assert (await refunds.tally(store.database, "stl_1")).amount == 600


async def test_repeats_that_race_get_one_refund(store):
    async with store.locked("stl_1"):
        replies = await queued(store, *(store.refund("stl_1", key="key") for _ in range(2)))

    assert await replies == (await refunds.tally(store.database, "stl_1")).unfinished * 2


async def test_a_key_that_races_on_two_payments_makes_one_refund(store):
    async with store.database.transaction() as connection:
        await connection.execute("LOCK refunds IN SHARE MODE")
        replies = await queued(store, *(store.refund(id, 1, "key") for id in ("stl_1", "stl_2")))

    assert sorted(reply[:3] for reply in await replies) == ["ide", "ref"]
    assert await refunds.count_waiting(store.database, *POOL) == 1


async def test_a_whole_refund_that_waited_for_a_part_is_refused(store):
    async with store.locked("stl_1"):
        whole = store.send_signal("stl_1", SignalKind.REFUND)
        replies = await queued(store, store.refund("stl_1", 1), whole)

    part, whole = await replies
    assert part.startswith("ref_")
    assert isinstance(whole, Refuse)


async def test_a_part_that_waited_for_a_whole_refund_is_refused(store):
    async with store.locked("stl_1"):
        whole = store.send_signal("stl_1", SignalKind.REFUND)
        replies = await queued(store, whole, store.refund("stl_1", 1))

    assert await replies == [None, "refund_refused"]


async def test_a_whole_refund_that_waited_for_a_reserve_to_fill_is_refused(store):
    await store.set_target(*POOL, 1)
    async with uncommitted_funding(store):
        replies = await queued(store, store.send_signal("stl_1", SignalKind.REFUND))

    assert isinstance((await replies)[0], Refuse)


async def test_a_cancel_that_waited_for_the_funding_voids_the_transfer(store):
    id = await store.refund("stl_1", 300)
    async with uncommitted_funding(store):
        replies = await queued(store, store.cancel(id))

    assert await replies == ["refunding"]
    assert await store.journal().append([rows.signing(id)])
    await rows.apply_signals(store)
    assert (await store.status(id), await store.balance()) == ("cancelled", 300)


async def test_a_refund_that_is_being_cancelled_is_not_funded(store):
    id = await store.refund("stl_1", 300)
    async with store.database.transaction() as connection:
        assert await refunds.cancel_waiting(connection, id, store.now)
        await fund_refunds(store)
    await fund_refunds(store)

    assert (await store.get(id), (await store.get("stl_1")).withheld) == (None, 0)


async def test_a_void_and_a_funding_that_meet_both_count_in_the_reserve(store):
    id = await store.refund("stl_1", 300)
    await fund_refunds(store)
    await store.cancel(id)
    await store.set_target(*POOL, 50)
    async with uncommitted_funding(store):
        voided = await queued(store, rows.apply_signals(store))
    await voided

    [count] = await reserves.recount(store.database, "", 10)
    assert count.balance == count.counted == 350


async def test_the_pooler_takes_nothing_that_is_being_withheld(store):
    await store.refund("stl_1", 300)
    async with uncommitted_funding(store):
        assert await rows.open_payout(store) is None

    assert (await rows.open_payout(store)).withheld == 300


async def test_nothing_is_withheld_from_what_is_being_pooled_and_its_payout_is_voided(store):
    await store.put(rows.direct_sale(3))
    async with store.sagas.transaction() as pooler:
        [pool] = await pooler.lock_pools([POOL], 100)
        id = await store.refund("stl_3", 300)
        assert await fund_refunds(store) is None
        await pooler.add_batches([Batch(rows.payout(members=2), pool.accruals, [0, 0])])

    await fund_refunds(store)
    await rows.apply_signals(store)
    await fund_refunds(store)

    assert await rows.states(store, "pay_1", id) == [State.VOIDED, State.TRANSFERRING]
