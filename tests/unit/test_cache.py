import asyncio
from itertools import count

import pytest

from tollway import cache
from tollway.cache import Recent, Shared


@pytest.fixture
def now(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(cache, "monotonic", lambda: now[0])
    return now


def counting():
    numbers = count()

    async def ask(key):
        number = next(numbers)
        if key == "fails":
            raise LookupError(number)
        return number

    return Recent(ask, seconds=10)


async def test_an_answer_is_shared_until_its_time_is_up_however_often_it_is_read(now):
    recent = counting()
    assert await asyncio.gather(recent("a"), recent("a"), recent("b")) == [0, 0, 1]
    now[0] = 9.9
    assert await recent("a") == 0
    now[0] = 10
    assert await recent("a") == 2


async def test_a_failure_is_not_kept():
    recent = counting()
    for number in "01":
        with pytest.raises(LookupError, match=number):
            await recent("fails")


async def test_the_oldest_answer_makes_room(monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 2)
    recent = counting()
    assert [await recent(key) for key in "abcbca"] == [0, 1, 2, 1, 2, 3]


async def test_a_waiter_that_gives_up_leaves_the_answer_to_the_others():
    reply = asyncio.get_running_loop().create_future()

    async def fetch():
        return await reply

    shared = Shared(fetch)
    leaving, staying = (asyncio.create_task(shared.get()) for _ in range(2))
    await asyncio.sleep(0)
    leaving.cancel()
    await asyncio.wait([leaving])
    reply.set_result("answer")
    assert await staying == "answer"
