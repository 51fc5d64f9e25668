"""A settlement is stored once, and only while its merchant's cap has room."""

import asyncio
from collections import Counter
from functools import partial

import pytest

from tests.store.rows import NETWORK, NOW, OTHER_NETWORK, at, settlement
from tests.store.stores import SqlStore
from tollway.chains.ports import Refusal
from tollway.config.limits import Limits
from tollway.config.settings import Settings
from tollway.gateway.settle import pacing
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


@pytest.mark.parametrize(("in_shares", "flooded"), [(True, 18), (False, 20)])
async def test_a_flood_through_racing_replicas_leaves_room_on_its_route(
    database, in_shares, flooded
):
    await SqlStore.emptied(database)
    limits = Limits(in_flight=20_000, fair_shares=in_shares)
    settings = Settings(database=None, nats=None, networks={}, limits=limits)
    writers = [SettlementWriter(database, Limiter(settings, database, lambda: NOW)) for _ in "abc"]

    async def outcome(number, **changes):
        try:
            return await writers[number % 3].insert(settlement(number, **changes), None)
        except Refusal as refusal:
            return refusal.code

    outcomes = await asyncio.gather(*map(outcome, range(30)))

    assert Counter(outcomes) == {True: flooded, "route_full": 30 - flooded}
    assert await outcome(outcomes.index(True)) is False
    assert await outcome(30, merchant_id="mer_2") == (in_shares or "route_full")


async def test_a_merchant_has_company_for_a_while_after_another_is_paid_on_its_network(
    database, monkeypatch
):
    monkeypatch.setattr(pacing, "COMPANY_FRESH_SECONDS", 0)
    store = await SqlStore.emptied(database)
    now = NOW
    company = pacing.Company(database, NETWORK.id, lambda: now)
    await store.put(settlement(1))
    await store.put(settlement(2, merchant_id="mer_2", network=OTHER_NETWORK.id))
    assert not await company.has_others("mer_1")

    await store.put(settlement(99, merchant_id="mer_2"))
    for minutes, has_others in ((1, True), (14, True), (16, False)):
        now = at(60 * minutes)
        assert await company.has_others("mer_1") == has_others
