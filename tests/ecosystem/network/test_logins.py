"""URLs and passwords on the real servers, and what a command says of a mistake in one."""

import asyncio
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from urllib.parse import quote

import aiohttp
import pytest
import uvloop
from yarl import URL

from tests.ecosystem.deployment.servers import install_certificate, issue_certificates, run_nats
from tests.support.databases import sql
from tests.support.world import BASE, until
from tollway.bus.connection import open_bus
from tollway.cli.checks.servers import check_database
from tollway.config.connections import Database, Nats
from tollway.config.secrets import ConfigError
from tollway.devnet import programs
from tollway.devnet.cache import quiet
from tollway.devnet.servers import answers, start_postgres
from tollway.devnet.supervisor import Supervisor
from tollway.store.database import DatabaseAway, open_database

ODD = "hunter2/@#?&:[%] +,\\é"
LOOKS_ENCODED = "hunter2%2F"


@pytest.fixture(scope="module")
async def servers(tmp_path_factory):
    with ExitStack() as resources:
        folder = tmp_path_factory.mktemp("logins")
        async with Supervisor(folder) as supervisor, aiohttp.ClientSession() as http:
            url, tls = (
                await start_postgres(supervisor, resources, quiet),
                issue_certificates(folder),
            )
            install_certificate(tls, folder / "postgres/data")
            await sql(url, "ALTER SYSTEM SET ssl = on")
            await sql(url, "SELECT pg_reload_conf()")
            await until(partial(sql, url, "SELECT bool_or(ssl) FROM pg_stat_ssl"), "TLS")
            await sql(url, f"CREATE ROLE odd LOGIN PASSWORD '{ODD}'")

            users = [{"user": "odd", "password": ODD}, {"user": "old", "password": LOOKS_ENCODED}]
            logins = {"users": {"users": users}, "token": {"token": ODD.replace(":", "")}}
            nats = {}
            for name, login in logins.items():
                start = partial(run_nats, supervisor, programs.nats_server(), name)
                nats[name], monitor = start(authorization=login | {"timeout": 30})
                await supervisor.until(name, partial(answers, http, f"{monitor}/healthz"))
            postgres = f"127.0.0.1:{URL(url).port}"
            yield SimpleNamespace(url=url, postgres=postgres, tls=tls, **nats)


async def ask(url, query="SELECT current_user"):
    async with open_database(Database(url=url), "test") as database:
        return await database.fetchval(query)


async def findings_of(url):
    settings = SimpleNamespace(database=Database(url=url), networks={})
    return {finding.check: finding async for finding in check_database(settings)}


@pytest.mark.parametrize("password", [ODD, quote(ODD, safe="")])
async def test_a_password_may_hold_any_character(servers, password):
    assert await ask(f"postgres://odd:{password}@{servers.postgres}/tollway") == "odd"
    token = password.replace(":", "").replace("%3A", "")
    for url in (f"nats://odd:{password}@{servers.users}", f"{token}@{servers.token}"):
        async with open_bus(Nats(urls=(url,)), "test") as bus:
            assert bus.is_connected


async def test_a_nats_password_that_only_looks_encoded_still_works(servers):
    async with open_bus(Nats(urls=(f"old:{LOOKS_ENCODED}@{servers.users}",)), "test") as bus:
        assert bus.is_connected


async def test_a_hosted_url_connects_with_all_that_it_asks_for(servers, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(servers.tls.authority))
    url = (
        f"{servers.url}?sslmode=require&channel_binding=require&connect_timeout=15&schema=pay"
        "&keepalives=1&keepalives_idle=30&connection_limit=1&options=-c%20lock_timeout%3D7s"
    )
    async with open_database(Database(url=url), "test") as database, database.connection() as one:
        assert await one.fetchval("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
        assert await one.fetchval("SHOW search_path") == '"pay"'
        assert await one.fetchval("SHOW lock_timeout") == "7s"
        wire = one._wire.get_extra_info("socket")
        assert wire.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 30

    found = await findings_of(url)
    assert (found["database"].status, found["channel binding"].status) == ("ok", "warning")
    assert "connection_limit" in found["database url"].detail

    # The certificate is for the address alone.
    with pytest.raises(ConfigError, match="sslrootcert does not vouch"):
        await ask(url.replace("127.0.0.1", "localhost"))


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("channel_binding=require", "sslrootcert does not vouch"),
        ("sslmode=verify-full", "needs sslrootcert"),
        ("sslmod=require", "sslmod"),
        ("sslnegotiation=soon", "TLS option"),
    ],
)
async def test_what_the_first_connection_shows_to_be_wrong_is_named(servers, query, cause):
    with pytest.raises(ConfigError, match=f"^database.url: .*{cause}"):
        await ask(f"{servers.url}?{query}")


