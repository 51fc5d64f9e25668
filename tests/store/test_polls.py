"""What the services ask again and again finds its work, and does not read all that waits."""

from types import SimpleNamespace

import pytest

from tests.store.rows import NETWORK, NOW, at, payout, settlement
from tests.store.stores import HOLD_RULES, SqlStore
from tollway.operations.gas_keys import count_orphaned
from tollway.recorder.state_counts import StateCounter
from tollway.saga.records import HELD, Settlement
from tollway.saga.table import State
from tollway.store import gauges, held, limits, payers, pending_work, pools, reserves, sagas
from tollway.store.attempts import SqlAttemptStore
from tollway.store.pending_work import WorkKind

WAITING = 3000
ROWS_READ = """SELECT sum(pg_stat_get_xact_tuples_returned(oid))::int FROM pg_class
               WHERE relname ~ '^(settlements|attempts)'"""


@pytest.fixture
async def store(database):
    return await SqlStore.emptied(database)


@pytest.fixture
async def waiting(store, database):
    """Pulls that wait for finality, each with an open attempt."""
    state = {"state": State.CONFIRMING, "pulled_at": None, "due_at": at(3600), "claim": "told"}
    await sagas.insert(database, Settlement, [settlement(n, **state) for n in range(WAITING)])
    sql = """INSERT INTO attempts (tx_hash, network, service, effect_key, number, signer, slot,
                                   replacement, body, signed_at, tend_at)
             SELECT md5(id), network, 'puller', id || ':pull', 1, 'gas', row_number() OVER (),
                    false, '', created_at, due_at FROM settlements"""
    await database.execute(sql)
    await database.execute("INSERT INTO iris_budget DEFAULT VALUES ON CONFLICT DO NOTHING")
    await database.execute("VACUUM ANALYZE settlements, attempts")


@pytest.mark.parametrize("plans", ["force_custom_plan", "force_generic_plan"])
async def test_no_poll_reads_the_pulls_that_wait_for_finality(waiting, database, plans):
    network = SimpleNamespace(**vars(NETWORK), gas_addresses=["gas"])
    async with database.transaction() as source:
        await source.execute(f"SET LOCAL plan_cache_mode = {plans}")
        attempts = SqlAttemptStore(source, NETWORK, "puller", treasury=False)
        counter = StateCounter(source, lambda: NOW)
        await counter.read()
        polls = {
            "gauges": counter.read,
            "obstacles": lambda: gauges.obstacles(source),
            "due": lambda: sagas.due(source, NOW, 500),
            "pending_work": lambda: pending_work.pending(source),
            "pools": lambda: pools.summaries(source, batching=True),
            "reserves": lambda: reserves.needs(source),
            "holds": lambda: held.tallies(source, HOLD_RULES),
            "backlog": lambda: limits.backlog(source, NETWORK.id),
            "payers": lambda: payers.summaries(source, [payers.Payer(NETWORK.id, "buyer")]),
            "dropped keys": lambda: count_orphaned(source, network),
            "lanes": lambda: attempts.lanes(["gas"]),
            "neglected": lambda: attempts.neglected(NOW, 1000),
        }
        read = {}
        for name, poll in polls.items():
            before = await source.fetchval(ROWS_READ)
            await poll()
            read[name] = await source.fetchval(ROWS_READ) - before
    assert gauges.OLDEST_CONFIRMING <= read.pop("gauges") < WAITING / 2
    assert {name: rows for name, rows in read.items() if rows > 200} == {}


async def test_all_that_wait_are_counted_and_a_large_count_is_kept_a_while(waiting, database):
    now = NOW
    counter = StateCounter(database, lambda: now)

    async def count_after(sql):
        await database.execute(sql)
        return sum(group.count for group in await counter.read())

    assert await count_after("SELECT") == WAITING
    assert await count_after("DELETE FROM settlements WHERE id = 'stl_2999'") == WAITING
    now = at(10)
    assert await count_after("SELECT") == WAITING - 1
    assert await count_after("DELETE FROM settlements WHERE id <> 'stl_1'") == 1


async def test_only_a_dropped_key_s_attempts_are_orphans(waiting, database):
    for listed, orphans in ((["gas", "other"], 0), (["other"], WAITING)):
        network = SimpleNamespace(**vars(NETWORK), gas_addresses=listed)
        assert await count_orphaned(database, network) == orphans


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (settlement(state=State.CONFIRMING), set()),
        (settlement(), {WorkKind.POOLS}),
        (settlement(withheld=900), {WorkKind.POOLS, WorkKind.RESERVES}),
        (settlement(state=State.UNCLAIMED, reason_code=HELD), {WorkKind.HOLDS}),
        (payout(state=State.BURN_PENDING), {WorkKind.BURNS}),
        ("INSERT INTO wakeups (effect_key) VALUES ('stl_1:pull')", {WorkKind.WAKEUPS}),
        ("INSERT INTO outbox VALUES ('stl_1', '', '', '', '', now())", {WorkKind.OUTBOX}),
        ("INSERT INTO signals VALUES (DEFAULT, 'stl_1', 'retry', '', now())", {WorkKind.SIGNALS}),
    ],
)
async def test_each_kind_of_work_shows_as_its_own(store, database, row, expected):
    await (database.execute(row) if isinstance(row, str) else store.put(row))
    assert await pending_work.pending(database) == expected
