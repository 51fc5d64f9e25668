"""When a treasury may sign: once its books are open, and while its journal can be trusted."""

import pytest
from msgspec.structs import replace

from tests.store.rows import NETWORK, NOW, OTHER_NETWORK, payout, signing
from tests.support.sagas import PROOF
from tollway.chains.fence import fence_for
from tollway.chains.ports import History
from tollway.chains.sender.attempts import EffectRequest, End, Ending
from tollway.loops import Outage

OPENING = History(cursor="10", balance=500)


@pytest.fixture
async def book(store):
    await store.put(payout(1), payout(2))
    await (book := store.book()).open(OPENING)
    return book


async def may_sign(store):
    return not await store.journal(treasury=True).append([signing("pay_2", slot=9)])


async def finds(book, *tx_hashes, clear=False):
    seen = await book.read()
    return await book.compare(seen, tx_hashes, f"{seen.signings_cursor}0", clear=clear)


async def test_nothing_is_signed_before_the_books_are_open(store):
    await store.put(payout(2))
    await store.book(OTHER_NETWORK).open(OPENING)
    assert await store.book().read() is None
    assert not await may_sign(store)


async def test_the_books_are_opened_once(store, book):
    await book.open(History(cursor="20", balance=1))
    row = await book.read()
    assert (row.address, row.opening_balance, row.state) == (NETWORK.treasury, 500, "open")
    assert row.opening_cursor == row.signings_cursor == "10"
    assert await may_sign(store)


async def test_a_hash_that_the_journal_lacks_halts_the_treasury(store, book):
    await store.journal(treasury=True).append([signing()])
    assert await finds(book, "pay_1-1", "b", "a") == ["b", "a"]
    row = await book.read()
    assert (row.state, row.unknown, row.signings_cursor) == ("halted", ["b", "a"], "100")
    assert not await may_sign(store)


async def test_a_hash_that_is_found_twice_is_one_halt(book):
    for _ in range(2):
        await finds(book, "a")
    assert (await book.read()).unknown == ["a"]


async def test_after_a_restart_nothing_is_signed_until_the_history_is_cleared(store, book):
    await store.restart()
    await finds(book)
    assert (await book.read()).state == "checking"
    assert not await may_sign(store)
    await finds(book, clear=True)
    assert await may_sign(store)


async def test_a_comparison_with_an_outdated_row_writes_nothing(store, book):
    before_a_page = await book.read()
    await finds(book)
    before_a_restart = await book.read()
    assert await book.compare(before_a_page, ["a"], "99", clear=True) is None
    await store.restart()
    assert await book.compare(before_a_restart, ["a"], "99", clear=True) is None
    row = await book.read()
    assert (row.state, row.signings_cursor) == ("checking", "100")


async def test_the_fence_is_signed_while_the_history_is_checked(store, book):
    await store.restart()
    [upkeep] = fence_for("epoch", 1)
    order = EffectRequest.for_upkeep(NETWORK.id, upkeep)
    attempt = replace(signing()[1], effect_key=order.key, call=upkeep)
    assert await store.journal(treasury=True).append([(order, attempt)]) == {}
    assert await book.seen_final([order.key]) == set()
    await finds(book, attempt.signed.tx_hash)
    assert await book.seen_final([order.key, "other"]) == {order.key}


@pytest.mark.parametrize(
    ("replacement", "halts"),
    [("none", ["pay_1-1"]), ("live", ["pay_1-1"]), ("landed", [])],
)
async def test_a_void_attempt_that_landed_halts_the_treasury(store, book, replacement, halts):
    journal = store.journal(treasury=True)
    await journal.append([signing()])
    if replacement != "none":
        await journal.append_replacement(signing(number=2)[1])
    if replacement == "landed":
        # A Stellar fee bump also shows under the hash that it wraps.
        await journal.conclude([Ending("pay_1-2", End.LANDED)], {}, NOW)
    await journal.conclude([Ending("pay_1-1", End.VOID)], {}, NOW)
    assert await finds(book, "pay_1-1") == halts
    assert (await book.read()).unknown == halts


async def test_a_sender_that_finds_a_void_attempt_landed_halts_the_treasury(store, book):
    """Its round began before the attempt was declared void, and the step may be paid again."""
    journal = store.journal(treasury=True)
    await journal.append([signing()])
    await journal.conclude([Ending("pay_1-1", End.VOID)], {}, NOW)
    with pytest.raises(Outage, match="pay_1-1"):
        await journal.conclude([Ending("pay_1-1", End.LANDED)], {"pay_1:transfer": PROOF}, NOW)
    assert (await book.read()).unknown == ["pay_1-1"]
    effect = (await journal.effects(["pay_1:transfer"]))["pay_1:transfer"]
    assert (effect.ends, effect.proof) == ({"pay_1-1": End.VOID}, None)


@pytest.mark.parametrize("first", ["guard", "sender"])
async def test_a_void_transaction_and_its_fee_bump_are_one_halt(store, book, first):
    """Their one outflow can be booked once, so a second halt could never be lifted."""
    journal = store.journal(treasury=True)
    await journal.append([signing()])
    await journal.append_replacement(signing(number=2)[1])
    await journal.conclude([Ending("pay_1-1", End.VOID), Ending("pay_1-2", End.VOID)], {}, NOW)
    if first == "guard":
        await finds(book, "pay_1-1")
    with pytest.raises(Outage):
        await journal.conclude([Ending("pay_1-2", End.LANDED)], {}, NOW)
    halt = {"guard": "pay_1-1", "sender": "pay_1-2"}[first]
    assert await finds(book, "pay_1-1", "pay_1-2") == [halt]
    assert (await book.read()).unknown == [halt]


async def test_two_senders_may_credit_a_transaction_and_its_fee_bump(store, book):
    journal = store.journal(treasury=True)
    await journal.append([signing()])
    await journal.append_replacement(signing(number=2)[1])
    for landed, void in (("pay_1-2", "pay_1-1"), ("pay_1-1", "pay_1-2")):
        endings = [Ending(landed, End.LANDED), Ending(void, End.VOID)]
        assert not await journal.conclude(endings, {"pay_1:transfer": PROOF}, NOW)
    assert (await book.read()).state == "open"


async def test_a_step_counts_as_signed_while_its_void_attempt_halts_the_treasury(store, book):
    journal = store.journal(treasury=True)
    await journal.append([signing(), signing("pay_2", slot=1)])
    await journal.conclude([Ending("pay_1-1", End.VOID), Ending("pay_2-1", End.VOID)], {}, NOW)
    await finds(book, "pay_1-1")
    async with store.sagas.transaction() as transaction:
        assert await transaction.signed([payout(1), payout(2)]) == {"pay_1"}


@pytest.mark.parametrize(
    ("bump", "ends"),
    [
        (None, {}),
        (End.VOID, {"pay_1-2": End.VOID}),
        (End.LANDED, {"pay_1-1": End.VOID, "pay_1-2": End.LANDED}),
    ],
)
async def test_an_attempt_that_was_seen_final_is_void_only_if_its_bump_landed(
    store, book, bump, ends
):
    journal = store.journal(treasury=True)
    await journal.append([signing()])
    await journal.append_replacement(signing(number=2)[1])
    await finds(book, "pay_1-1")
    endings = [Ending("pay_1-1", End.VOID), *([Ending("pay_1-2", bump)] if bump else [])]
    await journal.conclude(endings, {}, NOW)
    assert (await journal.effects(["pay_1:transfer"]))["pay_1:transfer"].ends == ends
    assert (await book.read()).unknown == []
