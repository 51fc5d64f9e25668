"""Makes the services' database roles, and brings their privileges in line with `grants.py`."""

from collections.abc import Collection, Iterable
from typing import Final, NamedTuple

import asyncpg

from tollway.config.roles import Role
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings
from tollway.store.database import Connection, Queryable, as_columns, column
from tollway.store.grants import GRANTS, Grant, Privilege, grants_of
from tollway.store.logins import login_of, scram_verifier

# A role's comment says which installation made it.
_MARK: Final = "Tollway: "
_PUBLIC: Final = "PUBLIC"

_HELD: Final = """
    SELECT coalesce(rolname, 'PUBLIC'), relname, privilege_type, attname
    FROM pg_class c,
         LATERAL (SELECT '' AS attname, relacl AS acl
                  UNION ALL SELECT attname, attacl FROM pg_attribute
                            WHERE attrelid = c.oid AND NOT attisdropped) acls,
         aclexplode(acl) LEFT JOIN pg_roles r ON r.oid = grantee
    WHERE c.oid = ANY($1::text[]::regclass[]) AND grantee <> relowner
      AND (grantee = 0 OR rolname = ANY($2)
           OR starts_with(shobj_description(r.oid, 'pg_authid'), $3))"""


class _Installation(NamedTuple):
    database: str
    schema: str

    @property
    def mark(self) -> str:
        return f"{_MARK}{self.database}/{self.schema}"


async def role_names(source: Queryable, settings: Settings) -> dict[Role, str]:
    database = await source.fetchval("SELECT current_database()")
    return {role: settings.roles.name_of(role, database) for role in Role}


async def apply(connection: Connection, settings: Settings, *, may_revoke: bool = True) -> None:
    """Changes only what differs. Call it in a transaction, so that no service meets a gap."""
    sql = """SELECT current_database(), nspname FROM pg_namespace
             WHERE oid = (SELECT relnamespace FROM pg_class WHERE oid = 'migrations'::regclass)"""
    here = _Installation(*(await connection.fetch(sql))[0])
    names = await role_names(connection, settings)
    for role, name in names.items():
        try:
            await _make(connection, name, here)
            await _let_in(connection, settings, role, name)
        except asyncpg.InsufficientPrivilegeError as error:
            raise ConfigError(
                f"roles: the user in database.url cannot set up the role {name}: {error}. "
                "Give that user CREATEROLE, make the roles as docs/roles.md says, or turn "
                "roles.enabled off"
            ) from None
    await _confine(connection, list(names.values()), here)
    wanted = {(name, grant) for role, name in names.items() for grant in grants_of(role, settings)}
    if may_revoke:
        await _run(
            connection, "REVOKE {} FROM {}", await _held(connection, names.values()) - wanted
        )
    # Read again, since a privilege that is revoked on a table goes from its columns too.
    await _run(connection, "GRANT {} TO {}", wanted - await _held(connection, names.values()))
    for role, name in names.items():
        if missing := await missing_grants(connection, role, settings, name):
            raise ConfigError(f"database.url: its user must own the tables, to grant {missing[0]}")


async def missing_grants(
    source: Queryable, role: Role, settings: Settings, name: str | None = None
) -> list[Grant]:
    """Returns what the role needs and `name` lacks. By default that is whoever asks."""
    sql = """SELECT "table", verb, "column"
             FROM unnest($1::text[], $2::text[], $3::text[]) needed("table", verb, "column"),
                  coalesce($4::name, current_user) who
             WHERE NOT CASE "column" WHEN '' THEN has_table_privilege(who, "table", verb)
                       ELSE has_column_privilege(who, "table", "column", verb) END"""
    needed = [(grant.table, *grant.privilege) for grant in sorted(grants_of(role, settings))]
    rows = await source.fetch(sql, *as_columns(needed), name)
    return [Grant(table, Privilege(*privilege)) for table, *privilege in rows]


async def excess_grants(
    source: Queryable, role: Role, settings: Settings, name: str
) -> list[Grant]:
    """Returns what `name` may do beyond the role's needs, by whatever membership or ownership."""
    sql = """SELECT "table", verb, ''
             FROM unnest($1::text[]) "table", unnest('{DELETE,TRUNCATE,TRIGGER}'::text[]) verb
             WHERE has_table_privilege($2::name, "table", verb)
             UNION ALL
             SELECT "table", verb, attname
             FROM unnest($1::text[]) "table", unnest('{SELECT,INSERT,UPDATE}'::text[]) verb,
                  pg_attribute
             WHERE attrelid = "table"::regclass AND attnum > 0 AND NOT attisdropped
               AND has_column_privilege($2::name, attrelid, attnum, verb)"""
    needed = grants_of(role, settings)
    return sorted(
        Grant(table, Privilege(verb, column))
        for table, verb, column in await source.fetch(sql, list(GRANTS), name)
        if not needed & {Grant(table, Privilege(verb)), Grant(table, Privilege(verb, column))}
    )


