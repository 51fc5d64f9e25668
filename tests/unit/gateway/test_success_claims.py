"""The gateway's side of a claim, with no database."""

import asyncio
import select
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest
import uvloop
from aiohttp import web

from tests.support.sagas import START
from tests.support.world import PATIENCE_SECONDS
from tollway.clock import wall_clock
from tollway.coordinator.holds import ReplyHolds
from tollway.gateway.context import ApiRequest
from tollway.gateway.seller_api import replies
from tollway.gateway.settle import success_claims
from tollway.gateway.settle.success_claims import PullPending, SuccessClaims
from tollway.saga.table import State
from tollway.store import settlements
from tollway.store.database import DatabaseAway


@pytest.mark.parametrize("first", [True, False])
async def test_a_claim_whose_reply_is_lost_is_given_back(monkeypatch, first):
    holders = []

    async def find(_, ids):
        return [SimpleNamespace(claim=None, state=State.UNCLAIMED) for _ in ids]

    async def claim(_, pairs, now):
        holders.extend(caller for _, caller in pairs)
        raise DatabaseAway("the reply was lost")

    async def give_back(_, id, caller, grace_ends_at):
        holders.remove(caller)
        returned.set()

    for replacement in (find, claim, give_back):
        monkeypatch.setattr(settlements, replacement.__name__, replacement)
    claims, returned = SuccessClaims(None, wall_clock, grace_seconds=600), asyncio.Event()

    outcome = await claims.claim("stl_1", first=first, deadline=0, is_connected=lambda: True)
    await claims.drain()

    assert isinstance(outcome, PullPending)
    assert (returned.is_set(), holders) == (True, [])


async def test_waiting_calls_share_one_read_which_finds_a_lost_announcement(monkeypatch):
    reads, claimed = [], []

    async def decided(_, ids):
        reads.append(sorted(ids))
        if len(reads) == 1:
            raise DatabaseAway("it is restarting")
        return ["stl_1"] if len(reads) == 3 else []

    async def claim(_, pairs, now):
        claimed.extend(id for id, _ in pairs)
        return [SimpleNamespace(claim=caller) for _, caller in pairs]

    for replacement in (decided, claim):
        monkeypatch.setattr(settlements, replacement.__name__, replacement)
    monkeypatch.setattr(success_claims, "POLL_SECONDS", 0.01)
    claims = SuccessClaims(None, wall_clock, grace_seconds=600)
    waits = {"first": True, "deadline": asyncio.get_running_loop().time() + 2 * PATIENCE_SECONDS}

    async with asyncio.timeout(PATIENCE_SECONDS):
        won, left = await asyncio.gather(
            claims.claim("stl_1", **waits, is_connected=lambda: True, caller="ours"),
            claims.claim("stl_2", **waits, is_connected=lambda: len(reads) < 3),
        )

    assert (won.claim, type(left), claimed) == ("ours", PullPending, ["stl_1"])
    assert reads[:3] == [["stl_1", "stl_2"]] * 3


async def test_replies_are_recorded_together_through_an_outage_and_before_a_stop(monkeypatch):
    tries = []

    async def record_replies(_, ids):
        tries.append(set(ids))
        if len(tries) == 1:
            raise DatabaseAway("it is restarting")

    monkeypatch.setattr(settlements, "record_replies", record_replies)
    claims = SuccessClaims(None, wall_clock, grace_seconds=600)

    claims.reply_written("stl_1")
    claims.reply_written("stl_2")
    await asyncio.sleep(0)
    claims.reply_written("stl_3")
    await claims.drain()

    assert tries == [{"stl_1", "stl_2"}, {"stl_1", "stl_2"}, {"stl_3"}]


@pytest.mark.parametrize("run", [uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])
@pytest.mark.parametrize("caller", ["stays", "closes", "resets during the write"])
def test_a_reply_counts_as_written_only_if_the_kernel_took_it(monkeypatch, run, caller):
    client, fates = socket.socket(), asyncio.Queue()
    if caller == "resets during the write":
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        monkeypatch.setattr(replies, "_has_hung_up", lambda _: False)

    async def handle(request):
        if caller != "stays":
            # The loop does not get a turn, so only the kernel knows.
            client.close()
            select.select([request.transport.get_extra_info("socket").fileno()], [], [])
        claims = SimpleNamespace(
            reply_written=lambda _: fates.put_nowait("recorded"),
            reply_not_written=lambda *_: fates.put_nowait("given back"),
        )
        gateway = SimpleNamespace(payments=SimpleNamespace(claims=claims))
        parsed = SimpleNamespace(id="stl_1", caller="claim/call")
        return await replies.send_success(ApiRequest(gateway, request), parsed, "paid")

    async def serve():
        runner = web.ServerRunner(web.Server(handle))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        client.connect(runner.addresses[0])
        client.sendall(b"GET / HTTP/1.1\r\nHost: gateway\r\n\r\n")
        fate = await asyncio.wait_for(fates.get(), PATIENCE_SECONDS)
        await runner.cleanup()
        return fate

    # In a thread, so that the loop which the other tests share stays as it is.
    with client, ThreadPoolExecutor() as thread:
        fate = thread.submit(run, serve()).result()
        assert fate == ("recorded" if caller == "stays" else "given back")
        assert caller != "stays" or client.recv(1000).endswith(b'\r\n\r\n"paid"')


async def test_a_hold_outlasts_an_outage_by_long_enough_for_a_gateway_to_return():
    now, ended_before = [START], []

    async def end_before(cutoff):
        ended_before.append(cutoff)

    async def pass_seconds(count, *, database_is_away=False):
        for _ in range(count):
            now[0] += timedelta(seconds=1)
            if not database_is_away:
                await holds.end_overdue()

    holds = ReplyHolds(end_before, lambda: now[0], hold_seconds=60)
    await pass_seconds(30)
    await pass_seconds(500, database_is_away=True)
    await pass_seconds(9)
    assert max(ended_before) < START
    await pass_seconds(5)
    assert max(ended_before) > START
