"""The stand-in for a mainnet's node: its tag lags, can be held, and never goes back."""

from functools import partial

import aiohttp

from tests.support.mainnet import MainnetNode, Profile
from tests.support.rpc_proxy import request, serving


async def test_the_tag_lags_and_can_be_held_and_a_batch_counts_as_its_members(anvil):
    running, _ = anvil
    profile = Profile(block_seconds=2, finality_seconds=6, latency_seconds=0)
    make = partial(MainnetNode, upstream=running.url, profile=profile)
    async with serving(make) as node, aiohttp.ClientSession() as http:

        async def lag_after(blocks):
            await running.rpc.call("anvil_mine", [hex(blocks), "0x0"])
            asked = (request("eth_getBlockByNumber", tag, False) for tag in ("latest", "finalized"))
            batch = [call | {"jsonrpc": "2.0", "id": id} for id, call in enumerate(asked)]
            async with http.post(node.url, json=batch) as response:
                head, final = (int(each["result"]["number"], 16) for each in await response.json())
            return head - final

        assert await lag_after(5) == 3
        await node.tag.hold()
        assert await lag_after(4) == 7
        node.tag.release()
        assert await lag_after(1) == 3
        await node.tag.finalize()
        assert await lag_after(1) == 1
        assert await lag_after(5) == 3
        assert node.calls() == {"eth_getBlockByNumber": 10}