async def test_a_password_that_stops_working_is_an_outage_that_names_it(servers):
    await sql(servers.url, "CREATE ROLE rotated LOGIN PASSWORD 'old'")
    url = f"postgresql://rotated:old@{servers.postgres}/tollway"
    async with open_database(Database(url=url), "test") as database, database.connection():
        await sql(servers.url, "ALTER ROLE rotated PASSWORD 'new'")
        with pytest.raises(DatabaseAway, match="user or password"):
            await database.execute("SELECT")


async def test_a_silent_first_host_does_not_hold_up_the_next(servers, monkeypatch):
    monkeypatch.setattr("tollway.store.primary.CONNECT_TIMEOUT_SECONDS", 3600)
    monkeypatch.setattr("tollway.store.primary.MAX_CONNECT_TIMEOUT_SECONDS", 3600)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]},{servers.postgres}"
        assert await ask(servers.url.replace(servers.postgres, hosts)) == "tollway"


@pytest.mark.parametrize(
    ("command", "variable", "value", "setting"),
    [
        ("migrate", "TOLLWAY_DATABASE__URL", "postgres://u:hunter2/db", "database.url"),
        (
            "run minter",
            "TOLLWAY_DATABASE__URL",
            "postgres://odd:hunter2@{postgres}/x",
            "database.url",
        ),
        ("run coordinator", "TOLLWAY_NATS__URLS", "odd:hunter2@{users}", "user and password"),
        ("run gateway", "TOLLWAY_NATS__URLS", "nats://odd:hunter2", "nats.urls"),
        ("run puller", "TOLLWAY_NATS__CREDENTIALS_FILE", __file__, "nats.credentialsFile"),
        ("run recorder", "TOLLWAY_OUTBOUND__CA_FILE", __file__, "outbound.caFile"),
        ("migrate", "TOLLWAY_DATABASE__URL", "{url}?schema=none", "database.url"),
        ("check", "TOLLWAY_DATABASE__URL", "postgres://u:hunter2/db", "database.url"),
        ("check", "HTTPS_PROXY", "socks5://u:hunter2@127.0.0.1:1", "HTTPS_PROXY"),
    ],
)
async def test_a_mistake_exits_2_with_its_setting(
    servers, tmp_path, command, variable, value, setting
):
    nowhere = '"http://127.0.0.1:1"'
    (tmp_path / "tollway.toml").write_text(f"""
        database.url = "{servers.url}"
        nats.urls = ["old:{quote(LOOKS_ENCODED)}@{servers.users}"]
        iris.url = {nowhere}
        [networks."{BASE}"]
        rpcUrls = [{nowhere}]
        treasury = "0x{"11" * 20}"
        gasAddresses = ["0x{"22" * 20}"]
    """)
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tollway", *command.split(), f"--config={tmp_path}/tollway.toml"),
        env=os.environ | {variable: value.format(**vars(servers))},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    said = (await process.communicate())[0].decode()
    assert (process.returncode, setting in said) == (2, True), said
    assert "Traceback" not in said
    assert "hunter2" not in said


def test_a_statement_is_cut_under_tls_on_the_services_own_event_loop(servers):
    async def cut():
        async with open_database(
            Database(url=f"{servers.url}?sslmode=require"), "test"
        ) as database:
            sleeping = asyncio.create_task(database.execute("SELECT pg_sleep(3600)"))
            asleep = "SELECT true FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
            await until(partial(sql, servers.url, asleep))
            database.primary.cut_all()
            with pytest.raises(DatabaseAway, match="closed"):
                await sleeping
            assert await database.problem() is None

    with ThreadPoolExecutor() as threads:
        threads.submit(uvloop.run, cut()).result()
