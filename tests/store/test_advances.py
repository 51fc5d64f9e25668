"""Payouts that are made before their pull is final, and the count of what they put at risk."""

import asyncio
from random import Random
from unittest.mock import AsyncMock

import asyncpg
import pytest
from msgspec.structs import replace

from tests.store.rows import (
    NETWORK,
    NOW,
    POLICY,
    POOL,
    apply_signals,
    at,
    merchant,
    payable,
    settlement,
    signing,
    states,
    waiting_signals,
)
from tests.store.stores import SqlStore
from tests.support.sagas import PROOF, RULES
from tollway.chains.findings import Verdict
from tollway.chains.network import Network
from tollway.chains.ports import History
from tollway.cli.checks.advances import findings_of
from tollway.config import settings as config
from tollway.coordinator.advancer import Advancer
from tollway.coordinator.committer import Committer
from tollway.coordinator.events import EventHandler
from tollway.messages.envelopes import Result
from tollway.messages.outcomes import Failed, Included, Landed, Recorded, Reorganised, Voided
from tollway.messages.steps import Step
from tollway.operations.treasury.accounting import AccountingRefused
from tollway.operations.treasury.losses import write_off
from tollway.operations.treasury.withdrawal import withdraw
from tollway.saga.advances import Exposure
from tollway.saga.postings import Account, Posting
from tollway.saga.records import ADVANCE_VERSION, CHANNEL_CLAIM, Phase
from tollway.saga.signals import SignalKind
from tollway.saga.table import State
from tollway.store import advances, halts, ledger, sagas, search

LIMIT, OWN = 2500, 10_000
ADVANCING = Network(
    id=NETWORK.id,
    name="one",
    testnet=True,
    rpc_urls=("http://127.0.0.1:1",),
    block_seconds=1,
    usdc="usdc",
    domain=0,
    token_messenger="",
    message_transmitter="",
    treasury=NETWORK.treasury,
    gas_addresses=("key",),
    advance_limit=LIMIT,
)
SETTINGS = config.Settings(
    database=config.Database(url=""), nats=config.Nats(urls=()), networks={NETWORK.id: ADVANCING}
)
both = pytest.mark.usefixtures("opened")


@pytest.fixture
async def opened(store):
    await open_books(store)


@pytest.fixture
async def sql(database):
    return await SqlStore.emptied(database)


async def open_books(store, own=OWN):
    await store.save(merchant())
    await store.book().open(History(balance=own, cursor="0", next_slot=0))


def committer(store, advancing=frozenset({NETWORK.id})):
    bus = AsyncMock(publish=AsyncMock(return_value=None))
    rules = replace(RULES, advancing=advancing)
    return Committer(store.sagas, bus, lambda: store.now, rules, Random(0))


async def report(store, id, outcome, step=Step.PULL):
    delivery = (await store.get(id)).delivery
    result = Result(saga_id=id, step=step, delivery=delivery, outcome=outcome)
    await EventHandler(committer(store)).handle(result)


async def included(store, number=1, *, caller="told", is_signed=True, **changes):
    timer = {"phase": Phase.ISSUED, "due_at": at(999)}
    await store.put(row := settlement(number, State.PULLING, pulled_at=None, **timer | changes))
    if is_signed:
        assert await store.journal().append([signing(row.id, Step.PULL, slot=number)]) == {}
    await report(store, row.id, Included(f"{row.id}-1"))
    if caller:
        await store.claim(row.id, caller)


async def advance(store, id="stl_1"):
    """Gives the payment's advance, if it has one now."""
    await Advancer(committer(store), SETTINGS).advance_due()
    return (await store.get(id)).advance_id


async def advanced(store, number=1):
    await included(store, number)
    id = await advance(store, f"stl_{number}")
    assert id
    return id


async def exposure(store):
    async with store.sagas.transaction() as transaction:
        return await transaction.lock_exposure(ADVANCING)


async def sign(store, id):
    """Gives the burner's refusal, if any."""
    with store._as_database():
        journal = store.journal(ADVANCING, treasury=True)
        return (await journal.append([signing(id, signer=NETWORK.treasury)])).get(f"{id}:transfer")


async def reconsider(store):
    store.now = at((store.now - NOW).total_seconds() + 2)
    await apply_signals(store)


@both
async def test_a_payment_joins_its_advance_once_its_pull_is_final(store):
    id = await advanced(store)
    payout, payment = await store.get(id), await store.get("stl_1")
    assert (payout.amount, payout.advanced, payout.state) == (900, True, State.TRANSFERRING)
    assert (payment.state, payment.payout_id) == (State.CONFIRMING, None)
    assert payout.version == payment.version == ADVANCE_VERSION
    assert await exposure(store) == Exposure(outstanding=1000, backing=OWN)

    await report(store, "stl_1", Landed(PROOF))
    payment = await store.get("stl_1")
    assert (payment.state, payment.payout_id) == (State.IN_PAYOUT, id)
    assert await exposure(store) == Exposure(backing=OWN)
    assert await payable(store) == []


