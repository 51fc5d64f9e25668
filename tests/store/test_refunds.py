"""Refunds and reserves, on both stores. Each payment is of 1000, with a fee of 100."""

import pytest
from msgspec.structs import replace

from tests.store import rows
from tests.store.rows import POOL, fund_refunds, settlement
from tollway.chains.ports import BurnTerms
from tollway.saga.records import Phase, Purpose
from tollway.saga.signals import Refuse, SignalKind
from tollway.saga.table import State
from tollway.store.attempts import UNFOUNDED_REFUND


@pytest.fixture(autouse=True)
async def shop(store):
    await store.save(rows.merchant())
    await rows.open_treasury(store)


async def paid_out(store, number=1):
    await store.put(rows.payout(number, State.SETTLED))
    await store.put(settlement(number, State.IN_PAYOUT, payout_id=f"pay_{number}"))


async def withheld(store, *ids):
    return [(await store.get(id)).withheld for id in ids]


async def cancelled(store, id):
    await store.cancel(id)
    await rows.apply_signals(store)
    assert await store.status(id) == "cancelled"


def surpluses(funding):
    payouts = [batch.payout for batch in funding.batches] if funding else []
    return [p.from_reserve for p in payouts if p.from_reserve and p.purpose is None]


async def test_parts_add_up_to_at_most_the_payment_and_a_key_makes_one(store):
    await store.put(settlement(1), settlement(2))
    first = await store.refund("stl_1", 600, "key")

    assert await store.refund("stl_1", 600, "key") == first
    assert await store.refund("stl_1", 300, "key") == "idempotency_key_reused"
    assert await store.refund("stl_2", 600, "key") == "idempotency_key_reused"
    assert await store.refund("stl_1", 401) == "refund_too_large"
    assert await store.cancel(first) == "cancelled"
    assert await store.status(await store.refund("stl_1", 1000)) == "waiting"


async def test_a_pool_waits_behind_a_refund_and_then_pays_what_is_left(store):
    await store.put(settlement(1), settlement(2))
    id = await store.refund("stl_2", 300)
    assert await rows.pool_of(store) is None
    [need] = await store.sagas.reserve_needs()
    assert (need.waiting, need.is_urgent) == (1, True)

    await fund_refunds(store)

    sent = await store.get(id)
    assert (sent.purpose, sent.wallet, sent.amount) == (Purpose.REFUND, "buyer", 300)
    assert [accrual.net for accrual in (await rows.pool_of(store)).accruals] == [900, 600]
    assert [pool.owed for pool in await store.sagas.pool_summaries(batching=False)] == [1500]
    assert await store.sagas.reserve_needs() == []


async def test_a_refund_stops_no_pool_until_its_pull_is_final(store):
    await store.put(settlement(1, State.CONFIRMING, claim="told", pulled_at=None), settlement(2))
    id = await store.refund("stl_1", 300)

    await fund_refunds(store)

    assert (await store.status(id), await rows.payable(store)) == ("payment", ["stl_2"])


async def test_a_short_refund_takes_later_sales_and_no_other_merchants(store):
    await paid_out(store)
    await store.save(rows.merchant(id="mer_2"))
    await store.put(settlement(2, merchant_id="mer_2"), settlement(3))
    id = await store.refund("stl_1")

    assert (await fund_refunds(store)).shortfall == 100
    assert (await store.status(id), await store.balance()) == ("funds", 900)
    await store.put(settlement(4))
    await fund_refunds(store)

    assert (await store.status(id), await store.balance()) == ("refunding", 0)
    assert await withheld(store, "stl_2", "stl_3", "stl_4") == [0, 900, 100]
    assert await rows.states(store, "stl_3", "stl_4") == [State.IN_PAYOUT, State.ACCRUING]


