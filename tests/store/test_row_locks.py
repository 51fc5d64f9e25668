"""Claims, challenges and row locks, which only the SQL store has, in a database of their own."""

import asyncio
from datetime import timedelta
from itertools import count

import asyncpg
import pytest
from yarl import URL

from tests.support.locks import blocks_another
from tests.support.sagas import START, payout, settlement
from tests.support.world import until
from tollway.config.connections import Database
from tollway.saga.records import Payout, Settlement
from tollway.saga.signals import SignalKind
from tollway.saga.table import State
from tollway.store import pools, sagas, schema, settlements, signals
from tollway.store.database import open_database

_numbers = count(100)


@pytest.fixture(scope="module")
async def url(postgres_url):
    async with open_database(Database(url=postgres_url), "test") as server:
        await server.execute("CREATE DATABASE row_locks")
    return str(URL(postgres_url).with_path("/row_locks", keep_query=True))


@pytest.fixture(scope="module")
async def database(url):
    async with open_database(Database(url=url), "test") as opened:
        await schema.migrate(opened)
        yield opened


@pytest.fixture
async def begin(url):
    opened = []

    async def begin():
        opened.append(connection := await asyncpg.connect(url))
        await connection.transaction().start()
        return connection

    yield begin
    for connection in opened:
        connection.terminate()


async def new_settlement(database, state=State.UNCLAIMED, **fields):
    row = settlement(state, id=f"stl_{next(_numbers)}", **fields)
    await sagas.insert(database, Settlement, [row])
    return row.id


async def new_payout(database, members=0, **fields):
    number = next(_numbers)
    row = payout(State.BURNING, id=f"pay_{number}", sequence=number, members=members)
    await sagas.insert(database, Payout, [row])
    ids = [
        await new_settlement(database, State.IN_PAYOUT, payout_id=row.id, **fields)
        for _ in range(members)
    ]
    sql = "INSERT INTO payout_members SELECT $1, unnest($2::text[]), 0"
    await database.execute(sql, row.id, ids)
    return row.id, ids


async def may_be_told(database, id, *callers):
    rows = await settlements.claim(database, [(id, caller) for caller in callers], START)
    pairs = zip(rows, callers, strict=True)
    return [row is not None and row.claim == settlements.claim_of(caller) for row, caller in pairs]


async def row_of(database, id):
    return (await settlements.find(database, [id]))[0]


async def test_a_target_that_joins_a_payout_is_locked_in_order(database, begin):
    id, (payout_id, _) = await new_settlement(database, State.ACCRUING), await new_payout(database)
    pooler, signaller, other = await begin(), await begin(), await begin()
    sql = "UPDATE settlements SET state = 'in_payout', payout_id = $2 WHERE id = $1"
    await pooler.execute(sql, id, payout_id)
    await sagas.load(other, [payout_id], lock=True)
    locking = asyncio.create_task(signals.lock_target(signaller, id))
    await blocks_another(database, pooler)
    await pooler.execute("COMMIT")
    await blocks_another(database, other)

    await sagas.load(other, [id], lock=True)
    await other.execute("COMMIT")

    assert (await locking).payout.id == payout_id


async def test_a_void_never_waits_for_a_member_while_it_holds_another(database, begin):
    payout_id, (first, target) = await new_payout(database, 2)
    coordinator, other = await begin(), await begin()
    await signals.lock_target(coordinator, target)
    locking = asyncio.create_task(sagas.load(other, [first, target], lock=True))
    await blocks_another(database, coordinator)

    await pools.start_release(coordinator, payout_id, [target])
    await coordinator.execute("COMMIT")
    await locking
    await other.execute("COMMIT")

    while await pools.release_more(database):
        pass
    assert [(await row_of(database, id)).state for id in (first, target)] == ["accruing"] * 2


