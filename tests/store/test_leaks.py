"""The corners of a leak. stack/custody/test_leak.py has the whole story."""

from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from tests.store.rows import NOW, apply_signals, merchant, payout, settlement, signing, states
from tests.store.stores import SqlStore
from tests.store.test_lost_payouts import HERE, SETTINGS
from tollway.burner.routing import Router
from tollway.burner.service import _rescue_if_leaked
from tollway.chains.network import OtherTreasury
from tollway.chains.ports import History, Outflow, Unavailable
from tollway.messages.calls import Proof
from tollway.messages.steps import Step
from tollway.operations.errors import ApiError
from tollway.operations.holds import Holds, Release
from tollway.operations.leak.declaration import declare, resume
from tollway.operations.leak.report import report
from tollway.operations.leak.rescue import rescue
from tollway.operations.treasury import replacement
from tollway.operations.treasury.accounting import Accountant, AccountingRefused
from tollway.operations.treasury.emptying import close
from tollway.operations.treasury.matching import OutflowMatcher
from tollway.saga.records import Purpose
from tollway.saga.table import State
from tollway.store import movements
from tollway.store.holds import Kind
from tollway.store.treasuries import SqlTreasuryBook

NETWORK = replace(
    SETTINGS.networks[HERE], treasury="treasury-1", other_treasuries=(OtherTreasury(address="new"),)
)


@pytest.fixture
async def sql(database):
    store = await SqlStore.emptied(database)
    await store.save(merchant())
    await store.book(NETWORK).open(History(cursor="0", balance=0))
    successor = SqlTreasuryBook(database, NETWORK.with_treasury("new"), "new")
    await successor.open(History(cursor="0", balance=0))
    await successor.note_ready()
    return store


async def leak(sql):
    assert await declare(sql.database, NETWORK, NETWORK.treasury, "operator", NOW)
    await replacement.replace(sql.database, NETWORK, "new", timedelta(), "operator", NOW)


async def unknown_transfer(sql, recipient, amount, *, is_one_transfer=True):
    """Halts the old treasury on a transfer, and gives an accountant for it."""
    insert = """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty)
                VALUES ($1, '0xa:0', '0xa', $2, $3)"""
    await sql.database.execute(insert, HERE, -amount, recipient)
    book = sql.book(NETWORK)
    assert await book.compare(await book.read(), ["0xa"], "1", clear=False)

    async def prove(tx_hash, call):
        is_it = is_one_transfer and getattr(call, "recipient", None) == recipient
        return Proof(tx_hash=tx_hash, event_id="0xa:0", amount=amount) if is_it else None

    outflow = AsyncMock(return_value=Outflow(amount=amount, recipient=recipient, slot=0))
    treasury = SimpleNamespace(outflow=outflow, prove=prove)
    matcher = OutflowMatcher(SETTINGS, sql.database, NETWORK, treasury)
    return Accountant(matcher, "key", "operator", lambda: NOW)


async def test_an_unsigned_pull_is_cancelled_and_its_refund_is_held_for_good(sql):
    pulling = [settlement(n, State.PULLING, pulled_at=None, due_at=NOW) for n in (1, 2)]
    await sql.put(*pulling, settlement(3))
    assert not await sql.journal().append([signing("stl_2", Step.PULL)])

    await leak(sql)
    await apply_signals(sql)
    assert await states(sql, "stl_1", "stl_2") == [State.PULL_CANCELLED, State.PULLING]
    assert not await declare(sql.database, NETWORK, NETWORK.treasury, "operator", NOW)

    assert await resume(sql.database, NETWORK, "", "operator", NOW)
    held = await sql.database.fetch("SELECT subject FROM holds ORDER BY 1")
    assert [row[0] for row in held] == ["stl_1", "stl_2"]


async def test_a_plain_release_does_not_end_a_leaks_hold(sql):
    await leak(sql)
    with pytest.raises(ApiError, match="leak resume"):
        await Holds(SETTINGS, sql.database, lambda: NOW).release(Kind.NETWORK, HERE, Release(), "x")
    assert await resume(sql.database, NETWORK, "", "operator", NOW)


async def test_resuming_leaves_an_operators_own_hold_and_still_holds_failed_pulls(sql):
    await sql.put(settlement(1, State.PULL_FAILED, pulled_at=None, due_at=NOW))
    await sql.hold(HERE)
    await leak(sql)
    assert not await resume(sql.database, NETWORK, "", "operator", NOW)
    assert (await report(sql.database, NETWORK, ())).is_held
    assert await sql.database.fetch("SELECT FROM holds WHERE subject = 'stl_1'")


@pytest.mark.parametrize(
    ("owed", "amount", "why"),
    [(payout(), 1000, "matches pay_1"), (settlement(), 900, "our own payment of stl_1")],
    ids=["a payout", "a payout that was not formed yet"],
)
async def test_what_a_restore_forgot_is_not_booked_as_stolen(sql, owed, amount, why):
    await sql.put(owed)
    accountant = await unknown_transfer(sql, "seller", amount)
    await leak(sql)

    with pytest.raises(AccountingRefused, match=why):
        await accountant.as_theft("0xa", force=False)
    obstacles = (await report(sql.database, NETWORK, ())).obstacles
    assert any("unbooked" in each for each in obstacles)


