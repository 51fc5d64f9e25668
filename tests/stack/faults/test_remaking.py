"""A consumer is deleted and made again only when its stream has really lost its tail."""

from dataclasses import replace
from itertools import count

import aiohttp
import pytest
from nats.js.api import ClusterInfo, PeerInfo

from tollway.bus import streams
from tollway.bus.connection import open_bus
from tollway.bus.streams import EVENTS_QUEUE, ensure_queue
from tollway.config.connections import Nats
from tollway.devnet.cache import quiet
from tollway.devnet.servers import start_nats
from tollway.devnet.supervisor import Supervisor

QUEUE = EVENTS_QUEUE


@pytest.fixture
async def bus(tmp_path, monkeypatch):
    """Its consumer has one message in hand, which a new consumer would not."""
    monkeypatch.setattr(streams, "LOOK_AGAIN_SECONDS", 0)
    async with Supervisor(tmp_path) as servers, aiohttp.ClientSession() as http:
        settings = Nats(urls=(await start_nats(servers, http, quiet),))
        async with open_bus(settings, "test") as bus:
            await ensure_queue(bus.js, settings, QUEUE)
            await bus.js.publish(QUEUE.subject, b"")
            assert await bus.inbox(QUEUE).take(1)
            yield bus


def answer_from_an_older_copy(bus, *, leader, times=None, follower_is_back=True):
    ask, replies = bus.js.stream_info, count()

    async def stream_info(name):
        info = await ask(name)
        if times is not None and next(replies) >= times:
            return info
        cluster = ClusterInfo(leader=leader, replicas=[PeerInfo(current=follower_is_back)])
        return replace(info, state=replace(info.state, last_seq=0), cluster=cluster)

    bus.js.stream_info = stream_info


async def is_made_again(bus):
    await ensure_queue(bus.js, bus.settings, QUEUE)
    return (await bus.js.consumer_info(QUEUE.stream, QUEUE.name)).delivered.consumer_seq == 0


async def test_a_follower_of_a_stream_without_a_leader_is_not_believed(bus):
    answer_from_an_older_copy(bus, leader=None)
    assert not await is_made_again(bus)


async def test_a_leader_that_is_behind_for_a_moment_is_not_believed(bus):
    answer_from_an_older_copy(bus, leader="nats-0", times=1)
    assert not await is_made_again(bus)


async def test_nothing_is_deleted_while_a_server_is_briefly_away(bus):
    answer_from_an_older_copy(bus, leader="nats-0", times=10, follower_is_back=False)
    assert not await is_made_again(bus)


@pytest.mark.parametrize("follower_is_back", [True, False])
async def test_a_leader_that_stays_behind_is_believed(bus, follower_is_back):
    answer_from_an_older_copy(bus, leader="nats-0", follower_is_back=follower_is_back)
    assert await is_made_again(bus)
