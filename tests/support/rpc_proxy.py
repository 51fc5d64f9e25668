"""A JSON-RPC proxy that makes a local node of any family misbehave as real ones do.

    async with rpc_proxy(chain.url) as proxy:
        proxy.drop("eth_sendRawTransaction", reply=True)
        with proxy.using(evm_rules.log_range_cap(10)):
            ...

A rule is `async def rule(call, forward)`. It gives a reply, made up or from `await forward(call)`.
"""

import asyncio
import json
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import aiohttp
from aiohttp import web

MAX_BODY_BYTES = 64 * 2**20


class HangUp(Exception):
    """Raised by a rule to close the connection without a reply."""


def result(value):
    return {"result": value}


def error(message, code=-32000):
    return {"error": {"code": code, "message": message}}


def request(method, *params):
    return {"method": method, "params": list(params)}


class Hold:
    """A call that the proxy keeps until it is released."""

    def __init__(self):
        self.call = None
        self._reached, self._released = asyncio.Event(), asyncio.Event()

    async def reached(self):
        await self._reached.wait()

    def release(self):
        self._released.set()

    async def keep(self):
        self._reached.set()
        await self._released.wait()


class RpcProxy:
    def __init__(self, http, upstream):
        self.url = None
        self.upstream = upstream
        # Closes every connection without a word.
        self.down = False
        # Answers HTTP 429 to everything.
        self.rate_limited = False
        self.delay_seconds = 0
        # The first rule sees a call first.
        self.rules = []
        # The method of every call that arrived.
        self.methods = []
        self._http = http
        self._holds = []

    @contextmanager
    def using(self, *rules):
        self.rules += rules
        try:
            yield
        finally:
            self.rules = [rule for rule in self.rules if rule not in rules]

    def withhold(self, method, *, reply=False, when=lambda call: True):
        """Keeps the next such call from the node or, with `reply`, the node's answer to it."""
        hold = Hold()

        async def rule(call, forward):
            if hold.call or call["method"] != method or not when(call):
                return await forward(call)
            hold.call = call
            answer = await forward(call) if reply else None
            await hold.keep()
            return answer or await forward(call)

        self._holds.append(hold)
        self.rules.append(rule)
        return hold

    def drop(self, method, *, reply=False, times=1, when=lambda call: True):
        """Hangs up on the next such calls. With `reply`, the node has acted on them first."""
        dropped = []

        async def rule(call, forward):
            if len(dropped) >= times or call["method"] != method or not when(call):
                return await forward(call)
            dropped.append(call)
            if reply:
                await forward(call)
            raise HangUp

        self.rules.append(rule)
        return dropped

    def reset(self):
        self.down, self.rate_limited, self.delay_seconds, self.rules = False, False, 0, []
        while self._holds:
            self._holds.pop().release()

    async def handle(self, incoming):
        body = await incoming.json()
        calls = body if isinstance(body, list) else [body]
        self.methods += [call["method"] for call in calls]
        await asyncio.sleep(self.delay_seconds)
        if self.rate_limited:
            return web.Response(status=429, text="Too Many Requests")
        try:
            if self.down:
                raise HangUp
            if not self.rules:
                return web.json_response(await self._post(body))
            replies = [await self._answer(call) for call in calls]
        except (HangUp, aiohttp.ClientError):
            if incoming.transport:
                incoming.transport.abort()
            return web.Response(status=502)
        return web.json_response(replies if isinstance(body, list) else replies[0])

    async def _answer(self, call):
        reply = await self._through(tuple(self.rules), call)
        return reply | {"jsonrpc": "2.0", "id": call.get("id")}

    async def _through(self, rules, call):
        if rules:
            return await rules[0](call, partial(self._through, rules[1:]))
        return await self._post({"jsonrpc": "2.0", "id": 0} | call)

    async def _post(self, body):
        async with self._http.post(self.upstream, json=body) as response:
            return json.loads(await response.read())


def answering(method, reply):
    """A rule that gives this reply to every call of the method, and keeps it from the node."""

    async def rule(call, forward):
        return reply if call["method"] == method else await forward(call)

    return rule


@asynccontextmanager
async def silent(proxy):
    """Requests hang, which ties up more than a refusal does."""
    over = asyncio.Event()

    async def hang(call, forward):
        await over.wait()
        raise HangUp

    try:
        with proxy.using(hang):
            yield
    finally:
        over.set()


def rpc_proxy(upstream, port=0):
    return serving(partial(RpcProxy, upstream=upstream), port)


@asynccontextmanager
async def serving(make_proxy, port=0):
    async with aiohttp.ClientSession() as http:
        proxy = make_proxy(http)
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_post("/", proxy.handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            proxy.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield proxy
        finally:
            proxy.reset()
            await runner.cleanup()
