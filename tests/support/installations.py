"""A database as a hosted service gives it, with an owner that is no superuser."""

from contextlib import asynccontextmanager
from itertools import count

import asyncpg
from yarl import URL

from tests.support.databases import sql
from tollway.cli.checks.privileges import check_roles
from tollway.config.load import settings_from
from tollway.config.roles import Role
from tollway.devnet import files
from tollway.store.database import open_database
from tollway.store.logins import open_as
from tollway.store.schema import migrate

_numbers = count()
_NODE = {"rpcUrls": "env:NODE", "treasury": "t", "gasAddresses": "g", "eip712Name": "USDC"}


class Installation:
    def __init__(self, server, folder, name):
        self.name, self.folder = name, folder
        self.as_superuser = str(URL(server).with_path(name))
        self.url = str(URL(self.as_superuser).with_user(f"{name}_owner").with_password("owner"))
        self.logins = {role: self.login(f"{name}_{role}", f"{role} 'p@ss%/\\") for role in Role}

    @classmethod
    async def made(cls, server, folder, attributes="CREATEROLE"):
        made = cls(server, folder, f"hosted{next(_numbers)}")
        await sql(server, f"CREATE ROLE {made.name}_owner LOGIN PASSWORD 'owner' {attributes}")
        await sql(server, f"CREATE DATABASE {made.name} OWNER {made.name}_owner")
        return made

    def login(self, user, password):
        return str(URL(self.url).with_user(user).with_password(password))

    def settings(self, **changes):
        urls = {f"{r}Url": files.secret(self.folder, r, url) for r, url in self.logins.items()}
        table = {
            "database": {"url": self.url},
            "roles": {"enabled": True, **urls},
            "nats": {"urls": "env:NATS"},
            "networks": {"eip155:1": _NODE},
        }
        return settings_from(files.merged(table, changes))

    def owner(self):
        return open_database(self.settings().database, "test")

    async def migrate(self, **changes):
        async with self.owner() as database:
            await migrate(database, self.settings(**changes))

    async def check(self):
        async with self.owner() as database:
            return [finding async for finding in check_roles(self.settings(), database)]

    def service(self, role):
        """The pool that the service would have."""
        return open_as(self.settings(), Role(role), "test")

    @asynccontextmanager
    async def logged_in(self, role):
        """A session of whoever has the role's password, with nothing of Tollway's in between."""
        connection = await asyncpg.connect(self.logins[role])
        try:
            yield connection
        finally:
            await connection.close()
