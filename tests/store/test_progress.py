"""What counts as a treasury that cannot pay out, and what must not."""

from types import SimpleNamespace

import pytest

from tests.store.rows import NETWORK, NOW, OTHER_NETWORK, payout, settlement, signing
from tests.store.stores import SqlStore
from tollway.chains.ports import History, Refusal
from tollway.chains.sender.attempts import End, Ending
from tollway.clock import wall_clock
from tollway.config.health import Health
from tollway.gateway.settle.treasuries import Treasuries
from tollway.saga.table import State
from tollway.store import gauges, progress
from tollway.store.progress import Beat

HOUR = 3600
READS = {"guard_advanced": True, "guard_caught_up": True}


@pytest.fixture
async def store(database):
    store = await SqlStore.emptied(database)
    for network in (NETWORK, OTHER_NETWORK):
        await store.book(network).open(History(cursor="10", balance=500))
    await progress.report(database, NETWORK.id, Beat(**READS), HOUR)
    return store


async def silence(store, minutes):
    sql = "UPDATE treasury_progress SET heard_at = heard_at - make_interval(mins => $1)"
    await store.database.execute(sql, minutes)


async def runs(store, minutes, **seen):
    """A burner reports the same thing every minute."""
    for _ in range(minutes):
        await silence(store, 1)
        await progress.report(store.database, NETWORK.id, Beat(**READS | seen), 240)


async def refusal(store, network=NETWORK, limit=HOUR):
    settings = SimpleNamespace(health=Health(close_after_seconds=limit))
    try:
        await Treasuries(settings, store.database, wall_clock).check(network.id)
    except Refusal as refused:
        return f"{refused.code}: {refused.detail}"
    return ""


async def test_a_treasury_without_a_burner_closes_and_opens_with_the_first_report(store):
    await silence(store, 59)
    assert not await refusal(store)
    await silence(store, 600)
    assert "treasury_unavailable" in await refusal(store)
    assert "no burner has run" in await refusal(store)
    assert not await refusal(store, OTHER_NETWORK)
    assert not await refusal(store, limit=None)
    # Its guard has yet to read, and the hours without a burner do not count against it.
    await progress.report(store.database, NETWORK.id, Beat(), 60)
    assert not await refusal(store)


async def test_a_guard_that_reads_nothing_closes_it_and_a_slow_one_does_not(store):
    await runs(store, 61, guard_caught_up=False)
    assert not await refusal(store)
    assert (await progress.load(store.database))[NETWORK.id].behind_seconds > HOUR
    await runs(store, 61, guard_advanced=False, guard_caught_up=False)
    assert "its guard" in await refusal(store)
    await runs(store, 1)
    assert not await refusal(store)


async def test_two_waits_for_finality_leave_it_open_and_a_check_without_end_closes_it(store):
    await store.restart()
    await runs(store, 40)
    assert not await refusal(store)
    await store.restart()
    await runs(store, 21)
    assert "checking its history" in await refusal(store)
    book = store.book()
    await book.compare(await book.read(), [], "11", clear=True)
    await runs(store, 1)
    assert not await refusal(store)


async def test_an_empty_account_closes_it_while_payments_only_accrue(store):
    await store.put(settlement())
    await runs(store, 61)
    assert not await refusal(store)
    await runs(store, 61, is_out_of_gas=True)
    assert "too little gas" in await refusal(store)
    await runs(store, 1)
    assert not await refusal(store)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("out_of_gas_funds", "too little gas"),
        ("gas_price_above_ceiling", "none of its payouts"),
        ("fee_above_limit", "none of its payouts"),
        ("insufficient_funds", "none of its payouts"),
    ],
)
async def test_a_refusal_that_meets_every_payout_closes_it_until_one_lands(store, code, cause):
    await store.put(payout(state=State.BURN_PENDING, reason_code=code))
    await runs(store, 61)
    assert cause in await refusal(store)
    await runs(store, 1, landed=True)
    assert not await refusal(store)


