"""Everything that rests on a session, through a real PgBouncer in transaction mode."""

import asyncio
from functools import partial

import asyncpg
import psutil
import pytest

from tests.support.databases import PGBOUNCERS, sql, start_pgbouncer
from tests.support.world import until
from tollway.cli.checks.database_access import check_access
from tollway.config.connections import Database
from tollway.config.secrets import ConfigError
from tollway.devnet.supervisor import Supervisor
from tollway.store.database import DatabaseAway, open_database
from tollway.store.schema import migrate, migrations

SHOW = """SELECT array[current_setting('enable_seqscan'), current_setting('TimeZone'),
                       current_setting('idle_in_transaction_session_timeout'),
                       current_setting('lock_timeout')]"""


@pytest.fixture(scope="module", params=PGBOUNCERS)
async def pooled(request, postgres_url, tmp_path_factory):
    """A new database. Its clients share two sessions, so whatever one leaves, another meets."""
    await sql(postgres_url, f"CREATE DATABASE {request.param}")
    await sql(postgres_url, f"ALTER DATABASE {request.param} SET timezone = 'Asia/Tokyo'")
    url = f"{postgres_url.rpartition('/')[0]}/{request.param}"
    async with Supervisor(tmp_path_factory.mktemp("pgbouncer")) as supervisor:
        yield await start_pgbouncer(supervisor, url, request.param, sessions=2)


async def test_concurrent_migrations_apply_each_file_once(pooled):
    async def migrated():
        async with open_database(Database(url=pooled), "test") as database:
            return await migrate(database)

    assert sorted(await asyncio.gather(migrated(), migrated())) == [[], list(migrations())]


async def test_statements_and_cursors_do_not_cross_or_stay_behind(pooled):
    async def ask(database, number):
        assert await database.fetchval(f"SELECT $1::int8[] || {number}", [7]) == [7, number]
        async with database.transaction() as connection:
            rows = await connection.cursor("SELECT generate_series($1::int, $1 + 9)", number)
            await connection.fetchval("SELECT $1::text", "between")
            assert [row[0] for row in await rows.fetch(2)] == [number, number + 1]

    async with open_database(Database(url=pooled), "test") as database:
        await asyncio.gather(*(ask(database, number) for number in range(60)))
        left = (database.fetchval("SELECT count(*) FROM pg_prepared_statements") for _ in range(6))
        assert set(await asyncio.gather(*left)) == {0}


async def test_parameters_hold_in_every_statement_and_reach_no_other_client(pooled):
    ours = ["off", "UTC", "10s", "7s"]
    url = f"{pooled}?options=-c%20lock_timeout%3D7s"
    async with open_database(Database(url=url), "test") as database:
        assert await asyncio.gather(*(database.fetchval(SHOW) for _ in range(9))) == [ours] * 9
        async with database.connection() as connection:
            assert await connection.fetchval(SHOW) == ours
            async with connection.transaction(isolation="repeatable_read", readonly=True):
                assert await connection.fetchval(SHOW) == ours
                assert await connection.fetchval("SHOW transaction_isolation") == "repeatable read"
    assert await sql(pooled, SHOW) == ["on", "Asia/Tokyo", "0", "0"]


async def test_a_statement_that_fails_raises_its_own_error_and_spoils_nothing(pooled):
    async with open_database(Database(url=pooled), "test") as database:
        await database.execute("CREATE TABLE once (id int PRIMARY KEY)")
        await database.execute("INSERT INTO once VALUES ($1)", 1)
        with pytest.raises(asyncpg.UniqueViolationError):
            await database.execute("INSERT INTO once VALUES (2), ($1)", 1)
        assert await database.fetchval("SELECT array_agg(id) FROM once") == [1]


async def test_a_session_on_a_silent_server_is_given_up_once_another_answers(pooled):
    """After a failover the pooler still lends its idle sessions on the old primary."""
    async with open_database(Database(url=pooled, timeout_seconds=3600), "test") as database:
        # The pooler lends first the session that it last got back.
        session = psutil.Process(await database.fetchval("SELECT pg_backend_pid()"))
        session.suspend()
        try:
            asking = asyncio.create_task(database.fetchval("SELECT 1"))
            assert (await asyncio.wait([asking], timeout=30))[0], "it still waits"
            assert isinstance(asking.exception(), DatabaseAway)
            assert await database.fetchval("SELECT 1") == 1
        finally:
            session.resume()


async def _answers(database):
    return await database.problem() is None


async def test_a_pooler_whose_every_session_is_on_a_silent_server_gets_one_back(pooled):
    """Until then it has none to lend to the connection that would find the new primary."""
    url = f"{pooled}?connect_timeout=1"
    async with open_database(Database(url=url, timeout_seconds=3600), "test") as database:
        async with database.transaction() as one, database.transaction() as other:
            ids = [await each.fetchval("SELECT pg_backend_pid()") for each in (one, other)]
        for id in ids:
            psutil.Process(id).suspend()
        try:
            asking = [asyncio.create_task(database.fetchval("SELECT 1")) for _ in ids]
            assert not (await asyncio.wait(asking, timeout=30))[1], "they still wait"
            assert all(isinstance(each.exception(), DatabaseAway) for each in asking)
            # 1.18 does not notice that its client has left, and needs its `query_timeout`.
            await until(partial(_answers, database), "a session")
        finally:
            for id in ids:
                psutil.Process(id).resume()


async def test_what_the_pooler_refuses_is_named(pooled):
    for url, cause in [
        (pooled.replace("@", "wrong@"), "user or password"),
        (f"{pooled}?options=endpoint%3Dx", "parameter"),
    ]:
        async with open_database(Database(url=url), "test") as database:
            with pytest.raises(ConfigError, match=f"database.url: .*{cause}"):
                await database.execute("SELECT")


async def test_check_notices_a_pooler_that_the_setting_denies(pooled, postgres_url):
    async def verdicts(url, pooling):
        settings = Database(url=url, pooling=pooling)
        async with open_database(settings, "test") as database:
            return [each.status for each in await check_access(settings, database.primary)]

    assert await verdicts(pooled, "auto") == ["ok"]
    assert await verdicts(postgres_url, "auto") == []
    assert await verdicts(pooled, "session") == ["warning"]


async def test_a_direct_connection_keeps_its_statements_and_needs_no_transaction(postgres_url):
    async with (
        open_database(Database(url=postgres_url), "test") as database,
        database.connection() as connection,
    ):
        assert await connection.fetchval(SHOW) == ["off", "UTC", "10s", "0"]
        kept = "SELECT count(*) FROM pg_prepared_statements WHERE statement = $1"
        assert await connection.fetchval(kept, SHOW) == 1
        await connection.execute("VACUUM pg_am")  # A transaction would refuse it.
