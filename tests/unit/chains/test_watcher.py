"""What a look asks of the node, and what it wakes."""

from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from tests.store.rows import NOW, at, signing
from tests.store.stores import CopiedStore
from tests.support.sagas import PROOF
from tollway.chains.ports import BlockId, Depth, Unavailable
from tollway.chains.sender.judge import Confirming
from tollway.chains.sender.rounds import Pending, Unknown
from tollway.chains.sender.waits import Watch
from tollway.chains.sender.watcher import MAX_LOOK_PAUSE_SECONDS, Watcher, is_look_due
from tollway.messages.outcomes import Landed

NETWORK = SimpleNamespace(id="eip155:1", block_seconds=2, resend_seconds=5)


def confirming(height, depth=Depth.ANSWER):
    return Confirming(PROOF, depth, 900, height, f"a{height}")


class Rig:
    """Watchers on the simulation's store, with a node that counts its calls."""

    def __init__(self):
        self.store, self.now = CopiedStore(), NOW
        self.final, self.forked_at, self.calls = 0, 10**9, 0
        self.result, self.woken = Landed(PROOF), []
        self.watcher = self.another()

    def another(self):
        return Watcher(NETWORK, self, self.store.waits(NETWORK), self, lambda: self.now)

    async def final_height(self):
        self.calls += 1
        return self.final

    async def standing(self, blocks):
        self.calls += len(blocks)
        return {block for block in blocks if block.height < self.forked_at}

    async def run(self, requests):
        self.woken += [int(request.key[4:].partition(":")[0]) for request in requests]
        return {request.key: self.result for request in requests}

    async def wait_in(self, *heights):
        requests = [signing(f"pay_{number}")[0] for number in range(len(heights))]
        results = {r.key: confirming(height) for r, height in zip(requests, heights, strict=True)}
        await self.watcher.take_over_all(requests, results)

    async def later(self, *watchers, seconds=MAX_LOOK_PAUSE_SECONDS):
        """Returns the calls that the watchers then make."""
        self.now, self.calls = self.now + timedelta(seconds=seconds), 0
        for watcher in watchers or [self.watcher]:
            await watcher.follow()
        return self.calls

    async def told(self):
        return [wakeup.saga_id for wakeup in await self.store.wakeups().oldest(10)]


@pytest.fixture
async def rig():
    return Rig()


@pytest.mark.parametrize("effects", [10, 2000])
async def test_a_look_costs_two_calls_however_many_wait(rig, effects):
    assert await rig.later() == 0
    await rig.wait_in(*(1 + number % 10 for number in range(effects)))
    assert await rig.later() == 1 + 10
    assert [await rig.later(rig.watcher, rig.another()) for _ in range(3)] == [2, 2, 2]
    assert rig.woken == []


async def test_another_sender_looks_once_the_first_has_stopped(rig):
    await rig.wait_in(5)
    await rig.later()
    rig.final = 5
    await rig.later(rig.another())
    assert await rig.told() == ["pay_0"]


async def test_a_reorganisation_is_followed_to_its_root_and_no_further(rig):
    await rig.wait_in(3, 4, 5, 6, 7)
    await rig.later()
    rig.forked_at, rig.result = 5, Pending("it is not in a block")
    assert await rig.later() == 1 + 4
    assert await rig.told() == ["pay_2", "pay_3", "pay_4"]


async def test_a_wait_that_begins_in_a_lost_block_is_woken_under_newer_ones(rig):
    await rig.wait_in(9)
    await rig.later()
    await rig.watcher.take_over(signing("pay_7")[0], confirming(4))
    rig.standing = AsyncMock(return_value={BlockId(9, "a9")})
    await rig.later()
    assert rig.woken == [7]


@pytest.mark.parametrize("result", [confirming(5), Unknown("no node answered")])
async def test_a_final_height_that_no_round_bears_out_wakes_no_saga(rig, result):
    await rig.wait_in(5)
    rig.final, rig.result = 5, result
    await rig.later()
    assert (rig.woken, await rig.told()) == ([0], [])
    rig.result = Landed(PROOF)
    await rig.later()
    assert await rig.told() == ["pay_0"]


async def test_a_node_that_is_away_wakes_nothing(rig):
    await rig.wait_in(5)
    rig.standing = AsyncMock(side_effect=Unavailable("away"))
    await rig.later()
    assert (rig.woken, await rig.told()) == ([], [])


async def test_a_sender_whose_node_is_away_leaves_the_next_look_to_another(rig):
    await rig.wait_in(5)
    away = AsyncMock(**{"final_height.side_effect": Unavailable("away")})
    cut_off = Watcher(NETWORK, away, rig.store.waits(NETWORK, "minter"), rig, lambda: rig.now)
    rig.final = 5
    for _ in range(10):
        with suppress(Unavailable):
            await rig.later(cut_off, seconds=1)
        await rig.watcher.follow()
    assert await rig.told() == ["pay_0"]


async def test_what_is_final_is_woken_though_newer_blocks_cannot_be_checked(rig):
    await rig.wait_in(5, 9)
    rig.final, rig.standing = 5, AsyncMock(side_effect=Unavailable("too many requests"))
    with suppress(Unavailable):
        await rig.later()
    assert await rig.told() == ["pay_0"]


async def test_a_deep_reorganisation_is_followed_in_parts_under_a_rate_limit(rig):
    await rig.wait_in(*range(1, 10))
    await rig.later()
    rig.forked_at, rig.result, standing = 2, Pending("it is not in a block"), rig.standing

    async def limited(blocks):
        if rig.calls > 3:
            raise Unavailable("too many requests")
        return await standing(blocks)

    rig.standing = limited
    for _ in range(4):
        with suppress(Unavailable):
            await rig.later(seconds=60)
    assert sorted(rig.woken) == list(range(1, 9))


@pytest.mark.parametrize("stale", [BlockId(5, "a5"), BlockId(4, "a4")])
async def test_one_stale_answer_does_not_hide_a_reorganisation_under_newer_blocks(rig, stale):
    await rig.wait_in(2, 3, 4, 5)
    await rig.later()
    shown = {BlockId(2, "a2"), BlockId(9, "a9")}
    rig.result, rig.standing = Pending("it is not in a block"), AsyncMock()
    await rig.watcher.take_over(signing("pay_9")[0], confirming(9))
    for seen in (shown | {stale}, shown):
        rig.standing.side_effect = seen.intersection
        await rig.later()
    assert sorted(rig.woken) == [1, 2, 3]


@pytest.mark.parametrize("result", [confirming(5, Depth.INCLUDED), Pending("not in a block")])
async def test_an_effect_that_needs_more_than_finality_is_not_taken_over(rig, result):
    assert not await rig.watcher.take_over(signing()[0], result)


@pytest.mark.parametrize(("waited", "pause"), [(0, 2), (50, 10), (900, MAX_LOOK_PAUSE_SECONDS)])
def test_looks_grow_rarer_as_the_newest_block_ages(waited, pause):
    watch = Watch(looked_at=NOW, newest_since=at(-waited))
    due = [is_look_due(watch, at(pause + off), 2, place=0) for off in (-0.1, 0)]
    assert due == [False, True]
    assert not is_look_due(watch, at(pause), 2, place=1)