@pytest.mark.parametrize("code", ["out_of_gas_funds", "gas_price_above_ceiling"])
async def test_a_refusal_stops_counting_once_a_payout_is_signed(store, code):
    """Both keep their code: one waits for finality, and the other for its next try."""
    await store.put(payout(1, reason_code=code), payout(2, State.BURN_PENDING, reason_code=code))
    await runs(store, 45)
    assert await store.journal(treasury=True).append([signing()]) == {}
    await runs(store, 40)
    assert not await refusal(store)
    await runs(store, 21)  # No node takes it.
    assert "none of its payouts has landed" in await refusal(store)


async def test_a_refusal_counts_on_when_what_was_signed_has_expired(store):
    await store.put(payout(reason_code="out_of_gas_funds"))
    await runs(store, 45)
    journal = store.journal(treasury=True)
    await journal.append([signing()])
    await runs(store, 2)
    await journal.conclude([Ending("pay_1-1", End.VOID)], {}, NOW)
    await runs(store, 16)
    assert "too little gas" in await refusal(store)


@pytest.mark.parametrize(("state", "counts"), [("burn_pending", True), ("transfer_pending", False)])
async def test_on_stellar_a_transfer_that_lacks_funds_may_be_a_full_wallet(store, state, counts):
    network = "stellar:testnet"
    await store.put(payout(1, State(state), network=network, reason_code="insufficient_funds"))
    for _ in range(2):
        await progress.report(store.database, network, Beat(**READS), HOUR)
        await silence(store, 10)
    stalls = (await progress.load(store.database))[network].stalls
    assert bool(stalls[progress.Stall.PAYOUTS]) == counts


@pytest.mark.parametrize("has_expired", [False, True])
async def test_a_payout_that_is_signed_and_never_lands_closes_it(store, has_expired):
    await store.put(payout())
    journal = store.journal(treasury=True)
    await journal.append([signing()])
    if has_expired:
        await journal.conclude([Ending("pay_1-1", End.VOID)], {}, NOW)
    await runs(store, 40)
    await runs(store, 1, landed=True)
    await runs(store, 40)
    assert not await refusal(store)
    await runs(store, 21)
    assert "none of its payouts has landed" in await refusal(store)


async def test_what_holds_up_only_some_payouts_never_closes_it(store):
    await store.put(
        payout(1),
        payout(2, State.TRANSFER_PENDING, reason_code="account_blacklisted"),
        payout(3, State.BURN_PENDING, reason_code="contract_paused"),
        payout(4, State.BURN_PENDING, reason="the destination has not answered"),
        payout(5, State.MINT_PENDING, reason_code="out_of_gas_funds"),
        payout(6, State.ATTESTATION_TIMEOUT),
        payout(7, network=OTHER_NETWORK.id, reason_code="out_of_gas_funds"),
    )
    journal = store.journal(treasury=True)
    await journal.append([signing()])
    await journal.note_doubts({"pay_1-1": "no node has that block"})
    await runs(store, 61)
    assert not await refusal(store)


async def test_the_rate_of_gas_is_that_of_the_last_hour(store, monkeypatch):
    sql = """INSERT INTO gas_ledger VALUES
                 ('a', $1, now() - interval '2 hours', 'pull', '0xAb', 1000000),
                 ('b', $1, now() - interval '50 minutes', 'pull', '0xAb', 3600),
                 ('c', $1, now() - interval '10 minutes', 'mint', '0xAb', 3600),
                 ('d', $2, now(), 'pull', '0xAb', 1000000)"""
    await store.database.execute(sql, NETWORK.id, OTHER_NETWORK.id)
    assert await gauges.gas_per_second(store.database, NETWORK.id) == {"0xab": 2}
    monkeypatch.setattr(gauges, "MAX_GAS_ROWS", 1)
    rates = await gauges.gas_per_second(store.database, NETWORK.id)
    assert rates == {"0xab": pytest.approx(6, rel=0.2)}