@pytest.mark.parametrize("together", [True, False])
async def test_a_claim_goes_back_only_when_no_call_with_its_key_was_told(database, together):
    id = await new_settlement(database)
    first, repeat, stranger = map(settlements.new_caller, ("k", "k", "other"))
    for callers in [(first, repeat)] if together else [(first,), (repeat,)]:
        assert all(await may_be_told(database, id, *callers))

    for _ in range(2):
        await settlements.give_back(database, id, first, START)
    assert await may_be_told(database, id, stranger) == [False]
    await settlements.give_back(database, id, repeat, START)
    assert await may_be_told(database, id, stranger) == [True]


async def test_a_claim_that_was_told_never_goes_back(database):
    id, callers = await new_settlement(database), [settlements.new_caller("k") for _ in range(3)]
    await may_be_told(database, id, *callers[:2])
    await settlements.record_replies(database, [id])
    assert await may_be_told(database, id, callers[2]) == [True]

    for caller in callers[1:]:
        await settlements.give_back(database, id, caller, START)

    assert await may_be_told(database, id, settlements.new_caller()) == [False]


async def test_a_repeat_that_loses_the_race_with_a_give_back_is_not_told(database, begin):
    id, first, repeat = await new_settlement(database), *map(settlements.new_caller, "kk")
    await may_be_told(database, id, first)
    other = await begin()
    await other.execute("SELECT FROM replies_in_doubt WHERE settlement_id = $1 FOR UPDATE", id)
    giving = asyncio.create_task(settlements.give_back(database, id, first, START))
    await blocks_another(database, other)
    repeating = asyncio.create_task(may_be_told(database, id, repeat))
    waits = """SELECT count(*) = 2 FROM pg_stat_activity
               WHERE datname = current_database() AND wait_event_type = 'Lock'"""
    await until(lambda: database.fetchval(waits), "both to wait")
    await other.execute("COMMIT")

    await giving
    assert (await repeating, (await row_of(database, id)).claim) == ([False], None)


async def test_a_key_is_not_told_again_while_the_money_may_go_back(database):
    for state in (State.REPULLING, State.PULL_REVERSED, State.REFUNDING, State.ACCRUING):
        caller = settlements.new_caller("k")
        id = await new_settlement(database, state, claim=settlements.claim_of(caller))
        if state is State.ACCRUING:
            assert await may_be_told(database, id, caller) == [True]
            await signals.send(database, id, SignalKind.REFUND, "operator", START)
        assert await may_be_told(database, id, caller) == [False]


async def test_a_give_back_waits_for_a_burner_that_is_storing_its_bytes(database, begin):
    payout_id, [id] = await new_payout(database, 1, claim="caller")
    burner = await begin()
    await burner.execute("SELECT FROM payouts WHERE id = $1 FOR SHARE", payout_id)
    giving = asyncio.create_task(settlements.give_back(database, id, "caller", START))
    await until(lambda: is_done_or_waits(database, giving))
    await burner.execute(
        """INSERT INTO attempts (tx_hash, network, service, effect_key, number, signer, replacement,
                                 body, signed_at, tend_at)
           VALUES ('0x1', 'eip155:1', 'burner', $1, 1, '', false, '', now(), now())""",
        f"{payout_id}:burn",
    )
    await burner.execute("COMMIT")
    await giving

    row = await row_of(database, id)
    assert (row.claim, row.payout_id) == ("caller", payout_id)


async def is_done_or_waits(database, task):
    sql = """SELECT FROM pg_stat_activity
             WHERE datname = current_database() AND wait_event_type = 'Lock'"""
    return task.done() or await database.fetch(sql)


async def test_a_merchant_who_is_paid_for_unclaimed_payments_keeps_its_payout(database):
    payout_id, [id] = await new_payout(database, 1, claim="caller", pay_unclaimed=True)

    await settlements.give_back(database, id, "caller", START + timedelta(minutes=10))

    row = await row_of(database, id)
    assert (row.claim, row.payout_id) == (None, payout_id)
    assert not await database.fetch("SELECT FROM signals WHERE saga_id = $1", payout_id)
