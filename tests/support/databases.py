"""PostgreSQL as operators run it: with a streaming standby, a name that moves, and PgBouncer."""

import asyncio
import os
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from functools import partial
from signal import SIGQUIT

import asyncpg
import psutil
from msgspec.structs import replace
from yarl import URL

from tests.support.debian import from_debian_suite
from tests.support.world import open_world, until
from tollway.devnet import programs
from tollway.devnet.cache import cached, quiet
from tollway.devnet.listeners import LOOPBACK
from tollway.devnet.packages import from_apt
from tollway.devnet.servers import POSTGRES_SETTINGS, as_its_owner, prepare_home, start_postgres
from tollway.devnet.supervisor import Program, Supervisor

# Debian 12's 1.18 knows nothing of prepared statements. Debian 13's 1.24 keeps track of them.
PGBOUNCERS = ("bookworm", "trixie")
_PGBOUNCER_PACKAGES = ("pgbouncer", "libc6", "libcares2", "libevent-2.1-7t64", "libssl3t64")


async def sql(url, query):
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


async def _answers(url):
    with suppress(OSError, asyncpg.CannotConnectNowError, asyncpg.PostgresConnectionError):
        return await sql(url, "SELECT true")


class MovingName:
    """A port that leads where `port` says. As with DNS, open connections stay where they are."""

    def __init__(self, port):
        self.port = port
        # How long a new connection takes.
        self.delay_seconds = 0
        # An event that the next connection waits for, once it has been told where to go.
        self.hold_next = None

    async def relay(self, reader, writer):
        async def copy(source, target):
            with suppress(OSError):
                while chunk := await source.read(2**16):
                    target.write(chunk)
                    await target.drain()
            target.close()

        port, gate, self.hold_next = self.port, self.hold_next, None
        if gate:
            await gate.wait()
        await asyncio.sleep(self.delay_seconds)
        try:
            far_reader, far_writer = await asyncio.open_connection(LOOPBACK, port)
        except OSError:
            writer.close()
        else:
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


class Replicated:
    """A primary, and the standbys that will follow it in turn."""

    def __init__(self, supervisor, resources, url, failovers):
        self.supervisor, self._resources, self._url = supervisor, resources, URL(url)
        self._names = ["postgres", *(f"standby-{number}" for number in range(failovers))]
        self._ports = [supervisor.listeners.port(name) for name in self._names]
        self._turn = 0
        self.name = MovingName(self._ports[0])
        self.frozen = []

    def url_at(self, *ports):
        hosts = ",".join(f"{LOOPBACK}:{port}" for port in ports)
        return f"postgresql://tollway:{self._url.password}@{hosts}/tollway"

    @property
    def primary(self):
        return self.url_at(self._ports[self._turn])

    @property
    def standby(self):
        return self.url_at(self._ports[self._turn + 1])

    @property
    def all_hosts(self):
        return self.url_at(*self._ports)

    @property
    def by_name(self):
        return self.url_at(self.supervisor.listeners.port("name"))

    async def start_standby(self):
        """Returns once every commit waits for it."""
        name, port = self._names[self._turn + 1], self._ports[self._turn + 1]
        found, home = programs.postgres(), self.supervisor.folder / name
        prepare_home(home)
        program, seen_as = as_its_owner(home, self._resources)
        program = replace(program, env=found.env, stop_signal=SIGQUIT)
        copy = [str(found.bin / "pg_basebackup"), f"--pgdata={seen_as}/data", "--no-sync"]
        copy += [f"--dbname={self.primary}", "--write-recovery-conf", "--checkpoint=fast"]
        await self.supervisor.run(replace(program, name="basebackup", command=copy))
        command = [str(found.bin / "postgres"), "-D", f"{seen_as}/data", "-p", str(port)]
        command += [f"--{setting}" for setting in POSTGRES_SETTINGS]
        command.append("--wal_receiver_status_interval=1")  # It counts as synchronous sooner.
        self.supervisor.add(replace(program, name=name, command=command))
        await self.supervisor.until(name, partial(_answers, self.standby))
        await self.set("synchronous_standby_names", "*")
        is_waited_for = "SELECT true FROM pg_stat_replication WHERE sync_state = 'sync'"
        await until(partial(sql, self.primary, is_waited_for), "a synchronous standby")

    async def set(self, parameter, value):
        """Changes the primary's configuration, for the sessions that are open too."""
        await sql(self.primary, f"ALTER SYSTEM SET {parameter} = '{value}'")
        await sql(self.primary, "SELECT pg_reload_conf()")
        has_it = f"SELECT current_setting('{parameter}') = '{value}'"
        await until(partial(sql, self.primary, has_it), parameter)

    async def turn_read_only(self):
        await self.set("default_transaction_read_only", "on")
        writing = "SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_xid IS NOT NULL"
        await until(partial(sql, self.primary, writing), "the last writes")

    async def go_silent(self):
        """Freezes every process of the primary. Its connections stay open, and new ones hang."""
        postmaster = psutil.Process(self.supervisor.pid(self._names[self._turn]))
        postmaster.suspend()
        for process in (postmaster, *postmaster.children()):
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                self.frozen.append(process)

    def thaw(self):
        while self.frozen:
            with suppress(psutil.NoSuchProcess):
                self.frozen.pop().resume()

    async def remove_frozen(self):
        """Fences the old primary: it ends without another word to anyone."""
        for process in self.frozen[1:]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        await self.supervisor.kill(self._names[self._turn - 1], hold=True)
        self.frozen.clear()

    async def promote(self):
        """Returns once the standby takes writes, and the name leads to it."""
        assert await sql(self.standby, "SELECT pg_promote()")
        self._turn += 1
        self.name.port = self._ports[self._turn]


