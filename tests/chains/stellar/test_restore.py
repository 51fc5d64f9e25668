"""After a restore, the guard finds every forgotten transaction before anything is signed again."""

import asyncio
from base64 import b64encode
from datetime import timedelta
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from stellar_sdk import Account, TransactionBuilder, xdr

from tests.chains.stellar.test_evidence import CHANNEL, NO_EVENTS, lagging, on
from tests.chains.stellar.test_sending import PAYOUT
from tests.chains.stellar.test_treasury import pay_classically, read_all
from tests.support.rpc_proxy import answering, error, result
from tests.support.stellar_model import BUYER, OTHER, TREASURY
from tollway.burner.guard import Guard
from tollway.chains.ports import Unavailable
from tollway.chains.sender.attempts import Effect
from tollway.chains.sender.judge import InFlight, judge
from tollway.chains.stellar import adapter, history, ledgers
from tollway.devnet.stellar import ledger as local_ledger


class RestoredBook:
    """It knows no transaction, so each one that the guard finds halts the treasury."""

    def __init__(self, cursor):
        self.row = SimpleNamespace(network="", epoch="2", cleared_epoch="1", signings_cursor=cursor)
        self.unknown = []

    async def read(self):
        return self.row

    async def compare(self, seen, tx_hashes, cursor, *, clear):
        self.unknown += tx_hashes
        self.row.signings_cursor = cursor
        if clear:
            self.row.cleared_epoch = self.row.epoch
        return list(tx_hashes)


def leaving_out(*hashes):
    async def fault(call, forward):
        page = (await forward(call))["result"]
        return result(page | {"events": [e for e in page["events"] if e["txHash"] not in hashes]})

    return on("getEvents", fault)


def deposit(model, close=True):
    """As much as the payout, as when one buyer is refunded and another pays the same price."""
    amount = f"{PAYOUT.amount / 10**7:.7f}"
    return pay_classically(model, BUYER, TREASURY.public_key, amount, close=close)


async def signings(model, cursor):
    found = []
    while True:
        page = await model.treasury.signings(cursor)
        found, cursor = found + list(page.tx_hashes), page.cursor
        if page.caught_up:
            return found


@pytest.mark.parametrize("cancels_out", [False, True])
async def test_an_empty_page_and_a_later_deposit_hide_no_payout(model, proxy, cancels_out):
    start = (await model.treasury.opening()).cursor
    paid = await model.land(PAYOUT)
    if cancels_out:
        deposit(model)
    deposit(model)

    async def lagging_and_empty(call, forward):
        return result((await lagging(1)(call, forward))["result"] | {"events": []})

    for read in (signings, read_all):
        with proxy.using(on("getEvents", lagging_and_empty, times=2)), pytest.raises(Unavailable):
            await read(model, start)
    assert await signings(model, start) == [paid.tx_hash]


@pytest.mark.parametrize("ledgers_per_page", [2, 3, 32])
@pytest.mark.parametrize("beside", ["nothing", "an earlier deposit", "a later deposit"])
async def test_no_single_transaction_can_be_left_out(
    model, proxy, monkeypatch, beside, ledgers_per_page
):
    monkeypatch.setattr(history, "MAX_LOOKUPS", ledgers_per_page)
    start = (await model.treasury.opening()).cursor
    hashes, attempt = [deposit(model)], await model.sign(PAYOUT)
    if beside == "an earlier deposit":
        hashes.append(deposit(model, close=False))
    await model.chain.broadcast([attempt.signed])
    if beside == "a later deposit":
        hashes.append(deposit(model, close=False))
    model.close()
    hashes += [attempt.signed.tx_hash, deposit(model), deposit(model)]

    for tx_hash in hashes:
        with proxy.using(leaving_out(tx_hash)), pytest.raises(Unavailable, match=tx_hash):
            await signings(model, start)
    proxy.methods.clear()
    assert await signings(model, start) == [attempt.signed.tx_hash]
    assert "getTransactions" not in proxy.methods


async def test_a_change_without_an_event_hides_no_earlier_payout(model, proxy):
    start = (await model.treasury.opening()).cursor
    paid = await model.land(PAYOUT)
    account = Account(TREASURY.public_key, model.sequence(TREASURY))
    builder = TransactionBuilder(account, model.network.passphrase).add_time_bounds(0, 0)
    envelope = builder.append_change_trust_op(model.client.usdc, "900000").build()
    envelope.sign(TREASURY)
    model.submit(envelope)
    model.close()

    with proxy.using(NO_EVENTS), pytest.raises(Unavailable, match=paid.tx_hash):
        await signings(model, start)


@pytest.mark.parametrize("field", ["events", "resultMetaXdr"])
async def test_a_listed_transaction_that_lacks_a_part_proves_nothing(model, proxy, field):
    start = (await model.treasury.opening()).cursor
    paid, _ = await model.land(PAYOUT), deposit(model)

    async def lacking(call, forward):
        reply = await forward(call)
        for each in (reply["result"], *reply["result"].get("transactions", ())):
            if field == "resultMetaXdr" or each.get("txHash") == paid.tx_hash:
                each.pop(field, None)
        return reply

    with proxy.using(leaving_out(paid.tx_hash), lacking), pytest.raises(Unavailable):
        await signings(model, start)


