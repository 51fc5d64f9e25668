import asyncio
from collections import Counter
from itertools import cycle
from types import SimpleNamespace

import pytest

from tests.support.gateways import events, paid, replicas, rows, signed, slow_chain
from tests.support.world import BASE, STELLAR, until
from tollway.devnet.evm.calls import call, transact

AMOUNT = 100_000


@pytest.fixture(scope="module")
async def limited(edge):
    """Two replicas under the same limits, and a merchant for each limit."""
    names = ("chatty", "modest", "daily", "unlucky")
    sellers = SimpleNamespace(**{name: await edge.seller(BASE) for name in names})
    limits = {
        "merchants": [
            {"id": sellers.chatty.id, "requestsPerSecond": 0.001, "requestBurst": 5},
            {"id": sellers.modest.id, "largestPayment": AMOUNT},
            {"id": sellers.daily.id, "dailyVolume": 5 * AMOUNT},
        ],
        "routes": [{"from": BASE, "to": STELLAR, "inFlight": 3 * AMOUNT}],
        "fairShares": False,
        "gas": [{"network": BASE, "failedPulls": 1}],
    }
    async with replicas(edge, *[{"limits": limits}] * 2) as sellers.replicas:
        yield sellers


async def spread(world, limited, seller, number):
    """Payments that the replicas take in turns."""
    turns = cycle(limited.replicas)
    return [next(turns).serving(await world.sign(seller, BASE)) for _ in range(number)]


async def outcome(payment):
    return (await payment.answer()).get("errorReason", "success")


async def test_replicas_share_one_request_rate_that_spares_repeats(edge, limited):
    accepted, *others = await spread(edge, limited, limited.chatty, 13)
    await accepted.succeeds()

    replies = await asyncio.gather(*(p.seller.api("POST", "/verify", p.body) for p in others))

    assert Counter(status for status, _ in replies) == {200: 4, 429: 8}
    url, headers = others[0].seller.url, {"Authorization": f"Bearer {limited.chatty.key}"}
    async with edge.http.post(f"{url}/settle", json=others[0].body, headers=headers) as response:
        assert (response.status, response.headers["Retry-After"]) == (429, "1000")
    assert await outcome(accepted) == "duplicate_settlement"
    assert (await accepted.seller.api("GET", "/supported"))[0] == 200
    assert len(await rows(edge, limited.chatty)) == 1


@pytest.mark.parametrize(("network", "most"), [(BASE, AMOUNT), (STELLAR, 10 * AMOUNT)])
async def test_the_largest_payment_is_the_same_money_on_every_network(edge, limited, network, most):
    at, above = [
        limited.replicas[0].serving(await edge.sign(limited.modest, network, amount))
        for amount in (most, most + 1)
    ]
    assert (await at.verify())["isValid"]
    assert await outcome(above) == "amount_above_limit"


async def test_daily_volume_holds_when_replicas_race(edge, limited):
    before_the_limit = await edge.pay(limited.daily, STELLAR)
    payments = await spread(edge, limited, limited.daily, 20)

    outcomes = await asyncio.gather(*map(outcome, payments))

    assert Counter(outcomes) == {"success": 4, "daily_volume_exceeded": 16}
    assert await outcome(payments[outcomes.index("success")]) == "duplicate_settlement"
    await paid(limited.daily, await before_the_limit.quote() + 4 * await payments[0].quote())
    late = payments[outcomes.index("daily_volume_exceeded")]
    assert (await late.verify())["invalidReason"] == "daily_volume_exceeded"


async def test_a_full_route_takes_more_only_once_its_money_has_arrived(edge, limited):
    seller = await edge.seller(STELLAR, payout={"threshold": 10**9, "maxAgeSeconds": 3600})
    payments = await spread(edge, limited, seller, 12)

    outcomes = await asyncio.gather(*map(outcome, payments))

    assert Counter(outcomes) == {"success": 3, "route_full": 9}
    waiting = payments[outcomes.index("route_full")]

    async def is_full():
        return (await waiting.verify()).get("invalidReason") == "route_full"

    async def has_room():
        return (await waiting.verify())["isValid"]

    # /verify may still see the usage from before these payments.
    await until(is_full, "a full route")
    await edge.admin("POST", f"/merchants/{seller.id}/payouts")
    await until(has_room, "room on the route")
    assert await seller.balance() > 0


async def test_failed_pulls_use_up_one_merchants_gas_budget(edge, limited):
    chain, seller = edge.chains[BASE], limited.unlucky
    key, usdc = "0x" + "5a" * 32, chain.network.usdc
    cheat = chain.local.address_of(key)
    await transact(chain.rpc, call(usdc, "mint(address,uint256)", cheat, AMOUNT))
    payment = limited.replicas[0].serving(await edge.sign(seller, BASE, key=key, timeout=40))
    with slow_chain(edge):
        settling = asyncio.create_task(payment.settle())
        await signed(edge, seller)
        await transact(chain.rpc, call(usdc, "blacklist(address)", cheat))
    honest = limited.replicas[1].serving(await edge.sign(seller, BASE))

    async def refused():
        return (await honest.verify()).get("invalidReason") == "gas_budget_spent"

    await until(refused, "the budget to be spent")
    settling.cancel()
    [anothers] = await spread(edge, limited, limited.modest, 1)
    assert (await anothers.verify())["isValid"]


@pytest.mark.parametrize("what", ["merchant", "network", "address"])
async def test_a_bar_refuses_new_payments_and_strands_none(edge, hasty, what):
    seller, key = await edge.seller(BASE), edge.chains[BASE].genesis.buyer_keys[3]
    accepted, new = [await edge.sign(seller, BASE, key=key) for _ in range(2)]
    subject, reason, request, lifting = {
        "merchant": (seller.id, "merchant_paused", "POST /merchants/{}/pause", "pauses resume"),
        "network": (BASE, "network_paused", "POST /networks/{}/pause", "pauses resume"),
        "address": (new.payer, "address_denied", "PUT /denied/{}", "denied remove"),
    }[what]
    assert (await hasty.serving(new).verify())["isValid"]

    with slow_chain(edge):
        abandoned = asyncio.create_task(accepted.settle())
        await signed(edge, seller)
        abandoned.cancel()
        status, _ = await edge.admin(*request.format(subject.lower()).split(), {"reason": "audit"})
    try:
        assert status == 200
        assert [await outcome(p) for p in (hasty.serving(new), new)] == [reason] * 2
        await accepted.succeeds()
        await paid(seller, await accepted.quote())
        _, listed = await edge.admin("GET", "/denied" if what == "address" else "/pauses")
        assert [(bar["subject"], bar["reason"]) for bar in listed["items"]] == [(subject, "audit")]
    finally:
        assert (await edge.cli(*lifting.split(), subject))[0] == 0

    assert (await hasty.serving(new).verify())["isValid"]
    (_, by_api), (_, by_cli) = (await events(edge, subject))[-2:]
    assert (by_api, by_cli[:4]) == ("admin", "cli:")


async def test_a_paused_network_takes_no_payment_that_is_bound_for_it(edge):
    payment = await edge.sign(await edge.seller(STELLAR), BASE)
    await edge.admin("POST", f"/networks/{STELLAR}/pause")
    verdict = await payment.verify()
    await edge.admin("POST", f"/networks/{STELLAR}/resume")

    assert verdict["invalidReason"] == "network_paused"
    assert (await edge.admin("POST", "/networks/eip155:1/pause"))[0] == 404
    assert (await edge.admin("PUT", "/denied/0x1234"))[0] == 400
