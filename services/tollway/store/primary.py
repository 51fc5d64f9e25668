"""Finds the server that takes writes, and cuts the connections to one that no longer does."""

import asyncio
import logging
import os
import ssl
from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import Final
from weakref import WeakSet

import asyncpg

from tollway.config.connections import Database as DatabaseSettings
from tollway.config.database_url import URL_SETTING, mistake, read_database_url, renamed
from tollway.config.secrets import ConfigError, reveal
from tollway.store.connection import (
    SERVER,
    TAKES_WRITES,
    DirectConnection,
    PooledConnection,
    lacks_standby,
)

log = logging.getLogger(__name__)

# For each host, unless the URL has a connect_timeout.
CONNECT_TIMEOUT_SECONDS: Final = 5
# A try at a silent server must end in time to find its successor.
MAX_CONNECT_TIMEOUT_SECONDS: Final = 10
# How long a host is tried alone, before the next is tried beside it.
HEAD_START_SECONDS: Final = 0.25
# Tries with a longer pause between them do not add up to one silence.
SAME_SILENCE_SECONDS: Final = 3
READ_ONLY: Final = "PostgreSQL is read-only: database.url leads to no server that takes writes"
_FAILURES: Final = (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError)


class NoPrimary(Exception):
    """No host gave a connection that can be used. The message says why, and holds no secret."""


class ReadOnly(NoPrimary):
    pass


class Refused(NoPrimary):
    """A failure that waiting will not mend."""


class NoRole(NoPrimary):
    """The role to act as is not there yet, or the user is not yet a member of it."""


class Full(NoPrimary):
    """The host is alive, and has no connection to spare."""


