"""Each conclusion needs something that the chain showed, whatever a node leaves out."""

import asyncio
from datetime import timedelta

import pytest
from msgspec.structs import replace
from stellar_sdk import Account, TransactionBuilder, xdr

from tests.chains.stellar.test_sending import PAYOUT, allow
from tests.chains.stellar.test_treasury import pay_classically
from tests.support.hostile import stellar as faults
from tests.support.rpc_proxy import error
from tests.support.stellar_model import BUYER, CHANNELS, OTHER, TREASURY
from tollway.chains.ports import Mined, Unavailable, Unseen, Void
from tollway.chains.stellar import adapter, calls, entries, ledgers
from tollway.chains.stellar.schemes.exact import Authorization
from tollway.devnet.stellar.host import MIN_TEMPORARY_TTL

CHANNEL = CHANNELS[0]


def on(method, fault, times=None):
    struck = []

    async def rule(call, forward):
        if call["method"] != method or len(struck) == times:
            return await forward(call)
        struck.append(call)
        return await fault(call, forward)

    return rule


def lagging(blocks):
    return lambda call, forward: faults.Backends().behind(blocks, call, forward)


NEVER_FOUND = on("getTransaction", faults.not_found_at_the_tip)
NO_EVENTS = on("getEvents", faults.no_events)
NO_LISTING = on("getTransactions", faults.no_transactions)
NO_ENTRIES = on("getLedgerEntries", faults.no_entries)


def use_the_channel(model, times=1):
    for _ in range(times):
        model.run(model.transfer(CHANNEL, OTHER.public_key, 0), CHANNEL)


@pytest.fixture
async def attempt(model, proxy):
    model.open(CHANNEL.public_key, usdc=0)
    return await model.sign(PAYOUT, model.only(CHANNEL))


@pytest.mark.parametrize("later_uses", [0, 2])
@pytest.mark.parametrize("silence", [NO_LISTING, NO_ENTRIES], ids=["listing", "entries"])
async def test_what_landed_is_in_doubt_until_a_node_shows_it(
    model, proxy, attempt, silence, later_uses
):
    await model.chain.broadcast([attempt.signed])
    model.close(10)
    use_the_channel(model, later_uses)

    with proxy.using(NEVER_FOUND, silence):
        assert (await model.status(attempt)).doubt
    with proxy.using(NEVER_FOUND):
        assert (await model.status(attempt)).proof.tx_hash == attempt.signed.tx_hash


async def test_an_expired_attempt_is_proven_dead_in_two_calls(model, proxy, attempt):
    model.close(7)
    proxy.methods.clear()

    assert "unspent" in (await model.status(attempt)).reason
    assert proxy.methods == ["getTransaction", "getLedgerEntries"]


async def test_an_account_from_before_the_landing_proves_no_death(model, proxy, attempt):
    model.close(5)
    await model.chain.broadcast([attempt.signed])
    model.close(3)

    with proxy.using(NEVER_FOUND, on("getLedgerEntries", lagging(3))):
        assert isinstance(await model.status(attempt), Unseen)


@pytest.mark.parametrize(
    ("idle", "uses", "reason"),
    [(0, 1, "took its"), (0, 8, "took its"), (9, 1, "took its"), (9, 3, "only other")],
)
async def test_a_sequence_that_another_used_is_shown_to_be_so(
    model, proxy, attempt, idle, uses, reason
):
    for _ in range(idle):
        pay_classically(model, BUYER, OTHER.public_key, "1")
    use_the_channel(model, uses)

    with proxy.using(NO_LISTING):
        assert isinstance(await model.status(attempt), Unseen)
    assert reason in (await model.status(attempt)).reason


async def test_ledgers_that_hold_too_much_are_not_read_over_and_over(
    model, proxy, attempt, monkeypatch
):
    monkeypatch.setattr(ledgers, "TRANSACTIONS_PER_PAGE", 1)
    monkeypatch.setattr(ledgers, "MAX_PAGES", 2)
    for _ in range(7):
        pay_classically(model, BUYER, OTHER.public_key, "1")
    use_the_channel(model, 2)

    for _ in range(2):
        assert "over 2 transactions" in (await model.status(attempt)).doubt
    assert proxy.methods.count("getTransactions") == 2


async def test_a_stale_sequence_is_asked_for_again_or_soon_proven_spent(model, proxy):
    model.open(CHANNEL.public_key, usdc=0)
    use_the_channel(model)

    with proxy.using(on("getLedgerEntries", lagging(1), times=2)):
        signed = (await model.sign(PAYOUT, model.only(CHANNEL))).signed
    stale = replace(signed, notes=signed.notes | {"sequence": model.sequence(CHANNEL)})

    assert signed.notes["sequence"] == model.sequence(CHANNEL) + 1
    assert "before it was signed" in (await model.status(model.attempt(PAYOUT, stale))).reason


@pytest.mark.parametrize("rules", [(), (NEVER_FOUND,)], ids=["found", "not found"])
@pytest.mark.parametrize("lands", ["plain", "ours", "a stranger's"])
async def test_one_hash_answers_for_a_transaction_and_its_bumps(
    model, proxy, attempt, lands, rules
):
    ours = model.attempt(PAYOUT, await model.chain.replace(attempt))
    if lands == "a stranger's":
        model.submit(model.bump(attempt.signed.raw))
    else:
        await model.chain.broadcast([(ours if lands == "ours" else attempt).signed])
    model.close(10)

    with proxy.using(*rules):
        statuses = await model.chain.observe([attempt, ours])
        alone = await model.status(ours)

    answering, other = (ours, attempt) if lands == "ours" else (attempt, ours)
    assert statuses[answering.signed.tx_hash].proof == alone.proof is not None
    assert statuses[other.signed.tx_hash] == Unseen()


