"""The real pacer, on virtual time, before a chain that takes pulls in their order."""

import asyncio
from collections import Counter, deque
from contextlib import suppress
from itertools import count
from random import Random
from statistics import mean

import pytest

from tests.simulation.loop import VirtualLoop
from tollway.chains.sender.gathering import Gathering, longest_wait
from tollway.gateway.settle.pace import LEAST_PULLS_PER_BLOCK, Pace, Round
from tollway.gateway.settle.pacing import FORGET_SECONDS, FREE_PAYMENTS, Pacer
from tollway.operations.errors import ApiError


def on_virtual_time(story):
    loop = VirtualLoop()

    async def tell():
        try:
            return await story
        finally:
            for other in asyncio.all_tasks() - {task}:
                other.cancel()

    task = loop.create_task(tell())
    loop.run()
    return task.result()


class Network:
    def __init__(self, seed=0, *, block=1.0, pulls_a_block=40, lag=0.05, replicas=1, company=True):
        self.random, self.block, self.lag, self.company = Random(seed), block, lag, company
        self.pulls_a_block, self.newest_first, self.jitter = pulls_a_block, False, 0
        self.pacers = [Pacer(block) for _ in range(replicas)]
        self.pool, self.ids, self.landed = deque(), count(), Counter()
        self.loop = asyncio.get_running_loop()
        self.tasks = [asyncio.create_task(self.mine())]

    def send(self, pull):
        self.pool.append(pull)

    async def has_company(self):
        return self.company

    async def mine(self):
        while True:
            await asyncio.sleep(self.block)
            if self.newest_first:
                self.pool = deque(sorted(self.pool, key=lambda pull: -int(pull[0])))
            pulls = [self.pool.popleft() for _ in range(min(self.pulls_a_block, len(self.pool)))]
            self.loop.call_later(self.lag * self.random.uniform(0.5, 1.5), self.announce, pulls)

    def announce(self, pulls):
        for pacer in self.pacers:
            pacer.decided([id for id, _ in pulls])
        for _, landed in pulls:
            landed.set()

    async def pay(self, merchant):
        began, id, landed = self.loop.time(), str(next(self.ids)), asyncio.Event()
        async with self.random.choice(self.pacers).turn(merchant, self.has_company) as turn:
            turn.stored(id)
            await asyncio.sleep(self.lag * self.random.uniform(0.5, 1.5))
            await asyncio.sleep(self.jitter * self.random.random())
            self.send((id, landed))
            await landed.wait()
            turn.has_landed = True
        self.landed[merchant] += 1
        return self.loop.time() - began

    def flood(self, merchant, callers):
        async def call():
            while True:
                with suppress(ApiError):
                    await self.pay(merchant)
                await asyncio.sleep(self.random.uniform(0, self.block))

        self.tasks += [asyncio.create_task(call()) for _ in range(callers)]

    async def quiet_latency(self):
        """The mean over payments at evenly spread moments of a block."""
        calls = []
        for _ in range(50):
            await asyncio.sleep(self.block * 1.62)
            calls.append(asyncio.create_task(self.pay("quiet")))
        return mean(await asyncio.gather(*calls))


class SharingNetwork(Network):
    """With the puller's real gathering before the chain."""

    def __init__(self, **chain):
        super().__init__(**chain)
        self.pacers = [Pacer(self.block, gather_seconds=longest_wait(self.block))]
        gathering = Gathering(50, self.block, lambda pull: not pull[1].is_set())
        self.send = gathering.add
        self.tasks.append(asyncio.create_task(self.submit(gathering)))

    async def submit(self, gathering):
        while pulls := await gathering.take(250):
            self.pool += pulls


@pytest.mark.parametrize(("block", "pulls_a_block"), [(1, 40), (2, 150), (12, 30)])
def test_pulls_that_wait_to_share_a_transaction_are_not_taken_for_a_queue(block, pulls_a_block):
    async def story():
        network = SharingNetwork(block=block, pulls_a_block=pulls_a_block)
        usual = await network.quiet_latency()
        network.flood("flood", 5 * pulls_a_block)
        await asyncio.sleep(10 * max(block, 1))
        began, before = network.loop.time(), network.landed.total()
        flooded = await network.quiet_latency()
        room = (network.loop.time() - began) / block * pulls_a_block
        return (flooded - usual) / block, (network.landed.total() - before) / room

    added_blocks, used = on_virtual_time(story())
    assert added_blocks < 1
    assert used > 0.75