@pytest.mark.parametrize(("own", "made"), [(OWN, 2), (1999, 1), (999, 0)])
async def test_the_limit_and_the_operators_own_money_bound_them(store, own, made):
    await open_books(store, own)
    for number in (1, 2, 3):
        await included(store, number)
    assert sum([bool(await advance(store, f"stl_{number}")) for number in (1, 2, 3)]) == made
    assert await store.sagas.take_advance_candidates(at(60), 10) == {}


@both
@pytest.mark.parametrize(
    "way",
    [
        {"caller": None},
        {"caller": "in/doubt"},
        {"is_signed": False},
        {"direct": True},
        {"payout_fee": None},
        {"protocol": CHANNEL_CLAIM},
    ],
    ids=str,
)
async def test_only_a_served_pull_of_ours_with_a_payout_of_its_own_is_advanced(store, way):
    await included(store, **way)
    assert await advance(store) is None


OBSTACLES = {
    **{
        name: lambda s, name=name: s.hold(name) for name in ("stl_1", "mer_1", NETWORK.id, "seller")
    },
    "a refund": lambda store: store.send_signal("stl_1", SignalKind.REFUND),
    "a refund of a part": lambda store: store.refund("stl_1", "10"),
    "a reserve": lambda store: store.set_target(*POOL, 10),
    "a policy": lambda store: store.save(merchant(policy=POLICY)),
    "a reorganisation": lambda store: report(store, "stl_1", Reorganised()),
    "a restart": lambda store: store.restart(),
}


@both
@pytest.mark.parametrize("obstacle", OBSTACLES)
async def test_a_payment_waits_for_finality_after(store, obstacle):
    await included(store)
    await OBSTACLES[obstacle](store)
    assert await advance(store) is None


@both
async def test_a_candidate_waits_for_its_reply_and_not_for_ever(store):
    await included(store, 1, caller="in/doubt")
    await included(store, 2, caller=None)
    assert await advance(store) is None
    await store.record_replies(["stl_1"])
    store.now = at(1)
    assert await advance(store)
    assert await store.sagas.take_advance_candidates(at(100), 10) == {NETWORK.id: ["stl_2"]}
    assert await store.sagas.take_advance_candidates(at(300), 10) == {}


@both
async def test_an_unsigned_advance_waits_out_a_reorganisation(store):
    id = await advanced(store)
    await report(store, "stl_1", Reorganised())
    assert "left the chain" in await sign(store, id)
    await report(store, "stl_1", Included("again"))
    assert await advance(store) == id
    assert await sign(store, id) is None
    assert (await exposure(store)).at_risk == 1000


@both
async def test_a_reversal_voids_an_advance_that_is_not_signed(store):
    id = await advanced(store)
    await report(store, "stl_1", Voided("cancelled"))
    assert await sign(store, id)
    await apply_signals(store)
    assert await states(store, id, "stl_1") == [State.VOIDED, State.PULL_REVERSED]
    assert await exposure(store) == Exposure(backing=OWN)


@both
async def test_a_reversal_after_the_signature_is_a_loss_once_the_advance_is_final(store):
    id = await advanced(store)
    assert await sign(store, id) is None
    await report(store, "stl_1", Voided("cancelled"))
    await reconsider(store)
    assert await exposure(store) == Exposure(outstanding=1000, backing=OWN)
    await report(store, id, Landed(PROOF), Step.TRANSFER)
    await reconsider(store)
    assert (await store.get(id)).lost_at == store.now
    assert await waiting_signals(store) == []
    assert await exposure(store) == Exposure(lost=1000, backing=OWN - 1000)

    await included(store, 2)
    await included(store, 3)
    assert [bool(await advance(store, id)) for id in ("stl_2", "stl_3")] == [True, False]


@both
@pytest.mark.parametrize("is_final", [False, True])
async def test_the_payment_of_a_voided_advance_is_owed_once_it_is_final(store, is_final):
    id = await advanced(store)
    if is_final:
        await report(store, "stl_1", Landed(PROOF))
    await store.send_signal(id, SignalKind.VOID)
    await apply_signals(store)
    assert await exposure(store) == Exposure(backing=OWN)
    if not is_final:
        assert await payable(store) == []
        await report(store, "stl_1", Landed(PROOF))
    assert await payable(store) == ["stl_1"]


