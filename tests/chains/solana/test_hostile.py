"""The real adapter behind a provider that is wrong far more often than any real one."""

from contextlib import suppress
from math import inf
from random import Random

import aiohttp
import pytest

from tests.chains.solana.test_silence import lamports_to_treasury, read_through
from tests.support.hostile.provider import Odds, hostile_provider, skip_throttle_pauses
from tests.support.solana_cluster import BUYER, KEYS, TREASURY, USDC
from tollway.chains.ports import Mined, Unavailable, Unseen, Void
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana import adapter, treasury
from tollway.clock import wall_clock
from tollway.devnet.chains import SOLANA
from tollway.devnet.solana.faucet import mint_to
from tollway.devnet.solana.local import by_faucet
from tollway.messages.calls import Pull, Transfer

ODDS = Odds(lagging=0.3, wrong_reply=0.3, throttled=0.06, seconds_between_outages=inf)
MOST_LOOKS = 300
# Of one amount with the pulls and the deposits, so that omissions can cancel out.
REFUND = Transfer(recipient=str(BUYER.pubkey()), amount=700)


@pytest.fixture(params=range(2))
def random(request):
    return Random(request.param)


@pytest.fixture
async def hostile(cluster, random, monkeypatch):
    skip_throttle_pauses(monkeypatch)
    async with (
        hostile_provider("solana", cluster.url, random.random(), ODDS) as provider,
        aiohttp.ClientSession() as http,
    ):
        yield JsonRpc(http, SOLANA, [provider.url], 30)
    assert provider.struck["lagging backend"]


async def attempt_of_any_kind(cluster, random, number):
    call = await cluster.pull(700) if random.random() < 0.5 else REFUND
    return await cluster.signed(f"effect/{number}", call)


async def test_what_landed_is_never_void_and_what_expired_is_in_the_end(cluster, hostile, random):
    chain, expected = adapter.chain(cluster.network, hostile, wall_clock, KEYS), {}
    attempts = [await attempt_of_any_kind(cluster, random, number) for number in range(12)]
    for attempt in attempts:
        cluster.ledger.skip(random.randrange(20), 0)
        if random.random() < 0.6:
            await cluster.send(attempt)
        expected[attempt.signed.tx_hash] = (
            Mined if attempt.signed.tx_hash in cluster.ledger.by_signature else Void
        )
    cluster.ledger.skip(400, 0)

    # Each is asked about again after its verdict, which must never change.
    verdicts = {}
    for look in range(MOST_LOOKS):
        with suppress(Unavailable):
            statuses = await chain.observe(attempts)
            if isinstance((pull := random.choice(attempts)).call, Pull):
                statuses[pull.signed.tx_hash] = await chain.find(pull.call) or Unseen()
            verdicts |= {
                h: type(status) for h, status in statuses.items() if type(status) is not Unseen
            }
        assert verdicts.items() <= expected.items()
        if look > 15 and verdicts == expected:
            break
    assert verdicts == expected
    assert set(expected.values()) == {Mined, Void}


async def test_history_and_signings_miss_nothing(cluster, hostile, random, monkeypatch):
    monkeypatch.setattr(treasury, "PAGE", 4)
    watch = adapter.treasury(cluster.network, hostile, wall_clock)
    cursors = dict.fromkeys(("history", "signings"), (await cluster.treasury.opening()).cursor)
    truth, read = {kind: [] for kind in cursors}, {kind: [] for kind in cursors}

    for number in range(24):
        attempt = await attempt_of_any_kind(cluster, random, number)
        await cluster.send(attempt)
        truth["history"].append(attempt.signed.tx_hash)
        truth["signings"] += [attempt.signed.tx_hash] * (attempt.call == REFUND)
        if (noise := random.random()) < 0.2:
            await by_faucet(cluster.rpc, [mint_to(USDC, TREASURY.pubkey(), 700)])
            truth["history"].append(cluster.ledger.records[-1].signature)
        elif noise < 0.4:
            await by_faucet(cluster.rpc, [lamports_to_treasury(random.randrange(1, 9000))])
        if number % 8 == 7:
            # No backend is so far behind that it lacks these.
            cluster.ledger.skip(41, 0)
            for kind, cursor in cursors.items():
                hashes, cursors[kind] = await read_through(watch, kind, cursor, MOST_LOOKS)
                read[kind] += hashes
            assert read == truth