@pytest.mark.parametrize("is_signed", [False, True])
async def test_a_short_refund_voids_its_own_payout_first_unless_that_is_signed(store, is_signed):
    for number in (1, 2, 3):
        await store.put(settlement(number))
        await rows.open_payout(store, created_at=rows.at(number))
    if is_signed:
        await store.journal().append([rows.signing("pay_1")])
    await store.refund("stl_1", 300)

    for _ in range(2):
        await fund_refunds(store)

    assert await rows.waiting_signals(store) == [("pay_3" if is_signed else "pay_1", "void")]


async def test_a_reserve_fills_before_payouts_and_gives_its_surplus_back(store):
    await store.put(settlement(1), settlement(2))
    await store.set_target(*POOL, 1200)
    assert await rows.pool_of(store) is None

    await fund_refunds(store)
    assert (await store.balance(), await rows.payable(store)) == (1200, ["stl_2"])
    await store.set_target(*POOL, 0)

    assert surpluses(await fund_refunds(store)) == [900]
    assert (await store.balance(), await withheld(store, "stl_2")) == (0, [0])


async def test_a_cancel_returns_the_money_and_the_fee_that_the_refund_took(store):
    await store.put(settlement(1))
    id = await store.refund("stl_1")
    await fund_refunds(store)
    assert await withheld(store, "stl_1") == [1000]

    await cancelled(store, id)
    assert await store.balance() == 1000
    await fund_refunds(store)

    assert (await store.balance(), await withheld(store, "stl_1")) == (0, [0])


async def test_a_signed_refund_is_not_cancelled_nor_a_cancelled_one_signed(store):
    await store.put(settlement(1))
    signed, unsigned = await store.refund("stl_1", 1), await store.refund("stl_1", 2)
    await fund_refunds(store)

    assert await store.journal().append([rows.signing(signed)]) == {}
    assert await store.cancel(signed) == "cancel_refused"
    assert await store.cancel(unsigned) == "refunding"
    assert await store.journal().append([rows.signing(unsigned, slot=1)])


@pytest.mark.parametrize(
    "forged",
    [
        {},
        {"id": "ref_unasked"},
        {"wallet": "thief"},
        {"merchant_id": "mer_2"},
        {"amount": 301, "from_reserve": 301},
    ],
)
async def test_only_the_transfer_that_was_asked_for_is_signed(store, forged):
    await store.save(rows.merchant(id="mer_2"))
    await store.put(settlement(1))
    asked = rows.payout(
        id=await store.refund("stl_1", 300),
        purpose=Purpose.REFUND,
        settlement_id="stl_1",
        wallet="buyer",
        gross=0,
        from_reserve=300,
        amount=300,
    )
    await store.put(sent := replace(asked, **forged))

    barred = await store.journal().append([rows.signing(sent.id)])

    assert list(barred.values()) == ([UNFOUNDED_REFUND] if forged else [])


async def test_a_payment_goes_back_whole_or_in_parts_but_not_both(store):
    await store.put(settlement(1), settlement(2), settlement(3))
    await store.set_target(*POOL, 1)
    await fund_refunds(store)
    await store.refund("stl_2", 300)

    for id in ("stl_1", "stl_2"):
        assert isinstance(await store.send_signal(id, SignalKind.REFUND), Refuse)
    assert await store.send_signal("stl_3", SignalKind.REFUND) is None
    assert await store.refund("stl_3", 300) == "refund_refused"


async def test_a_claim_is_kept_once_its_payment_has_a_refund(store):
    await store.put(settlement(1, claim="caller"))
    await store.refund("stl_1", 300)

    await store.give_back("stl_1", "caller", rows.at(40))

    assert (await store.get("stl_1")).claim == "caller"


