"""The services' readings keep their true age, and stay few."""

import pytest

from tests.store.stores import SqlStore
from tollway.runtime.reporting import Reporter
from tollway.store import readings
from tollway.store.readings import Aged, IrisReading, ProcessReading

PULLER = ProcessReading(component="puller", host="pod", networks=[])


@pytest.fixture
async def empty(database):
    return (await SqlStore.emptied(database)).database


async def test_a_reading_keeps_its_age_and_an_older_one_does_not_replace_it(empty):
    await readings.save(empty, [Aged("", 100, IrisReading(trouble="newer"))])
    await readings.save(empty, [Aged("", 5000, IrisReading(trouble="older"))])
    await empty.execute("""INSERT INTO readings VALUES ('later', '', now(), '{"kind": "later"}')""")
    [found] = await readings.load(empty)
    assert (found.reading.trouble, 100 <= found.age_seconds < 5000) == ("newer", True)


async def test_processes_that_stop_or_are_long_gone_are_forgotten(empty):
    await readings.save(empty, [Aged("gone", 4000, PULLER), Aged("silent", 100, PULLER)])
    reporter = Reporter(empty)
    reporter.note("", IrisReading())
    await reporter.store(PULLER)
    assert {each.subject for each in await readings.load(empty)} == {"", "silent", reporter.id}
    await reporter.leave()
    assert {each.subject for each in await readings.load(empty)} == {"", "silent"}


async def test_later_commits_on_its_connection_still_wait_for_the_disk(empty):
    async with empty.connection() as connection:
        await connection.execute("SET synchronous_commit = on")
        await readings.save(connection, [Aged("a", 0, PULLER)])
        await readings.forget_process(connection, "a")
        assert await connection.fetchval("SHOW synchronous_commit") == "on"
        await connection.execute("RESET synchronous_commit")


async def test_finality_lag_is_that_of_the_lowest_block_that_is_not_final(empty):
    await empty.execute(
        """INSERT INTO waits (effect_key, network, sender, height, block_hash, tx_hash, call,
                              since, retry_at)
           SELECT height, 'a', '', height, '', '', '', now() - (10 - height) * interval '1 hour',
                  now()
           FROM generate_series(0, 9) height;
           INSERT INTO watches VALUES ('a', now(), 6)"""
    )
    waits = await readings.oldest_waits(empty, ["a", "idle"])
    assert {id: seconds // 3600 for id, seconds in waits.items()} == {"a": 3}
