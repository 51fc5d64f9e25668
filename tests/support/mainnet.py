"""Local EVM chains on mainnet's terms: slow blocks, a distant node, and a late `finalized` tag.

    async with open_mainnet(folder, QUICK_PROFILE) as world:
        tag = world.proxies[BASE].tag
        await tag.hold()
        payment = await world.pay(seller, BASE)
        tag.release()

A `FinalTag` is also a rule for any `rpc_proxy`, where `finalDepth` is "finalized".
"""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import aiohttp
import msgspec
from aiohttp import web

from tests.support.rpc_proxy import RpcProxy, serving
from tests.support.world import ARBITRUM, BASE, QUICK, open_world

TAGS = ("finalized", "safe")
JSON = {"Content-Type": "application/json"}


@dataclass(frozen=True)
class Profile:
    block_seconds: float
    finality_seconds: float
    # Of a request and its reply together.
    latency_seconds: float

    @property
    def lag_blocks(self):
        return round(self.finality_seconds / self.block_seconds)


MAINNET = Profile(block_seconds=2, finality_seconds=900, latency_seconds=0.05)
QUICK_PROFILE = Profile(block_seconds=0.5, finality_seconds=1.5, latency_seconds=0)


class FinalTag:
    """Stays `lag_blocks` under the head, and never goes back. `safe` is the same block.

    anvil's own tag has a lag that is fixed at its start, and cannot be held.
    """

    def __init__(self, head, lag_blocks):
        """`head` is an async function that gives the chain's height."""
        self.lag_blocks = lag_blocks
        self._head = head
        self._height = 0
        self._is_held = False

    async def height(self):
        if not self._is_held:
            due = await self._head() - self.lag_blocks
            self._height = self._height if self._is_held else max(self._height, due)
        return self._height

    async def hold(self):
        """Nothing more becomes final until `release` or `finalize`."""
        await self.height()
        self._is_held = True

    def release(self):
        self._is_held = False

    async def finalize(self, height=None):
        """Makes all up to this block, or the head, final at once. A held tag then stays there."""
        height = await self._head() if height is None else height
        self._height = max(self._height, height)

    async def resolved(self, call):
        """The call with a number in the place of each tag."""
        params = call.get("params") or []
        if not any(map(_has_tag, params)):
            return call
        number = hex(await self.height())
        return call | {"params": [_with_number(param, number) for param in params]}

    async def __call__(self, call, forward):
        return await forward(await self.resolved(call))


def _has_tag(param):
    return param in TAGS or (isinstance(param, dict) and any(v in TAGS for v in param.values()))


def _with_number(param, number):
    if isinstance(param, dict):
        return {key: _with_number(value, number) for key, value in param.items()}
    return number if param in TAGS else param


class MainnetNode(RpcProxy):
    """A proxy with a profile's tag and latency. Rules work on it as on any other."""

    def __init__(self, http, upstream, profile):
        super().__init__(http, upstream)
        self.profile = profile
        self.tag = FinalTag(self.head, profile.lag_blocks)

    def calls(self, since=0):
        """By method, after the first `since`. A batch counts as its members."""
        return Counter(self.methods[since:])

    async def head(self):
        return int(await self._ask("eth_blockNumber"), 16)

    async def age(self):
        """Makes all so far final, under a whole lag of new blocks, so that the tag moves on."""
        lag, seconds = self.tag.lag_blocks, self.profile.block_seconds
        await self._ask("evm_setTime", int(time.time() - lag * seconds))
        await self._ask("anvil_mine", hex(lag), hex(int(seconds)))
        await self._ask("evm_setTime", int(time.time()))
        await self._ask("evm_mine")

    async def skip_ahead(self):
        """Mines a whole lag of blocks at once, so that all so far is final. The clock stays."""
        await self._ask("anvil_mine", hex(self.tag.lag_blocks), "0x0")

    async def handle(self, incoming):
        await asyncio.sleep(self.profile.latency_seconds)
        if self.rules or self.down or self.rate_limited or self.delay_seconds:
            return await super().handle(incoming)
        # Replies are not parsed here, since a benchmark shares its cores with this proxy.
        body = msgspec.json.decode(await incoming.read())
        self.methods += [call["method"] for call in (body if isinstance(body, list) else [body])]
        try:
            return web.Response(body=await self._exchange(body), headers=JSON)
        except aiohttp.ClientError:
            return web.Response(status=502)

    async def _post(self, body):
        return msgspec.json.decode(await self._exchange(body))

    async def _exchange(self, body):
        if isinstance(body, list):
            body = [await self.tag.resolved(call) for call in body]
        else:
            body = await self.tag.resolved(body)
        data = msgspec.json.encode(body)
        async with self._http.post(self.upstream, data=data, headers=JSON) as response:
            return await response.read()

    async def _ask(self, method, *params):
        reply = await self._post({"jsonrpc": "2.0", "id": 0, "method": method, "params": params})
        assert "error" not in reply, reply
        return reply["result"]


@asynccontextmanager
async def mainnet_node(upstream, profile=MAINNET):
    async with serving(partial(MainnetNode, upstream=upstream, profile=profile)) as node:
        await node.age()
        yield node


def open_mainnet(folder, profile=MAINNET, *, settings=QUICK, networks=(BASE, ARBITRUM), **options):
    """`open_world` on EVM networks, with a `MainnetNode` for each in `world.proxies`."""

    def on_the_tag(config):
        tables = {network: {"finalDepth": "finalized"} for network in networks}
        own = settings(config) if callable(settings) else settings
        return _overlaid({"networks": tables}, own)

    return open_world(
        folder,
        settings=on_the_tag,
        proxied=partial(mainnet_node, profile=profile),
        networks=networks,
        block_seconds=profile.block_seconds,
        **options,
    )


def _overlaid(base, changes):
    """As `files.merged`, but a None stays, to remove its key from the generated settings."""
    tables = {
        key: _overlaid(base[key], value)
        for key, value in changes.items()
        if isinstance(value, dict) and key in base
    }
    return base | changes | tables
