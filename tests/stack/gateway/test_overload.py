import asyncio
from dataclasses import replace

import pytest
from yarl import URL

from tests.support.gateways import paid, replicas, rows, slow_chain
from tests.support.world import BASE, holds, until
from tollway.gateway.settle.pace import Pace


@pytest.fixture(scope="module")
async def small(edge):
    limits = {"maxRequests": 32, "maxBacklog": 5, "bodySeconds": 4, "maxConnections": 64}
    async with replicas(edge, {"limits": limits}) as [replica]:
        yield replica


def settling(payments):
    return [asyncio.create_task(p.seller.api("POST", "/settle", p.body)) for p in payments]


async def decided(world, seller, calls):
    """Waits until each call has its answer or its settlement."""

    async def all_decided():
        return sum(c.done() for c in calls) + len(await rows(world, seller)) >= len(calls)

    await until(all_decided)


async def test_a_flood_is_shed_and_leaves_room_in_the_backlog_for_a_quiet_merchant(edge, small):
    seller, quiet = await edge.seller(BASE), await edge.seller(BASE)
    payments = [small.serving(await edge.sign(seller, BASE)) for _ in range(20)]
    quiet_payment = small.serving(await edge.sign(quiet, BASE))

    async def quiet_has_room():
        status, _ = await quiet_payment.seller.api("POST", "/verify", quiet_payment.body)
        return status == 200

    with slow_chain(edge):
        calls = settling(payments)
        await decided(edge, seller, calls)
        # A payment that is being stored can count twice, until the next count.
        await until(quiet_has_room)
        quiet_calls = settling([quiet_payment])
        await decided(edge, quiet, quiet_calls)
    replies = await asyncio.gather(*calls)

    shed = [reply["error"] for status, reply in replies if status == 503]
    accepted = len(await rows(edge, seller))
    assert 0 < accepted <= 4
    assert shed == ["backlog_full"] * (20 - accepted)
    assert (await quiet_calls[0])[0] == 200
    await paid(seller, accepted * await payments[0].quote())
    await paid(quiet, await quiet_payment.quote())


async def test_a_flood_of_repeats_leaves_places_for_a_quiet_merchant(edge, small):
    seller, quiet = await edge.seller(BASE), await edge.seller(BASE)
    payment = small.serving(await edge.sign(seller, BASE))
    quiet_payment = small.serving(await edge.sign(quiet, BASE))

    with slow_chain(edge):
        calls = settling([payment])
        await until(lambda: rows(edge, seller))
        calls += settling([payment] * 39)
        await holds(lambda: sum(call.done() for call in calls) >= 8, "the flood to be shed")
        assert (await quiet_payment.verify())["isValid"]
        assert (await edge.request("GET", f"{small.url}/healthz"))[0] == 200

    replies = await asyncio.gather(*calls)
    assert {reply["error"] for status, reply in replies if status != 200} == {"overloaded"}


async def test_a_merchant_whose_new_payments_fill_its_share_can_repeat_an_old_one(edge, small):
    seller, quiet = await edge.seller(BASE), await edge.seller(BASE)
    old = await small.serving(await edge.sign(seller, BASE)).succeeds()
    payments = [small.serving(await edge.sign(seller, BASE)) for _ in range(40)]
    released = asyncio.Event()

    async def slow_dry_runs(call, forward):
        if call["method"] == "eth_call":
            await released.wait()
        return await forward(call)

    with edge.proxies[BASE].using(slow_dry_runs):
        calls = [asyncio.create_task(p.seller.api("POST", "/verify", p.body)) for p in payments]
        try:
            await holds(lambda: sum(call.done() for call in calls) >= 12, "the flood to be shed")
            assert (await old.settle())["errorReason"] == "duplicate_settlement"
            assert (await replace(quiet, url=small.url).api("GET", "/balance"))[0] == 200
        finally:
            released.set()
    assert 503 in {status for status, _ in await asyncio.gather(*calls)}


async def test_a_flood_waits_in_the_gateway_where_a_quiet_merchant_passes_it(edge):
    seller, quiet = await edge.seller(BASE), await edge.seller(BASE)
    # Paid directly, which spares the stack as many payouts.
    seller.pay_to = {BASE: seller.wallet}
    # Through another replica.
    await edge.pay(quiet, BASE)
    settings = {"limits": {"fairShares": True}, "gateway": {"settleWaitSeconds": 10}}
    async with replicas(edge, settings) as [fair]:
        payments = [fair.serving(await edge.sign(seller, BASE, 10_000)) for _ in range(150)]
        quiet_payment = fair.serving(await edge.sign(quiet, BASE))

        with slow_chain(edge):
            calls = settling(payments)
            await until(lambda: rows(edge, seller))
            passing = asyncio.create_task(quiet_payment.succeeds())
            await decided(edge, seller, calls)
        await passing
        replies = await asyncio.gather(*calls)

    accepted = len(await rows(edge, seller))
    assert accepted <= Pace.first(1).most_under_way < len(payments)
    assert {reply["error"] for status, reply in replies if status != 200} == {"backlog_full"}
    await paid(seller, accepted * 10_000)


async def test_unfinished_requests_lock_out_neither_sellers_nor_probes(edge, small):
    seller = await edge.seller(BASE)
    payment = small.serving(await edge.sign(seller, BASE))
    head = f"POST /settle HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {seller.key}\r\n"
    connections = []
    for text in [head, f"{head}Content-Length: {15 * 16384}\r\n\r\n{{"] * 50:
        connections.append(await asyncio.open_connection("127.0.0.1", URL(small.url).port))
        connections[-1][1].write(text.encode())

    assert (await edge.request("GET", f"{small.url}/readyz"))[0] == 200
    await payment.succeeds()

    assert b" 503 " in await connections[0][0].readline()
    assert b" 408 " in await connections[-1][0].readline()
    for _, writer in connections:
        writer.close()


async def test_every_listener_refuses_large_headers(edge):
    for url in (edge.stack.gateway, edge.stack.admin, edge.stack.ops["gateway-0"]):
        for size, expected in ((46_000, 200), (70_000, 431)):
            headers = {"Cookie": "a" * size}
            assert (await edge.request("GET", f"{url}/healthz", headers=headers))[0] == expected


@pytest.mark.parametrize("options", [{}, {"chunked": True}, {"compress": True}])
async def test_a_large_body_is_refused_however_it_is_sent(edge, options):
    seller = await edge.seller(BASE)
    headers = {"Authorization": f"Bearer {seller.key}"}
    url, body = f"{seller.url}/settle", b" " * 300_000
    async with edge.http.post(url, data=body, headers=headers, **options) as response:
        assert (response.status, (await response.json())["error"]) == (413, "body_too_large")
