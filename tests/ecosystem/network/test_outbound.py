"""Nodes, Iris and webhooks behind Debian's tinyproxy and a private authority, all on loopback."""

import asyncio
import os
import re
import socket
import ssl
import sys
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import aiohttp
import pytest
import trustme
from aiohttp import web

from tests.support.paths import ROOT
from tollway.chains.iris import Iris, IrisAway
from tollway.chains.rpc.subscription import Socket, Subscription
from tollway.cli.connections import open_rpc
from tollway.config import proxies
from tollway.config.connections import Outbound
from tollway.config.load import settings_from
from tollway.config.webhooks import Webhooks
from tollway.devnet.cache import cached
from tollway.devnet.chains import BASE
from tollway.devnet.packages import from_apt
from tollway.devnet.supervisor import Program, Supervisor
from tollway.recorder.webhooks.client import BARRED, open_client
from tollway.runtime.outbound import http_client

# It plays a host that is far away. The proxy's connections come from an address of their own.
FAR, PROXY = "127.0.0.2", "127.0.0.3"
NAME = "hooks.test"
ALLOWED = Webhooks(allow=(f"{FAR}/32",))


@pytest.fixture(scope="module")
async def tinyproxy(tmp_path_factory):
    folder = await asyncio.to_thread(cached, "tinyproxy-bin", partial(from_apt, "tinyproxy-bin"))
    async with Supervisor(tmp_path_factory.mktemp("proxy")) as supervisor:
        port, settings = supervisor.listeners.port("proxy"), supervisor.folder / "proxy.conf"
        lines = (f"Port {port}", "Listen 127.0.0.1", f"Bind {PROXY}", "BasicAuth user hunter2")
        settings.write_text("\n".join([*lines, "Timeout 60", ""]))
        command = [str(folder / "usr/bin/tinyproxy"), "-d", "-c", str(settings)]
        supervisor.add(Program(name="proxy", command=command))

        async def listens():
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        await supervisor.until("proxy", listens)
        yield f"http://user:hunter2@127.0.0.1:{port}"


@pytest.fixture(autouse=True)
def environment(monkeypatch, tinyproxy):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", tinyproxy)
    monkeypatch.setenv("http_proxy", tinyproxy)
    is_loopback = proxies.is_loopback
    monkeypatch.setattr(proxies, "is_loopback", lambda host: host != FAR and is_loopback(host))