@both
async def test_a_whole_refund_stops_an_advance_and_waits_for_the_pull(store):
    id = await advanced(store)
    assert await store.send_signal("stl_1", SignalKind.REFUND) is None
    assert "a signal" in await sign(store, id)
    await reconsider(store)
    assert await states(store, "stl_1") == [State.CONFIRMING]
    await report(store, "stl_1", Landed(PROOF))
    await reconsider(store)
    assert await states(store, id, "stl_1") == [State.VOIDED, State.REFUNDING]


@both
async def test_an_advance_that_has_left_keeps_its_claim_and_refuses_a_whole_refund(store):
    id = await advanced(store)
    await store.give_back("stl_1", "told", at(9))
    assert (await store.get("stl_1")).claim == "told"
    await report(store, id, Landed(PROOF), Step.TRANSFER)
    assert "already left" in (await store.send_signal("stl_1", SignalKind.REFUND)).reason


@both
async def test_a_hold_on_its_payment_stops_an_advance(store):
    id = await advanced(store)
    await store.hold("stl_1")
    assert await sign(store, id)
    await store.release("stl_1")
    assert await sign(store, id) is None


async def test_coordinators_that_race_at_the_limit_never_pass_it(sql):
    await open_books(sql)
    numbers = range(1, 9)
    for number in numbers:
        await sql.save(merchant(id=f"mer_{number}", wallet=f"seller-{number}"))
        await included(sql, number, merchant_id=f"mer_{number}")
    await exposure(sql)
    await asyncio.gather(
        *(Advancer(committer(sql), SETTINGS)._open(ADVANCING, [f"stl_{n}"]) for n in numbers)
    )
    assert await sql.database.fetchval("SELECT sum(gross) FROM payouts") == 2000
    assert (await exposure(sql)).at_risk == 2000


async def test_nothing_is_queued_on_a_network_without_a_limit(sql):
    await sql.put(settlement(1, State.PULLING, pulled_at=None, phase=Phase.ISSUED, due_at=at(9)))
    result = Result(saga_id="stl_1", step=Step.PULL, delivery=0, outcome=Included("0x"))
    await EventHandler(committer(sql, frozenset())).handle(result)
    assert await states(sql, "stl_1") == [State.CONFIRMING]
    assert await sql.sagas.take_advance_candidates(NOW, 10) == {}


async def earn(sql, amount):
    fee = {"source": Account.OWED, "destination": Account.FEES, "amount": amount, "decimals": 6}
    await ledger.post(sql.database, [Posting(reference="p", kind="fee", network=NETWORK.id, **fee)])
    row = "INSERT INTO audited_balances VALUES ($1, 'fees', $2)"
    await sql.database.execute(row, NETWORK.id, amount)


async def test_a_withdrawal_and_an_advance_never_share_the_same_fees(sql):
    await open_books(sql, own=0)
    await earn(sql, 2200)
    await advanced(sql)
    with pytest.raises(AccountingRefused, match="less 1000 that backs advances"):
        await withdraw(sql.database, ADVANCING, "operator", 1201, "ann", NOW)
    await withdraw(sql.database, ADVANCING, "operator", 201, "ann", NOW)
    await included(sql, 2)
    assert await advance(sql, "stl_2") is None


async def test_a_written_off_loss_frees_the_limit_and_stays_spent(sql):
    await open_books(sql, own=0)
    await earn(sql, 2200)
    await report(sql, id := await advanced(sql), Landed(PROOF), Step.TRANSFER)
    await report(sql, "stl_1", Voided("cancelled"))
    await apply_signals(sql)
    await ledger.record(sql.database, (), 10)
    lost = "SELECT amount FROM ledger WHERE source = 'lost_advances' AND reference = $1"
    assert await sql.database.fetchval(lost, id) == 1000

    with pytest.raises(AccountingRefused, match="1000 is lost"):
        await write_off(sql.database, ADVANCING, 1001, "ann", NOW)
    assert await write_off(sql.database, ADVANCING, None, "ann", NOW) == 1000
    assert await exposure(sql) == Exposure(backing=1200)
    # The ledger has the lost payment's fee too, which no audit has passed yet.
    assert (await withdraw(sql.database, ADVANCING, "operator", None, "ann", NOW)).amount == 1300


async def test_a_strangers_deposit_never_covers_a_loss_that_is_written_off(sql):
    await open_books(sql, own=0)
    await earn(sql, 2200)
    await report(sql, await advanced(sql), Landed(PROOF), Step.TRANSFER)
    await report(sql, "stl_1", Voided("cancelled"))
    await apply_signals(sql)
    await write_off(sql.database, ADVANCING, None, "ann", NOW)
    deposit = """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty, booked_as)
                 VALUES ($1, '0xd:0', '0xd', 1000, 'stranger', 'deposit')"""
    await sql.database.execute(deposit, NETWORK.id)
    assert (await withdraw(sql.database, ADVANCING, "operator", None, "ann", NOW)).amount == 1200


