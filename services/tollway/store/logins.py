"""How a service logs in as its role, and the form in which PostgreSQL keeps a password."""

import hmac
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from hashlib import pbkdf2_hmac, sha256
from typing import Final
from urllib.parse import parse_qs, urlsplit

from msgspec.structs import replace

from tollway.config.database_url import URL_SETTING, read_database_url, renamed
from tollway.config.roles import Role
from tollway.config.secrets import ConfigError, reveal
from tollway.config.settings import Settings
from tollway.store.database import Database, open_database

SCRAM_ITERATIONS: Final = 4096
# No statement of theirs searches a range, where the best plan would depend on the values.
_READ_BY_KEY: Final = (Role.COORDINATOR, Role.PULLER)


@asynccontextmanager
async def open_as(settings: Settings, role: Role, name: str) -> AsyncIterator[Database]:
    """Opens a service's pool: as its role if roles are on, and else by `database.url` alone."""
    roles, database, setting = settings.roles, settings.database, URL_SETTING
    if roles.enabled and (url := roles.url_of(role)):
        database, setting = replace(database, url=url), role.setting
    role_in = partial(roles.name_of, role) if roles.enabled else None
    async with open_database(
        database, name, role_in=role_in, setting=setting, plans_once=role in _READ_BY_KEY
    ) as opened:
        yield opened


def login_of(reference: str, setting: str) -> tuple[str, str]:
    try:
        url = read_database_url(reveal(reference))
    except ConfigError as error:
        raise renamed(error, setting) from None
    given = parse_qs(urlsplit(url.dsns[0]).query)
    if "user" not in given:
        raise ConfigError(f"{setting}: expected a URL with a user")
    return given["user"][0], given.get("password", [""])[0]


def scram_verifier(password: str, role: str, setting: str) -> str:
    """The password by RFC 5802, so that the server's log of statements never holds it.

    The salt is fixed for each role. A new one at each migration would lock out a PgBouncer that
    has a copy of the verifier.
    """
    if not password.isascii():
        raise ConfigError(f"{setting}: expected a password of ASCII characters")
    salt = sha256(role.encode()).digest()[:16]
    salted = pbkdf2_hmac("sha256", password.encode(), salt, SCRAM_ITERATIONS)
    stored_key = sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    parts = (b64encode(part).decode() for part in (salt, stored_key, server_key))
    return "SCRAM-SHA-256${}:{}${}:{}".format(SCRAM_ITERATIONS, *parts)
