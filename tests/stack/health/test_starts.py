"""A start that cannot work exits 2 and names the setting. One network's fault stops no other."""

import asyncio
from urllib.parse import urlsplit

import pytest

from tests.stack.health.pods import accepted, pod, refusal, verified
from tests.stack.health.prometheus import scrape
from tests.support.rpc_proxy import answering, result, rpc_proxy
from tests.support.world import ARBITRUM, BASE, until
from tollway.devnet import files
from tollway.devnet.evm.genesis import address_of, new_key

ON_BASE = f'networks."{BASE}"'
UNSET = "env:NOT_SET"


def on_base(**settings):
    return {"networks": {BASE: settings}}


def held(world, secret):
    return files.secret(world.stack.dir, f"secret-{abs(hash(secret))}", secret)


def swapped_nodes(world):
    pairs = ((BASE, ARBITRUM), (ARBITRUM, BASE))
    return {"networks": {one: {"rpcUrls": [world.chains[other].url]} for one, other in pairs}}


def wrong_password(world, *, has_roles=False):
    url = world.stack.database
    wrong = held(world, url.replace(urlsplit(url).password, "wrong"))
    return {"database": {"url": wrong}, "roles": {"enabled": has_roles, "pollerUrl": wrong}}


def in_use(world):
    return urlsplit(world.stack.iris).netloc


STARTS = [
    ("burner", "treasuryKey", lambda w: on_base(treasuryKey=held(w, new_key()))),
    ("burner", f"{ON_BASE}.treasuryKey", lambda w: on_base(treasuryKey=UNSET)),
    ("burner", f"{ON_BASE}.treasury:", lambda w: on_base(treasury=address_of(new_key()))),
    ("puller", "gasKeys", lambda w: on_base(gasKeys=held(w, "not a key"))),
    ("puller", "rpcUrls[0] serves chain", swapped_nodes),
    ("minter", f"{ON_BASE}.rpcUrls[0]", lambda w: on_base(rpcUrls=[held(w, "127.0.0.1:1/key")])),
    ("gateway", "rpcUrls[0] serves chain", swapped_nodes),
    ("gateway", "gateway.adminToken", lambda w: {"gateway": {"adminToken": UNSET}}),
    ("gateway", "gateway.listen", lambda w: {"gateway": {"listen": in_use(w)}}),
    ("recorder", f"{ON_BASE}.rpcUrls[0]", lambda w: on_base(rpcUrls=[UNSET])),
    ("recorder", "gasAddresses", lambda w: on_base(gasAddresses=["0x12"])),
    ("attestation-poller", "ops.listen", lambda w: {"ops": {"listen": in_use(w)}}),
    ("coordinator", "database.url", wrong_password),
    ("attestation-poller", "roles.pollerUrl", lambda w: wrong_password(w, has_roles=True)),
    ("recorder", "webhooks.encryptionKeys[0]", lambda w: {"webhooks": {"encryptionKeys": [UNSET]}}),
    ("coordinator", "nats.urls", lambda w: {"nats": {"urls": [UNSET]}}),
]


@pytest.mark.parametrize(
    ("service", "setting", "changes"), STARTS, ids=[f"{s} {name}" for s, name, _ in STARTS]
)
async def test_a_start_that_cannot_work_exits_2_and_names_the_setting(
    watched, service, setting, changes
):
    async with pod(watched, service, changes(watched)) as started:
        status, said = await started.end()
    assert (status, setting in said, said.count("\n")) == (2, True, 1), said


async def test_a_service_that_nats_puts_out_does_not_exit_0(watched):
    upstream, clients = urlsplit(watched.stack.nats), []

    async def pipe(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        clients.append(writer)
        theirs = await asyncio.open_connection(upstream.hostname, upstream.port)
        await asyncio.gather(pipe(reader, theirs[1]), pipe(theirs[0], writer))

    async with await asyncio.start_server(relay, "127.0.0.1") as server:
        nats = {"urls": [f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"]}
        async with pod(watched, "gateway", {"nats": nats}) as gateway:
            await gateway.says("ready")
            # What the server sends to a user who has been removed.
            clients[-1].write(b"-ERR 'Authorization Violation'\r\n")
            status, said = await gateway.end()
    assert (status, "nats.urls" in said) == (2, True), said


async def test_a_wrong_node_holds_back_its_own_network_until_it_is_mended(watched):
    here, there = await watched.seller(ARBITRUM), await watched.seller(BASE)
    async with rpc_proxy(watched.chains[BASE].url) as node:
        node.rules.append(answering("eth_chainId", result("0x1")))
        changes = on_base(rpcUrls=[node.url])
        async with (
            pod(watched, "gateway", changes) as gateway,
            pod(watched, "burner", changes) as burner,
            pod(watched, "recorder", changes) as recorder,
        ):
            pods = {each.name: each.ops for each in (gateway, burner, recorder)}

            async def unusable_on(count):
                found = await scrape(watched.http, pods)
                shown = [s for s, value in found.items() if value and "network_unusable" in s]
                assert all(BASE in series for series in shown)
                return len(shown) == count and len({s for s in found if "_running" in s}) == 6

            await until(lambda: unusable_on(3), "each to name the network")
            for each in (gateway, burner, recorder):
                await each.says("ready")
            for seller, network in ((here, BASE), (there, ARBITRUM)):
                said = await refusal(gateway.serving(await watched.sign(seller, network)))
                assert said.startswith("unsupported_route")
                assert "rpcUrls[0] serves chain 1," in said
            await accepted(gateway.serving(await watched.sign(here, ARBITRUM)))

            node.reset()
            await until(lambda: unusable_on(0), "each to take it up")
            await verified(gateway.serving(await watched.sign(here, BASE)))
            burner.process.terminate()
            assert await burner.end() == (0, "")
