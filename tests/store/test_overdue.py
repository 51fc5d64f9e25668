"""A call to /settle that runs out of time, against the sender's journal on PostgreSQL."""

import asyncio
from contextlib import asynccontextmanager
from random import Random
from unittest.mock import AsyncMock

import pytest

from tests.store.rows import NETWORK, NOW, merchant, settlement, signing, states
from tests.store.stores import SqlStore
from tests.support.locks import blocks_another
from tests.support.sagas import RULES
from tollway.chains.sender.attempts import End, Ending
from tollway.config.load import settings_from
from tollway.coordinator.committer import Committer
from tollway.coordinator.events import EventHandler
from tollway.gateway.settle.overdue import OverdueCalls
from tollway.messages.envelopes import COMMANDS
from tollway.messages.steps import Step
from tollway.saga.table import State


@pytest.fixture
async def store(database, monkeypatch):
    monkeypatch.setattr("tollway.gateway.settle.overdue.ANSWER_SECONDS", 60)
    store = await SqlStore.emptied(database)
    await store.save(merchant())
    await store.put(settlement(1, State.PULLING))
    return store


async def answer(store, id="stl_1", *, cancels=True, is_connected=True):
    node = {"rpcUrls": "env:NODE", "treasury": "t", "gasAddresses": "g", "eip712Name": "USDC"}
    settings = settings_from(
        {
            "database": {"url": "env:DATABASE"},
            "nats": {"urls": "env:NATS"},
            "gateway": {"cancelUnsignedPulls": cancels},
            "networks": {NETWORK.id: node},
        }
    )
    calls = OverdueCalls(settings, store.database, AsyncMock(), lambda: NOW, AsyncMock())
    late = await calls.answer(id, is_connected=is_connected)
    await calls.drain()
    return late.refusal.code, late.tx_hash, late.is_final


REFUSED = ("transaction_failed", "", True)
PULL = signing("stl_1", Step.PULL)


async def test_an_unsigned_pull_is_cancelled_and_watched_and_can_no_longer_be_signed(store):
    await store.put(settlement(2, State.NEW))

    for id in ("stl_1", "stl_2", "stl_1"):
        assert await answer(store, id) == REFUSED

    assert await states(store, "stl_1", "stl_2") == [State.PULL_CANCELLED] * 2
    assert await store.journal().append([PULL]) == {"stl_1:pull": "its saga is not at this step"}
    bus = AsyncMock()
    await EventHandler(Committer(store.sagas, bus, lambda: NOW, RULES, Random(0))).wake_due()
    watches = [COMMANDS.read(call.args[0].body) for call in bus.publish.await_args_list]
    assert [(w.saga_id, w.watch_only) for w in watches] == [("stl_1", True), ("stl_2", True)]
    told = await store.database.fetch("SELECT saga_id, sender FROM journal ORDER BY id")
    assert list(map(tuple, told)) == [("stl_1", "the gateway"), ("stl_2", "the gateway")]


async def test_a_signed_pull_is_pending_with_its_hash_even_between_attempts(store):
    await store.journal().append([PULL])
    assert await answer(store) == ("settlement_pending", "stl_1-1", False)
    await store.journal().conclude([Ending("stl_1-1", End.VOID)], {}, NOW)
    assert await answer(store) == ("settlement_pending", "stl_1-1", False)
    assert await states(store, "stl_1") == [State.PULLING]


async def test_a_pull_that_is_signed_while_the_gateway_decides_is_not_cancelled(store, monkeypatch):
    journal, commit, holding = store.journal(), asyncio.Event(), asyncio.Future()
    writing = journal._writing

    @asynccontextmanager
    async def slow_to_commit():
        async with writing() as connection:
            yield connection
            holding.set_result(connection)
            await commit.wait()

    monkeypatch.setattr(journal, "_writing", slow_to_commit)
    sender = asyncio.create_task(journal.append([PULL]))
    connection = await holding
    gateway = asyncio.create_task(answer(store))
    try:
        await blocks_another(store.database, connection)
    finally:
        commit.set()

    assert (await sender, await gateway) == ({}, ("settlement_pending", "stl_1-1", False))
    assert await states(store, "stl_1") == [State.PULLING]


async def test_a_strangers_pull_is_pending_with_their_hash(store):
    await store.put(settlement(2, State.CONFIRMING, pull_tx="theirs"))
    assert await answer(store, "stl_2") == ("settlement_pending", "theirs", False)


@pytest.mark.parametrize("case", [{"is_connected": False}, {"cancels": False}])
async def test_nothing_is_cancelled_for_a_caller_that_left_or_with_the_setting_off(store, case):
    assert await answer(store, **case) == ("settlement_pending", "", False)
    assert await states(store, "stl_1") == [State.PULLING]


async def test_a_payment_whose_row_may_still_be_written_is_not_called_cancelled(store):
    assert await answer(store, "stl_2") == ("unexpected_settle_error", "", False)
