"""The connection pool, and rows as typed records."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime
from functools import cache
from time import monotonic
from typing import Any, Final, TypeAlias, TypeVar, cast

import asyncpg
import msgspec

from tollway.config.connections import Database as DatabaseSettings
from tollway.config.database_url import URL_SETTING
from tollway.config.secrets import ConfigError
from tollway.loops import Outage, repeat
from tollway.store.connection import TAKES_WRITES, DirectConnection, ServerChanged, lacks_standby
from tollway.store.primary import CONNECT_TIMEOUT_SECONDS, READ_ONLY, NoPrimary, Primary, ReadOnly

_T = TypeVar("_T")
Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

# A frozen process must not keep its row locks.
IDLE_TRANSACTION_MS: Final = 10_000
_PARAMETERS: Final = {
    "idle_in_transaction_session_timeout": str(IDLE_TRANSACTION_MS),
    "timezone": "UTC",
    "jit": "off",
    # Only a warning tells that a commit has not reached the standby.
    "client_min_messages": "warning",
    # Queues go from empty to large in seconds. A plan made for an empty one must not scan.
    "enable_seqscan": "off",
}
# When a connection has been in use for this long, a new one asks whether the primary has moved.
STALL_SECONDS: Final = 2
# How long a process stays unready after its role was refused something.
DENIED_SECONDS: Final = 10
NO_STANDBY: Final = "PostgreSQL's commits wait for a synchronous standby that does not answer"

# Errors that go away by themselves, unlike a fault in a statement or its data.
_PASSING: Final = (
    OSError,
    TimeoutError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.InvalidTransactionStateError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InternalClientError,
)


class DatabaseAway(Outage):
    """PostgreSQL is unavailable. A write that ends in this may or may not have been committed."""


class DatabaseReadOnly(DatabaseAway):
    """PostgreSQL answers, but takes no writes."""


class MissingGrant(DatabaseAway):
    """The service's role lacks a privilege. As in any outage, the work waits and is not lost."""


@contextmanager
def _only_confirmed_commits(connection: Connection) -> Iterator[None]:
    """A commit whose wait for the standby is cancelled succeeds, with nothing but a warning."""
    sources = set[str | None]()

    def note(_: object, message: Any) -> None:
        sources.add(message.server_source_function)  # Its words depend on the server's language.

    connection.add_log_listener(note)
    try:
        yield
    finally:
        with suppress(asyncpg.InterfaceError):  # It has been closed.
            connection.remove_log_listener(note)
    if "SyncRepWaitForLSN" in sources:
        raise DatabaseAway("PostgreSQL has committed, but no standby has confirmed it")


