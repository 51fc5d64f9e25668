"""Payments on nodes that are late, limited or sparing."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import partial

import aiohttp
import pytest
from solders.keypair import Keypair

from tests.chains.solana.test_silence import NO_HISTORY, REFUND, lagging, one_of_each, through
from tests.support.hostile.solana import accounts_cap
from tests.support.metered import FREE_PLAN, UNBATCHED_PLAN, Plan, metered_provider
from tests.support.rpc_proxy import answering, error, result
from tests.support.solana_cluster import GAS, KEYS, mint_for, put_tokens
from tollway.chains.ports import Attempt, Keys, Mined, Refusal, Unavailable, Void
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana import adapter, node
from tollway.clock import wall_clock
from tollway.devnet.chains import SOLANA
from tollway.messages.calls import Pull, Transfer

PAUSE_SECONDS = node.PAUSE_SECONDS


def ports(cluster, rpc):
    network = cluster.network
    return adapter.verifier(network, rpc, wall_clock), adapter.chain(network, rpc, wall_clock, KEYS)


@asynccontextmanager
async def metered(cluster, plan):
    async with metered_provider(cluster.url, plan) as provider, aiohttp.ClientSession() as http:
        yield provider, JsonRpc(http, SOLANA, [provider.url], 30)


# A blockhash that the node learns late


@pytest.fixture
def slept(monkeypatch):
    """The adapter's real pauses, which here take no time."""
    pauses, sleep = [], asyncio.sleep

    async def pause(seconds):
        pauses.append(seconds)
        await sleep(0)

    monkeypatch.setattr(node, "PAUSE_SECONDS", PAUSE_SECONDS)
    monkeypatch.setattr(node, "asyncio", type("", (), {"sleep": pause, "gather": asyncio.gather}))
    return pauses


def unaware(cluster, is_late):
    """A node at the right slot, but on a fork without the blockhash."""

    async def rule(call, forward):
        reply = await forward(call)
        if call["method"] == "simulateTransaction" and is_late():
            reply["result"]["value"] |= {"err": "BlockhashNotFound", "logs": []}
        return reply

    return through(cluster, rule)


@pytest.mark.parametrize("seconds", [0.5, 0.9])
@pytest.mark.parametrize("late_node", [unaware, lambda c, late: lagging(c, lambda _: late())])
async def test_a_blockhash_that_is_learned_late_passes_the_check(
    cluster, slept, late_node, seconds
):
    cluster.ledger.skip(20, 0)
    offer, terms = await cluster.offer()

    async with late_node(cluster, lambda: sum(slept) < seconds) as rpc:
        assert (await ports(cluster, rpc)[0].check(offer, terms)).anchor


async def test_an_expired_blockhash_is_refused_within_a_second(cluster, slept):
    offer, terms = await cluster.offer()
    cluster.ledger.skip(152, 0)

    with pytest.raises(Refusal, match="blockhash has expired"):
        await cluster.verifier.check(offer, terms)
    assert sum(slept) <= 1


async def test_a_node_that_is_far_behind_calls_no_blockhash_expired(cluster):
    offer, terms = await cluster.offer()
    later = wall_clock() + timedelta(seconds=30)

    async with unaware(cluster, lambda: True) as rpc:
        with pytest.raises(Unavailable, match="fallen behind"):
            await adapter.verifier(cluster.network, rpc, lambda: later).check(offer, terms)


async def test_the_puller_waits_for_a_late_blockhash_but_not_for_an_expired_one(cluster):
    pull, is_late = await cluster.pull(), True

    async with unaware(cluster, lambda: is_late) as rpc:
        _, chain = ports(cluster, rpc)
        cluster.ledger.skip(3, 0)
        with pytest.raises(Unavailable, match="does not know the payment's blockhash yet"):
            await chain.prepare("pull", pull)
        is_late = False
        assert await chain.prepare("pull", pull) == pull
        cluster.ledger.skip(152, 0)
        with pytest.raises(Refusal, match="blockhash has expired"):
            await chain.prepare("pull", pull)