async def may_read(source: Queryable, *tables: str) -> bool:
    sql = "SELECT bool_and(has_table_privilege(name, 'SELECT')) FROM unnest($1::text[]) name"
    return bool(await source.fetchval(sql, tables))


async def _make(connection: Connection, name: str, here: _Installation) -> None:
    sql = "SELECT shobj_description(oid, 'pg_authid') AS mark FROM pg_roles WHERE rolname = $1"
    if (found := await connection.fetchrow(sql, name)) is None:
        await connection.execute(f"CREATE ROLE {_quoted(name)}")
    elif not (mark := found["mark"] or "").startswith(_MARK) or mark == here.mark:
        return
    else:
        databases = await column(connection, "SELECT datname FROM pg_database")
        if any(mark.startswith(f"{_MARK}{database}/") for database in databases):
            raise ConfigError(
                f"roles.prefix: expected another, since the role {name} serves the "
                f"installation in {mark.removeprefix(_MARK)}"
            )
    await _execute(connection, "COMMENT ON ROLE %I IS %L", name, here.mark)


async def _let_in(connection: Connection, settings: Settings, role: Role, name: str) -> None:
    """Sets the role's password, or makes the user that will act as it a member."""
    user = await connection.fetchval("SELECT current_user")
    if url := settings.roles.url_of(role):
        user, password = login_of(url, role.setting)
        sql = """SELECT starts_with(coalesce(shobj_description(oid, 'pg_authid'), ''), $2)
                 FROM pg_roles WHERE rolname = $1"""
        if (is_ours := await connection.fetchval(sql, user, _MARK)) is None:
            raise ConfigError(f"{role.setting}: expected the user {name}, or one that exists")
        if user == name:
            if is_ours:
                verifier = password and scram_verifier(password, name, role.setting)
                with_password = " PASSWORD %L" if verifier else ""
                await _execute(connection, f"ALTER ROLE %I LOGIN{with_password}", name, verifier)
            return
        if is_ours:
            raise ConfigError(f"{role.setting}: expected the user {name}, not another role's")
    # Since PostgreSQL 16, whoever makes a role is a member that may not act as it.
    may_act = "SET" if connection.get_server_version().major >= 16 else "MEMBER"
    if not await connection.fetchval("SELECT pg_has_role($1, $2::name, $3)", user, name, may_act):
        await _execute(connection, "GRANT %I TO %I", name, user)


async def _confine(connection: Connection, names: list[str], here: _Installation) -> None:
    """Lets the roles in, and lets them make no object that another user could take for ours."""
    for kind, place, needed, refused in (
        ("DATABASE", here.database, "CONNECT", "TEMPORARY"),
        ("SCHEMA", here.schema, "USAGE", "CREATE"),
    ):
        sql = f"SELECT name FROM unnest($1::name[]) name WHERE has_{kind}_privilege(name, $2, $3)"
        for name in set(names) - set(await column(connection, sql, names, place, needed)):
            await _execute(connection, f"GRANT {needed} ON {kind} %I TO %I", place, name)
        for name in await column(connection, sql, names, place, refused):
            await _execute(
                connection, f"REVOKE {refused} ON {kind} %I FROM PUBLIC, %I", place, name
            )
    # PostgreSQL only warns a user that does not own the schema.
    if makers := await column(connection, sql, names, here.schema, "CREATE"):
        raise ConfigError(
            f"roles: {makers[0]} could make objects in the schema {here.schema}. "
            f"As its owner, run: REVOKE CREATE ON SCHEMA {_quoted(here.schema)} FROM PUBLIC"
        )


async def _held(connection: Connection, names: Iterable[str]) -> set[tuple[str, Grant]]:
    """Also returns what everyone holds, and what a dump has brought for another installation."""
    rows = await connection.fetch(_HELD, list(GRANTS), list(names), _MARK)
    return {(name, Grant(table, Privilege(*privilege))) for name, table, *privilege in rows}


async def _run(connection: Connection, form: str, grants: Collection[tuple[str, Grant]]) -> None:
    statements = [
        form.format(grant, name if name == _PUBLIC else _quoted(name))
        for name, grant in sorted(grants)
    ]
    if statements:
        await connection.execute(";".join(statements))


async def _execute(connection: Connection, form: str, *values: str) -> None:
    """These statements take no parameters, so the server quotes the values."""
    sql = "SELECT format($1, VARIADIC $2::text[])"
    await connection.execute(await connection.fetchval(sql, form, values))


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
