"""Applies the numbered migrations."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Final

import asyncpg

from tollway.config.database_url import mistake
from tollway.config.settings import Settings
from tollway.store import roles
from tollway.store.database import Database

_LOCK: Final = 0x746F6C6C  # Any number that every `tollway migrate` agrees on.
MIGRATION_TIMEOUT_SECONDS: Final = 3600


def migrations() -> dict[str, str]:
    folder = files("tollway.store").joinpath("migrations")
    found = {file.name: file.read_text() for file in folder.iterdir() if file.name.endswith(".sql")}
    return dict(sorted(found.items()))


async def missing_migrations(database: Database) -> list[str]:
    """Returns the migrations not yet applied. Newer ones in the database are fine in a deploy."""
    applied = []
    if await database.fetchval("SELECT to_regclass('migrations') IS NOT NULL"):
        with _naming_the_user():
            applied = await database.fetchval("SELECT array(SELECT name FROM migrations)")
    return [name for name in migrations() if name not in applied]


async def migrate(database: Database, settings: Settings | None = None) -> list[str]:
    """Applies all missing migrations or none, and returns their names. Concurrent runs wait.

    The roles that `settings` asks for get their privileges in the same transaction.
    """
    with _naming_the_user():
        return await _apply_missing(database, settings)


async def _apply_missing(database: Database, settings: Settings | None) -> list[str]:
    async with database.transaction() as connection:
        sql = "SELECT pg_advisory_xact_lock($1)"
        await connection.execute(sql, _LOCK, timeout=MIGRATION_TIMEOUT_SECONDS)
        await connection.execute(
            """CREATE TABLE IF NOT EXISTS migrations
               (name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"""
        )
        applied = await connection.fetchval("SELECT array(SELECT name FROM migrations)")
        missing = {name: sql for name, sql in migrations().items() if name not in applied}
        for name, sql in missing.items():
            await connection.execute(sql, timeout=MIGRATION_TIMEOUT_SECONDS)
            await connection.execute("INSERT INTO migrations (name) VALUES ($1)", name)
        if settings and settings.roles.enabled:
            # A later release has granted what it needs, and its replicas may still run.
            await roles.apply(connection, settings, may_revoke=set(applied) <= migrations().keys())
    return list(missing)


@contextmanager
def _naming_the_user() -> Iterator[None]:
    try:
        yield
    except (asyncpg.InsufficientPrivilegeError, asyncpg.InvalidSchemaNameError) as error:
        raise mistake(f"its user needs a schema, and the rights to it: {error}") from None