class Database:
    def __init__(
        self,
        pool: "asyncpg.Pool[asyncpg.Record]",
        timeout_seconds: float,
        primary: Primary | None = None,
        *,
        has_role: bool = False,
    ) -> None:
        self._has_role = has_role
        # The last privilege that the role lacked, and until when that counts as a problem.
        self._denied = ("", 0.0)
        self._pool = pool
        self._timeout_seconds = timeout_seconds
        self.primary = primary
        # When each connection that is in use was taken, oldest first.
        self._in_use: dict[object, float] = {}
        self._asking: asyncio.Task[str | None] | None = None
        self._stalls_on_standby = False

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        use = object()
        try:
            async with self._pool.acquire(timeout=self._timeout_seconds) as connection:
                self._in_use[use] = monotonic()
                with _only_confirmed_commits(cast(Connection, connection)):
                    yield cast(Connection, connection)
        except (ReadOnly, asyncpg.ReadOnlySQLTransactionError) as error:
            await self._pool.expire_connections()
            raise DatabaseReadOnly(READ_ONLY) from error
        except NoPrimary as error:
            raise DatabaseAway(str(error)) from None
        except asyncpg.InsufficientPrivilegeError as error:
            if not self._has_role:
                raise
            reason = f"PostgreSQL: {error}. `tollway migrate` grants what this service's role needs"
            self._denied = (reason, monotonic() + DENIED_SECONDS)
            raise MissingGrant(reason) from error
        except (*_PASSING, asyncpg.InterfaceError) as error:
            if isinstance(error, ValueError):  # An argument that asyncpg could not encode.
                raise
            if isinstance(error, ServerChanged):
                await self._pool.expire_connections()
            raise DatabaseAway(f"PostgreSQL: {type(error).__name__}: {error}") from error
        finally:
            self._in_use.pop(use, None)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        """What is read after a lock must be fresh, whatever isolation the server defaults to."""
        async with (
            self.connection() as connection,
            connection.transaction(isolation="read_committed"),
        ):
            yield connection

    async def problem(self) -> str | None:
        """Why nothing can be written now, or None."""
        if self._stalls_on_standby:  # The pool may have no connection left to ask with.
            return NO_STANDBY
        if monotonic() < self._denied[1]:
            return self._denied[0]
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask_for_problem())
        # A caller that gives up must not wait for a silent server to confirm the cancellation.
        return await asyncio.shield(self._asking)

    async def _ask_for_problem(self) -> str | None:
        try:
            async with self.transaction() as connection:
                if not await connection.fetchval(f"SELECT {TAKES_WRITES}"):
                    return READ_ONLY
                if self._has_role:  # A role cannot see the waits of the user that acts as it.
                    await connection.execute("SET LOCAL ROLE NONE")
                return NO_STANDBY if await lacks_standby(connection) else None
        except DatabaseReadOnly:
            return READ_ONLY
        except (DatabaseAway, ConfigError) as error:
            return f"PostgreSQL is away: {error}"

    async def follow_primary(self) -> None:
        """Frees statements that wait on a silent server, once another has taken its place.

        Time alone cuts nothing: a slow statement runs on while its server is the primary.
        """
        oldest = next(iter(self._in_use.values()), None)
        stalls_on_standby, long_ago = False, monotonic() - STALL_SECONDS
        if self.primary and oldest is not None and oldest < long_ago:
            try:
                connection = await self.primary.connect()
            except NoPrimary:
                # A pooler may have lent all its sessions on a silent server. It needs one back to
                # reach the new primary, and a transaction that has not begun loses nothing.
                self.primary.cut_unanswered(long_ago, most=1)
            else:
                connection.terminate()
                stalls_on_standby = connection.lacks_standby
                # A pooler serves its clients in turn. So one that has waited for longer than this
                # one was lent a session that the pooler still had on the silent server.
                self.primary.cut_unanswered(long_ago)
        self._stalls_on_standby = stalls_on_standby

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
        try:
            await asyncio.wait_for(self._pool.close(), CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            self._pool.terminate()

    async def execute(self, sql: str, *arguments: object) -> None:
        async with self.connection() as connection:
            await connection.execute(sql, *arguments)

    async def fetch(self, sql: str, *arguments: object) -> list[asyncpg.Record]:
        async with self.connection() as connection:
            return await connection.fetch(sql, *arguments)

    async def fetchval(self, sql: str, *arguments: object) -> Any:
        async with self.connection() as connection:
            return await connection.fetchval(sql, *arguments)


Queryable: TypeAlias = "Database | Connection"


@asynccontextmanager
async def open_database(
    settings: DatabaseSettings,
    name: str,
    *,
    may_be_read_only: bool = False,
    role_in: Callable[[str], str] | None = None,
    setting: str = URL_SETTING,
    plans_once: bool = False,
) -> AsyncIterator[Database]:
    """Opens a pool that connects on first use, so a service can start before its database.

    A service must not read from a standby: that has the epoch which it will keep once promoted.

    With `plans_once`, a statement's plan serves for all values. Otherwise one that takes an array
    is planned anew whenever the array is short, which is a third of its cost.
    """
    primary = Primary(
        settings,
        name,
        _PARAMETERS | ({"plan_cache_mode": "force_generic_plan"} if plans_once else {}),
        may_be_read_only=may_be_read_only,
        role_in=role_in,
        setting=setting,
    )

    async def connect(*_: Any, **__: Any) -> Any:
        return await primary.connect()

    async def on_release(connection: Any) -> None:
        """Replaces the pool's reset query, a needless round trip."""
        if cast(DirectConnection, connection).has_turned_read_only():
            await pool.expire_connections()

    pool = await asyncpg.create_pool(
        min_size=0, max_size=settings.pool_size, connect=connect, reset=on_release
    )
    database = Database(pool, settings.timeout_seconds, primary, has_role=role_in is not None)
    following = asyncio.create_task(repeat(database.follow_primary, STALL_SECONDS))
    try:
        yield database
    finally:
        following.cancel()
        await database.close()


@cache
def _decoder(kind: type) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(kind)


async def records(source: Queryable, kind: type[_T], sql: str, *arguments: object) -> list[_T]:
    """Runs a query whose one column is JSON, and returns each row decoded as `kind`."""
    decode = _decoder(cast(type, kind)).decode
    return [decode(row[0]) for row in await source.fetch(sql, *arguments)]


async def record_or_none(
    source: Queryable, kind: type[_T], sql: str, *arguments: object
) -> _T | None:
    return next(iter(await records(source, kind, sql, *arguments)), None)


async def column(source: Queryable, sql: str, *arguments: object) -> list[Any]:
    """Runs a query, and returns the first value of each row."""
    return [row[0] for row in await source.fetch(sql, *arguments)]


async def server_time(source: Queryable) -> datetime:
    now: datetime = await source.fetchval("SELECT clock_timestamp()")
    return now


async def is_empty(source: Queryable, queue: str) -> bool:
    """Asks the table's index on `id`, which costs far less than an empty transaction."""
    return bool(await source.fetchval(f"SELECT min(id) IS NULL FROM {queue}"))


async def insert_records(
    target: Queryable, table: str, rows: Sequence[msgspec.Struct], clause: str = ""
) -> None:
    """Inserts each field into the column of its name. `clause` ends the statement."""
    if rows:
        columns = ", ".join(rows[0].__struct_fields__)
        sql = f"""INSERT INTO {table} ({columns})
                  SELECT {columns} FROM json_populate_recordset(NULL::{table}, $1) new {clause}"""
        await target.execute(sql, as_json(rows))


async def upsert(target: Queryable, table: str, row: msgspec.Struct) -> None:
    changes = ", ".join(f"{name} = excluded.{name}" for name in row.__struct_fields__)
    await insert_records(target, table, [row], f"ON CONFLICT (id) DO UPDATE SET {changes}")


def as_columns(rows: Iterable[Sequence[object]]) -> list[Sequence[object]]:
    """Returns one array for each column, as the parameters of `unnest`."""
    return list(zip(*rows, strict=True))


def as_json(items: Iterable[object]) -> str:
    """Returns a JSON array for `json_populate_recordset`, which maps field names to columns."""
    return msgspec.json.encode(list(items)).decode()