async def test_a_pull_counts_against_the_balance_until_its_blockhash_cannot_be_late(cluster):
    payment, unchecked = (await cluster.pull()).payment, (await cluster.offer())[0].payment

    async with unaware(cluster, lambda: True) as rpc:
        for blocks, spent in [(0, set()), (node.LATE_BLOCKS - 1, set()), (1, {payment.identity})]:
            cluster.ledger.skip(blocks, 0)
            verifier, _ = ports(cluster, rpc)
            assert (await verifier.funds(payment.payer, [payment, unchecked])).spent == spent


async def test_a_payments_anchor_is_never_below_the_height_at_which_it_passed(cluster):
    for blocks in (0, 1, 30, 40, 1000):
        cluster.ledger.skip(blocks, 0)
        assert (await cluster.pull()).payment.anchor == cluster.ledger.height


# A node's trouble is no verdict


@pytest.mark.parametrize(
    "reply",
    [
        error("Monthly credits exhausted, upgrade your plan", -32429),
        error("Node is behind by 420 slots", -32005),
        error("Failed to query long-term storage; please try again", -32019),
        error("Method not found", -32601),
    ],
    ids=["quota", "unhealthy", "outage", "unsupported"],
)
async def test_a_nodes_error_refuses_nothing_and_keeps_its_words(cluster, reply):
    offer, terms = await cluster.offer()
    attempt, words = await cluster.signed("refund", REFUND), reply["error"]["message"]

    async with through(cluster, answering("simulateTransaction", reply)) as rpc:
        verifier, chain = ports(cluster, rpc)
        for ask in (
            lambda: verifier.check(offer, terms),
            lambda: chain.prepare("pull", Pull(offer.payment)),
            lambda: chain.prepare("refund", REFUND),
        ):
            with pytest.raises(Unavailable, match=words):
                await ask()

    cluster.ledger.skip(1000, 0)
    async with through(cluster, answering("getBlock", reply)) as rpc:
        assert words in (await ports(cluster, rpc)[1].observe([attempt])).popitem()[1].doubt


async def test_a_simulation_that_fails_for_the_nodes_own_reasons_refuses_nothing(cluster):
    offer, terms = await cluster.offer()
    full = result({"context": {"slot": 1}, "value": {"err": "ProgramCacheHitMaxLimit"}})

    async with through(cluster, answering("simulateTransaction", full)) as rpc:
        with pytest.raises(Unavailable, match="ProgramCacheHitMaxLimit"):
            await ports(cluster, rpc)[0].check(offer, terms)


@pytest.mark.parametrize("distortions", [{}, NO_HISTORY], ids=["with history", "without"])
async def test_a_fresh_chain_reaches_each_verdict_from_the_attempt_alone(cluster, distortions):
    landed, lost = await one_of_each(cluster), await one_of_each(cluster)
    truth = [await cluster.send(each) for each in landed]
    cluster.ledger.skip(1000, 0)
    cluster.distortions |= distortions

    async with metered(cluster, UNBATCHED_PLAN) as (_, rpc):
        fresh = partial(adapter.chain, cluster.network, rpc, wall_clock, Keys())
        for attempt, mined in zip(landed, truth, strict=True):
            assert [*(await fresh().observe([attempt])).values()] == [mined]
        for attempt in lost[:3]:
            [verdict] = (await fresh().observe([attempt])).values()
            assert isinstance(verdict, Void)
        assert await fresh().find(landed[2].call) == truth[2]
        assert isinstance(await fresh().find(lost[2].call), Void)


# Thrift


