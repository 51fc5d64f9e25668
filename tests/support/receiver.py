"""A seller's webhook receiver on loopback. It checks signatures with the stock package."""

import asyncio
from contextlib import asynccontextmanager

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.world import until

# Merge this into a world's settings.
LOOPBACK_WEBHOOKS = {"webhooks": {"allow": ["127.0.0.1/32"], "retrySeconds": [0.2, 0.5, *[1] * 60]}}


class Receiver:
    def __init__(self):
        self.url = None
        self.secret = None
        self.endpoint_id = None
        # What it answers, once `open` is set.
        self.status = 204
        self.headers = {}
        self.open = asyncio.Event()
        self.open.set()
        # Headers and body of every request, repeats included.
        self.requests = []
        self._events = {}
        self._faults = []

    async def subscribe(self, seller, **details):
        status, made = await seller.api("POST", "/webhooks", {"url": self.url, **details})
        assert status == 201, made
        self.secret, self.endpoint_id = made["secret"], made["endpointId"]
        return self

    def events(self, kind=None):
        """One for each id. Fails for a bad signature, or an id that came with two bodies."""
        assert not self._faults, self._faults[0]
        return [event for event in self._events.values() if kind in (None, event["type"])]

    async def hears(self, kind, count=1):
        async def heard():
            return events if len(events := self.events(kind)) >= count else None

        return await until(heard, lambda: f"{count} of {kind}; it has {self.events()}")

    async def _handle(self, request):
        headers, body = dict(request.headers), await request.read()
        self.requests.append((headers, body))
        try:
            event = Webhook(self.secret).verify(body, headers) if self.secret else None
        except WebhookVerificationError as error:
            self._faults.append(error)
        else:
            if event and self._events.setdefault(headers["webhook-id"], event) != event:
                self._faults.append(f"a second body under one id: {event}")
        await self.open.wait()
        return web.Response(status=self.status, headers=self.headers)


@asynccontextmanager
async def open_receiver():
    receiver = Receiver()
    runner = web.ServerRunner(web.Server(receiver._handle), shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receiver.url = f"http://127.0.0.1:{runner.addresses[0][1]}/hook"
    try:
        yield receiver
    finally:
        receiver.open.set()
        await runner.cleanup()
