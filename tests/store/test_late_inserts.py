"""A call to /settle that is refused while the database still holds up its work."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager
from dataclasses import fields
from unittest.mock import AsyncMock, Mock

import pytest

from tests.store.rows import NETWORK, NOW, merchant, settlement, states
from tests.store.stores import SqlStore
from tests.support.locks import blocks_another
from tests.support.world import until
from tollway.config.load import settings_from
from tollway.gateway.context import GatewayContext
from tollway.gateway.settle.payments import Payments
from tollway.gateway.settle.success_claims import PullPending
from tollway.saga.records import Settlement
from tollway.saga.table import State
from tollway.store import limits, sagas

NODE = {"rpcUrls": "env:NODE", "treasury": "t", "gasAddresses": "g", "eip712Name": "USDC"}
NEW = settlement(1, State.NEW)
PRESENTED = Mock(
    id=NEW.id, holder="mer_1", ticket=None, caller="", merchant=merchant(), protocol="x402"
)
PRESENTED.offer.payment = NEW.payment
NO_INSERTS = "LOCK settlements IN SHARE MODE"


@pytest.fixture
async def store(database):
    store = await SqlStore.emptied(database)
    await store.save(merchant())
    return store


def gateway_on(database, **caps):
    """Every payment passes its checks."""
    settings = settings_from(
        {
            "database": {"url": "env:DATABASE"},
            "nats": {"urls": "env:NATS"},
            "gateway": {"cancelUnsignedPulls": True},
            "limits": caps,
            "networks": {NETWORK.id: NODE},
        }
    )
    parts = defaultdict(AsyncMock, settings=settings, database=database, clock=lambda: NOW)
    payments = parts["payments"] = Payments(
        settings, database, Mock(), Mock(), Mock(), parts["clock"], Mock()
    )
    payments._find_or_check = AsyncMock(return_value=(NEW, True))
    payments._solvency = Mock(ceiling=AsyncMock(return_value=None))
    return GatewayContext(**{f.name: parts[f.name] for f in fields(GatewayContext)})


async def runs_out_of_time(gateway, blocker):
    """A call that is cut off while it waits for `blocker`, as at its deadline."""
    call = asyncio.create_task(gateway.payments.settle(PRESENTED, lambda: True))
    await blocks_another(gateway.database, blocker)
    call.cancel()
    await asyncio.wait([call])
    late = await gateway.overdue.answer(NEW.id, is_connected=True)
    assert late.refusal.code == "unexpected_settle_error"


@asynccontextmanager
async def holding(database, sql):
    async with database.transaction() as connection:
        await connection.execute(sql)
        yield connection


async def is_cancelled(store):
    async def cancelled():
        return (row := await store.get(NEW.id)) and row.state is State.PULL_CANCELLED

    await until(cancelled, "the cancel")


async def test_an_insert_that_waited_for_the_caps_is_not_made(store):
    gateway = gateway_on(store.database, dailyVolume=10**6)
    async with store.database.transaction() as other:
        await limits.lock(other)
        await runs_out_of_time(gateway, other)

    # This one is served after it.
    assert await gateway.payments._writer.insert(settlement(2), None)
    assert await store.get(NEW.id) is None


async def test_an_insert_that_commits_after_the_refusal_is_cancelled(store):
    async with holding(store.database, NO_INSERTS) as other:
        await runs_out_of_time(gateway_on(store.database), other)
    await is_cancelled(store)


async def test_a_pull_that_could_not_be_read_in_time_is_cancelled_afterwards(store):
    await store.put(NEW)
    async with holding(store.database, "LOCK proofs"):
        late = await gateway_on(store.database).overdue.answer(NEW.id, is_connected=True)
        assert late.refusal.code == "unexpected_settle_error"
    await is_cancelled(store)


async def test_a_repeat_has_its_whole_wait_before_a_late_insert_is_cancelled(store, monkeypatch):
    monkeypatch.setattr("tollway.gateway.settle.overdue.DRAIN_SECONDS", 0.5)
    gateway, gives_up = gateway_on(store.database), asyncio.Event()

    async def wait_for_the_pull(*_, **__):
        await gives_up.wait()
        return PullPending()

    async with holding(store.database, NO_INSERTS) as other:
        await runs_out_of_time(gateway, other)
        gateway.payments._find_or_check.return_value = NEW, False
        gateway.payments.claims.claim = wait_for_the_pull
        repeat = asyncio.create_task(gateway.payments.settle(PRESENTED, lambda: True))
    await until(lambda: store.get(NEW.id), "the insert")
    await gateway.overdue.drain()
    assert await states(store, NEW.id) == [State.NEW]

    gives_up.set()
    await repeat
    await is_cancelled(store)


async def test_a_row_that_a_repeat_stored_on_another_replica_is_left_alone(store):
    gateway = gateway_on(store.database)
    async with holding(store.database, NO_INSERTS) as other:
        await runs_out_of_time(gateway, other)
        await sagas.insert(other, Settlement, [NEW])
    await gateway.overdue.drain()
    assert await states(store, NEW.id) == [State.NEW]
