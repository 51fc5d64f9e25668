"""The pool, while a real standby takes over: by a name that moves, a list of hosts, or a pooler."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial

import pytest

from tests.support.databases import open_replicated, sql, start_pgbouncer
from tests.support.world import holds, until
from tollway.cli.checks.database_access import check_access
from tollway.config.connections import Database
from tollway.store import database as pools
from tollway.store.database import DatabaseAway, DatabaseReadOnly, open_database
from tollway.store.primary import NoPrimary
from tollway.store.schema import migrate

# No statement times out in these tests, so only the search for the primary can free one.
NEVER = 3600


@pytest.fixture
async def servers(tmp_path):
    async with open_replicated(tmp_path) as servers:
        async with open_database(Database(url=servers.primary), "test") as database:
            await migrate(database)
            await database.execute("CREATE TABLE notes (route text)")
        await servers.start_standby()
        yield servers


@pytest.fixture
async def routes(servers):
    urls = {
        "name": servers.by_name,
        "hosts": servers.all_hosts,
        "pooler": await start_pgbouncer(servers.supervisor, servers.by_name),
    }
    async with AsyncExitStack() as exits:
        opened = {}
        for route, url in urls.items():
            settings = Database(url=url, timeout_seconds=NEVER, pool_size=3)
            opened[route] = await exits.enter_async_context(open_database(settings, route))
            await asyncio.gather(*(opened[route].execute("SELECT pg_sleep(0.1)") for _ in range(3)))
        yield opened


async def writes(database, route):
    with suppress(DatabaseAway):
        return await database.fetchval("INSERT INTO notes VALUES ($1) RETURNING true", route)


async def all_write_on_the_new_primary(servers, routes, old_epoch):
    await asyncio.gather(*(until(partial(writes, each, route)) for route, each in routes.items()))
    assert await sql(servers.primary, "SELECT count(DISTINCT route) FROM notes") == len(routes)
    epoch = await sql(servers.primary, "SELECT database_epoch()")
    assert epoch != old_epoch
    for database in routes.values():
        asked = (database.fetchval("SELECT database_epoch()") for _ in range(6))
        assert set(await asyncio.gather(*asked)) == {epoch}
        assert await database.problem() is None


async def test_a_silent_primary_is_left_with_statements_in_flight(servers, routes):
    epoch = await sql(servers.primary, "SELECT database_epoch()")

    async def in_a_transaction(database):
        async with database.transaction() as connection:
            await connection.execute("SELECT pg_sleep($1)", NEVER)

    # Two of each pool's three connections are in use, and one is idle.
    stuck = [asyncio.create_task(in_a_transaction(each)) for each in routes.values()]
    stuck += [asyncio.create_task(d.execute("SELECT pg_sleep($1)", NEVER)) for d in routes.values()]
    sleepers = f"SELECT count(*) = {len(stuck)} FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    await until(partial(sql, servers.primary, sleepers))

    await servers.go_silent()
    with pytest.raises(TimeoutError):  # /readyz gets its answer, and does not hang too.
        await asyncio.wait_for(routes["name"].problem(), 0.1)
    await servers.promote()

    async with asyncio.timeout(120):
        for outcome in await asyncio.gather(*stuck, return_exceptions=True):
            assert isinstance(outcome, DatabaseAway)
        await all_write_on_the_new_primary(servers, routes, epoch)

    # The first host is back, and believes that it is the primary.
    servers.thaw()
    routes["hosts"].primary.cut_all()
    await until(partial(writes, routes["hosts"], "later"))
    assert await sql(servers.primary, "SELECT true FROM notes WHERE route = 'later'")
    findings = await check_access(Database(url=servers.all_hosts), routes["hosts"].primary)
    assert [each.check for each in findings if each.status == "failed"] == ["database hosts"]


async def test_a_primary_that_turns_read_only_is_named_and_left(servers, routes):
    epoch = await sql(servers.primary, "SELECT database_epoch()")
    await servers.turn_read_only()

    async def is_named(database):
        return "read-only" in (await database.problem() or "")

    for database in routes.values():
        await until(partial(is_named, database))
        with pytest.raises(DatabaseReadOnly):
            await database.execute("INSERT INTO notes VALUES ('lost')")

    await servers.promote()
    await all_write_on_the_new_primary(servers, routes, epoch)


async def test_an_old_primary_that_takes_writes_is_used_only_once_the_new_one_does_not(servers):
    old, old_port = servers.primary, servers.name.port
    await servers.set("synchronous_standby_names", "")
    await servers.promote()
    new_port, name = servers.name.port, servers.supervisor.listeners.port("name")
    # The superuser is exempt from a limit on connections.
    for server in (old, servers.primary):
        await sql(server, "CREATE ROLE limited LOGIN PASSWORD 'secret'")

    async def port_of(database):
        connection = await database.primary.connect()
        try:
            return await connection.fetchval("SELECT inet_server_port()")
        finally:
            connection.terminate()

    def opened(*ports):
        url = f"{servers.url_at(*ports).rpartition('@')[2]}?connect_timeout=10"
        return open_database(Database(url=f"postgresql://limited:secret@{url}"), "test")

    async with opened(name, old_port) as hosts, opened(name) as named:
        await sql(old, "ALTER ROLE limited NOLOGIN")
        assert await port_of(hosts) == new_port
        await sql(old, "ALTER ROLE limited LOGIN")

        servers.name.delay_seconds = 1
        assert await port_of(hosts) == new_port, "the new primary is only slow"

        servers.name.port, servers.name.delay_seconds = old_port, 0
        gate = servers.name.hold_next = asyncio.Event()
        late = asyncio.create_task(port_of(named))
        await holds(lambda: servers.name.hold_next is None, "a try at the old primary")
        servers.name.port = new_port
        assert await port_of(named) == new_port
        gate.set()
        assert await late == new_port, "a try from before the name moved"

        await sql(servers.primary, "ALTER ROLE limited CONNECTION LIMIT 0")
        with pytest.raises(NoPrimary, match="TooManyConnections"):
            await port_of(hosts)
        await sql(servers.primary, "ALTER ROLE limited CONNECTION LIMIT -1")

        await servers.turn_read_only()
        assert await port_of(hosts) == old_port, "a deliberate switch back"


async def test_a_silent_host_is_left_though_each_caller_gives_up_before_its_try_does(servers):
    settings = Database(url=f"{servers.all_hosts}?connect_timeout=3")
    async with open_database(settings, "test") as database:

        async def connects():
            with suppress(TimeoutError, NoPrimary):
                (await asyncio.wait_for(database.primary.connect(), 2)).terminate()
                return True

        await until(connects)
        await servers.go_silent()
        await servers.promote()
        await until(connects)


async def test_a_service_never_reads_the_epoch_of_a_standby(servers):
    """A guard that did would begin its wait while the old primary could still sign."""
    pooled = await start_pgbouncer(servers.supervisor, servers.by_name)
    async with open_database(Database(url=pooled), "test") as before:
        await before.fetchval("SELECT database_epoch()")
        servers.name.port = servers.supervisor.listeners.port("standby-0")
        others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
        ending = f"SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_stat_activity WHERE {others}"
        await until(partial(sql, servers.primary, ending))

        for _ in range(2):  # On the connection that it has, and on a new one.
            with pytest.raises(DatabaseAway):
                await before.fetchval("SELECT database_epoch()")

    async with open_database(Database(url=servers.standby), "test") as service:
        with pytest.raises(DatabaseReadOnly):
            await service.fetchval("SELECT database_epoch()")
    async with open_database(Database(url=servers.standby), "test", may_be_read_only=True) as cli:
        assert await cli.fetchval("SELECT count(*) FROM notes") == 0


async def test_a_slow_statement_runs_on_while_its_server_is_the_primary(postgres_url, monkeypatch):
    monkeypatch.setattr(pools, "STALL_SECONDS", 0.01)
    async with (
        open_database(Database(url=postgres_url), "test") as database,
        database.transaction() as holder,
    ):
        await holder.execute("SELECT pg_advisory_xact_lock(1)")
        slow = asyncio.create_task(database.fetchval("SELECT true FROM pg_advisory_xact_lock(1)"))
        for _ in range(5):
            await asyncio.sleep(0.02)
            await database.follow_primary()
        assert not slow.done()
        await holder.execute("COMMIT; BEGIN")
        assert await slow