@pytest.fixture
def names(monkeypatch):
    """The only DNS of this process. The proxy has none of these names."""
    known, look_up = {NAME: [FAR], "other.test": [FAR]}, socket.getaddrinfo

    def answer(host, *others, **options):
        options["flags"] = socket.AI_NUMERICHOST
        addresses = known.get(host, [host])
        return [each for address in addresses for each in look_up(address, *others, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", answer)
    return known


@pytest.fixture
async def far(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(FAR, NAME, "127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    heard = []

    async def answer(request):
        heard.append(SimpleNamespace(peer=request.remote, headers=request.headers))
        if request.path == "/socket":
            await (node_socket := web.WebSocketResponse()).prepare(request)
            await node_socket.receive()
            await node_socket.send_json({"id": 1, "result": "0x1"})
            await node_socket.send_json({"params": {"result": "news"}})
            await node_socket.close()
            return node_socket
        node = (
            {"jsonrpc": "2.0", "id": (await request.json())["id"], "result": "0x1"}
            if request.path == "/rpc"
            else []
        )
        return web.json_response(node)

    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=1)
    await runner.setup()
    for address, context in ((FAR, tls), (FAR, None), ("127.0.0.1", tls)):
        await web.TCPSite(runner, address, 0, ssl_context=context).start()
    https, http, near = (address[1] for address in runner.addresses)
    yield SimpleNamespace(
        ports={"https": https, "http": http},
        url=f"https://{FAR}:{https}",
        near=f"https://127.0.0.1:{near}",
        trusting=Outbound(ca_file=str(tmp_path / "ca.pem")),
        heard=heard,
    )
    await runner.cleanup()


async def ask_iris(url, settings):
    async with http_client(settings) as http:
        return await Iris(http, url, 60).fast_fee_ppm(0, 1)


async def post(url, outbound, settings=ALLOWED):
    async with open_client(settings, outbound) as client:
        return (await client.post(url, b"{}", {})).text


async def test_a_subscription_goes_through_the_proxy(far):
    pushes = asyncio.Queue()
    async with http_client(far.trusting) as http:
        node = Socket(http, BASE, f"wss://{FAR}:{far.ports['https']}/socket")
        Subscription(node, ("eth_subscribe", ["newHeads"]), pushes.put_nowait).keep_open()

        assert [await pushes.get(), await pushes.get()] == ["news", None]

    assert [request.peer for request in far.heard] == [PROXY]


@pytest.mark.parametrize("scheme", ["https", "http"])
async def test_a_node_and_iris_are_reached_through_the_proxy(far, scheme, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    url = f"{scheme}://{FAR}:{far.ports[scheme]}"
    network = settings_from(
        {
            "database": {"url": "postgresql://127.0.0.1/none"},
            "nats": {"urls": ["nats://127.0.0.1"]},
            "networks": {
                BASE: {
                    "rpcUrls": [f"{url}/rpc"],
                    "treasury": "0x" + "11" * 20,
                    "gasAddresses": ["0x" + "22" * 20],
                }
            },
        }
    ).networks[BASE]

    async with open_rpc(far.trusting) as rpc:
        assert await rpc(network).call("eth_blockNumber", []) == "0x1"
    assert await ask_iris(url, far.trusting) == 0

    assert [request.peer for request in far.heard] == [PROXY, PROXY]
    for request in far.heard:
        assert not {"Authorization", "Proxy-Authorization"} & request.headers.keys()


async def test_no_proxy_loopback_and_the_setting_each_go_directly(far, monkeypatch):
    await ask_iris(far.near, far.trusting)
    await ask_iris(far.url, Outbound(ca_file=far.trusting.ca_file, use_proxy=False))
    monkeypatch.setenv("NO_PROXY", ".svc,127.0.0.0/30")
    await ask_iris(far.url, far.trusting)
    assert [request.peer == PROXY for request in far.heard] == [False] * 3


async def test_an_authority_is_trusted_only_when_it_is_named(far):
    with pytest.raises(IrisAway, match="Certificate"):
        await ask_iris(far.url, Outbound())
    assert await post(far.url, Outbound()) == "TLS failed"
    assert not far.heard

    # OpenSSL reads this variable as a process starts.
    script = f"""from tests.ecosystem.network.test_outbound import *
asyncio.run(ask_iris({far.near!r}, Outbound()))"""
    env = os.environ | {"SSL_CERT_FILE": far.trusting.ca_file}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", script, env=env, cwd=ROOT)
    assert await process.wait() == 0
    assert len(far.heard) == 1


async def test_a_wrong_password_for_the_proxy_is_named_and_not_quoted(far, monkeypatch, tinyproxy):
    monkeypatch.setenv("HTTPS_PROXY", tinyproxy.replace("hunter2", "hunter3"))
    assert re.fullmatch("the proxy answered HTTP 40[17]", await post(far.url, far.trusting))
    async with http_client(far.trusting) as http:
        with pytest.raises(aiohttp.ClientHttpProxyError) as raised:
            await http.get(far.url)
    assert "hunter3" not in str(raised.value)


@pytest.mark.parametrize("scheme", ["https", "http"])
async def test_a_webhook_goes_through_the_proxy_to_the_address_checked(far, names, scheme):
    names[NAME] = ["127.0.0.1", FAR]  # The first is barred.
    assert await post(f"{scheme}://{NAME}:{far.ports[scheme]}/", far.trusting) == "HTTP 200"
    [request] = far.heard
    assert request.peer == PROXY
    assert "Proxy-Authorization" not in request.headers
    assert scheme == "http" or request.headers["Host"] == f"{NAME}:{far.ports[scheme]}"


async def test_a_tunnel_is_asked_for_without_the_name(far, names, monkeypatch):
    asked = []

    async def refuse(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 502 No\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    names[NAME] = [FAR, FAR]
    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        url = f"https://{NAME}:{far.ports['https']}/"
        assert await post(url, far.trusting) == "the proxy answered HTTP 502"
    assert len(asked) == 2, "each address is tried"
    assert asked[0].startswith(f"CONNECT {FAR}:")
    assert NAME not in asked[0]


async def test_tls_is_verified_against_the_name_even_on_an_address_in_use(far, names):
    async with open_client(ALLOWED, far.trusting) as client:
        urls = (f"https://{name}:{far.ports['https']}/" for name in (NAME, "other.test"))
        replies = [(await client.post(url, b"{}", {})).text for url in urls]
    assert replies == ["HTTP 200", "TLS failed"]


@pytest.mark.parametrize("scheme", ["https", "http"])
@pytest.mark.parametrize("host", [NAME, FAR, "2130706434", f"[::ffff:{FAR}]"])
async def test_the_proxy_is_no_way_round_the_address_guard(far, names, scheme, host):
    url = f"{scheme}://{host}:{far.ports[scheme]}/"
    assert await post(url, far.trusting, Webhooks()) == BARRED
    assert not far.heard


async def test_a_webhook_whose_address_is_in_no_proxy_goes_directly(far, names, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.0/30")
    assert await post(f"https://{NAME}:{far.ports['https']}/", far.trusting) == "HTTP 200"
    assert far.heard[0].peer != PROXY
