"""What keeps refunds and reserves from being a way past roles, the deny list or screening."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import asyncpg
import pytest
from msgspec.structs import replace

from tests.store.rows import NOW, committer_of, merchant, open_payout, settlement
from tests.store.stores import HOLD_RULES, SqlStore
from tests.store.test_lost_payouts import HERE, SETTINGS
from tests.store.test_roles import hosted, new, stores  # noqa: F401
from tollway.chains.ports import History, Outflow
from tollway.coordinator.refunder import IDLE_TIME, MAX_IDLE_PER_ROUND, Refunder
from tollway.messages.calls import Proof
from tollway.operations.audit.refunds import misstated_reserves
from tollway.operations.errors import ApiError
from tollway.operations.refunds import NewRefund, Refunds
from tollway.operations.reserves import Reserves
from tollway.operations.treasury.accounting import Accountant, AccountingRefused
from tollway.operations.treasury.matching import OutflowMatcher
from tollway.saga.refunds import Refund
from tollway.saga.table import State
from tollway.store import gauges, held, leaks, limits, refunds, reserves, screening

NET = 997_000


def sale(number, payer="buyer", **changes):
    payment = replace(settlement(number).payment, payer=payer)
    return settlement(number, payment=payment, amount=1_000_000, fee=3000, claim="told", **changes)


async def opened(store):
    await store.book().open(History(cursor="0", balance=0))
    return store


@pytest.fixture
async def sql(database):
    store = await SqlStore.emptied(database)
    await store.save(merchant())
    return await opened(store)


@pytest.fixture
async def roles(stores):  # noqa: F811
    await opened(stores.root)
    return stores


async def fund(store):
    while await Refunder(committer_of(store), SETTINGS).fund_all():
        pass


async def ask(store, payment_id, amount, id="ref_1", sender="mer_1"):
    whose = {"settlement_id": payment_id, "merchant_id": "mer_1", "network": HERE}
    async with store.database.transaction() as connection:
        refund = Refund(id=id, amount=amount, sender=sender, created_at=NOW, **whose)
        assert await refunds.insert(connection, refund)


async def keep(store, target):
    async with store.database.transaction() as connection:
        await reserves.set_target(connection, "mer_1", HERE, target)
    await fund(store)


async def sent_to(store, wallet):
    sql = "SELECT id FROM payouts WHERE wallet = $1 AND state = 'transferring' ORDER BY sequence"
    return [id for [id] in await store.database.fetch(sql, wallet)]


async def paid_out(store, number):
    await store.put(sale(number))
    made = await open_payout(store)
    await store.database.execute("UPDATE payouts SET state = 'settled' WHERE id = $1", made.id)


async def test_intake_cannot_refund_a_direct_payment_that_the_merchant_never_got(roles):
    payment = replace(settlement(2).payment, payer="thief", pay_to="thief-2")
    await roles.seller.accept(own := new(2, payment=payment, fee=0, direct=True, claim=None))
    await roles.root.database.execute("UPDATE settlements SET state = 'settled', pulled_at = now()")

    with pytest.raises(asyncpg.CheckViolationError):
        await ask(roles.seller, own.id, 1000)
    by_seller = Refunds(SETTINGS, roles.seller.database, lambda: NOW, "mer_1")
    with pytest.raises(ApiError, match="ask the operator"):
        await by_seller.make(own.id, NewRefund(), None, "mer_1")
    await ask(roles.admin, own.id, 1000, sender="ann")


@pytest.mark.parametrize("forged", [{"id": "stl_1"}, {"id": "ref_1:pull"}, {"sender": "ann"}])
async def test_intake_cannot_ask_under_another_sagas_id_or_an_admins_name(roles, forged):
    await roles.root.put(sale(1))
    with pytest.raises(asyncpg.CheckViolationError):
        await ask(roles.seller, "stl_1", 1, **forged)


@pytest.mark.parametrize("id", ["stl_1", "stl_2"])
async def test_no_one_sends_back_whole_a_payment_that_has_a_refund_or_gave_to_one(roles, id):
    await roles.root.put(sale(1))
    await open_payout(roles.root)
    await roles.root.put(sale(2))
    await ask(roles.seller, "stl_1", 900_000)
    await fund(roles.coordinator)
    assert await sent_to(roles.root, "buyer") == ["ref_1"]

    sql = "UPDATE settlements SET state = $2, payout_id = NULL WHERE id = $1"
    for state in (State.UNCLAIMED, State.REFUNDING):
        with pytest.raises(asyncpg.CheckViolationError, match="cannot be refunded whole"):
            await roles.root.database.execute(sql, id, state)


async def test_a_merchant_whose_wallet_is_denied_cannot_send_its_money_to_a_buyer(sql):
    await paid_out(sql, 1)
    await sql.put(sale(2))
    await ask(sql, "stl_1", 900_000)
    await fund(sql)
    assert await held.on(sql.database, ["ref_1"], HOLD_RULES) == {}

    await sql.hold("seller")
    [hold] = (await held.on(sql.database, ["ref_1"], HOLD_RULES))["ref_1"]
    assert hold.subject == "seller"


async def test_payers_are_screened_as_their_money_leaves_the_reserve(roles):
    root = roles.root
    await root.put(sale(1, "first"), sale(2, "second"), sale(3, "third"))
    await keep(root, 3 * NET)

    async def screened(id):
        [exposures] = await screening.exposures_of(roles.burner.database, [id])
        return {each.address for each in exposures if each.subject == "mer_1"}

    await keep(root, 2 * NET)
    [surplus] = await sent_to(root, "seller")
    assert await screened(surplus) == {"seller", "first"}
    await root.database.execute("UPDATE payouts SET state = 'settled' WHERE id = $1", surplus)
    await ask(root, "stl_1", NET + 1)
    await fund(root)
    assert await screened("ref_1") == {"seller", "second", "third"}


async def test_debts_caps_and_gauges_count_each_unit_of_a_split_payment_once(sql):
    await sql.put(sale(1))
    await keep(sql, 300_000)
    await ask(sql, "stl_1", 100_000)
    await fund(sql)
    debts = {debt.creditor: debt.amount for debt in await leaks.debts(sql.database, HERE)}
    assert debts == {"mer_1": 900_000, "buyer": 100_000}
    assert await limits.in_flight(sql.database, HERE, HERE) == 1_000_000
    in_sagas = sum(group.usdc for group in await gauges.state_counts(sql.database))
    assert round(in_sagas * 10**6) + (await gauges.reserved(sql.database))[HERE] == 1_000_000


async def test_the_shortfall_counts_the_fees_of_the_refunds_that_wait(sql):
    await paid_out(sql, 1)
    for number in range(SETTINGS.refunds.free_per_payment + 2):
        await ask(sql, "stl_1", 1000, f"ref_{number}")
    shown = await Reserves(SETTINGS, sql.database, lambda: NOW).show("mer_1")
    [here] = [each for each in shown.items if each.network == HERE]
    assert here.shortfall == str(1000 * here.waiting_refunds + 2 * SETTINGS.fees.transfer)


async def test_idle_reserves_take_turns_and_hold_up_no_refund(sql, monkeypatch):
    crumbs = [f"mer_0{number:02}" for number in range(3 * MAX_IDLE_PER_ROUND)]
    for id in crumbs:
        await sql.save(merchant(id=id))
    insert = "INSERT INTO reserves SELECT unnest($1::text[]), $2, 0, 1"
    await sql.database.execute(insert, crumbs, HERE)
    refunder, lock, locked = Refunder(committer_of(sql), SETTINGS), reserves.lock, []
    await refunder.fund_all()
    monkeypatch.setattr(reserves, "lock", lambda *a: locked.append(a[1]) or lock(*a))
    await sql.put(sale(1))
    await ask(sql, "stl_1", 1000)

    for _ in range(3):
        sql.now += IDLE_TIME
        await refunder.fund_all()

    assert locked == ["mer_1", *crumbs]


async def halted_by(store, amount, recipient):
    """An accountant for a transfer that the journal lacks. Deposits of others could cover it."""
    insert = """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty, booked_as)
                VALUES ($1, 'out:0', 'out', $2, '', NULL), ($1, 'in:0', 'in', $3, '', 'deposit')"""
    await store.database.execute(insert, HERE, -amount, 5 * NET)
    book = store.book()
    assert await book.compare(await book.read(), ["out"], "1", clear=False)
    treasury = SimpleNamespace(
        outflow=AsyncMock(return_value=Outflow(amount=amount, recipient=recipient, slot=0)),
        prove=AsyncMock(return_value=Proof(tx_hash="out", event_id="out:0", amount=amount)),
    )
    matcher = OutflowMatcher(SETTINGS, store.database, SETTINGS.networks[HERE], treasury)
    return Accountant(matcher, "key", "operator", lambda: NOW)


@pytest.mark.parametrize("was_filled", [True, False])
async def test_a_reserve_that_was_given_up_after_the_backup_is_not_paid_again(sql, was_filled):
    await keep(sql, NET)
    await sql.put(sale(1))
    if was_filled:
        await fund(sql)
    accountant = await halted_by(sql, NET - 300, "seller")

    found = await accountant.as_merchant("out", "mer_1", with_unclaimed=False, force=False)
    await keep(sql, 0)

    assert f"{NET - 300} of it from its reserve" in found
    [standing], payment = await reserves.standings(sql.database, "mer_1"), await sql.get("stl_1")
    assert standing.balance + NET - payment.withheld == 300
    assert await sent_to(sql, "seller") == []
    assert [difference async for difference in misstated_reserves(sql.database)] == []


@pytest.mark.parametrize("state", [State.ACCRUING, State.UNCLAIMED, State.REFUNDING])
async def test_a_lost_part_comes_out_of_its_payment_and_never_out_of_deposits(sql, state):
    await sql.put(replace(sale(1), state=state, claim=None))
    await sql.hold("stl_1")
    accountant = await halted_by(sql, 400_000, "buyer")
    with pytest.raises(AccountingRefused, match="release it first"):
        await accountant.as_part("out", "stl_1", force=False)

    await sql.release("stl_1")
    assert "with 0 from payments" in await accountant.as_part("out", "stl_1", force=False)
    payment = await sql.get("stl_1")
    assert (payment.state, payment.withheld) == (State.ACCRUING, 400_000)
