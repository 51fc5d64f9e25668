"""Two replicas of everything on three NATS servers, with payments going on throughout."""

import asyncio
from contextlib import asynccontextmanager, suppress
from itertools import cycle

import aiohttp
import pytest
from nats import connect
from nats.errors import Error as NatsError

from tests.kube.servers import start_nats_cluster
from tests.support.world import ARBITRUM, BASE, QUICK, open_world, until
from tollway.bus.streams import COMMANDS_STREAM, EVENTS_STREAM
from tollway.devnet import files
from tollway.devnet.stack import SERVICES
from tollway.devnet.supervisor import Supervisor

BUYERS_AT_ONCE = 3
PENDING = "settlement_pending"


@pytest.fixture(scope="module")
async def nats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nats")
    async with Supervisor(folder) as servers, aiohttp.ClientSession() as http:
        yield servers, await start_nats_cluster(servers, http)


@pytest.fixture(scope="module")
async def world(tmp_path_factory, nats):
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


async def test_restarting_every_service_in_turn_loses_nothing_and_fails_no_request(world):
    async with traffic(world) as load:
        await load.goes_on()
        for service in SERVICES:
            for name in world.stack.replicas(service):
                await world.stack.stop(name)
                await world.stack.start(name)
        await load.goes_on()


async def test_payments_go_on_while_the_leader_of_both_streams_is_dead(world, nats):
    servers, urls = nats
    client = await connect(urls)

    async def leader_of(stream):
        """Once all three copies are current."""
        with suppress(NatsError, TimeoutError):
            cluster = (await client.jetstream().stream_info(stream)).cluster
            return sum(peer.current for peer in cluster.replicas or ()) == 2 and cluster.leader

    async def leader_of_both():
        first, second = [await leader_of(stream) for stream in (COMMANDS_STREAM, EVENTS_STREAM)]
        if first and second and first != second:
            with suppress(NatsError, TimeoutError):
                await client.request(f"$JS.API.STREAM.LEADER.STEPDOWN.{EVENTS_STREAM}", timeout=5)
        return first == second and first

    leader = await until(leader_of_both, "one server to lead both streams")
    await client.close()
    async with traffic(world) as load:
        await load.goes_on()
        await servers.kill(leader, hold=True)
        await load.goes_on()
