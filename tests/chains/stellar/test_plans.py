"""The adapter behind a provider's plan: limits only slow it, and it makes no needless call."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import aiohttp
import pytest
from stellar_sdk import Keypair, xdr

from tests.chains.stellar.test_evidence import NO_EVENTS, on
from tests.chains.stellar.test_restore import signings
from tests.chains.stellar.test_sending import PAYOUT
from tests.chains.stellar.test_treasury import pay_classically, read_all
from tests.support.metered import UNBATCHED_PLAN, Plan, metered_provider
from tests.support.rpc_proxy import HangUp, error, silent
from tests.support.stellar_model import BUYER, CHANNELS, OTHER, TREASURY
from tollway.chains.ports import Mined, Unavailable
from tollway.chains.rpc import JsonRpc, limits
from tollway.chains.stellar import calls, entries, node, paging

TOO_SLOW = error("request exceeded processing limit threshold", -32001)


def dust(model, ledgers, per_ledger):
    senders = [Keypair.random() for _ in range(per_ledger)]
    for sender in senders:
        model.open(sender.public_key, usdc=ledgers)
    for _ in range(ledgers):
        for sender in senders:
            pay_classically(model, sender, TREASURY.public_key, "0.0000001", close=False)
        model.close()


class Allowance:
    """A rule that serves so many calls, and then none until it is renewed."""

    def __init__(self):
        self.left = 0

    async def __call__(self, call, forward):
        if self.left <= 0:
            raise HangUp
        self.left -= 1
        return await forward(call)


async def read_in_spurts(model, proxy, cursor, calls_per_try, *, restarts=False):
    """The history's movements, when each try is cut off after so many calls."""
    allowance, moved = Allowance(), []
    with proxy.using(allowance):
        for _ in range(60):
            allowance.left = calls_per_try
            if restarts:
                model.configure()
            with suppress(Unavailable):
                page = await model.treasury.history(cursor)
                moved, cursor = [*moved, *page.movements], page.cursor
                if page.balance is not None:
                    return moved
    raise AssertionError(f"the history is stuck at ledger {cursor}")


@pytest.mark.parametrize(
    ("ledgers", "per_ledger", "restarts"),
    [(30, 4, False), (30, 4, True), (1, 120, False)],
    ids=["one process", "a restart each try", "one crowded ledger"],
)
async def test_dust_is_read_though_no_try_gets_through_a_page(
    model, proxy, ledgers, per_ledger, restarts
):
    start = (await model.treasury.opening()).cursor
    dust(model, ledgers, per_ledger)
    paid = await model.land(PAYOUT)

    moved = await read_in_spurts(model, proxy, start, 15, restarts=restarts)

    assert [each.amount for each in moved] == [*[1] * 120, -PAYOUT.amount]
    assert len({each.event_id for each in moved}) == 121
    assert moved[-1].event_id == paid.event_id


async def test_a_long_quiet_stretch_is_read_though_no_try_gets_through_it(model, proxy):
    start = (await model.treasury.opening()).cursor
    model.close(45_000)
    await model.land(PAYOUT)

    assert len(await read_in_spurts(model, proxy, start, 3)) == 1


async def test_ledgers_that_must_be_read_whole_are_read_once(model, proxy):
    """A stranger's footprint rewrites the treasury's trustline, and there is no event of it."""
    start = (await model.treasury.opening()).cursor
    paid, call = await model.land(PAYOUT), model.transfer(OTHER, BUYER.public_key, 0)
    resources = xdr.SorobanTransactionData.from_xdr(model.simulate(call)["transactionData"])
    line = entries.usdc_balance(model.network, TREASURY.public_key)
    resources.resources.footprint.read_write.append(line)
    for _ in range(12):
        model.run(call, resources=resources)

    assert [m.event_id for m in await read_in_spurts(model, proxy, start, 7)] == [paid.event_id]


async def test_a_page_that_was_resumed_does_not_say_that_it_has_caught_up(model, proxy):
    start = (await model.treasury.opening()).cursor
    first = await model.land(PAYOUT)
    proxy.drop("getTransaction")
    assert (await model.treasury.signings(start)).cursor == start
    second = await model.land(PAYOUT)

    assert await signings(model, start) == [first.tx_hash, second.tx_hash]


@pytest.mark.parametrize(
    "plan", [Plan(calls_per_second=50), UNBATCHED_PLAN], ids=["50 a second", "no batches"]
)
async def test_the_guard_and_the_audit_get_through_dust_on_a_plan(model, plan):
    start = (await model.treasury.opening()).cursor
    dust(model, 10, 12)
    paid = await model.land(PAYOUT)

    async with metered_provider(model.url, plan) as provider, model.reached_at(provider.url):
        (moved, last), signed = await asyncio.gather(read_all(model, start), signings(model, start))

    assert (len(moved), signed) == (121, [paid.tx_hash])
    assert last.balance == await model.balance(TREASURY)
    assert provider.refused


