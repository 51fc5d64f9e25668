"""A stand-in for CoinGecko's /simple/price, on loopback."""

import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.test_utils import TestServer


@dataclass
class Feed:
    dollars: dict
    url: str = ""
    age_seconds: float = 0
    # An async handler that answers in the feed's place.
    fault: object = None
    requests: list = field(default_factory=list)

    async def answer(self, request):
        self.requests.append(request)
        if self.fault:
            return await self.fault(request)
        query, reply = request.query, {}
        if not {"ids", "vs_currencies"} <= query.keys():
            return web.json_response({"error": "Missing parameter"}, status=422)
        # An unknown coin or currency is left out without a word.
        for coin in self.dollars.keys() & query["ids"].split(","):
            reply[coin] = {"usd": self.dollars[coin]} if query["vs_currencies"] == "usd" else {}
            if query.get("include_last_updated_at") == "true":
                reply[coin]["last_updated_at"] = int(time.time() - self.age_seconds)
        return web.json_response(reply)


@asynccontextmanager
async def price_feed(**dollars):
    feed, app = Feed(dollars), web.Application()
    app.router.add_get("/api/v3/simple/price", feed.answer)
    async with TestServer(app, host="127.0.0.1") as server:
        feed.url = str(server.make_url("/api/v3/"))
        yield feed