@asynccontextmanager
async def open_replicated(folder, failovers=1):
    async with AsyncExitStack() as exits:
        resources = exits.enter_context(ExitStack())
        supervisor = await exits.enter_async_context(Supervisor(folder))
        url = await start_postgres(supervisor, resources, quiet)
        servers = Replicated(supervisor, resources, url, failovers)
        port = supervisor.listeners.port("name")
        exits.callback((await asyncio.start_server(servers.name.relay, LOOPBACK, port)).close)
        # An orderly shutdown would wait for a standby that has just been stopped.
        exits.push_async_callback(supervisor.kill, "postgres", SIGQUIT, hold=True)
        exits.callback(servers.thaw)
        yield servers


async def start_pgbouncer(supervisor, url, suite="bookworm", sessions=20, others=()):
    """Gives the URL of a PgBouncer in transaction mode, set up as docs/database.md says.

    `others` are the URLs of further users.
    """
    name, server = f"pgbouncer-{suite}-{sessions}", URL(url)
    port, users = supervisor.listeners.port(name), supervisor.folder / f"{name}.users"
    logins = (server, *map(URL, others))
    users.write_text("".join(f'"{each.user}" "{each.password}"\n' for each in logins))
    settings = supervisor.folder / f"{name}.ini"
    settings.write_text(f"""[databases]
* = host={LOOPBACK} port={server.port}
[pgbouncer]
listen_addr = {LOOPBACK}
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {users}
pool_mode = transaction
default_pool_size = {sessions}
max_client_conn = 500
server_connect_timeout = 3
server_login_retry = 1
query_timeout = 35
{"user = nobody" if os.geteuid() == 0 else ""}
""")
    command = [*await asyncio.to_thread(_pgbouncer, suite), str(settings)]
    supervisor.add(Program(name=name, command=command, stop_signal=SIGQUIT, is_server=True))
    pooled = str(server.with_port(port))
    await supervisor.until(name, partial(_answers, pooled))
    return pooled


def _pgbouncer(suite):
    if suite == "bookworm":  # Or whatever the machine's own Debian has.
        folder = cached("pgbouncer", partial(from_apt, "pgbouncer"))
        libraries = os.pathsep.join(map(str, folder.glob("usr/lib/*-linux-gnu*")))
        return ["env", f"LD_LIBRARY_PATH={libraries}", str(folder / "usr/sbin/pgbouncer")]
    fetch = partial(from_debian_suite, suite, _PGBOUNCER_PACKAGES, "run this test on Debian")
    folder = cached(f"pgbouncer-{suite}", fetch)
    # It needs its own suite's C library, and so that library's loader.
    [loader] = folder.glob("usr/lib/*-linux-gnu*/ld-linux*")
    return [str(loader), "--library-path", str(loader.parent), str(folder / "usr/sbin/pgbouncer")]


@asynccontextmanager
async def open_replicated_world(folder, route, *, settings, failovers=1, **options):
    """A stack whose services reach a `Replicated` by "name", "hosts" or "pgbouncer".

    `world.sql` leads to the stack's own PostgreSQL, which stays empty.
    """
    async with open_replicated(folder / "servers", failovers) as servers:
        url = servers.all_hosts if route == "hosts" else servers.by_name
        if route == "pgbouncer":
            url = await start_pgbouncer(servers.supervisor, url)
        settings = settings | {"database": {"url": url}}
        async with open_world(folder / "stack", settings=settings, **options) as world:
            yield world, servers
