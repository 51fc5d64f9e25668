"""Whoever has the treasury's key can empty it, delete its trustline and merge its account away."""

from decimal import Decimal

import pytest
from stellar_sdk import AccountMerge, ChangeTrust, Payment

from tests.chains.stellar.test_evidence import NO_ENTRIES, NO_EVENTS, lagging, on
from tests.chains.stellar.test_restore import deposit, leaving_out, signings
from tests.chains.stellar.test_sending import PAYOUT
from tests.chains.stellar.test_treasury import read_all
from tests.support.rpc_proxy import result
from tests.support.stellar_model import OTHER, TREASURY
from tollway.chains.ports import Unavailable
from tollway.chains.stellar import entries, history
from tollway.chains.stellar.cursor import Cursor


async def taking_all(model):
    return Payment(
        OTHER.public_key, model.client.usdc, Decimal(await model.balance(TREASURY)) / 10**7
    )


async def rob(model):
    return model.operate(TREASURY, await taking_all(model))


def delete(model):
    return model.operate(TREASURY, ChangeTrust(model.client.usdc, "0"))


def recreate(model):
    return model.operate(TREASURY, ChangeTrust(model.client.usdc))


async def is_refused(model, cursor, match=None):
    for read in (read_all, signings):
        with pytest.raises(Unavailable, match=match):
            await read(model, cursor)


@pytest.mark.parametrize("lookups", [1, 50])
@pytest.mark.parametrize("how", ["in turn", "at once", "and merges"])
async def test_a_theft_is_read_though_the_trustline_is_gone(
    model, proxy, monkeypatch, how, lookups
):
    monkeypatch.setattr(history, "MAX_LOOKUPS", lookups)
    opening = await model.treasury.opening()
    paid, _ = await model.land(PAYOUT), deposit(model)
    if how == "in turn":
        theft, _ = await rob(model), delete(model)
    else:
        merge = [AccountMerge(OTHER.public_key)] * (how == "and merges")
        deletion = ChangeTrust(model.client.usdc, "0")
        theft = model.operate(TREASURY, await taking_all(model), deletion, *merge)

    await model.treasury.check()
    moved, last = await read_all(model, opening.cursor)

    assert [m.amount for m in moved] == [-PAYOUT.amount, PAYOUT.amount, -opening.balance]
    assert last.balance == 0
    assert await signings(model, opening.cursor) == [paid.tx_hash, theft]
    model.close(3)
    moved, later = await read_all(model, last.cursor)
    assert (moved, later.balance, int(later.cursor)) == ([], 0, model.latest)
    assert "getTransactions" not in proxy.methods


@pytest.mark.parametrize("afterwards", ["nothing", "it is made anew", "it is used anew"])
async def test_no_transaction_before_a_deletion_can_be_left_out(model, proxy, afterwards):
    start = (await model.treasury.opening()).cursor
    hashes = [(await model.land(PAYOUT)).tx_hash, deposit(model), await rob(model)]
    delete(model)
    if afterwards != "nothing":
        recreate(model)
    if afterwards == "it is used anew":
        deposit(model)

    for hidden in (*([each] for each in hashes), hashes[:2], hashes[1:], hashes):
        with proxy.using(leaving_out(*hidden)):
            await is_refused(model, start)
    assert await signings(model, start) == [hashes[0], hashes[2]]


async def test_a_theft_from_a_treasury_that_was_empty_cannot_be_left_out(model, proxy):
    await rob(model)
    start = (await model.treasury.opening()).cursor
    _, theft, _ = deposit(model), await rob(model), delete(model)

    with proxy.using(leaving_out(theft)):
        await is_refused(model, start, "no events that empty it")
    assert await signings(model, start) == [theft]


@pytest.mark.parametrize("cursor_says_so", [True, False])
async def test_an_empty_treasury_may_lose_its_trustline(model, proxy, cursor_says_so):
    await rob(model)
    start = (await model.treasury.opening()).cursor if cursor_says_so else str(model.latest)
    model.close(2)
    delete(model)

    moved, last = await read_all(model, start)

    assert (moved, last.balance) == ([], 0)
    assert Cursor.parse(last.cursor) == Cursor(model.latest, was_empty=True)
    assert ("getTransactions" in proxy.methods) != cursor_says_so


async def test_a_trustline_that_a_reply_lacks_is_not_taken_for_deleted(model, proxy):
    start = (await model.treasury.opening()).cursor
    line = entries.usdc_balance(model.network, TREASURY.public_key).to_xdr()

    async def torn(call, forward):
        reply = (await forward(call))["result"]
        return result(reply | {"entries": [e for e in reply["entries"] if e["key"] != line]})

    for act in (
        lambda: model.operate(OTHER, ChangeTrust(model.client.usdc)),
        lambda: deposit(model),
    ):
        act()
        for rules in ([NO_ENTRIES], [on("getLedgerEntries", torn)]):
            for events in ([], [NO_EVENTS]):
                with proxy.using(*rules, *events):
                    await is_refused(model, start)


async def test_a_backend_from_before_the_trustline_shows_no_deletion(model, proxy):
    await rob(model)
    delete(model)
    recreate(model)
    start = (await model.treasury.opening()).cursor
    deposit(model)
    model.configure()  # A new process, which has seen no ledger.

    with (
        proxy.using(on("getLedgerEntries", lagging(2))),
        pytest.raises(Unavailable, match="behind"),
    ):
        await model.treasury.history(start)
