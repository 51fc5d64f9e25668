import asyncio
from collections import Counter
from random import Random

import pytest

from tollway.gateway.web import overload
from tollway.gateway.web.overload import FairLimit
from tollway.gateway.web.shares import Shares, has_backlog_room, has_room
from tollway.operations.errors import ApiError

SEEDS = range(50)


def fill(shares, holder):
    while shares.has_room(holder):
        shares.add(holder, 1)


@pytest.mark.parametrize(("most", "lone"), [(1, 1), (2, 1), (5, 4), (256, 230), (2000, 1800)])
def test_a_lone_merchant_gets_nine_tenths(most, lone):
    fill(shares := Shares(most), "flood")
    assert shares.held["flood"] == lone
    assert shares.has_room("quiet") == (most > 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_order_of_amounts_passes_the_limit_and_a_newcomer_gets_what_is_left(seed):
    random, held = Random(seed), Counter()
    most = random.randint(1, 10**6)
    for _ in range(300):
        merchant, asked = random.randrange(6), random.randint(1, most // random.choice([1, 50]) + 1)
        assert has_room(0, held.total(), asked, most) == (held.total() + asked <= most)
        if has_room(held[merchant], held.total(), asked, most):
            held[merchant] += asked
        elif random.random() < 0.2:
            held[merchant] //= 2
        assert held.total() <= most


@pytest.mark.parametrize("seed", SEEDS)
def test_floods_come_to_equal_parts_and_leave_room(seed):
    random, shares = Random(seed), Shares(400)
    floods = [f"flood {n}" for n in range(random.randint(2, 5))]
    fill(shares, floods[0])
    queue = [floods[0]] * shares.held[floods[0]]
    for _ in range(2000):
        shares.add(queue.pop(0), -1)
        for flood in random.sample(floods, len(floods)):
            if shares.has_room(flood):
                shares.add(flood, 1)
                queue.append(flood)

    parts = [shares.held[flood] for flood in floods]
    assert max(parts) - min(parts) <= 20
    assert sum(parts) >= 360
    assert shares.has_room("quiet")


@pytest.mark.parametrize("seed", SEEDS)
def test_one_replica_never_passes_the_backlog(seed):
    random, waiting = Random(seed), Counter()
    most = random.randint(1, 200)
    for _ in range(1000):
        merchant = int(random.expovariate(1))
        waiting[merchant] += has_backlog_room(waiting, merchant, most)
    assert most * 0.9 - 1 <= waiting.total() <= most


@pytest.mark.parametrize("seed", SEEDS)
def test_a_flood_that_racing_replicas_let_past_the_backlog_shuts_out_no_one_else(seed):
    random = Random(seed)
    most = random.randint(2, 3000)
    waiting = {"flood": most * random.randint(1, 8)}
    assert not has_backlog_room(waiting, "flood", most)
    assert has_backlog_room(waiting, "quiet", most)


async def test_a_quiet_merchants_check_does_not_wait_behind_a_flood(monkeypatch):
    monkeypatch.setattr(overload, "QUEUE_WAIT_SECONDS", 600)
    limit, started, released = FairLimit(10, "checks"), [], asyncio.Event()

    async def check(holder):
        async with limit.place(holder):
            started.append(holder)
            await released.wait()

    calls = [asyncio.create_task(check(holder)) for holder in ["flood"] * 30 + ["quiet"] * 2]
    await asyncio.sleep(0)
    assert started == ["flood"] * 9 + ["quiet"]

    calls[20].cancel()
    released.set()
    await asyncio.wait(calls)
    assert started[10] == "quiet"
    assert Counter(started) == {"flood": 29, "quiet": 2}


async def test_a_check_that_waits_too_long_gets_503_and_keeps_no_place(monkeypatch):
    monkeypatch.setattr(overload, "QUEUE_WAIT_SECONDS", 0.01)
    limit = FairLimit(1, "checks")
    for _ in range(2):
        async with limit.place("one"):
            with pytest.raises(ApiError) as refused:
                await limit.place("other").__aenter__()
        assert refused.value.status == 503
