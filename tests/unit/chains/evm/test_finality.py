"""What the watcher makes of nodes that have stopped, lag or refuse."""

from types import SimpleNamespace

import pytest

from tests.store.rows import at
from tollway.chains.evm import adapter
from tollway.chains.ports import BlockId
from tollway.chains.rpc import RpcError

FINAL_LAG = 900


class Nodes:
    """Two URLs of a chain with a block each second. The first stops at a height."""

    def __init__(self, depth="finalized", *, stops_at, beyond_head=None):
        self.height, self.current, self.calls = 1000, 0, 0
        self._stops_at, self._beyond_head = stops_at, beyond_head
        network = SimpleNamespace(final_depth=depth)
        self.finality = adapter.finality(network, self, lambda: at(self.height))

    def move_on(self):
        self.current = 1 - self.current

    async def call(self, method):
        return (await self.batch([(method, ["latest"])]))[0]["number"]

    async def batch(self, requests, together=False):
        self.calls += len(requests)
        return [self._block(params[0]) for _, params in requests]

    def _block(self, tag):
        head = self.height if self.current else min(self.height, self._stops_at)
        # As on Ethereum, the tag moves once an epoch.
        tags = {"latest": head, "finalized": (head - FINAL_LAG) // 384 * 384}
        if (number := tags[tag] if tag in tags else int(tag, 16)) > head:
            return self._beyond_head
        time = hex(int(at(number).timestamp()))
        return {"number": hex(number), "hash": f"a{number}", "parentHash": "", "timestamp": time}

    async def look_for(self, seconds):
        for _ in range(seconds // 30):
            self.height += 30
            final = await self.finality.final_height()
        return final


@pytest.mark.parametrize("depth", ["finalized", FINAL_LAG])
async def test_a_node_that_has_stopped_is_left(depth):
    nodes = Nodes(depth, stops_at=1000)
    assert await nodes.look_for(1200) >= 1000


async def test_a_sound_node_is_kept_and_seldom_asked_for_its_head():
    nodes = Nodes(stops_at=10**9)
    await nodes.look_for(900)
    assert nodes.current == 0
    assert nodes.calls <= 30 + 5


@pytest.mark.parametrize("beyond_head", [None, RpcError(-32000, "cannot query unfinalized data")])
@pytest.mark.parametrize(("lag", "is_left"), [(2, False), (120, True)])
async def test_a_node_that_lacks_an_awaited_block_is_left_if_it_lags_far(beyond_head, lag, is_left):
    nodes = Nodes(stops_at=1000 - lag, beyond_head=beyond_head)
    old, new = BlockId(800, "a800"), BlockId(1000, "a1000")
    assert await nodes.finality.standing([new, old]) == {old}
    assert nodes.current == is_left


async def test_a_refusal_says_nothing_of_a_block():
    nodes = Nodes(stops_at=900, beyond_head=RpcError(429, "too many requests"))
    with pytest.raises(RpcError):
        await nodes.finality.standing([BlockId(1000, "a1000")])
