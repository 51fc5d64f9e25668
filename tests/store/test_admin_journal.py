"""The administrative journal: what it keeps, and how it is searched."""

import asyncpg
import pytest

from tests.store.rows import NOW
from tests.store.stores import SqlStore
from tollway.operations import journal
from tollway.operations.api_keys import new_key


@pytest.fixture
async def store(database):
    return await SqlStore.emptied(database)


async def record(store, subject="mer_1", event="changed", sender="ada", at=NOW, **more):
    async with store.database.transaction() as connection:
        await journal.record(connection, subject, event, sender, at, **more)


@pytest.mark.parametrize(
    "sql", ["UPDATE journal SET sender = NULL", "DELETE FROM journal", "TRUNCATE journal"]
)
async def test_an_entry_cannot_be_changed_or_removed(store, sql):
    await record(store)
    with pytest.raises(asyncpg.RaiseError, match="append-only"):
        await store.database.execute(sql)


async def test_a_pasted_key_is_not_kept(store):
    key = new_key()
    await record(store, detail=f"leaked: {key}.", before={"name": key}, after={"name": "é\\"})
    [row] = await store.database.fetch(
        "SELECT detail, before->>'name', after->>'name' FROM journal"
    )
    assert tuple(row) == ("leaked: twk_[hidden].", "twk_[hidden]", "é\\")
