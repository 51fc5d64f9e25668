"""New blocks by anvil's own WebSocket, and by polls when a socket is of no use."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from msgspec.structs import replace

from tests.support.world import until
from tollway.chains.evm import heads as heads_module
from tollway.chains.evm.client import EvmClient
from tollway.chains.rpc import CALLS, subscription
from tollway.config.secrets import ConfigError
from tollway.runtime.process import rpc_of

KEY = "s3cr3t"


@pytest.fixture(autouse=True)
def endless_waits(monkeypatch):
    """So that a wait ends only with a block."""
    monkeypatch.setattr(heads_module, "LONGEST_WAIT_SECONDS", 600)


async def heads_of(bench, url, block_seconds):
    settings = {"rpc_urls": (bench.proxy.url,), "block_seconds": block_seconds}
    network = replace(bench.network, subscription_url=url, **settings)
    heads = EvmClient(network, rpc_of(bench.http, network), bench.clock).heads
    await heads.next_block()
    return heads


def pushes(bench):
    return CALLS.labels(bench.network.id, "push")._value.get()


def sockets_open():
    return sum("Subscription._run" in repr(task) for task in asyncio.all_tasks())


async def test_a_pushed_block_takes_one_question_and_an_idle_socket_closes(bench, monkeypatch):
    monkeypatch.setattr(subscription, "LINGER_SECONDS", 600)
    # No poll is due for an hour.
    heads = await heads_of(bench, bench.running.url.replace("http", "ws"), block_seconds=3600)
    before = pushes(bench)

    async def is_pushed():
        await bench.mine()
        return pushes(bench) > before

    await until(is_pushed, "a push")
    await heads.latest()
    await heads.next_block(is_urgent=False)
    bench.proxy.methods.clear()

    for _ in range(3):
        waiting = asyncio.create_task(heads.next_block(is_urgent=False))
        await bench.mine()
        await asyncio.wait_for(waiting, 60)

    assert bench.proxy.methods == ["eth_getBlockByNumber"] * 3

    assert sockets_open() == 1
    monkeypatch.setattr(subscription, "LINGER_SECONDS", 0)
    await bench.mine()
    await heads.latest()
    await heads.next_block()

    async def is_closed():
        await bench.mine()
        return not sockets_open()

    await until(is_closed, "the socket to close")


def pushed(number):
    return {"method": "eth_subscription", "params": {"result": {"number": number}}}


AGREED = {"id": 1, "result": "0x1"}
SOCKETS = {
    "turns us away": lambda _: None,
    "refuses": lambda _: [{"id": 1, "error": {"code": -32000, "message": f"bad key {KEY}"}}],
    "garbles": lambda _: [AGREED, pushed(KEY)],
    "falls silent": lambda height: [AGREED, pushed(hex(height))],
    "is of a lower chain": lambda _: [AGREED, pushed("0x1")],
    "is of a higher chain": lambda _: [AGREED, pushed(hex(10**12))],
}


@asynccontextmanager
async def socket_that_says(messages):
    has_spoken = asyncio.Event()

    async def answer(request):
        if messages is None:
            has_spoken.set()
            return web.Response(status=401, text=KEY)
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.receive()
        for message in messages:
            await socket.send_json(message)
        has_spoken.set()
        await socket.receive()
        return socket

    async with RawTestServer(answer) as server:
        yield str(server.make_url(f"/{KEY}").with_scheme("ws")), has_spoken


@pytest.mark.parametrize("messages", SOCKETS.values(), ids=SOCKETS)
async def test_polls_take_over_from_a_socket_that(bench, messages, caplog, monkeypatch):
    monkeypatch.setattr(subscription, "LINGER_SECONDS", 1)
    async with socket_that_says(messages(await bench.height())) as (url, has_spoken):
        heads = await heads_of(bench, url, block_seconds=0.1)
        await has_spoken.wait()

        for _ in range(2):
            await bench.mine()
            await asyncio.wait_for(heads.next_block(), 60)
            assert (await heads.tips()).head.number == await bench.height()

    ours = [record.getMessage() for record in caplog.records if record.name.startswith("tollway")]
    assert KEY not in str(ours)


async def test_a_url_of_another_kind_is_refused_without_being_quoted(bench, monkeypatch):
    monkeypatch.setenv("SOCKET", f"https://127.0.0.1/{KEY}")

    with pytest.raises(ConfigError, match="subscriptionUrl: expected a URL with its") as caught:
        rpc_of(bench.http, replace(bench.network, subscription_url="env:SOCKET"))

    assert KEY not in str(caught.value)