@pytest.mark.parametrize(
    ("recipient", "amount", "why"),
    [("seller", 900, "payment of mer_1"), ("buyer", 1000, "payment of the deposit 0xd:0")],
    ids=["its payout", "its return"],
)
async def test_what_paid_out_a_deposit_is_not_booked_as_stolen(sql, recipient, amount, why):
    """The deposit would stay open, to be assigned or returned a second time."""
    insert = """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty)
                VALUES ($1, '0xd:0', '0xd', 1000, 'buyer')"""
    await sql.database.execute(insert, HERE)
    assert await movements.book_deposits(sql.database, NETWORK, 10)
    accountant = await unknown_transfer(sql, recipient, amount)
    await leak(sql)

    with pytest.raises(AccountingRefused, match=why):
        await accountant.as_theft("0xa", force=False)
    await accountant.as_theft("0xa", force=True)


async def test_a_move_is_not_booked_as_stolen(sql):
    await leak(sql)
    with pytest.raises(AccountingRefused, match="--move"):
        await (await unknown_transfer(sql, "new", 3000)).as_theft("0xa", force=True)


async def test_a_theft_that_begins_with_dust_for_the_successor_can_be_booked(sql):
    await leak(sql)
    accountant = await unknown_transfer(sql, "new", 3000, is_one_transfer=False)
    assert await accountant.as_theft("0xa", force=False) == "a theft of 3000"


async def test_a_return_that_is_not_sent_yet_is_owed(sql):
    back = {"merchant_id": None, "purpose": Purpose.RETURN, "deposit": "0xd:0", "wallet": "buyer"}
    await sql.put(payout(1, **back), payout(2, State.VOIDED, **back))
    await leak(sql)

    payers = (await report(sql.database, NETWORK, ())).payers
    assert [(p.payer, p.payments, p.amount) for p in payers] == [("buyer", 1, "1000")]


async def test_a_loss_that_no_transaction_explains_is_part_of_the_shortfall(sql):
    await sql.database.execute("UPDATE treasuries SET moved = 1000, surplus = -1000")
    await leak(sql)

    found = await report(sql.database, NETWORK, ())
    assert (found.left, found.shortfall) == ("0", "1000")


async def test_a_theft_of_all_that_a_move_was_to_take_is_the_operators_loss(sql):
    await sql.put(settlement(1), settlement(2, State.UNCLAIMED), settlement(3, State.REFUNDING))
    await leak(sql)
    await rescue(sql.database, NETWORK, NETWORK.treasury, 3000, NOW)
    accountant = await unknown_transfer(sql, "thief", 3000)

    before = await report(sql.database, NETWORK, ())
    await accountant.as_theft("0xa", force=False)
    after = await report(sql.database, NETWORK, ())

    assert [t.status for t in before.transactions + after.transactions] == ["unbooked", "booked"]
    for each in (before, after):
        assert (each.taken, each.shortfall) == ("3000", "3000")
        assert [(m.merchant_id, m.amount) for m in each.merchants] == [("mer_1", "1000")]
        assert [(p.payer, p.payments, p.amount) for p in each.payers] == [("buyer", 2, "2000")]


async def test_what_stays_in_a_leaked_treasury_is_missing_once_even_when_given_up(sql):
    await sql.database.execute("UPDATE treasuries SET moved = 800")
    await leak(sql)
    before = await report(sql.database, NETWORK, ())
    async with sql.database.transaction() as connection:
        assert not await close(connection, NETWORK, NETWORK.treasury, "me", NOW, give_up=True)
    after = await report(sql.database, NETWORK, ())

    assert (before.left, before.shortfall) == (after.left, after.shortfall) == ("800", "800")
    assert ["still holds 800" in each.obstacles[0] for each in (before, after)] == [True, False]


async def test_a_move_ends_once_the_history_shows_that_a_missing_account_was_emptied(sql):
    process = SimpleNamespace(database=sql.database, clock=lambda: NOW)
    verifier = SimpleNamespace(address=str, funds=AsyncMock(side_effect=Unavailable("no account")))

    async def moves_when_it_held(balance):
        await sql.database.execute("UPDATE treasuries SET moved = $1", balance)
        await _rescue_if_leaked(process, Router(sql.database, NETWORK), NETWORK.treasury, verifier)
        await apply_signals(sql)
        return [state for [state] in await sql.database.fetch("SELECT state FROM payouts")]

    await leak(sql)
    await rescue(sql.database, NETWORK, NETWORK.treasury, 900, NOW)
    await sql.database.execute("UPDATE payouts SET state = 'transferring'")

    with pytest.raises(Unavailable):
        await moves_when_it_held(900)
    assert await moves_when_it_held(0) == ["voided"]


async def test_the_rescue_goes_past_a_signed_move_and_drops_one_that_is_too_large(sql):
    async def moves_after(seconds, balance):
        now = NOW + timedelta(seconds=seconds)
        await rescue(sql.database, NETWORK, NETWORK.treasury, balance, now)
        await sql.database.execute("UPDATE payouts SET state = 'transferring' WHERE state = 'new'")
        sql.now = now
        await apply_signals(sql)
        query = "SELECT amount, id FROM payouts WHERE state <> 'voided' ORDER BY created_at"
        return dict(await sql.database.fetch(query))

    await leak(sql)
    assert list(await moves_after(0, 900)) == [900]
    # One that is not signed lacks gas, and so would the next.
    assert list(await moves_after(500, 950)) == [900]
    [(amount, id)] = (await moves_after(501, 700)).items()
    assert amount == 700
    assert not await sql.journal(NETWORK, treasury=True).append([signing(id)])
    assert list(await moves_after(502, 400)) == [700]
    assert list(await moves_after(511, 400)) == [700, 400]