async def test_the_burner_signs_no_advance_whose_backing_has_gone(sql):
    await open_books(sql)
    id = await advanced(sql)
    await sql.database.execute("UPDATE treasuries SET surplus = $1", 999 - OWN)
    assert "to be final" in await sign(sql, id)
    await report(sql, "stl_1", Landed(PROOF))
    assert await sign(sql, id) is None


@pytest.mark.parametrize("state", [State.ACCRUING, State.UNCLAIMED, State.REFUNDING])
async def test_the_database_lets_no_advanced_payment_be_paid_again(sql, state):
    await open_books(sql)
    await advanced(sql)
    with pytest.raises(asyncpg.CheckViolationError, match="advanced_once"):
        await sql.database.execute("UPDATE settlements SET state = $1", state)


async def test_accounting_that_voids_an_advance_frees_its_payment_and_the_limit(sql):
    await open_books(sql)
    ids = [await advanced(sql, 1), await advanced(sql, 2)]
    await report(sql, "stl_1", Landed(PROOF))
    await report(sql, "stl_2", Voided("cancelled"))
    async with sql.database.transaction() as connection:
        await halts.release_at_once(connection, *POOL, ids)
    assert await payable(sql) == ["stl_1"]
    assert await exposure(sql) == Exposure(backing=OWN)


async def test_a_coordinator_from_before_advances_leaves_them_alone(sql, monkeypatch):
    await open_books(sql)
    id = await advanced(sql)
    monkeypatch.setattr(sagas, "SAGA_VERSION", ADVANCE_VERSION - 1)
    async with sql.sagas.transaction() as transaction:
        assert await transaction.lock([id, "stl_1"]) == []


@pytest.mark.parametrize(
    ("found", "said"),
    [
        (Exposure(backing=LIMIT), ["0 of 2500 is at risk"]),
        (Exposure(backing=LIMIT - 1), ["does not back the limit"]),
        (Exposure(lost=500, backing=LIMIT - 500), ["were reversed", "500 of 2500 is at risk"]),
    ],
)
def test_the_check_says_whether_the_limit_is_backed(found, said):
    for finding, words in zip(findings_of(ADVANCING, found), said, strict=True):
        assert words in finding.detail
        assert (finding.status is Verdict.OK) == ("at risk" in words)
    assert not list(findings_of(replace(ADVANCING, advance_limit=0), Exposure()))


async def test_an_advanced_payment_is_listed_and_accounted_for_by_its_payout(sql):
    await open_books(sql)
    payout = await sql.get(await advanced(sql))
    for state, count in ((State.CONFIRMING, 0), (State.TRANSFERRING, 1)):
        wanted = search.Filter(states=frozenset({state}))
        found = await search.page(sql.database, wanted, 10)
        totals = await search.state_totals(sql.database, wanted)
        assert [each.active.state for each in found] == [t.state for t in totals] == [state] * count
    assert not await halts.has_lost_member(sql.database, payout)


async def test_an_advanced_payment_whose_pull_stays_away_shows_and_is_hurried_as_a_pull(sql):
    await open_books(sql)
    await report(sql, id := await advanced(sql), Landed(PROOF), Step.TRANSFER)
    await report(sql, id, Recorded(), Step.RECORD)
    await report(sql, "stl_1", Reorganised())
    await report(sql, "stl_1", Failed("the payer's wallet is empty"))
    for state, count in ((State.SETTLED, 0), (State.REPULLING, 1)):
        wanted = search.Filter(states=frozenset({state}))
        found = await search.page(sql.database, wanted, 10)
        totals = await search.state_totals(sql.database, wanted)
        assert [each.active.state for each in found] == [t.state for t in totals] == [state] * count
    assert await sql.send_signal("stl_1", SignalKind.RETRY) is None
    await apply_signals(sql)
    assert (await sql.get("stl_1")).phase is Phase.ISSUED


async def test_an_advance_counts_as_unfunded_from_a_reorganisation_until_its_loss_is_booked(sql):
    await open_books(sql)
    id, gone = await advanced(sql), {NETWORK.id: 1000}
    assert await sign(sql, id) is None
    for outcome, step, expected in (
        (Reorganised(), Step.PULL, gone),
        (Included("again"), Step.PULL, {}),
        (Voided("cancelled"), Step.PULL, gone),
        (Landed(PROOF), Step.TRANSFER, {}),
    ):
        await report(sql, "stl_1" if step is Step.PULL else id, outcome, step)
        await reconsider(sql)
        assert await advances.unfunded(sql.database) == expected