async def through_the_sender(chain, calls):
    """As its rounds do: prepares all at once, sends them together, and looks until all land."""
    drafts = await asyncio.gather(*(chain.prepare(f"{n}", call) for n, call in enumerate(calls)))
    attempts = [
        Attempt(effect_key=f"{n}", number=1, call=calls[n], signed=signed, signed_at=wall_clock())
        for n, signed in enumerate(await chain.sign(drafts, {}))
    ]
    assert await chain.broadcast([each.signed for each in attempts]) == {}
    assert {type(each) for each in (await chain.observe(attempts)).values()} == {Mined}


@pytest.mark.parametrize(
    ("plan", "count"), [(FREE_PLAN, 10), (UNBATCHED_PLAN, 30)], ids=["metered", "no batches"]
)
async def test_concurrent_payments_share_every_call_but_their_own_seven(cluster, plan, count):
    offers = [await cluster.offer() for _ in range(count)]
    wallets = [Keypair().pubkey() for _ in offers]

    async with metered(cluster, plan) as (provider, rpc):
        verifier, chain = ports(cluster, rpc)
        payments = await asyncio.gather(*(verifier.check(*each) for each in offers))
        await asyncio.gather(*(verifier.funds(each.payer) for each in payments))
        await asyncio.gather(*(verifier.room(str(wallet)) for wallet in wallets))
        await through_the_sender(chain, list(map(Pull, payments)))
        await through_the_sender(chain, [Transfer(recipient=str(w), amount=9) for w in wallets])

    assert {cluster.usdc(wallet) for wallet in wallets} == {9}
    own = Counter(simulateTransaction=3, sendTransaction=2, getTransaction=2)
    shared = provider.served - Counter({method: each * count for method, each in own.items()})
    assert shared.total() <= 9
    assert provider.refused


async def test_pulls_that_linger_cost_two_calls_a_round_however_many_they_are(cluster):
    attempts = [await cluster.signed(f"{n}", await cluster.pull()) for n in range(30)]

    async with metered(cluster, Plan()) as (provider, rpc):
        _, chain = ports(cluster, rpc)
        await chain.observe(attempts)
        provider.served.clear()
        await chain.observe(attempts)
        assert await asyncio.gather(*(chain.find(each.call) for each in attempts)) == [None] * 30

    assert provider.served["getSignatureStatuses"] == 2
    # The tip is asked for again only every few seconds.
    assert provider.served.total() <= 3


@pytest.mark.parametrize(
    "refusal",
    [
        error("getMultipleAccounts is limited to a 5 range, upgrade from discover plan", -32615),
        error("Too many inputs provided; max 5", -32602),
    ],
    ids=["a free plan", "agave"],
)
async def test_a_node_that_takes_five_accounts_a_call_serves_everything(cluster, refusal):
    wallets = [Keypair().pubkey() for _ in range(12)]
    put_tokens(cluster.bank, wallets[7], 0, frozen=True)

    async with through(cluster, accounts_cap(5, refusal)) as rpc:
        verifier, chain = ports(cluster, rpc)
        assert await verifier.burn_terms() == await cluster.verifier.burn_terms()
        assert await chain.prepare("mint", mint_for(wallets[0]))
        rooms = [verifier.mint_room(str(wallet)) for wallet in wallets]
        rooms = await asyncio.gather(*rooms, return_exceptions=True)
        await adapter.treasury(cluster.network, rpc, wall_clock).check()

    assert [type(each) for each in rooms] == [int] * 7 + [Refusal] + [int] * 4


async def test_a_gas_key_with_only_its_rent_has_no_gas(cluster):
    rent, address = cluster.bank.rent(0), str(GAS.pubkey())
    for spare, gas in [(-1, 0), (0, 0), (9_999, 0), (10_001, 10_001)]:
        cluster.bank.credit(GAS.pubkey(), rent + spare - cluster.lamports(GAS))
        cluster.ledger.skip(1, 0)
        assert await cluster.treasury.gas_balance(address) == gas
        if spare == 0:
            with pytest.raises(Refusal, match="out of SOL"):
                await cluster.pull()
    assert await cluster.pull()
