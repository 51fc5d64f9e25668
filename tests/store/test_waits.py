"""Waits for finality: what wakes them, and what they spare."""

import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY

from tests.store.rows import (
    NETWORK,
    NOW,
    OTHER_NETWORK,
    at,
    committer_of,
    payout,
    settlement,
    signing,
)
from tests.support.sagas import PROOF
from tollway.chains.ports import BlockId
from tollway.chains.sender.attempts import End, Ending
from tollway.chains.sender.waits import Wait, Watch
from tollway.coordinator.events import EventHandler
from tollway.messages.calls import Mint
from tollway.saga.records import Phase
from tollway.saga.table import State
from tollway.saga.wakeups import WATCHED_SECONDS, Wakeup


def key(number):
    return f"pay_{number}:transfer"


def wait(number, height, fork="a", tx_hash=None):
    request, attempt = signing(f"pay_{number}")
    return Wait(request, BlockId(height, f"{fork}{height}"), tx_hash or attempt.signed.tx_hash)


@pytest.fixture
async def waits(store):
    """Three sent transfers, which wait in blocks 10, 10 and 12."""
    await store.put(payout(1), payout(2), payout(3))
    await store.journal().append([signing(f"pay_{n}", slot=n) for n in (1, 2, 3)])
    await (waits := store.waits()).start([wait(1, 10), wait(2, 10), wait(3, 12)], NOW)
    assert await waits.take_turn(await waits.watch(), NOW)
    return waits


async def woken(waits, now=NOW):
    return sorted(request.key for request in await waits.take_woken(now, 10))


async def neglected(store, now):
    return sorted({request.key for request in await store.journal().neglected(now, 10)})


async def test_a_final_height_wakes_all_that_it_covers_and_no_more(store, waits):
    assert await woken(waits) == []
    await waits.note(11, [])
    assert await woken(store.waits(service="minter")) == []
    assert await woken(store.waits(OTHER_NETWORK)) == []
    [request, _] = sorted(await waits.take_woken(NOW, 10), key=lambda each: each.key)
    assert (request.key, request.call, request.may_sign) == (
        key(1),
        wait(1, 10).request.call,
        False,
    )


async def test_a_woken_wait_comes_again_ever_later_until_it_is_ended(waits):
    await waits.note(10, [])
    times = [seconds for seconds in range(20) if await woken(waits, at(seconds))]
    assert times == [0, 5, 15]
    await waits.end([key(1)], at(20))
    assert await woken(waits, at(100)) == [key(2)]


async def test_a_doubted_block_wakes_only_what_waits_in_it(waits):
    await waits.start([wait(2, 10, fork="b")], NOW)
    await waits.note(5, [BlockId(10, "a10")])
    assert await woken(waits) == [key(1)]
    assert await waits.blocks_above(0) == [(12, "a12"), (10, "b10")]


async def test_each_awaited_block_is_listed_once_newest_first(store, waits):
    await store.waits(OTHER_NETWORK).start([wait(4, 11)], NOW)
    assert await waits.blocks_above(9) == [(12, "a12"), (10, "a10")]
    assert await waits.blocks_above(10) == [(12, "a12")]


async def test_one_of_two_senders_gets_the_turn_to_look(store, waits):
    await waits.start([wait(3, 13)], at(7))
    seen = await waits.watch()
    assert seen == Watch(looked_at=NOW, newest_since=at(7))
    assert await store.waits(service="minter").take_turn(seen, at(8))
    assert not await waits.take_turn(seen, at(9))
    assert await store.waits(OTHER_NETWORK).watch() is None


async def test_a_waiting_attempt_and_its_fee_bump_are_tended_only_at_the_deadline(store, waits):
    _, bump = signing("pay_1", number=2, slot=1)
    assert await store.journal().append_replacement(bump)
    assert await neglected(store, at(10)) == [key(1)]
    await waits.start([wait(1, 10)], NOW)
    assert await neglected(store, at(WATCHED_SECONDS - 1)) == []
    assert await neglected(store, at(WATCHED_SECONDS)) == [key(1), key(2), key(3)]


async def test_an_attempt_that_no_longer_has_the_effect_is_tended_at_once(store, waits):
    await waits.start([wait(1, 11, tx_hash="a stranger's")], at(10))
    await waits.end([key(3)], at(10))
    assert await neglected(store, at(10)) == [key(1), key(3)]


@pytest.mark.parametrize("is_ended", [True, False])
async def test_a_fee_bump_is_tended_again_though_the_attempt_that_waited_is_void(
    store, waits, is_ended
):
    _, bump = signing("pay_1", number=2, slot=1)
    assert await store.journal().append_replacement(bump)
    await waits.start([wait(1, 10)], NOW)
    await store.journal().conclude([Ending("pay_1-1", End.VOID)], {}, NOW)
    if is_ended:
        await waits.end([key(1)], at(10))
    else:
        await waits.start([wait(1, 11, tx_hash="a stranger's")], at(10))
    assert await neglected(store, at(10)) == [key(1)]


async def test_an_ended_wait_leaves_a_wakeup_with_any_proof(store, waits):
    proof, wakeups = replace(PROOF, tx_hash="pay_1-1"), store.wakeups()
    await store.journal().conclude([Ending("pay_1-1", End.LANDED)], {key(1): proof}, NOW)
    for number in (1, 3, 3):
        await waits.end([key(number)], NOW)
    assert await wakeups.watched([key(1), key(2), key(3)]) == {key(2)}
    landed, left = await wakeups.oldest(10)
    assert [(w.effect_key, w.proof) for w in (landed, left)] == [(key(1), proof), (key(3), None)]
    await wakeups.forget([landed])
    assert await wakeups.oldest(10) == [left]


async def test_a_pull_that_a_wakeup_ends_counts_once_as_landed(store):
    """Or the alert on failing pulls would set each failure against no success."""

    def count():
        labels = {"step": "pull", "network": NETWORK.id, "outcome": "landed"}
        return REGISTRY.get_sample_value("tollway_step_outcomes_total", labels) or 0

    pull = settlement(1, state=State.CONFIRMING, phase=Phase.WAITING, due_at=at(WATCHED_SECONDS))
    await store.put(pull)
    before, handler = count(), EventHandler(committer_of(store))
    for proof in (None, PROOF, PROOF):
        assert await handler.wake([Wakeup(1, f"{pull.id}:pull", proof)])
    assert count() == before + 1


async def test_a_lost_block_is_taken_by_any_service_that_shares_the_gas_keys(store, waits):
    """Or the gap that a stopped minter's nonce leaves would hold up the pulls behind it."""
    await waits.note(10, [BlockId(12, "a12")])
    assert await woken(store.waits(service="burner")) == []
    assert await woken(store.waits(service="minter")) == [key(3)]


async def test_a_wait_belongs_to_its_own_service_whichever_stored_it(store, waits):
    pull, other = wait(1, 10), wait(2, 10)
    mint = Mint(message=b"message", attestation=b"attestation", wallet="seller")
    await store.waits(service="minter").start([pull], NOW)
    await waits.start([replace(other, request=replace(other.request, call=mint))], NOW)
    await waits.note(10, [])
    assert await woken(waits) == [key(1)]
    assert await woken(store.waits(service="minter")) == [key(2)]
