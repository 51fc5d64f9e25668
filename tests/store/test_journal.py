"""The sender's journal, and the keys that decide between workers."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.store.rows import (
    NETWORK,
    NOW,
    OTHER_NETWORK,
    at,
    merchant,
    open_payout,
    payout,
    settlement,
    signing,
)
from tests.support.sagas import PROOF
from tollway.chains.ports import History, SignerState
from tollway.chains.sender.attempts import (
    Effect,
    EffectRequest,
    End,
    Ending,
    JournalChanged,
    SlotTaken,
)
from tollway.messages.steps import Step
from tollway.saga.signals import SignalKind
from tollway.saga.table import State

KEY = "pay_1:transfer"


@pytest.fixture
async def journal(store):
    await store.put(payout(1), payout(2))
    return store.journal()


async def effect(journal, key=KEY):
    return (await journal.effects([key]))[key]


async def test_an_effect_holds_its_attempts_their_ends_and_its_proof(journal):
    assert await effect(journal) == Effect(attempts=[])
    first, second = signing(), signing(number=2, slot=1)
    for fresh in (first, second):
        assert await journal.append([fresh]) == {}
    ends = {"pay_1-1": End.MISSED, "pay_1-2": End.LANDED}
    assert not await journal.conclude([Ending(*end) for end in ends.items()], {KEY: PROOF}, NOW)
    assert await effect(journal) == Effect(attempts=[first[1], second[1]], ends=ends, proof=PROOF)


async def test_only_what_is_stored_for_the_network_is_confirmed(store, journal):
    await journal.append([signing()])
    assert await journal.confirm(["pay_1-1", "unknown"]) == {"pay_1-1"}
    assert await store.journal(OTHER_NETWORK).confirm(["pay_1-1"]) == set()


async def test_what_has_landed_stays_landed(journal):
    await journal.append([signing()])
    for end in (End.VOID, End.LANDED, End.VOID):
        await journal.conclude([Ending("pay_1-1", end), Ending("unknown", end)], {}, NOW)
    assert (await effect(journal)).ends == {"pay_1-1": End.LANDED}


@pytest.mark.parametrize(
    ("voided", "landed", "proven"),
    [(1, True, True), (1, True, False), (1, False, True), (0, False, True)],
    ids=["its void attempt", "its void attempt, unproven", "another's attempt", "no attempt"],
)
async def test_nothing_is_signed_for_an_effect_that_landed_since_it_was_read(
    journal, voided, landed, proven
):
    """None of these adds an attempt, so the draft still has the next number."""
    if voided:
        await journal.append([signing()])
        await journal.conclude([Ending("pay_1-1", End.VOID)], {}, NOW)
    read = await effect(journal)
    endings = [Ending("pay_1-1", End.LANDED)] if landed else []
    await journal.conclude(endings, {KEY: PROOF} if proven else {}, NOW)

    drafted = signing(number=len(read.attempts) + 1, slot=1)
    assert await journal.append([drafted]) == {KEY: "it has just been found on chain"}
    assert (await effect(journal)).attempts == read.attempts


async def test_one_event_proves_one_effect(journal):
    assert not await journal.conclude([], {KEY: PROOF}, NOW)
    refused = await journal.conclude([], {KEY: PROOF, "pay_2:transfer": PROOF}, NOW)
    assert set(refused) == {"pay_2:transfer"}
    assert not await journal.conclude([], {KEY: replace(PROOF, event_id="other")}, NOW)
    assert (await effect(journal)).proof == PROOF
    assert (await effect(journal, "pay_2:transfer")).proof is None


@pytest.mark.parametrize("rival", [{"slot": 0}, {"slot": 1, "tx_hash": "pay_1-1"}])
async def test_a_slot_or_a_hash_goes_to_one_effect(journal, rival):
    await journal.append([signing()])
    with pytest.raises(SlotTaken):
        await journal.append([signing("pay_2", **rival)])
    assert not (await effect(journal, "pay_2:transfer")).attempts


async def test_attempts_without_a_slot_or_with_another_signer_do_not_collide(journal):
    assert await journal.append([signing(slot=None), signing("pay_2", slot=None)]) == {}
    assert await journal.append([signing(number=2), signing("pay_2", number=2, signer="b")]) == {}


async def test_one_barred_attempt_keeps_all_from_being_stored(journal):
    await journal.append([signing()])
    late = signing(slot=1, tx_hash="late")
    assert list(await journal.append([late, signing("pay_2", slot=2)])) == [KEY]
    assert not (await effect(journal, "pay_2:transfer")).attempts


@pytest.mark.parametrize(
    ("id", "step"), [("pay_1", Step.BURN), ("pay_9", Step.TRANSFER), ("stl_1", Step.PULL)]
)
async def test_nothing_is_signed_for_a_saga_that_is_not_at_the_step(store, journal, id, step):
    await store.put(settlement(1, State.PULL_FAILED))
    barred = await journal.append([signing(id, step)])
    assert barred == {f"{id}:{step}": "its saga is not at this step"}


@pytest.mark.parametrize(
    ("id", "kind", "stops"),
    [
        ("stl_1", SignalKind.REFUND, True),
        ("pay_1", SignalKind.VOID, True),
        ("pay_1", SignalKind.RETRY, False),
    ],
)
async def test_a_waiting_signal_stops_the_signing_of_a_payout(store, id, kind, stops):
    await store.save(merchant())
    await store.put(settlement(1))
    await open_payout(store)
    assert await store.send_signal(id, kind) is None
    assert bool(await store.journal().append([signing()])) == stops


async def test_a_cancel_stops_a_pull_and_a_refund_does_not(store):
    await store.put(settlement(1, State.PULLING), settlement(2, State.PULLING))
    await store.send_signal("stl_1", SignalKind.CANCEL)
    await store.send_signal("stl_2", SignalKind.REFUND)
    assert await store.journal().append([signing("stl_1", Step.PULL)])
    assert not await store.journal().append([signing("stl_2", Step.PULL)])


async def test_a_lane_counts_slots_and_not_their_replacements(journal):
    await journal.append([signing(slot=3), signing("pay_2", slot=4)])
    assert await journal.append_replacement(signing(number=2, slot=3)[1])
    assert await journal.lanes(["key", "idle"]) == {
        "key": SignerState(5, 2),
        "idle": SignerState(0, 0),
    }
    await journal.conclude([Ending("pay_2-1", End.LANDED)], {}, NOW)
    assert await journal.lanes(["key"]) == {"key": SignerState(5, 1)}


async def test_a_signer_has_a_lane_on_each_network(store, journal):
    await journal.append([signing()])
    elsewhere = store.journal(OTHER_NETWORK)
    assert await elsewhere.lanes(["key"]) == {"key": SignerState(0, 0)}
    assert await elsewhere.append([signing("pay_2")]) == {}


async def test_a_treasurys_lane_starts_where_its_books_were_opened(store, journal):
    await store.book().open(History(cursor="0", balance=0, next_slot=7))
    assert await journal.lanes([NETWORK.treasury]) == {NETWORK.treasury: SignerState(7, 0)}


async def test_a_replacement_follows_the_newest_attempt_in_its_slot(journal):
    await journal.append([signing()])
    assert not await journal.append_replacement(signing(number=3)[1])
    assert await journal.append_replacement(signing(number=2)[1])
    assert not await journal.append_replacement(signing(number=2, tx_hash="rival")[1])


async def test_a_replacement_for_what_a_restore_took_away_is_refused(journal):
    await journal.append([signing(slot=5)])
    assert not await journal.append_replacement(signing(number=2, slot=4)[1])
    assert not await journal.append_replacement(signing("pay_2", number=2)[1])


async def test_a_live_attempt_is_looked_at_ever_less_often_by_its_own_kind(store, journal):
    await journal.append([signing(), signing("pay_2", slot=1)])
    await journal.conclude([Ending("pay_2-1", End.VOID)], {}, NOW)
    for others in (store.journal(treasury=True), store.journal(OTHER_NETWORK)):
        assert not await others.neglected(at(5), 10)
    order = EffectRequest(key=KEY, call=signing()[0].call, may_sign=False)
    for seconds, is_due in ((4, 0), (5, 1), (9, 0), (40, 1), (49, 0), (400, 1), (429, 0), (430, 1)):
        assert await journal.neglected(at(seconds), 10) == [order] * is_due


async def test_a_look_at_neglected_attempts_keeps_to_its_limit(journal):
    await journal.append([signing(), signing("pay_2", slot=1)])
    assert [len(await journal.neglected(at(5), 1)) for _ in range(3)] == [1, 1, 0]


@pytest.mark.parametrize(
    "write",
    [
        lambda journal: journal.append([signing(number=2, slot=7)]),
        lambda journal: journal.append_replacement(signing(number=2)[1]),
        lambda journal: journal.conclude([Ending("pay_1-1", End.LANDED)], {KEY: PROOF}, NOW),
    ],
    ids=["attempt", "replacement", "proof"],
)
async def test_what_was_decided_before_a_restore_is_not_stored_after_it(store, journal, write):
    await journal.append([signing()])
    before = await effect(journal)
    await store.restart()
    # Another round of the same sender has read the restored database since.
    await asyncio.create_task(effect(journal))

    with pytest.raises(JournalChanged):
        await write(journal)

    assert await effect(journal) == before
    await write(journal)
    assert await effect(journal) != before
