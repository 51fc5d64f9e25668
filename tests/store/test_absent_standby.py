"""Commits that no standby has confirmed. They can be read, and a failover would forget them."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial
from unittest.mock import AsyncMock

import pytest

from tests.store.rows import NETWORK, at, payout, signing
from tests.store.stores import SqlStore
from tests.support.databases import open_replicated, sql, start_pgbouncer
from tests.support.world import until
from tollway.chains.sender.submitter import Submitter
from tollway.config.connections import Database
from tollway.store.attempts import SqlAttemptStore
from tollway.store.database import DatabaseAway, open_database
from tollway.store.schema import migrate

NEVER = 3600
WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture(scope="module")
async def servers(tmp_path_factory):
    async with open_replicated(tmp_path_factory.mktemp("standby")) as servers:
        async with open_database(Database(url=servers.primary), "test") as database:
            await migrate(database)
            await database.execute("CREATE TABLE notes (text text)")
            await database.execute("ALTER DATABASE tollway SET client_min_messages = error")
        await servers.start_standby()
        yield servers


@pytest.fixture(scope="module", params=["direct", "pooler"])
async def url(request, servers):
    if request.param == "direct":
        return servers.primary
    return await start_pgbouncer(servers.supervisor, servers.primary)


@pytest.fixture
async def database(url):
    async with open_database(Database(url=url, timeout_seconds=NEVER, pool_size=2), "x") as opened:
        yield opened


@asynccontextmanager
async def without_standby(servers):
    await servers.set("synchronous_standby_names", "absent")
    try:
        # The setting reaches commits through the checkpointer and the standby's sender.
        is_async = "SELECT sync_state = 'async' FROM pg_stat_replication"
        await until(partial(sql, servers.primary, is_async))
        yield
    finally:
        await servers.set("synchronous_standby_names", "*")


async def waits(servers, work):
    """Starts the work, and returns its task once that waits for the standby or has ended."""
    task = asyncio.create_task(work)

    async def has_stopped():
        return task.done() or await sql(servers.primary, f"SELECT true {WAITING}")

    await until(has_stopped)
    return task


async def end_waits(servers):
    await sql(servers.primary, f"SELECT count(pg_cancel_backend(pid)) {WAITING}")


async def test_a_commit_whose_wait_is_cancelled_is_no_success(servers, database):
    async def in_a_transaction(statement):
        async with database.transaction() as connection:
            await connection.execute(statement)

    async with without_standby(servers):
        for write in (database.execute, database.fetch, in_a_transaction):
            writing = await waits(servers, write("INSERT INTO notes VALUES ('unconfirmed')"))
            await end_waits(servers)
            with pytest.raises(DatabaseAway, match="standby"):
                await writing
    await database.execute("INSERT INTO notes VALUES ('confirmed')")


async def test_bytes_that_no_standby_has_are_not_broadcast(servers, database):
    await (await SqlStore.emptied(database)).put(payout())
    journal = SqlAttemptStore(database, NETWORK, "puller", treasury=False)
    chain = AsyncMock(**{"replace.return_value": None, "broadcast.return_value": {}})
    now = at(60)
    submitter = Submitter(chain, journal, lambda: now, NETWORK.resend_seconds)
    request, attempt = signing()

    async with without_standby(servers):
        storing = await waits(servers, journal.append([(request, attempt)]))
        await end_waits(servers)
        await asyncio.gather(storing, return_exceptions=True)
        assert (await journal.effects([request.key]))[request.key].live == [attempt]
        sending = await waits(servers, submitter.send_again([(attempt, 2)]))
        chain.broadcast.assert_not_called()
    await sending
    chain.broadcast.assert_awaited_once_with([attempt.signed])

    # What is confirmed needs no second commit. What this database lacks is never sent.
    now = at(120)
    async with without_standby(servers):
        assert (await waits(servers, submitter.send_again([(attempt, 2)]))).done()
    await submitter.send_again([(signing(tx_hash="forgotten")[1], 2)])
    assert [call.args for call in chain.broadcast.await_args_list] == [([attempt.signed],)] * 2


async def test_commits_that_wait_are_named_even_when_they_fill_the_pool(servers):
    settings = Database(url=servers.primary, timeout_seconds=NEVER, pool_size=1)

    async def is_named(database):
        asking = asyncio.create_task(database.problem())
        await asyncio.wait([asking], timeout=0.5)
        return not asking.cancel() and "standby" in (asking.result() or "")

    async def is_well(database):
        return await database.problem() is None

    async with open_database(settings, "full") as full, open_database(settings, "idle") as idle:
        async with without_standby(servers):
            writing = await waits(servers, full.execute("INSERT INTO notes VALUES ('waiting')"))
            for database in (idle, full):
                await until(partial(is_named, database), "the standby to be named")
        await writing
        for database in (idle, full):
            await until(partial(is_well, database))


async def test_a_user_who_may_not_see_the_servers_activity_is_served(servers):
    await sql(servers.primary, "CREATE ROLE plain LOGIN PASSWORD 'secret'")
    await sql(servers.primary, "REVOKE SELECT ON pg_stat_activity FROM PUBLIC")
    url = f"postgresql://plain:secret@{servers.primary.rpartition('@')[2]}"
    async with open_database(Database(url=url), "test") as database:
        assert await database.problem() is None
        assert await database.fetchval("SELECT true")
