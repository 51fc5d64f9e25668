"""A settlement is stored once, and only while its merchant's cap has room."""

import asyncio
from functools import partial

import pytest

from tests.store.rows import NOW, settlement
from tests.store.stores import SqlStore
from tollway.chains.ports import Refusal
from tollway.config.limits import Limits
from tollway.config.settings import Settings
from tollway.gateway.settle.limits import Limiter
from tollway.gateway.settle.writer import SettlementWriter


@pytest.mark.parametrize("way", ["today's", "released"])
async def test_a_cap_with_room_for_two_stores_two_and_counts_no_repeat(database, way):
    store = await SqlStore.emptied(database)
    settings = Settings(database=None, nats=None, networks={}, limits=Limits(daily_volume=2000))
    limiter = Limiter(settings, database, lambda: NOW)
    insert = partial(SettlementWriter(database, limiter).insert, ceiling=None)
    accept = limiter.accept if way == "released" else insert

    assert sorted(await asyncio.gather(accept(settlement(1)), accept(settlement(1)))) == [0, 1]
    assert await accept(settlement(2))
    assert not await accept(settlement(2))
    with pytest.raises(Refusal) as refused:
        await accept(settlement(3))

    assert refused.value.code == "daily_volume_exceeded"
    assert [bool(await store.get(f"stl_{n}")) for n in (1, 2, 3)] == [True, True, False]