def cut_short(meta):
    return meta[:40]


def with_trustlines(change):
    def changed(meta):
        decoded = xdr.TransactionMeta.from_xdr(meta)
        for each in decoded.v4.operations[0].changes.ledger_entry_changes:
            if each.state:
                change(each.state)
        return decoded.to_xdr()

    return changed


@with_trustlines
def richer(entry):
    entry.data.trust_line.balance.int64 += 1


@with_trustlines
def changed_later(entry):
    entry.last_modified_ledger_seq.uint32 += 1000


@pytest.mark.parametrize("spoil", [cut_short, richer, changed_later], ids=["cut", "sum", "ledger"])
@pytest.mark.parametrize("place", [0, 1], ids=["in the page", "after the page"])
async def test_a_transaction_with_a_wrong_meta_is_fetched_again(
    model, proxy, monkeypatch, spoil, place
):
    monkeypatch.setattr(history, "MAX_LOOKUPS", 2)
    start = (await model.treasury.opening()).cursor
    hashes = [(await model.land(PAYOUT)).tx_hash, deposit(model), deposit(model)]

    async def spoiled(call, forward):
        reply = (await forward(call))["result"]
        if call["params"]["hash"] == hashes[place]:
            reply["resultMetaXdr"] = spoil(reply["resultMetaXdr"])
        return result(reply)

    with proxy.using(answering("getTransactions", error("method not found", -32601))):
        with proxy.using(on("getTransaction", spoiled)), pytest.raises(Unavailable):
            await signings(model, start)
        assert await signings(model, start) == hashes[:1]


async def test_an_event_that_is_cut_short_is_read_again(model, proxy):
    start = (await model.treasury.opening()).cursor
    paid = await model.land(PAYOUT)

    async def cut(call, forward):
        page = (await forward(call))["result"]
        return result(page | {"events": [e | {"value": e["value"][:8]} for e in page["events"]]})

    with proxy.using(on("getEvents", cut)), pytest.raises(Unavailable, match="not valid XDR"):
        await signings(model, start)
    assert await signings(model, start) == [paid.tx_hash]


async def test_a_local_chain_that_kept_no_entry_changes_is_still_read(model, monkeypatch):
    start = (await model.treasury.opening()).cursor
    with monkeypatch.context() as earlier:
        earlier.setattr(local_ledger.Changes, "of_trustlines", lambda _: [])
        paid, _ = await model.land(PAYOUT), deposit(model)
    deposit(model)

    assert await signings(model, start) == [paid.tx_hash]


async def test_an_empty_page_does_not_end_a_ledger(model, proxy, monkeypatch):
    monkeypatch.setattr(ledgers, "TRANSACTIONS_PER_PAGE", 1)
    start, pull = (await model.treasury.opening()).cursor, await model.pull()
    attempt = await model.sign(pull)
    pay_classically(model, OTHER, BUYER.public_key, "1", close=False)
    await model.chain.broadcast([attempt.signed])
    model.close()

    async def only_the_first(call, forward):
        page = (await forward(call))["result"]
        return result(page if "startLedger" in call["params"] else page | {"transactions": []})

    with proxy.using(NO_EVENTS, on("getTransactions", only_the_first)):
        with pytest.raises(Unavailable):
            await model.chain.find(pull)
        with pytest.raises(Unavailable):
            await signings(model, start)


async def test_a_slow_clock_and_a_node_that_always_lags_do_not_shorten_the_wait(model, proxy):
    model.close(6)
    book = RestoredBook((await model.treasury.opening()).cursor)
    forgotten = await model.sign(PAYOUT)
    last_moment = forgotten.signed.notes["max_time"] - 5
    envelope = b64encode(forgotten.signed.raw).decode()

    async def half_a_minute_behind(call, forward):
        reply = await lagging(6)(call, forward)
        if call["method"] == "getHealth":
            if model.now == last_moment:
                model.methods.call("sendTransaction", {"transaction": envelope})
            model.close()
        return reply

    slow = adapter.treasury(model.network, model.rpc, lambda: model.clock() - timedelta(minutes=3))
    guard = Guard(slow, book)
    with proxy.using(half_a_minute_behind):
        while book.row.cleared_epoch != book.row.epoch:
            await asyncio.wait_for(guard.look(), 60)

    assert book.unknown == [forgotten.signed.tx_hash]


async def test_the_bump_of_a_forgotten_failure_ends_no_attempt_that_has_its_slot(model):
    """A worker that slept through the restore journals that bump after the new attempt."""
    everything = replace(PAYOUT, amount=await model.balance(TREASURY))
    forgotten = await model.sign(everything, model.only(CHANNEL))
    pay_classically(model, TREASURY, BUYER.public_key, "0.01")
    await model.chain.broadcast([forgotten.signed])
    model.close()
    pay_classically(model, BUYER, TREASURY.public_key, "0.01")
    assert (await model.status(forgotten)).failure

    fresh = await model.sign(everything, model.only(CHANNEL))
    attempts = [fresh, model.attempt(everything, await model.chain.replace(forgotten))]
    judged = judge(Effect(attempts=attempts), await model.chain.observe(attempts))

    assert judged.standing == InFlight(fresh)
    assert [ending.tx_hash for ending in judged.endings] == [attempts[1].signed.tx_hash]