@pytest.mark.parametrize("idle", [0, 20, MIN_TEMPORARY_TTL + 20])
async def test_a_pull_whose_events_are_left_out_is_not_void(model, proxy, idle):
    pull = await model.pull()
    model.run(calls.pull(pull.payment))
    model.close(idle)

    with proxy.using(NO_EVENTS):
        assert isinstance(await model.chain.find(pull), Mined)
    for silence in (NO_LISTING, NO_ENTRIES):
        with proxy.using(NO_EVENTS, silence), pytest.raises(Unavailable):
            await model.chain.find(pull)


@pytest.mark.parametrize("idle", [0, 20])
async def test_a_stranger_who_rewrites_the_nonce_does_not_hide_the_pull(model, proxy, idle):
    pull = await model.pull()
    landed = model.run(calls.pull(pull.payment))
    model.close(idle)
    nonce = entries.used_nonce(BUYER.public_key, Authorization.behind(pull.payment).nonce)
    call = model.transfer(OTHER, BUYER.public_key, 0)
    resources = xdr.SorobanTransactionData.from_xdr(model.simulate(call)["transactionData"])
    resources.resources.footprint.read_write.append(nonce)
    model.run(call, resources=resources)

    assert model.ledger.state.entries[nonce.to_xdr()].modified == model.latest
    assert (await model.chain.find(pull)).proof.tx_hash == landed["txHash"]


async def test_an_unused_authorization_is_proven_dead_in_one_call(model, proxy):
    pull = await model.pull()
    model.close(11)
    assert await model.chain.find(pull) is None
    model.close(500)
    proxy.methods.clear()

    assert isinstance(await model.chain.find(pull), Void)
    assert proxy.methods == ["getLedgerEntries"]


async def test_an_authorization_is_proven_dead_past_the_life_of_a_nonce(model, proxy):
    brief = await model.pull()
    lasting = model.offer(model.terms(), ledgers=MIN_TEMPORARY_TTL + 10).payment
    lasting = replace(brief, payment=replace(lasting, anchor=model.latest))
    model.close(MIN_TEMPORARY_TTL)
    assert await model.chain.find(lasting) is None
    model.close(20)
    pay_classically(model, BUYER, OTHER.public_key, "1")

    assert isinstance(await model.chain.find(brief), Void)
    assert isinstance(await model.chain.find(lasting), Void)


async def test_a_payout_is_not_refused_by_a_backend_that_lacks_its_pull(model, proxy):
    everything = replace(PAYOUT, amount=await model.balance(TREASURY) + 100_000)
    await model.land(await model.pull(100_000))

    with proxy.using(on("simulateTransaction", lagging(1), times=1)):
        assert await model.land(everything)


@pytest.mark.parametrize("act", ["movements that cancel out", "an approval"])
async def test_the_treasurys_cursors_do_not_pass_events_that_are_left_out(model, proxy, act):
    start = (await model.treasury.opening()).cursor
    if act == "an approval":
        await allow(model)
    else:
        await model.land(await model.pull(PAYOUT.amount))
        await model.land(PAYOUT)

    for read in (model.treasury.history, model.treasury.signings):
        for rules in ((NO_EVENTS,), (NO_EVENTS, NO_LISTING), (NO_ENTRIES,), (NEVER_FOUND,)):
            with proxy.using(*rules), pytest.raises(Unavailable):
                await read(start)
    assert len((await model.treasury.signings(start)).tx_hashes) == 1


async def test_a_trustline_that_changes_without_an_event_stops_no_cursor(model, proxy):
    start = (await model.treasury.opening()).cursor
    account = Account(TREASURY.public_key, model.sequence(TREASURY))
    builder = TransactionBuilder(account, model.network.passphrase).add_time_bounds(0, 0)
    envelope = builder.append_change_trust_op(model.client.usdc, "900000").build()
    envelope.sign(TREASURY)
    model.submit(envelope)
    model.close()

    assert (await model.treasury.signings(start)).caught_up
    assert "getTransactions" in proxy.methods


async def test_events_that_are_trimmed_during_the_reply_are_not_skipped(model, proxy):
    start = (await model.treasury.opening()).cursor
    await model.land(PAYOUT)
    await model.land(await model.pull())

    async def trimmed(call, forward):
        reply = await forward(call)
        del reply["result"]["events"][0]
        return reply

    with proxy.using(on("getEvents", trimmed, times=1)), pytest.raises(Unavailable):
        await model.treasury.signings(start)


async def test_the_books_do_not_open_on_an_empty_reply(model, proxy):
    with proxy.using(NO_ENTRIES), pytest.raises(Unavailable):
        await model.treasury.opening()


async def test_the_wait_outlasts_a_slow_clock_a_stale_reply_and_an_error(model, proxy):
    model.close(6)
    attempt, asked = await model.sign(PAYOUT), []
    treasury = adapter.treasury(
        model.network, model.rpc, lambda: model.clock() - timedelta(hours=1)
    )

    async def unsteady(call, forward):
        asked.append(call)
        if len(asked) == 1:
            return await lagging(6)(call, forward)
        model.close()
        return error("too busy") if len(asked) == 3 else await forward(call)

    with proxy.using(on("getHealth", unsteady)):
        await asyncio.wait_for(treasury.wait_out(), 60)

    assert attempt.signed.notes["max_time"] < model.ledger.state.close_times[-1]
