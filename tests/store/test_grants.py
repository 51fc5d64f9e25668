"""The table of grants against the schema."""

from tollway.store.grants import GRANTS


async def test_every_table_has_an_entry_in_store_grants(database):
    tables = await database.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert {name for (name,) in tables} == set(GRANTS)


async def test_every_granted_column_exists(database):
    sql = "SELECT table_name, column_name FROM information_schema.columns"
    columns = {tuple(row) for row in await database.fetch(sql)}
    granted = {
        (table, column)
        for table, rows in GRANTS.items()
        for _, privileges in rows
        for _, column in privileges
        if column
    }
    assert granted - columns == set()


async def test_nothing_needs_a_kind_of_grant_that_the_table_lacks(database):
    with_owners_rights = "SELECT proname FROM pg_proc WHERE prosecdef"
    from_a_sequence = "SELECT oid FROM pg_attrdef WHERE pg_get_expr(adbin, adrelid) ~ 'nextval'"
    views = "SELECT viewname FROM pg_views WHERE schemaname = 'public'"
    for sql in (with_owners_rights, from_a_sequence, views):
        assert await database.fetch(sql) == []
