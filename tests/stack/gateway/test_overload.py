import asyncio

import pytest
from yarl import URL

from tests.support.gateways import paid, replicas, rows, slow_chain
from tests.support.world import BASE, until


@pytest.fixture(scope="module")
async def small(edge):
    limits = {"maxRequests": 32, "maxBacklog": 5, "bodySeconds": 4}
    async with replicas(edge, {"limits": limits}) as [replica]:
        yield replica


async def test_a_full_backlog_sheds_new_payments_and_finishes_the_rest(edge, small):
    seller = await edge.seller(BASE)
    payments = [small.serving(await edge.sign(seller, BASE)) for _ in range(20)]

    with slow_chain(edge):
        calls = [asyncio.create_task(p.seller.api("POST", "/settle", p.body)) for p in payments]

        async def all_decided():
            return sum(c.done() for c in calls) + len(await rows(edge, seller)) >= 20

        await until(all_decided)
    replies = await asyncio.gather(*calls)

    shed = [reply["error"] for status, reply in replies if status == 503]
    accepted = len(await rows(edge, seller))
    assert 0 < accepted <= 5
    assert shed == ["backlog_full"] * (20 - accepted)
    await paid(seller, accepted * await payments[0].quote())


async def test_slow_bodies_fill_the_places_only_until_they_time_out(edge, small):
    seller = await edge.seller(BASE)
    head = f"POST /settle HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {seller.key}\r\n"
    connections = []
    for _ in range(2):
        connections.append(await asyncio.open_connection("127.0.0.1", URL(small.url).port))
        connections[-1][1].write(f"{head}Content-Length: {15 * 16384}\r\n\r\n{{".encode())

    async def turned_away():
        async with edge.http.get(f"{small.url}/supported") as response:
            return response.status == 503 and response.headers["Retry-After"]

    await until(turned_away)
    assert (await edge.request("GET", f"{small.url}/healthz"))[0] == 200
    for reader, writer in connections:
        assert b" 408 " in await reader.readline()
        writer.close()
    assert not await turned_away()


@pytest.mark.parametrize("options", [{}, {"chunked": True}, {"compress": True}])
async def test_a_large_body_is_refused_however_it_is_sent(edge, options):
    seller = await edge.seller(BASE)
    headers = {"Authorization": f"Bearer {seller.key}"}
    url, body = f"{seller.url}/settle", b" " * 300_000
    async with edge.http.post(url, data=body, headers=headers, **options) as response:
        assert (response.status, (await response.json())["error"]) == (413, "body_too_large")
