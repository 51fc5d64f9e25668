"""The administrative journal: what it keeps, and how it is searched."""

import csv
import io
import json
from types import SimpleNamespace

import asyncpg
import pytest

from tests.store.rows import NOW, at
from tests.store.stores import SqlStore
from tollway.operations import journal
from tollway.operations.api_keys import new_key
from tollway.operations.errors import ApiError
from tollway.operations.journal_search import ExportQuery, JournalQuery, JournalSearch
from tollway.operations.paging import MAX_PAGE
from tollway.saga.records import Entry
from tollway.store import sagas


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


def search(store):
    networks = {"eip155:1": SimpleNamespace(id="eip155:1", name="Main Net", x402_v1_name=None)}
    return JournalSearch(SimpleNamespace(networks=networks), store.database, lambda: at(60))


async def exported(store, **query):
    export = search(store).export(ExportQuery(**query))
    return b"".join([chunk async for chunk in export.chunks]).decode()


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({}, ["refund_requested", "denied", "paused", "changed"]),
        ({"who": " ADA "}, ["denied", "changed"]),
        ({"subject": "0xab"}, ["denied"]),
        ({"subject": "main-net"}, ["paused"]),
        ({"subject": "%"}, []),
        ({"action": "Paused"}, ["paused"]),
        ({"since": "59s", "until": at(3).isoformat()}, ["denied", "paused"]),
        ({"who": "ada", "since": "59s"}, ["denied"]),
    ],
)
async def test_a_search_finds_what_people_did_and_nothing_else(store, query, found):
    await record(store)
    await record(store, "eip155:1", "paused", "cli:bob", at(1))
    await record(store, "0xAb", "denied", "ada", at(2))
    # As a release writes them: a signal, a step of a saga, and a void that no one asked for.
    released = [
        Entry(saga_id="stl_1", at=at(3), event="refund_requested", sender="mer_1"),
        Entry(saga_id="stl_1", at=at(3), event="pulled"),
        Entry(saga_id="pay_1", at=at(3), event="void_requested", sender="CCTP's terms"),
    ]
    await sagas.write_journal(store.database, released)
    page = await search(store).page(JournalQuery(**query))
    assert [item.action for item in page.items] == found
    assert [
        e["action"] for e in json.loads(await exported(store, format="json", **query))
    ] == found[::-1]


async def test_pages_and_exports_hold_each_entry_once(store):
    entries = [Entry(saga_id=str(n), at=NOW, event="e", sender="ada") for n in range(MAX_PAGE + 1)]
    await sagas.write_journal(store.database, entries)
    subjects, paged, cursor = [entry.saga_id for entry in entries], [], ""
    while cursor is not None:
        page = await search(store).page(JournalQuery(cursor=cursor, limit=400))
        paged, cursor = paged + [item.subject for item in page.items], page.next_cursor
    assert paged == subjects[::-1]
    assert [
        item["subject"] for item in json.loads(await exported(store, format="JSON"))
    ] == subjects


async def test_text_stays_text_in_a_spreadsheet(store):
    await record(store, sender="@ada", detail='=1+1,"\nx', after={"name": "=é"})
    [row] = csv.DictReader(io.StringIO(await exported(store)))
    assert (row["who"], row["detail"], row["before"]) == ("'@ada", "'=1+1,\"\nx", "")
    assert json.loads(row["after"]) == {"name": "=é"}


@pytest.mark.parametrize("query", [{"cursor": "1.ff"}, {"cursor": f"1.{10**19}"}, {"since": "x"}])
async def test_a_bad_query_names_its_field(store, query):
    with pytest.raises(ApiError, match=f"{next(iter(query))}: expected"):
        await search(store).page(JournalQuery(**query))
