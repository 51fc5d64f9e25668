"""Two replicas of everything on three NATS servers, with payments going on throughout."""

import asyncio
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import cycle

import aiohttp
import pytest
from nats import connect

from tests.ecosystem.deployment.servers import start_nats_cluster
from tests.support.world import ARBITRUM, BASE, QUICK, open_world, until
from tollway.bus.publisher import NATS_ERRORS
from tollway.bus.streams import COMMANDS_STREAM, EVENTS_QUEUE, EVENTS_STREAM, command_queue
from tollway.devnet import files
from tollway.devnet.stack import SERVICES
from tollway.devnet.supervisor import Supervisor
from tollway.messages.steps import Step

BUYERS_AT_ONCE = 3
PENDING = "settlement_pending"


@pytest.fixture(scope="module")
async def nats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nats")
    async with Supervisor(folder) as servers, aiohttp.ClientSession() as http:
        yield servers, await start_nats_cluster(servers, http)


@pytest.fixture(scope="module")
async def clustered(tmp_path_factory, nats):
    settings = files.merged(QUICK, {"nats": {"urls": nats[1], "replicas": 3}})
    options = {"networks": [BASE, ARBITRUM], "replicas": 2, "settings": settings}
    async with open_world(tmp_path_factory.mktemp("failover"), **options) as world:
        yield world


class Traffic:
    def __init__(self, world):
        self.world = world
        self.payments = []
        self.stopping = False

    async def buy(self, sellers):
        for seller in cycle(sellers):
            if self.stopping:
                return
            payment = await self.world.sign(seller, BASE)
            assert (await retried_once(payment.verify))["isValid"]
            while (reply := await retried_once(payment.settle)).get("errorReason") == PENDING:
                pass
            assert reply["success"], reply
            self.payments.append(payment)

    async def goes_on(self):
        """Returns once a payment that begins now has reached its seller on the other chain."""
        known = len(self.payments) + BUYERS_AT_ONCE

        async def bridged():
            return [p for p in self.payments[known:] if p.seller.network != BASE]

        await (await until(bridged, "a new payment"))[0].reaches("settled")


async def retried_once(request):
    try:
        return await request()
    except aiohttp.ClientConnectionError:
        return await request()


@asynccontextmanager
async def traffic(world):
    """At its end, the chains must show every payment paid out exactly once."""
    sellers = [await world.seller(ARBITRUM), await world.seller(BASE)]
    load = Traffic(world)
    async with asyncio.TaskGroup() as buyers:
        for _ in range(BUYERS_AT_ONCE):
            buyers.create_task(load.buy(sellers))
        yield load
        load.stopping = True

    for payment in load.payments:
        await payment.reaches("settled")
    for seller in sellers:
        theirs = [payment for payment in load.payments if payment.seller is seller]
        assert await seller.balance() == len(theirs) * await theirs[0].quote()


async def test_restarting_every_service_in_turn_loses_nothing_and_fails_no_request(clustered):
    async with traffic(clustered) as load:
        await load.goes_on()
        for service in SERVICES:
            for name in clustered.stack.replicas(service):
                await clustered.stack.stop(name)
                await clustered.stack.start(name)
        await load.goes_on()


async def test_payments_go_on_while_two_servers_die_in_turn_and_rejoin(clustered, nats):
    servers, urls = nats
    queues = [EVENTS_QUEUE, *(command_queue(step, n) for step in Step for n in clustered.chains)]

    async def leader_of(stream):
        """Once all three copies are current."""
        with suppress(*NATS_ERRORS):
            cluster = (await js.stream_info(stream)).cluster
            return sum(peer.current for peer in cluster.replicas or ()) == 2 and cluster.leader

    async def another_leader_of(stream, killed):
        if (leader := await leader_of(stream)) not in killed:
            return leader
        with suppress(*NATS_ERRORS):
            await client.request(f"$JS.API.STREAM.LEADER.STEPDOWN.{stream}", timeout=5)
        return None

    async def every_consumer_is_led():
        """Payments can go on without the idle ones, so they do not show this."""
        with suppress(*NATS_ERRORS):
            found = await asyncio.gather(*(js.consumer_info(q.stream, q.name) for q in queues))
            return all(each.cluster and each.cluster.leader for each in found)

    async with await connect(urls, max_reconnect_attempts=-1) as client, traffic(clustered) as load:
        js, killed = client.jetstream(), []
        await load.goes_on()
        for stream in (COMMANDS_STREAM, EVENTS_STREAM):
            leader = await until(partial(another_leader_of, stream, killed), f"copies of {stream}")
            await servers.kill(leader, hold=True)
            killed.append(leader)
            await load.goes_on()
            await until(every_consumer_is_led, "a quorum for every consumer")
            servers.start(leader)
            await servers.until_ready(leader)

    logs = map(clustered.stack.supervisor.log, clustered.stack.ops)
    assert not [log.name for log in logs if "ahead of its stream" in log.read_text()]
