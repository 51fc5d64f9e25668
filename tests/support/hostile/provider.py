"""A seeded provider that is as unreliable as a real one: one URL before many backends.

    async with hostile_provider(network.family, chain_url, seed=7) as provider:
        ...  # reach the chain through provider.url; provider.struck counts the faults

Each family has a module beside this one, with a class `Backends`:

    SEND       the method that submits a transaction
    MOST_LAG   how many blocks a backend may be behind
    async def behind(self, blocks, call, forward)
               the reply of a backend that lacks the newest `blocks` blocks
    def wrong_replies(self, call)
               by name, the rules that give a torn or null reply to this call
"""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from random import Random

from aiohttp import ClientError, web

from tests.support.rpc_proxy import HangUp, RpcProxy, error, serving
from tollway.chains.rpc import limits, throttle


@dataclass(frozen=True)
class Odds:
    """The chance of each fault, for one request or one call."""

    lagging: float = 0.15
    # Some balancers send the calls of one batch to different backends.
    split_batch: float = 0.3
    wrong_reply: float = 0.05
    lost_reply: float = 0.1
    throttled: float = 0.02
    seconds_between_outages: float = 40
    longest_outage_seconds: float = 3


USUAL_ODDS = Odds()


class HostileProvider(RpcProxy):
    def __init__(self, http, upstream, family, seed, odds):
        super().__init__(http, upstream)
        # While False it is an honest proxy, as for a test's set-up.
        self.hostile = True
        self.struck = Counter()
        self.odds = odds
        # Each is given every call before the usual faults are, and returns a rule or None.
        self.aimed = []
        self._backends = import_module(f"tests.support.hostile.{family}").Backends()
        self._random = Random(seed)
        self._plan_outage()

    async def handle(self, incoming):
        if not self.hostile or self.rules or self.down:
            return await super().handle(incoming)
        body = await incoming.json()
        calls = body if isinstance(body, list) else [body]
        self.methods += [call["method"] for call in calls]
        try:
            if self._is_out():
                raise HangUp
            if self._strikes("throttled request", self.odds.throttled / 2):
                return web.Response(status=429, text="Too Many Requests")
            replies = await self._replies(calls)
            sends = any(call["method"] == self._backends.SEND for call in calls)
            if sends and self._strikes("lost reply to a send", self.odds.lost_reply):
                raise HangUp
        except (HangUp, ClientError):
            if incoming.transport:
                incoming.transport.abort()
            return web.Response(status=502)
        return web.json_response(replies if isinstance(body, list) else replies[0])

    async def _replies(self, calls):
        """The calls that meet no fault go on as one batch, which keeps the proxy cheap."""
        lag, is_split = self._lag(), self._random.random() < self.odds.split_batch
        rules = [self._rule(call, self._lag() if is_split else lag) for call in calls]
        if self._strikes("throttled call", self.odds.throttled / 2):
            rules[self._random.randrange(len(calls))] = _throttle
        plain = [call for call, rule in zip(calls, rules, strict=True) if rule is None]
        answered = await self._post(plain) if plain else []
        by_id = {reply["id"]: reply for reply in answered}
        faulty = [(call, rule) for call, rule in zip(calls, rules, strict=True) if rule]
        replies = await asyncio.gather(*(self._through((rule,), call) for call, rule in faulty))
        by_id |= {call["id"]: reply for (call, _), reply in zip(faulty, replies, strict=True)}
        return [by_id[call["id"]] | {"jsonrpc": "2.0", "id": call["id"]} for call in calls]

    def _rule(self, call, lag):
        for rule_for in self.aimed:
            if rule := rule_for(call):
                return rule
        wrong = self._backends.wrong_replies(call)
        if wrong and self._random.random() < self.odds.wrong_reply:
            name = self._random.choice(sorted(wrong))
            self.struck[name] += 1
            return wrong[name]
        if lag:
            self.struck["lagging backend"] += 1
            return partial(self._backends.behind, lag)
        return None

    def _lag(self):
        if self._random.random() >= self.odds.lagging:
            return 0
        # Most backends that lag are a block or two behind.
        return self._random.choice((1, 1, 2, self._random.randint(1, self._backends.MOST_LAG)))

    def _is_out(self):
        if time.monotonic() > self._outage[1]:
            self._plan_outage()
        is_out = time.monotonic() >= self._outage[0]
        self.struck["outage"] += is_out
        return is_out

    def _plan_outage(self):
        odds, random = self.odds, self._random
        start = time.monotonic() + random.uniform(0.5, 1.5) * odds.seconds_between_outages
        self._outage = start, start + random.uniform(0, odds.longest_outage_seconds)

    def _strikes(self, fault, chance):
        strikes = self._random.random() < chance
        self.struck[fault] += strikes
        return strikes


async def _throttle(call, forward):
    return error("request limit reached", -32007)


def hostile_provider(family, upstream, seed, odds=USUAL_ODDS):
    return serving(partial(HostileProvider, upstream=upstream, family=family, seed=seed, odds=odds))


def skip_throttle_pauses(monkeypatch):
    """The provider throttles at random, so a client in this process gains nothing by waiting."""
    monkeypatch.setattr(throttle, "PAUSE_AFTER_REFUSAL_SECONDS", 0)
    monkeypatch.setattr(limits, "LEAST_CALLS_PER_SECOND", 10_000)
