"""One connection to PostgreSQL: with a session of its own, or through a transaction pooler."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, Final

import asyncpg

if TYPE_CHECKING:
    _Connection = asyncpg.Connection[asyncpg.Record]
else:
    _Connection = asyncpg.Connection

# Which run of which server answers. The database's epoch starts with the same time.
SERVER: Final = "extract(epoch FROM pg_postmaster_start_time())::text"
TAKES_WRITES: Final = (
    "NOT pg_is_in_recovery() AND current_setting('default_transaction_read_only') = 'off'"
)
# A commit of any of our processes has waited long for a synchronous standby.
_LACKS_STANDBY: Final = """SELECT EXISTS (SELECT FROM pg_stat_activity
    WHERE wait_event = 'SyncRep' AND datname = current_database()
      AND query_start < clock_timestamp() - interval '2 s')"""
# By libpq's names: the socket's option, and its default. A dead peer is noticed in about 10 s.
_TCP: Final = {
    "keepalives": (socket.SOL_SOCKET, "SO_KEEPALIVE", 1),
    "keepalives_idle": (socket.IPPROTO_TCP, "TCP_KEEPIDLE", 4),
    "keepalives_interval": (socket.IPPROTO_TCP, "TCP_KEEPINTVL", 2),
    "keepalives_count": (socket.IPPROTO_TCP, "TCP_KEEPCNT", 3),
    "tcp_user_timeout": (socket.IPPROTO_TCP, "TCP_USER_TIMEOUT", 10_000),
}


class ServerChanged(ConnectionError):
    """A pooler has lent a session on another server, or on one that is now read-only."""


class DirectConnection(_Connection):
    """A connection that keeps its session, and with it parameters and prepared statements."""

    is_pooled = False
    # Since when it has waited for a pooler's session to answer at all.
    unanswered_since: float | None = None
    # What it found when it was made.
    server: str
    database: str
    takes_writes: bool
    lacks_standby: bool
    found_pooler: bool

    def __init__(self, protocol: Any, transport: asyncio.Transport, *others: Any) -> None:
        super().__init__(protocol, transport, *others)
        self._wire = transport

    def cut(self) -> None:
        """Ends it as a broken network would. `terminate` is not safe under a running statement."""
        self._wire.abort()

    def keep_alive(self, given: Mapping[str, int]) -> None:
        wire = self._wire.get_extra_info("socket")
        for name, (level, option, usual) in _TCP.items():
            # To libpq, 0 means the system's own value. Not every system or socket has each.
            if value := given.get(name, usual):
                with suppress(AttributeError, OSError):
                    wire.setsockopt(level, getattr(socket, option), value)

    async def begin_with(self, parameters: Mapping[str, str]) -> None:
        await self.execute(_setting(parameters, is_local=False))

    def has_turned_read_only(self) -> bool:
        """Costs no round trip: PostgreSQL announces the change with its next reply."""
        announced = getattr(self.get_settings(), "default_transaction_read_only", "off")
        return self.takes_writes and announced == "on"


async def lacks_standby(connection: _Connection) -> bool:
    """Needs a transaction, and must be its last statement."""
    try:
        return bool(await (await connection.prepare(_LACKS_STANDBY, name="")).fetchval())
    except asyncpg.InsufficientPrivilegeError:  # Some servers hide the view from their users.
        return False


def _in_a_transaction(method: Callable[..., Awaitable[Any]]) -> Any:
    async def run(self: "PooledConnection", *arguments: Any, **options: Any) -> Any:
        if self.is_in_transaction():
            return await method(self, *arguments, **options)
        async with self.transaction():
            return await method(self, *arguments, **options)

    return run


class PooledConnection(DirectConnection):
    """A connection whose every transaction may get another session, so it leaves nothing in one.

    Its statements have no names. Each runs in a transaction, which begins by setting the
    parameters and by making sure that the server is still the one that was found.
    """

    is_pooled = True
    _opening: str | None = None

    fetch = _in_a_transaction(asyncpg.Connection.fetch)
    fetchrow = _in_a_transaction(asyncpg.Connection.fetchrow)
    fetchval = _in_a_transaction(asyncpg.Connection.fetchval)
    executemany = _in_a_transaction(asyncpg.Connection.executemany)
    _execute_inside = _in_a_transaction(asyncpg.Connection.execute)

    async def begin_with(self, parameters: Mapping[str, str]) -> None:
        is_same = f"{SERVER} = {_literal(self.server)} AND ({TAKES_WRITES}) = {self.takes_writes}"
        self._opening = f"{_setting(parameters, is_local=True)} WHERE {is_same}"
        await self.execute("SELECT")  # A parameter that the server refuses shows now.

    async def execute(self, query: str, *arguments: object, **options: Any) -> str:
        if not query.startswith("BEGIN"):
            return str(await self._execute_inside(query, *arguments, **options))
        if self._opening is None:
            return await super().execute(query, **options)
        self.unanswered_since = monotonic()
        status = await super().execute(f"{query.rstrip(';')}; {self._opening}", **options)
        self.unanswered_since = None
        if status != "SELECT 1":
            # A pooler closes a session that is left in a transaction, so no one gets it again.
            self.terminate()
            raise ServerChanged("the pooler leads to another server now, or to a read-only one")
        return "BEGIN"

    async def cursor(self, query: str, *arguments: object) -> Any:  # type: ignore[override]
        """asyncpg's own gives its statement a name."""
        return await (await self.prepare(query)).cursor(*arguments)


def _setting(parameters: Mapping[str, str], *, is_local: bool) -> str:
    pairs = (f"{_literal(name)}, {_literal(value)}" for name, value in parameters.items())
    return "SELECT " + ", ".join(f"set_config({pair}, {is_local})" for pair in pairs)


def _literal(text: str) -> str:
    return "E'{}'".format(text.replace("\\", "\\\\").replace("'", "''"))
