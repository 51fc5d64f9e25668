"""A proxy that limits its callers as a provider's plan does, and words its refusals as one.

    async with metered_provider(chain_url, Plan(batch=10, calls_per_second=25)) as provider:
        provider.plan = Plan()  # the limits lift

Refused calls count against the rate too, so a client that repeats them blindly starves.
"""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

from aiohttp import ClientError, web

from tests.support.evm_rules import blocks_in
from tests.support.rpc_proxy import HangUp, RpcProxy, error, serving


@dataclass(frozen=True)
class Wording:
    code: int
    message: str
    status: int = 200
    # Whether each call past the limit gets the error, and the others their answers.
    by_member: bool = False
    headers: dict = field(default_factory=dict)

    def of_whole(self):
        if not self.code:
            return web.Response(status=self.status, text=self.message, headers=self.headers)
        body = {"jsonrpc": "2.0", "id": None} | error(self.message, self.code)
        return web.json_response(body, status=self.status, headers=self.headers)


BATCH_CAP = Wording(-32014, "maximum 10 calls in 1 batch")
NO_BATCHES = Wording(-32403, "Batch requests are only available for paid plans.", status=403)
RATE_BY_MEMBER = Wording(-32007, "request limit reached - reduce calls per second", by_member=True)
RATE_BY_STATUS = Wording(0, "Too Many Requests", status=429)


@dataclass(frozen=True)
class Plan:
    # 0 refuses even a batch of one.
    batch: float = math.inf
    calls_per_second: float = math.inf
    method_calls_per_second: dict = field(default_factory=dict)
    log_blocks: float = math.inf
    batch_wording: Wording = BATCH_CAP
    rate_wording: Wording = RATE_BY_MEMBER


FREE_PLAN = Plan(batch=10, calls_per_second=25, log_blocks=10)
UNBATCHED_PLAN = Plan(batch=0, batch_wording=NO_BATCHES)


class MeteredProvider(RpcProxy):
    def __init__(self, http, upstream, plan):
        super().__init__(http, upstream)
        self.plan = plan
        # By limit: how many calls it has refused.
        self.refused = Counter()
        # By method: how many calls reached the node.
        self.served = Counter()
        # By method, or "" for all: the calls of each second of the clock.
        self.calls_by_second = defaultdict(Counter)

    async def handle(self, incoming):
        body, plan = await incoming.json(), self.plan
        calls = body if isinstance(body, list) else [body]
        self.methods += [call["method"] for call in calls]
        refusals = {}
        if isinstance(body, list) and len(calls) > plan.batch:
            refusals = dict.fromkeys(range(int(plan.batch), len(calls)), plan.batch_wording)
            self.refused["batch"] += len(refusals)
            if not plan.batch_wording.by_member:
                return plan.batch_wording.of_whole()
        for place, call in enumerate(calls):
            if not self._has_room(call["method"]):
                refusals[place] = plan.rate_wording
                self.refused["rate"] += 1
        if plan.rate_wording in refusals.values() and not plan.rate_wording.by_member:
            return plan.rate_wording.of_whole()

        replies = {place: error(each.message, each.code) for place, each in refusals.items()}
        try:
            for place, call in enumerate(calls):
                if place not in replies and await self._is_wide(call):
                    replies[place] = _TOO_WIDE
            answers = iter(await self._serve([c for p, c in enumerate(calls) if p not in replies]))
        except (HangUp, ClientError):
            return web.Response(status=502, text="Bad Gateway")
        replies = [
            (replies.get(place) or next(answers)) | {"jsonrpc": "2.0", "id": call["id"]}
            for place, call in enumerate(calls)
        ]
        return web.json_response(replies if isinstance(body, list) else replies[0])

    async def _serve(self, calls):
        self.served.update(call["method"] for call in calls)
        if self.down:
            raise HangUp
        if self.rules or len(calls) < 2:
            return [await self._answer(call) for call in calls]
        by_id = {reply["id"]: reply for reply in await self._post(calls)}
        return [by_id[call["id"]] for call in calls]

    def _has_room(self, method):
        second, plan = int(time.monotonic()), self.plan
        limits = {"": plan.calls_per_second, method: plan.method_calls_per_second.get(method)}
        for name in limits:
            self.calls_by_second[name][second] += 1
        return all(
            self.calls_by_second[n][second] <= (most or math.inf) for n, most in limits.items()
        )

    async def _is_wide(self, call):
        if call["method"] != "eth_getLogs":
            return False
        is_wide = await blocks_in(call, partial(self._through, ())) > self.plan.log_blocks
        self.refused["range"] += is_wide
        return is_wide


# The cause is in `data` alone, as some nodes have it.
_TOO_WIDE = {
    "error": {"code": -32602, "message": "invalid params", "data": "the block range is too wide"}
}


def metered_provider(upstream, plan):
    return serving(partial(MeteredProvider, upstream=upstream, plan=plan))
