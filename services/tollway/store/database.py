"""The connection pool, and rows as typed records."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, Final, TypeAlias, TypeVar, cast

import asyncpg
import msgspec

from tollway.config.connections import Database as DatabaseSettings
from tollway.config.secrets import reveal
from tollway.loops import Outage

_T = TypeVar("_T")
Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

CONNECT_TIMEOUT_SECONDS: Final = 5
# A frozen process must not keep its row locks.
IDLE_TRANSACTION_MS: Final = 10_000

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


class Database:
    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]", timeout_seconds: float) -> None:
        self._pool = pool
        self._timeout_seconds = timeout_seconds

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        try:
            async with self._pool.acquire(timeout=self._timeout_seconds) as connection:
                yield cast(Connection, connection)
        except (*_PASSING, asyncpg.InterfaceError) as error:
            if isinstance(error, ValueError):  # An argument that asyncpg could not encode.
                raise
            raise DatabaseAway(f"PostgreSQL: {type(error).__name__}: {error}") from error

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection, connection.transaction():
            yield connection

    async def problem(self) -> str | None:
        """Why nothing can be written now, or None. It may raise `DatabaseAway` instead."""
        await self.fetchval("SELECT 1")
        return None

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
async def open_database(settings: DatabaseSettings, name: str) -> AsyncIterator[Database]:
    """Opens a pool that connects on first use, so a service can start before its database."""
    pool = await asyncpg.create_pool(
        reveal(settings.url),
        min_size=0,
        max_size=settings.pool_size,
        timeout=CONNECT_TIMEOUT_SECONDS,
        command_timeout=settings.timeout_seconds,
        reset=_keep_session,
        server_settings={
            "application_name": f"tollway-{name}",
            "idle_in_transaction_session_timeout": str(IDLE_TRANSACTION_MS),
            "timezone": "UTC",
            "jit": "off",
            # Queues go from empty to large in seconds. A plan made for an empty one must not scan.
            "enable_seqscan": "off",
        },
    )
    try:
        yield Database(pool, settings.timeout_seconds)
    finally:
        try:
            await asyncio.wait_for(pool.close(), CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            pool.terminate()


async def _keep_session(_: object) -> None:
    """Skips the pool's reset query, a needless round trip since nothing sets session state."""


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
