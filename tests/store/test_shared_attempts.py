"""The journal of pulls that share a transaction."""

import pytest
from msgspec.structs import replace

from tests.store.rows import NETWORK, NOW, at, settlement, signing
from tests.store.stores import SqlStore
from tollway.chains.sender.attempts import End, Ending, SlotTaken, held_at
from tollway.messages.steps import Step
from tollway.saga.records import FAILS_ALONE
from tollway.saga.signals import SignalKind
from tollway.saga.table import State
from tollway.store import attempts, audits, doubts, limits, settlements

KEYS = ["stl_1:pull", "stl_2:pull"]


def shared(tx_hash="both", ids=("stl_1", "stl_2"), slot=0):
    fresh = [signing(id, Step.PULL, tx_hash=tx_hash, slot=slot) for id in ids]
    return [
        (order, replace(a, place=place, signed=held_at(place, replace(a.signed, members=2))))
        for place, (order, a) in enumerate(fresh)
    ]


@pytest.fixture
async def journal(store):
    await store.put(*(settlement(n, state=State.PULLING) for n in range(1, 5)))
    return store.journal()


async def hashes(journal):
    effects = await journal.effects(KEYS)
    return [[attempt.signed.tx_hash for attempt in effects[key].attempts] for key in KEYS]


async def test_members_take_one_slot_and_each_has_its_own_end(journal):
    assert await journal.append(fresh := shared()) == {}
    assert await journal.first_member("both") == fresh[0][1]
    assert (await journal.lanes(["key"]))["key"].next_slot == 1
    with pytest.raises(SlotTaken):
        await journal.append(shared("rival", ("stl_3", "stl_4")))

    await journal.conclude([Ending("both", End.LANDED)], {}, NOW)
    assert [request.key for request in await journal.neglected(at(60), 10)] == KEYS[1:]
    await journal.conclude([Ending("both", End.MISSED, place=1)], {}, NOW)
    effects = await journal.effects(KEYS)
    assert [effects[key].ends for key in KEYS] == [{"both": End.LANDED}, {"both": End.MISSED}]


async def test_a_cancel_of_one_member_stores_none_and_names_only_that_one(store, journal):
    await store.send_signal("stl_2", SignalKind.CANCEL)
    assert list(await journal.append(shared())) == KEYS[1:]
    assert await hashes(journal) == [[], []]


async def test_a_caller_need_not_wait_for_a_refused_member(database):
    store = await SqlStore.emptied(database)
    await store.put(settlement(1, state=State.PULLING, reason=f"{FAILS_ALONE}: no funds"))
    await store.put(settlement(2, state=State.PULLING))
    assert await settlements.decided(database, ["stl_1", "stl_2"]) == ["stl_1"]


async def test_it_is_repriced_once_and_for_all_even_beside_a_lone_attempt(journal):
    await journal.append(fresh := shared())
    await journal.append([signing("stl_2", Step.PULL, number=2, slot=1, tx_hash="alone")])
    dearer = replace(fresh[0][1].signed, tx_hash="dearer")
    assert await journal.replace_shared("both", dearer, NOW)
    assert not await journal.replace_shared("both", replace(dearer, tx_hash="late"), NOW)

    _, bump = signing("stl_2", Step.PULL, number=4, slot=1, tx_hash="bump")
    assert await journal.append_replacement(bump)
    assert await hashes(journal) == [["both", "dearer"], ["both", "alone", "dearer", "bump"]]
    assert (await journal.first_member("dearer")).signed == dearer


@pytest.fixture
async def puller(database):
    store = await SqlStore.emptied(database)
    await store.put(settlement(1, state=State.PULLING, pull_tx="alone"))
    await store.put(settlement(2, state=State.PULLING))
    journal = attempts.SqlAttemptStore(database, NETWORK, "puller", treasury=False)
    await journal.append(shared())
    return journal


async def test_each_part_of_the_gas_is_booked_once_and_only_a_bad_members_is_held_against_it(
    database, puller
):
    endings = [Ending("both", End.MISSED, cost=11 - place, place=place) for place in (0, 1)]
    for _ in range(2):
        await puller.conclude(endings, {}, NOW)
    booked = await database.fetch("SELECT cost FROM gas_ledger WHERE tx_hash = 'both' ORDER BY 1")
    assert [cost for [cost] in booked] == [10, 11]
    assert await audits.gas_mismatches(database, "", 100) == ([], None)
    assert await limits.failed_pull_gas(database, NETWORK.id, at(-1)) == {"mer_1": 10}


@pytest.mark.parametrize("is_in_block", [False, True])
async def test_an_operator_voids_all_members_unless_one_has_landed(database, puller, is_in_block):
    if is_in_block:
        await puller.conclude([Ending("both", End.LANDED)], {}, NOW)
    await puller.note_doubts({"both": "no receipt"})
    doubt, *_ = await doubts.open_ones(database, 10)
    assert (await attempts.load(database, NETWORK.id, "both")).place == is_in_block
    assert await attempts.declare_void(database, doubt, "gone", "ada", NOW) is not is_in_block
    ends = [effect.ends.get("both") for effect in (await puller.effects(KEYS)).values()]
    assert ends == ([End.LANDED, None] if is_in_block else [End.VOID] * 2)
