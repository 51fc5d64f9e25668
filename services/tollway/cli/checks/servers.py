"""PostgreSQL, NATS, Iris and the admin tokens."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from os.path import isfile
from typing import Final

import aiohttp
import asyncpg
import nats
from nats.js.errors import NotFoundError
from yarl import URL

from tollway.bus.access import connect_options
from tollway.bus.connection import Bus, open_bus
from tollway.bus.streams import COMMANDS_STREAM, EVENTS_STREAM, all_queues
from tollway.chains.findings import Finding, failed, not_checked, ok, warning
from tollway.chains.iris import Iris, IrisAway
from tollway.cli.checks.database_access import check_access
from tollway.cli.checks.privileges import check_roles, check_webhook_secrets
from tollway.cli.checks.treasuries import check_roster
from tollway.cli.connections import NATS_SECONDS
from tollway.config.approvers import check_approvers
from tollway.config.database_url import read_database_url
from tollway.config.secrets import ConfigError, is_here, is_reference, reveal
from tollway.config.settings import Settings
from tollway.loops import Outage
from tollway.runtime.outbound import proxies_of, trust_of
from tollway.store import treasuries
from tollway.store.connection import TAKES_WRITES
from tollway.store.database import Database, open_database
from tollway.store.schema import missing_migrations

MIGRATE: Final = "run `tollway migrate`"


def check_addresses(settings: Settings) -> None:
    """Raises `ConfigError` for a URL that cannot be read. A secret that is absent is no fault."""

    def can_read(*urls: str) -> bool:
        return all(is_here(url) for url in urls if is_reference(url))

    if can_read(settings.database.url):
        read_database_url(reveal(settings.database.url), os.environ)
    if can_read(*settings.nats.urls):
        connect_options(settings.nats)
    proxies_of(settings.outbound)
    trust_of(settings.outbound)


async def check_database(settings: Settings) -> AsyncIterator[Finding]:
    try:
        async with open_database(settings.database, "check", may_be_read_only=True) as database:
            async for finding in _inspect_database(settings, database):
                yield finding
    except (ConfigError, Outage, asyncpg.PostgresError) as error:
        mend = "start PostgreSQL, and check the host, password and sslmode in database.url"
        yield failed("database", error, mend)


async def _inspect_database(settings: Settings, database: Database) -> AsyncIterator[Finding]:
    if database.primary:
        for finding in await check_access(settings.database, database.primary):
            yield finding
    [server] = await database.fetch(
        f"""SELECT current_setting('server_version') AS version, pg_is_in_recovery() AS is_standby,
                   {TAKES_WRITES} AS takes_writes,
                   current_setting('synchronous_standby_names') <> ''
                   AND current_setting('synchronous_commit') NOT IN ('off', 'local') AS waits"""
    )
    if server["is_standby"]:
        yield failed(
            "database", "it is a standby, so read-only", "point database.url at the primary"
        )
    elif not server["takes_writes"]:
        mend = "point database.url at the primary, or turn default_transaction_read_only off"
        yield failed("database", "it is read-only", mend)
    else:
        yield ok("database", f"PostgreSQL {server['version']}")
    if server["waits"]:
        yield ok("replication", "a commit waits for a standby")
    else:
        yield warning(
            "replication",
            "a commit waits for no standby, so a failover can lose accepted payments",
            "set synchronous_standby_names and synchronous_commit, unless the storage replicates",
        )
    if missing := await missing_migrations(database):
        yield failed("schema", f"it lacks {', '.join(missing)}", MIGRATE)
        return
    yield ok("schema", "up to date")
    async for finding in check_roles(settings, database):
        yield finding
    yield await check_webhook_secrets(settings, database)

    for roster in (await treasuries.rosters(database, settings.networks.values())).values():
        for finding in check_roster(roster):
            yield finding


async def check_streams(settings: Settings) -> AsyncIterator[Finding]:
    # The bus logs each try to connect, and the finding says it once.
    logging.getLogger("tollway.bus").setLevel(logging.ERROR)
    try:
        async with open_bus(settings.nats, "check", within_seconds=NATS_SECONDS) as bus:
            yield await _inspect_streams(settings, bus)
    except (ConfigError, Outage, nats.errors.Error, OSError) as error:
        mend = "start NATS with JetStream, and check nats.urls, caFile and credentialsFile"
        yield failed("streams", error, mend)


async def _inspect_streams(settings: Settings, bus: Bus) -> Finding:
    wanted, consumers = settings.nats.replicas, set[str]()
    for name in (COMMANDS_STREAM, EVENTS_STREAM):
        try:
            copies = (await bus.js.stream_info(name)).config.num_replicas
        except NotFoundError:
            return failed("streams", f"{name} is missing", MIGRATE)
        if copies != wanted:
            detail = f"{name} has {copies} replicas, and nats.replicas is {wanted}"
            return failed("streams", detail, f"correct nats.replicas, or {MIGRATE} to apply it")
        consumers |= {consumer.name for consumer in await bus.js.consumers_info(name)}
    if missing := [queue.name for queue in all_queues(settings) if queue.name not in consumers]:
        return failed("streams", f"the consumer {missing[0]} is missing", MIGRATE)
    return ok("streams", f"{len(consumers)} consumers, replicas: {wanted}")


async def check_outbound(settings: Settings) -> AsyncIterator[Finding]:
    """Says nothing unless a proxy or an authority is set."""
    for scheme, proxy in proxies_of(settings.outbound).by_scheme.items():
        yield ok(
            "proxy", f"{scheme}:// goes through {proxy.variable}, but for loopback and NO_PROXY"
        )
    if (path := os.environ.get("SSL_CERT_FILE")) and not await asyncio.to_thread(isfile, path):
        yield warning("authorities", "SSL_CERT_FILE names no file", "correct it, or unset it")


async def check_iris(settings: Settings, http: aiohttp.ClientSession) -> AsyncIterator[Finding]:
    domains = [network.domain for network in settings.networks.values()]
    if len(domains) < 2:
        yield not_checked("iris", "one network needs no bridge")
        return
    iris = Iris(http, settings.iris_url, settings.iris.timeout_seconds)
    shown = str(URL(settings.iris_url).origin())  # The rest may hold a key.
    try:
        await iris.fast_fee_ppm(domains[0], domains[1])
    except IrisAway as error:
        yield failed("iris", error, f"check iris.url, and that {shown} is in reach")
    else:
        yield ok("iris", shown)


async def check_admin_tokens(settings: Settings) -> AsyncIterator[Finding]:
    check, gateway = "admin tokens", settings.gateway
    references = [gateway.admin_token, *(named.token for named in gateway.admin_tokens)]
    given = [reference for reference in references if reference]
    if not given:
        yield warning(check, "the admin API will refuse everything", "set gateway.adminToken")
    elif absent := [reference for reference in given if not is_here(reference)]:
        yield not_checked(check, f"{absent[0]} is not here")
    else:
        try:
            yield ok(check, f"{len([reveal(reference) for reference in given])} can be read")
        except ConfigError as error:
            yield failed(check, error, "put a long random token there: `openssl rand -hex 32`")
            return
        try:
            check_approvers(settings)
        except ConfigError as error:
            yield failed(check, error, "give each admin a name and a token of their own")
