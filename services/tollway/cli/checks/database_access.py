"""The way to PostgreSQL: what became of the URL, each of its hosts, and any pooler."""

from collections.abc import Iterator, Sequence

from tollway.chains.findings import Finding, failed, ok, warning
from tollway.config.connections import Database
from tollway.config.database_url import DatabaseUrl
from tollway.store.connection import DirectConnection
from tollway.store.primary import MAX_CONNECT_TIMEOUT_SECONDS, NoPrimary, Primary


async def check_access(settings: Database, primary: Primary) -> list[Finding]:
    hosts = await primary.survey()
    reached = [host for host in hosts if not isinstance(host, NoPrimary)]
    return [*_of_url(primary.url), *_of_hosts(hosts, reached), *_of_pooler(settings, reached)]


def _of_url(url: DatabaseUrl) -> Iterator[Finding]:
    if url.replaces_channel_binding:
        yield warning(
            "channel binding",
            "Tollway has none, and verifies the server's certificate and name in its place",
            "put sslmode=verify-full and sslrootcert in database.url, instead of channel_binding",
        )
    if url.numbers.get("connect_timeout", 0) > MAX_CONNECT_TIMEOUT_SECONDS:
        yield ok("connect_timeout", f"cut to {MAX_CONNECT_TIMEOUT_SECONDS} s, for failovers")
    if url.ignored:
        yield ok("database url", f"these have no effect: {', '.join(url.ignored)}")


def _of_hosts(
    hosts: Sequence[DirectConnection | NoPrimary], reached: Sequence[DirectConnection]
) -> Iterator[Finding]:
    if len(hosts) == 1:
        return
    for number, host in enumerate(hosts, 1):
        check = f"database host {number}"
        if isinstance(host, NoPrimary):
            yield warning(check, host, "start it, or a failover to it will stop payments")
        else:
            yield ok(check, "takes writes" if host.takes_writes else "read-only")
    if len({host.server for host in reached if host.takes_writes}) > 1:
        detail = "two servers take writes, so money can be paid twice"
        yield failed("database hosts", detail, "stop the old primary: see docs/restore.md")


def _of_pooler(settings: Database, reached: Sequence[DirectConnection]) -> Iterator[Finding]:
    if any(host.is_pooled for host in reached):
        yield ok("pooler", "taken to be in transaction mode, so nothing is kept in a session")
    elif settings.pooling == "session" and any(host.found_pooler for host in reached):
        yield warning(
            "pooler",
            'a pooler or proxy answers, and database.pooling is "session"',
            'set it to "auto", unless the pooler is in session mode: else every payment fails',
        )