class Primary:
    """Makes a pool's connections. They all lead to one server, the last that was found."""

    def __init__(
        self,
        settings: DatabaseSettings,
        name: str,
        parameters: Mapping[str, str],
        *,
        may_be_read_only: bool,
        role_in: Callable[[str], str] | None = None,
        setting: str = URL_SETTING,
    ) -> None:
        """`role_in` gives the role to act as, from the database's name."""
        self._role_in = role_in
        self._setting = setting
        try:
            self.url = read_database_url(reveal(settings.url), os.environ)
        except ConfigError as error:
            raise renamed(error, setting) from None
        self._settings = settings
        self._parameters = {**self.url.parameters, **parameters}
        self._may_be_read_only = may_be_read_only
        self._startup = {"application_name": f"tollway-{name}"}
        if self.url.options:
            self._startup["options"] = self.url.options
        timeout = self.url.numbers.get("connect_timeout") or CONNECT_TIMEOUT_SECONDS
        self._timeout = min(timeout, MAX_CONNECT_TIMEOUT_SECONDS)
        # The host that last took writes. It is left only once it has had its time to answer, so
        # an old primary that returns cannot win by being quicker.
        self._current: str | None = None
        self._unanswered_since: float | None = None
        self._tried_at = 0.0
        self._is_pooled = settings.pooling == "transaction" or (
            settings.pooling == "auto" and self.url.is_pooled
        )
        self._server: str | None = None
        self._connections = WeakSet[DirectConnection]()

    async def connect(self) -> DirectConnection:
        """Raises `NoPrimary`, or `ConfigError` for a URL that is refused and has never worked."""
        while True:
            before = self._server
            try:
                dsn, connection = await self._find()
            except Refused as error:
                if self._server is None:
                    raise renamed(error, self._setting) from None
                raise
            if self._server in (before, connection.server):
                break
            connection.terminate()  # Another try has found a new primary since this one began.
        if connection.takes_writes:
            self._current, self._unanswered_since = dsn, None
        if connection.server != self._server and self._server is not None:
            log.warning("PostgreSQL has restarted or failed over")
            self.cut_all()
        self._server = connection.server
        self._connections.add(connection)
        return connection

    def cut_all(self) -> None:
        for connection in self._connections:
            connection.cut()
        self._connections.clear()

    def cut_unanswered(self, since_before: float, most: int | None = None) -> None:
        """Cuts those that have waited longest for a pooler's session to answer at all."""
        late = {
            connection: since
            for connection in self._connections
            if (since := connection.unanswered_since) is not None and since < since_before
        }
        for connection in sorted(late, key=late.__getitem__)[:most]:
            connection.cut()
            self._connections.discard(connection)

    async def survey(self) -> list[DirectConnection | NoPrimary]:
        """Tries every host, and returns what each gave. The connections are closed."""
        tries = [asyncio.create_task(self._try(dsn)) for dsn in self.url.dsns]
        try:
            return await asyncio.gather(*tries)
        finally:
            _close(tries)

    async def _find(self) -> tuple[str, DirectConnection]:
        current, now = self._current, monotonic()
        if self._unanswered_since is None or now - self._tried_at > SAME_SILENCE_SECONDS:
            self._unanswered_since = now
        self._tried_at = now
        waiting = sorted(self.url.dsns, key=lambda dsn: dsn != current)
        tries: dict[asyncio.Task[DirectConnection | NoPrimary], str] = {}
        ended: dict[str, DirectConnection | NoPrimary] = {}
        chosen = None
        try:
            while waiting or not all(each.done() for each in tries):
                if waiting:
                    dsn = waiting.pop(0)
                    tries[asyncio.create_task(self._try(dsn))] = dsn
                await asyncio.wait(
                    [each for each in tries if not each.done()],
                    timeout=HEAD_START_SECONDS if waiting else None,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                ended = {dsn: each.result() for each, dsn in tries.items() if each.done()}
                may_leave = current is None or self._may_leave(ended.get(current))
                for dsn, found in ended.items():
                    is_allowed = may_leave or dsn == current
                    if is_allowed and isinstance(found, DirectConnection) and found.takes_writes:
                        return dsn, (chosen := found)
            dsn, chosen = self._settle_for(ended)
            return dsn, chosen
        finally:
            self._tried_at = monotonic()
            _close(list(tries), but=chosen)

    def _may_leave(self, outcome: DirectConnection | NoPrimary | None) -> bool:
        """Whether another host may be used, given what this try at the current one has found."""
        if isinstance(outcome, DirectConnection):
            return not outcome.takes_writes
        if isinstance(outcome, Full):
            self._unanswered_since = None
        if self._unanswered_since is None:  # It has answered since this try began.
            return False
        return outcome is not None or monotonic() - self._unanswered_since >= self._timeout

    def _settle_for(
        self, outcomes: Mapping[str, DirectConnection | NoPrimary]
    ) -> tuple[str, DirectConnection]:
        """Raises why no host can be written to, unless a read-only one will do."""
        failures = [each for each in outcomes.values() if isinstance(each, NoPrimary)]
        reasons = list(dict.fromkeys(map(str, failures)))
        for dsn, each in outcomes.items():
            if isinstance(each, DirectConnection) and not each.takes_writes:
                if self._may_be_read_only:
                    return dsn, each
                raise ReadOnly("; ".join([READ_ONLY, *reasons]))
        is_hopeless = all(isinstance(each, Refused) for each in failures)
        raise (Refused if is_hopeless else NoPrimary)("; ".join(reasons))

    async def _try(self, dsn: str) -> DirectConnection | NoPrimary:
        try:
            async with asyncio.timeout(self._timeout):
                connection = await self._open(dsn)
                if connection.is_pooled == self._is_pooled:
                    return connection
                connection.terminate()  # It has found a pooler, which needs the other kind.
                return await self._open(dsn)
        except NoRole as error:
            return error
        except _FAILURES as error:
            return _explained(error)

    async def _open(self, dsn: str) -> DirectConnection:
        connection: DirectConnection = await asyncpg.connect(  # type: ignore[call-overload]
            dsn,
            connection_class=PooledConnection if self._is_pooled else DirectConnection,
            command_timeout=self._settings.timeout_seconds,
            server_settings=self._startup,
            target_session_attrs="any",
            **({"statement_cache_size": 0} if self._is_pooled else {}),
        )
        try:
            connection.keep_alive(self.url.numbers)
            await _look_at(connection)
            if connection.found_pooler and self._settings.pooling == "auto":
                self._is_pooled = True
            # Leaving a read-only server inside the transaction makes a pooler drop that session.
            if connection.takes_writes or self._may_be_read_only:
                await connection.execute("ROLLBACK")
                if connection.is_pooled == self._is_pooled:
                    await self._begin(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def _begin(self, connection: DirectConnection) -> None:
        if self._role_in is None:
            await connection.begin_with(self._parameters)
            return
        role = self._role_in(connection.database)
        try:
            await connection.begin_with({**self._parameters, "role": role})
        except (asyncpg.InsufficientPrivilegeError, asyncpg.InvalidParameterValueError) as error:
            if role not in str(error):
                raise
            raise NoRole(f"`tollway migrate` has not let this user act as {role}") from None


async def _look_at(connection: DirectConnection) -> None:
    """Begins a transaction, and notes what answers. This is safe through any pooler."""
    await connection.execute("BEGIN")
    sql = f"SELECT {SERVER}, {TAKES_WRITES}, pg_backend_pid(), current_database()"
    [row] = await (await connection.prepare(sql, name="")).fetch()
    connection.server, connection.takes_writes, connection.database = row[0], row[1], row[3]
    # A pooler greets its client with a process id that it has made up.
    connection.found_pooler = row[2] != connection.get_server_pid()
    connection.lacks_standby = await lacks_standby(connection)


def _close(
    tries: Sequence[asyncio.Task[DirectConnection | NoPrimary]], but: DirectConnection | None = None
) -> None:
    def close(ended: asyncio.Task[DirectConnection | NoPrimary]) -> None:
        found = None if ended.cancelled() or ended.exception() else ended.result()
        if isinstance(found, DirectConnection) and found is not but:
            found.terminate()

    for each in tries:
        each.cancel()
        each.add_done_callback(close)


def _explained(error: Exception) -> NoPrimary:
    """Quotes no name from the URL: in one that is mistyped, it may be a part of the password."""
    text = str(error)
    match error:
        case ssl.SSLCertVerificationError():
            return _refused(f"sslrootcert does not vouch for the server: {error.verify_message}")
        case asyncpg.InvalidAuthorizationSpecificationError() if "pg_hba" in text:
            return _refused("pg_hba.conf does not admit this user from here, with this sslmode")
        case asyncpg.InvalidAuthorizationSpecificationError():
            return _refused("the server refuses the user or password")
        case asyncpg.PostgresError() if "authentication failed" in text:
            return _refused("the pooler refuses the user or password")
        case asyncpg.PostgresError() if "parameter" in text or "command-line" in text:
            return _refused(f"the server refuses a parameter: {text}")
        case asyncpg.InsufficientPrivilegeError():
            return _refused("the user may not connect to this database")
        case ConnectionError() if "rejected SSL" in text:
            return _refused("TLS is asked for, and the server has none")
        case ValueError() if "root certificate" in text:
            return _refused("this sslmode needs sslrootcert=FILE, or sslrootcert=system")
        case ValueError():
            return _refused("a host, a TLS option or a PG variable cannot be read")
        case asyncpg.InvalidCatalogNameError():
            return NoPrimary("PostgreSQL has no database of the name in database.url")
        case asyncpg.PostgresError() if error.sqlstate == "53300" or "no more connections" in text:
            return Full(f"PostgreSQL: {type(error).__name__}: {text}")
        case asyncpg.PostgresError():
            return NoPrimary(f"PostgreSQL: {type(error).__name__}: {text}")
    return NoPrimary(f"PostgreSQL does not answer at database.url ({type(error).__name__})")


def _refused(why: str) -> Refused:
    return Refused(str(mistake(why)))