@pytest.mark.parametrize("replicas", [1, 4])
@pytest.mark.parametrize(
    ("block", "pulls_a_block", "lag"),
    [(1, 10, 0.05), (1, 150, 0.05), (2, 40, 0.3), (0.25, 20, 0.2), (12, 30, 0.3)],
)
def test_a_flood_keeps_most_of_the_chain_and_a_quiet_merchant_its_latency(
    block, pulls_a_block, lag, replicas
):
    async def story():
        network = Network(block=block, pulls_a_block=pulls_a_block, lag=lag, replicas=replicas)
        usual = await network.quiet_latency()
        network.flood("flood", 5 * pulls_a_block)
        await asyncio.sleep(10 * max(block, 1))
        began, before = network.loop.time(), network.landed.total()
        flooded = await network.quiet_latency()
        room = (network.loop.time() - began) / block * pulls_a_block
        return flooded / usual, (network.landed.total() - before) / room

    slowdown, used = on_virtual_time(story())
    assert slowdown < 2
    assert used > 0.8


def test_no_queue_forms_on_a_chain_that_takes_the_newest_pulls_first():
    async def story():
        network = Network()
        network.newest_first = True
        network.flood("flood", 400)
        await asyncio.sleep(20)
        return await network.quiet_latency(), network.landed["flood"] / network.loop.time()

    latency, per_second = on_virtual_time(story())
    assert latency < 1.2
    assert per_second > 25


def test_an_erratic_node_is_not_taken_for_a_queue():
    async def story():
        network = Network(block=0.25, pulls_a_block=1000)
        network.jitter = 1.5
        network.flood("busy", 100)
        await asyncio.sleep(120)
        before = network.landed["busy"]
        await asyncio.sleep(30)
        return (network.landed["busy"] - before) / 30

    assert on_virtual_time(story()) > 70


def test_two_floods_get_equal_parts_however_hard_each_pushes():
    async def story():
        network = Network()
        network.flood("hard", 400)
        network.flood("mild", 100)
        await asyncio.sleep(60)
        return network.landed

    landed = on_virtual_time(story())
    assert landed["mild"] > 0.85 * landed["hard"]


def test_a_quiet_merchant_does_not_wait_for_a_floods_queue_to_drain():
    async def story():
        network = Network(pulls_a_block=0)
        network.flood("flood", 400)
        await asyncio.sleep(5)
        calls = [asyncio.create_task(network.pay("quiet")) for _ in range(2 * FREE_PAYMENTS)]
        await asyncio.sleep(1)
        return len(network.pool) - len(calls)

    assert on_virtual_time(story()) == Pace.first(1).most_under_way


def test_a_lone_merchant_never_waits():
    async def story():
        network = Network(pulls_a_block=1000, company=False)
        return await asyncio.gather(*(network.pay("lone") for _ in range(1000)))

    assert max(on_virtual_time(story())) < 1.1


def test_a_stopped_chain_turns_a_flood_away_and_lost_news_is_forgotten():
    async def story():
        network = Network(pulls_a_block=0)
        calls = [asyncio.create_task(network.pay("flood")) for _ in range(1000)]
        await asyncio.sleep(0.5)
        at_once = sum(call.done() for call in calls)
        await asyncio.sleep(15)
        refusals = {call.exception().problem.error for call in calls if call.done()}
        started = len(network.pool)

        await asyncio.sleep(FORGET_SECONDS)
        network.pool.clear()
        network.pulls_a_block = 40
        await asyncio.gather(*(network.pay("flood") for _ in range(3 * FREE_PAYMENTS)))
        return at_once, refusals, started

    at_once, refusals, started = on_virtual_time(story())
    assert at_once > 300
    assert (refusals, started) == ({"backlog_full"}, 96)


def test_payments_that_are_refused_or_abandoned_use_up_no_turn():
    async def story():
        network = Network()
        for _ in range(1000):
            async with network.pacers[0].turn("flood", network.has_company):
                pass
        calls = [asyncio.create_task(network.pay("flood")) for _ in range(300)]
        await asyncio.sleep(0.1)
        for call in calls:
            call.cancel()
        await asyncio.sleep(FORGET_SECONDS + 1)
        async with network.pacers[0].turn("flood", network.has_company) as turn:
            return turn.has_waited

    assert not on_virtual_time(story())


@pytest.mark.parametrize("seed", range(30))
def test_the_pace_falls_only_for_a_queue(seed):
    random = Random(seed)
    pace = Pace.first(random.choice([0.25, 1, 12]))
    for _ in range(200):
        last = Round(
            seconds=random.uniform(1, 30),
            pulls=random.randint(1, 500),
            quickest_seconds=(quickest := random.expovariate(3 / pace.block_seconds)),
            mean_seconds=quickest + random.uniform(0, pace.block_seconds),
            was_limited=random.random() < 0.7,
        )
        after = pace.after(last)
        if (
            last.quickest_seconds < pace.block_seconds / 10
            and last.mean_seconds < pace.usual_seconds
        ):
            assert after.per_second >= pace.per_second
        elif last.quickest_seconds > pace.usual_seconds + pace.block_seconds:
            assert after.per_second <= pace.per_second
        assert after.per_second >= LEAST_PULLS_PER_BLOCK / pace.block_seconds
        pace = after