def at_most(ledgers=10**6, items=10**6, refusal=TOO_SLOW):
    async def rule(call, forward):
        params = call["params"] or {}
        width = params.get("endLedger", 0) - params.get("startLedger", 0)
        is_over = width > ledgers or params.get("pagination", {}).get("limit", 0) > items
        return refusal if is_over else await forward(call)

    return rule


def silently_at_most(items):
    async def rule(call, forward):
        if page := (call["params"] or {}).get("pagination"):
            page["limit"] = min(page["limit"], items)
        return await forward(call)

    return rule


@pytest.mark.parametrize(
    "rules",
    [
        None,
        [at_most(ledgers=40)],
        [at_most(items=3, refusal=error("your plan forbids this", -32099))],
        [silently_at_most(3)],
    ],
    ids=["the node's own limits", "too slow", "unknown words", "no words"],
)
async def test_heavy_calls_shrink_to_what_the_node_gives(model, proxy, rules):
    start, pull = (await model.treasury.opening()).cursor, await model.pull(ledgers=3)
    dust(model, 2, 7)
    model.run(calls.pull(pull.payment))
    model.close(300)
    if rules is None:
        model.act_as(maxEventsLimit=3, maxTransactionsLimit=3)

    with proxy.using(*rules or ()):
        assert len((await read_all(model, start))[0]) == 15
    with proxy.using(NO_EVENTS, *rules or ()):
        assert isinstance(await model.chain.find(pull), Mined)


async def test_a_page_shrinks_after_a_timeout_and_grows_again(proxy, monkeypatch):
    async def ledgers_asked(items, ledgers):
        return ledgers

    async with aiohttp.ClientSession() as http, silent(proxy):
        rpc = JsonRpc(http, "stellar:testnet", [proxy.url], timeout_seconds=0.01)
        fitted = partial(paging.fitted, rpc, "getEvents", most_items=200, most_ledgers=400)
        with pytest.raises(Unavailable):
            await fitted(lambda *_: rpc.call("getEvents"))

        assert await fitted(ledgers_asked) == (200, 200)
        monkeypatch.setattr(limits, "FORGET_SECONDS", 0)
        assert await fitted(ledgers_asked) == (400, 200)


async def test_an_error_that_is_not_about_size_leaves_pages_whole(model, proxy):
    start = (await model.treasury.opening()).cursor
    model.close(400)

    with (
        proxy.using(at_most(items=0, refusal=error("the index is being rebuilt"))),
        pytest.raises(Unavailable, match="being rebuilt"),
    ):
        await model.treasury.history(start)

    assert (await model.treasury.history(start)).cursor == str(model.latest)


async def calls_of(proxy, work):
    proxy.methods.clear()
    await work
    return Counter(proxy.methods)


async def test_what_a_ledger_fixes_is_asked_once_in_it(model, proxy):
    pulls = [await model.pull() for _ in CHANNELS]

    async def sign_in_turn():
        for pull, channel in zip(pulls, CHANNELS, strict=True):
            await model.sign(pull, model.only(channel))

    async def read_gas():
        for each in (TREASURY, *CHANNELS):
            assert await model.treasury.gas_balance(each.public_key)

    assert await calls_of(proxy, sign_in_turn()) == {
        "simulateTransaction": 3,
        "getLedgerEntries": 3,
        "getHealth": 1,
        "getFeeStats": 1,
    }
    assert await calls_of(proxy, read_gas()) == {"getLedgerEntries": 1}


async def test_entries_that_are_wanted_at_once_share_requests(model, proxy):
    payers = {Keypair.random().public_key: balance for balance in range(250)}
    for payer, balance in payers.items():
        model.open(payer, balance)

    funds = await asyncio.gather(*map(model.verifier.funds, payers))

    assert [each.balance for each in funds] == list(payers.values())
    assert proxy.methods == ["getLedgerEntries"] * 2


async def test_no_ledger_is_looked_for_just_after_one_has_closed(model, proxy, monkeypatch):
    pauses, polls = [], iter([False, True, True])

    async def closing(call, forward):
        if next(polls):
            model.close()
        return await forward(call)

    async def pause(seconds):
        pauses.append(seconds)

    await model.chain.next_block()
    monkeypatch.setattr(node, "asyncio", SimpleNamespace(sleep=pause))
    monkeypatch.setattr(node, "time", SimpleNamespace(monotonic=lambda: 1 + sum(pauses)))
    with proxy.using(on("getHealth", closing)):
        await model.chain.next_block()
        await model.chain.next_block()

    assert pauses == [0.5, 3.5]