@pytest.mark.parametrize("subject", ["stl_1", "buyer", "seller"])
async def test_a_hold_stops_a_refund_before_and_after_it_is_funded(store, subject):
    await store.put(settlement(1), settlement(2))
    id = await store.refund("stl_1", 300)
    await store.hold("stl_1")
    assert (await fund_refunds(store)).is_idle
    assert await rows.payable(store) == ["stl_2"]

    await store.release("stl_1")
    await fund_refunds(store)
    await store.hold(subject)

    barred = await store.journal(treasury=True).append([rows.signing(id)])
    assert list(barred.values()) == ["it is held"]


async def test_nothing_is_funded_while_the_treasury_is_checked(store):
    await store.put(settlement(1))
    await store.refund("stl_1", 300)

    await store.restart()

    assert await fund_refunds(store) is None


async def test_a_refund_whose_payment_is_locked_keeps_its_funds_and_its_place(store):
    await paid_out(store, 1)
    await paid_out(store, 2)
    await store.put(settlement(3))
    older = await store.refund("stl_1", 1000)
    await fund_refunds(store)
    store.now = rows.at(1)
    younger = await store.refund("stl_2", 300)

    async with store.locked("stl_1"):
        await fund_refunds(store)

    assert await store.balance() == 900
    assert [await store.get(id) for id in (older, younger)] == [None, None]


async def test_the_refunds_ahead_of_a_locked_one_are_funded_and_the_rest_is_kept(store):
    await paid_out(store, 1)
    await paid_out(store, 2)
    await store.put(settlement(3))
    await store.set_target(*POOL, 900)
    await fund_refunds(store)
    await store.set_target(*POOL, 0)
    older = await store.refund("stl_1", 300)
    store.now = rows.at(1)
    await store.refund("stl_2", 300)

    async with store.locked("stl_2"):
        await fund_refunds(store)

    assert (await store.status(older), await store.balance()) == ("refunding", 600)


async def test_a_cancel_dodges_no_fee_while_its_payment_is_locked(store):
    await store.put(settlement(1))
    id = await store.refund("stl_1")
    await fund_refunds(store)
    await cancelled(store, id)

    async with store.locked("stl_1"):
        funding = await fund_refunds(store)
    [closing] = (await fund_refunds(store)).batches

    assert (surpluses(funding), closing.payout.member_fees) == ([900], 100)
    assert await store.balance() == 0


async def test_a_cancel_pays_out_nothing_of_a_held_payment(store):
    await store.put(settlement(1))
    id = await store.refund("stl_1")
    await fund_refunds(store)
    await store.hold("stl_1")
    await cancelled(store, id)

    assert (await fund_refunds(store)).is_idle
    await store.release("stl_1")
    await fund_refunds(store)

    assert (await store.balance(), await withheld(store, "stl_1")) == (0, [0])


@pytest.mark.parametrize("held", [["stl_1"], ["stl_1", "stl_2"]])
async def test_a_hold_does_not_make_a_surplus_of_what_was_gathered(store, held):
    await paid_out(store)
    await store.put(settlement(2))
    await store.refund("stl_1")
    await fund_refunds(store)
    for id in held:
        await store.hold(id)

    assert (await fund_refunds(store)).is_idle
    assert await store.balance() == 900


async def test_what_a_held_payment_gave_funds_no_other_refund(store):
    await store.put(settlement(1), rows.direct_sale(2))
    await store.set_target(*POOL, 900)
    await fund_refunds(store)
    await store.hold("stl_1")
    id = await store.refund("stl_2", 300)

    await fund_refunds(store)

    assert (await store.status(id), await store.balance()) == ("funds", 900)


async def test_a_surplus_above_a_lowered_burn_limit_is_voided(store):
    bridged = {"seller_network": rows.OTHER_NETWORK.id, "phase": Phase.BACKING_OFF}
    await store.put(rows.payout(1, State.BURNING, gross=0, from_reserve=900, amount=900, **bridged))
    await store.save_terms(rows.NETWORK.id, BurnTerms(limit=899))

    await store.sagas.void_outdated(store.now)

    assert await rows.waiting_signals(store) == [("pay_1", "void")]
