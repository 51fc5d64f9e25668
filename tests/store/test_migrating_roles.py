"""How `tollway migrate` sets roles up, on the servers that operators have."""

import asyncio
import os
from functools import partial

import pytest
from yarl import URL

from tests.support.databases import sql, start_pgbouncer
from tests.support.installations import Installation
from tollway.config.roles import Role
from tollway.config.secrets import ConfigError
from tollway.devnet import programs
from tollway.devnet.supervisor import Supervisor
from tollway.store import roles
from tollway.store.database import DatabaseAway, MissingGrant

CHANGE_A_WALLET = "UPDATE merchants SET wallet = 'thief'"
VERSIONS = "SELECT array_agg(xmin::text ORDER BY oid) FROM pg_class WHERE relacl IS NOT NULL"


@pytest.fixture
def install(postgres_url, tmp_path_factory):
    return lambda *more: Installation.made(postgres_url, tmp_path_factory.mktemp("roles"), *more)


async def assert_confined(installation):
    async with installation.service("seller") as seller:
        assert await seller.fetchval("SELECT count(*) FROM merchants") == 0
        with pytest.raises(MissingGrant, match="table merchants"):
            await seller.execute(CHANGE_A_WALLET)
    async with installation.service("admin") as admin:
        await admin.execute(CHANGE_A_WALLET)


async def test_it_mends_what_differs_touches_nothing_else_and_leaves_no_gap(install):
    here = await install()
    await here.migrate()
    before = await sql(here.url, VERSIONS)
    await here.migrate()
    assert await sql(here.url, VERSIONS) == before
    assert [finding.status for finding in await here.check()] == ["ok"]

    async with here.service("seller") as seller:
        for drift, shown in (
            (f"GRANT UPDATE ON settlements TO {here.name}_seller", "has UPDATE"),
            ("GRANT UPDATE (wallet) ON merchants TO PUBLIC", "has UPDATE (wallet) ON merchants"),
            (f"REVOKE INSERT ON ledger FROM {here.name}_recorder", "lacks INSERT ON ledger"),
        ):
            await sql(here.url, drift)
            [finding] = await here.check()
            assert (finding.status, shown in finding.detail) == ("failed", True), finding
            migrating = asyncio.create_task(here.migrate())
            while not migrating.done():
                await seller.execute("UPDATE settlements SET claim = NULL WHERE id = ''")
            await migrating
            assert [finding.status for finding in await here.check()] == ["ok"]
    await assert_confined(here)


async def test_a_missing_grant_is_named_and_makes_the_service_unready(install):
    here = await install()
    await here.migrate()
    await sql(here.url, f"REVOKE DELETE ON signals FROM {here.name}_coordinator")
    async with here.service("coordinator") as database:
        missing = await roles.missing_grants(database, Role.COORDINATOR, here.settings())
        assert (list(map(str, missing)), await database.problem()) == (["DELETE ON signals"], None)
        with pytest.raises(MissingGrant, match=r"table signals.*`tollway migrate`"):
            await database.execute("DELETE FROM signals")
        assert "table signals" in await database.problem()


async def test_an_older_migrate_leaves_a_later_releases_grants(install):
    here = await install()
    await here.migrate()
    await sql(here.url, "INSERT INTO migrations (name) VALUES ('9999_later.sql')")
    await sql(here.url, f"GRANT SELECT ON ledger TO {here.name}_poller")
    await here.migrate()
    assert await sql(here.logins["poller"], "SELECT count(*) FROM ledger") == 0


async def test_without_createrole_it_says_so_and_takes_roles_that_were_made_for_it(install):
    here = await install("NOCREATEROLE")
    with pytest.raises(ConfigError, match="CREATEROLE"):
        await here.migrate()
    assert await sql(here.url, "SELECT to_regclass('migrations')") is None

    for role in Role:
        await sql(here.as_superuser, f"CREATE ROLE {here.name}_{role} LOGIN PASSWORD 'own'")
        here.logins[role] = here.login(f"{here.name}_{role}", "own")
    await here.migrate()
    await assert_confined(here)


async def test_a_login_that_is_managed_elsewhere_and_the_owners_take_their_role(install):
    here = await install()
    here.logins = {Role.SELLER: here.login(f"{here.name}@cloud", "theirs")}
    with pytest.raises(ConfigError, match=r"roles\.sellerUrl: expected the user"):
        await here.migrate()
    async with here.service("admin") as early:
        with pytest.raises(DatabaseAway, match="`tollway migrate` has not let"):
            await early.execute("SELECT")

    await sql(here.as_superuser, f"""CREATE ROLE "{here.name}@cloud" LOGIN PASSWORD 'theirs'""")
    await here.migrate()

    await assert_confined(here)
    _, warning = await here.check()
    assert "owner's login: admin, coordinator" in warning.detail


async def test_a_new_password_replaces_the_old_and_no_role_takes_anothers_url(install):
    here = await install()
    await here.migrate()
    old = here.logins[Role.SELLER]
    here.logins[Role.SELLER] = here.login(f"{here.name}_seller", "new")
    await here.migrate()
    await assert_confined(here)

    here.logins[Role.SELLER] = old
    async with here.service("seller") as seller:
        with pytest.raises(ConfigError, match=r"roles\.sellerUrl: the server refuses"):
            await seller.execute("SELECT")
    here.logins[Role.SELLER] = here.logins[Role.ADMIN]
    with pytest.raises(ConfigError, match=r"roles\.sellerUrl: .* another role's"):
        await here.migrate()


async def test_two_installations_on_one_server_share_nothing(install):
    one, other = await install(), await install()
    await one.migrate()
    with pytest.raises(ConfigError, match=rf"roles\.prefix: .* installation in {one.name}"):
        await other.migrate(roles={"prefix": one.name})
    await other.migrate()

    await assert_confined(one)
    await assert_confined(other)
    assert not await reads_merchants(one, other)


async def reads_merchants(whose_admin, where):
    url = str(URL(whose_admin.logins[Role.ADMIN]).with_path(where.name))
    return await sql(url, "SELECT has_table_privilege('merchants', 'SELECT')")


async def postgres_tool(name, url, *arguments):
    found = programs.postgres()
    command = (found.bin / name, f"--dbname={url}", *arguments)
    process = await asyncio.create_subprocess_exec(*command, env=os.environ | found.env)
    assert await process.wait() == 0


@pytest.mark.parametrize("options", [["--no-acl"], []], ids=["without grants", "with grants"])
async def test_a_restored_dump_gets_its_own_roles_and_loses_the_originals(install, options):
    original, copy = await install(), await install()
    await original.migrate()
    dump = original.folder / "dump"
    await postgres_tool("pg_dump", original.url, "--format=custom", f"--file={dump}")
    await postgres_tool(
        "pg_restore", copy.url, "--single-transaction", "--no-owner", *options, dump
    )

    await copy.migrate()

    await assert_confined(copy)
    assert not await reads_merchants(original, copy)
    await original.migrate()
    await assert_confined(original)


async def test_through_pgbouncer_with_its_own_login_or_the_owners(install, tmp_path):
    here = await install()
    seller = here.login(f"{here.name}_seller", "pooled")
    async with Supervisor(tmp_path) as supervisor:
        start = partial(start_pgbouncer, supervisor, sessions=1, others=[seller])
        here.url = await start(here.url)
        here.logins = {Role.SELLER: here.login(f"{here.name}_seller", "pooled")}
        await here.migrate()
        await assert_confined(here)
        # The owner's one session has served the admin's role, and keeps nothing of it.
        assert await sql(here.url, "SELECT current_user") == f"{here.name}_owner"
