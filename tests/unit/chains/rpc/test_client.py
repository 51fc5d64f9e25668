"""The client against providers on loopback, whose node gives each call its parameter back."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from email.utils import formatdate

import aiohttp
import pytest
from aiohttp import web

from tests.support.metered import (
    BATCH_CAP,
    NO_BATCHES,
    RATE_BY_MEMBER,
    RATE_BY_STATUS,
    MeteredProvider,
    Plan,
    Wording,
)
from tests.support.rpc_proxy import answering, error, result, serving
from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc, RpcError, limits, wire
from tollway.chains.rpc.condition import provider_name
from tollway.chains.rpc.diagnosis import Trouble
from tollway.chains.rpc.limits import StatedLimits
from tollway.chains.rpc.pacer import Pacer
from tollway.chains.rpc.provider import conditions
from tollway.chains.rpc.throttle import HISTORY, MONEY, Throttle

KEY = "k3y-0f-the-0perator"


class Echo(MeteredProvider):
    # Gives a response of its own for a request's body, or None.
    intercept = staticmethod(lambda body: None)

    def __init__(self, http, plan):
        super().__init__(http, None, plan)
        self.sizes = []

    async def handle(self, incoming):
        body = await incoming.json()
        self.sizes.append(len(body) if isinstance(body, list) else 1)
        response = self.intercept(body)
        return await super().handle(incoming) if response is None else response

    async def _post(self, body):
        if isinstance(body, list):
            return [await self._post(call) for call in body]
        return {"id": body["id"]} | result(body["params"][0])


@asynccontextmanager
async def behind(plan, spare=None, **stated):
    async with serving(lambda http: Echo(http, plan)) as provider, aiohttp.ClientSession() as http:
        urls = [f"{provider.url}/?api-key={KEY}", *([spare.url] if spare else [])]
        yield JsonRpc(http, "net", urls, 30, stated=StatedLimits(**stated)), provider


def calls(count, method="echo"):
    return [(method, [number]) for number in range(count)]


BATCH_WORDINGS = {
    "one error for the batch": BATCH_CAP,
    "HTTP 403": NO_BATCHES,
    "HTTP 413": Wording(0, "<html>Request Entity Too Large</html>", status=413),
    "HTTP 500": Wording(31, "Batch of more than 3 requests are not allowed", status=500),
    "by member": Wording(-32600, "batch limit exceeded", by_member=True),
    "unknown words": Wording(-1, "das geht so nicht"),
    "unknown words by member": Wording(-1, "das geht so nicht", by_member=True),
    "a bare 400": Wording(0, "", status=400),
    "HTTP 429": RATE_BY_STATUS,
}


@pytest.mark.parametrize("cap", [0, 3, 10])
@pytest.mark.parametrize("wording", BATCH_WORDINGS.values(), ids=BATCH_WORDINGS)
async def test_a_batch_is_split_to_fit_however_the_limit_is_worded(wording, cap):
    async with behind(Plan(batch=cap, batch_wording=wording)) as (rpc, provider):
        assert await rpc.batch(calls(25)) == list(range(25))
        assert provider.served["echo"] == 25 or wording.by_member


async def test_a_reply_that_leaves_calls_out_is_a_limit_too():
    async with behind(Plan()) as (rpc, provider):
        provider.intercept = lambda body: (
            web.json_response([{"id": c["id"]} | result(c["params"][0]) for c in body[:4]])
            if isinstance(body, list)
            else None
        )
        assert await rpc.batch(calls(25)) == list(range(25))


async def test_what_one_client_learns_holds_for_the_others_of_its_process():
    async with behind(Plan(batch=10)) as (rpc, provider):
        await rpc.batch(calls(100))
        provider.refused.clear()
        assert await rpc.each()[0].for_history().batch(calls(100)) == list(range(100))
        assert not provider.refused


async def test_batches_grow_again_when_the_limit_lifts(monkeypatch):
    async with behind(Plan(batch=0, batch_wording=NO_BATCHES)) as (rpc, provider):
        await rpc.batch(calls(20))
        provider.plan = Plan()
        monkeypatch.setattr(limits, "FORGET_SECONDS", 0)
        await rpc.batch(calls(200))
        assert provider.sizes[-2:] == [100, 84]


@pytest.mark.parametrize("wording", [RATE_BY_MEMBER, RATE_BY_STATUS], ids=["member", "status"])
async def test_a_batch_far_above_the_rate_gets_through_and_no_call_is_served_twice(wording):
    async with behind(Plan(calls_per_second=50, rate_wording=wording)) as (rpc, provider):
        assert await rpc.batch(calls(120)) == list(range(120))
        assert provider.refused["rate"]
        assert provider.served["echo"] == 120
        assert rpc.is_rate_limited


async def test_a_heavy_methods_limit_slows_no_other():
    async with behind(Plan(method_calls_per_second={"heavy": 4})) as (rpc, provider):
        assert await rpc.batch(calls(10, "heavy")) == list(range(10))
        await rpc.batch(calls(100))
        assert provider.sizes[-1] == 100


async def test_stated_limits_are_never_passed():
    stated = {"batch_size": 3, "calls_per_second": 40, "method_calls_per_second": {"heavy": 4}}
    async with behind(Plan(batch=3), **stated) as (rpc, provider):
        began = time.monotonic()
        await rpc.batch(calls(40))
        assert time.monotonic() - began > 0.9
        began = time.monotonic()
        await rpc.batch(calls(4, "Heavy"))
        assert time.monotonic() - began > 0.9
        assert not provider.refused


async def test_no_call_comes_before_retry_after_has_passed():
    async with behind(Plan()) as (rpc, provider):
        arrivals = []

        def refuse_the_first(body):
            arrivals.append(time.monotonic())
            wording = replace(RATE_BY_STATUS, headers={"Retry-After": "1"})
            return wording.of_whole() if len(arrivals) == 1 else None

        provider.intercept = refuse_the_first
        assert await rpc.call("echo", [7]) == 7
        assert arrivals[1] - arrivals[0] >= 0.99


async def test_a_long_retry_after_is_refused_at_once_and_the_node_is_left_alone():
    async with behind(Plan()) as (rpc, provider):
        wording = replace(RATE_BY_STATUS, headers={"Retry-After": "120"})
        provider.intercept = lambda body: wording.of_whole()
        for _ in range(3):
            with pytest.raises(Unavailable, match=r"Too Many Requests.*pause of 120 s"):
                await rpc.call("echo", [1])
        assert len(provider.sizes) == 1


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        (" 1.5 ", 1.5),
        (formatdate(1060, usegmt=True), 60),
        ("-3", 0),
        ("soon", 0),
        ("", 0),
    ],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert wire.retry_after_seconds(header, 1000) == seconds


async def test_a_throttled_url_gives_way_to_a_spare():
    async with behind(Plan()) as (_, spare), behind(Plan(), spare) as (rpc, provider):
        provider.intercept = lambda body: RATE_BY_STATUS.of_whole()
        assert await rpc.batch(calls(5)) == list(range(5))
        assert spare.served["echo"] == 5


async def test_a_throttled_url_is_waited_for_when_the_spare_is_down():
    async with behind(Plan()) as (_, spare), behind(Plan(), spare) as (rpc, provider):
        spare.down = True
        wording = replace(RATE_BY_STATUS, headers={"Retry-After": "1.5"})
        provider.intercept = lambda body: None if provider.sizes[1:] else wording.of_whole()
        assert await rpc.call("echo", [7]) == 7


@pytest.mark.parametrize(
    "wording",
    [
        Wording(-32601, "method not available on your plan", status=403),
        Wording(-32601, "the method does not exist/is not available"),
        Wording(-32000, "node is syncing", status=503),
        Wording(-32002, "Archive requests are not available on your plan", status=403),
    ],
    ids=lambda wording: wording.message,
)
async def test_a_call_that_one_provider_turns_away_goes_to_the_spare(wording):
    async with behind(Plan()) as (_, spare), behind(Plan(), spare) as (rpc, provider):
        await rpc.call("echo", [0])
        provider.intercept = lambda body: wording.of_whole()
        assert await rpc.call("barred", [7]) == 7

        spare.intercept = provider.intercept
        with pytest.raises(RpcError, match=wording.message):
            await rpc.call("barred", [7])


async def test_one_stray_outage_splits_no_batch():
    async with behind(Plan()) as (rpc, provider):
        outage = Wording(0, "Bad Gateway", status=502)
        provider.intercept = lambda body: None if provider.sizes[1:] else outage.of_whole()
        assert await rpc.batch(calls(2)) == [0, 1]
        assert provider.sizes == [2, 2]


async def test_calls_that_belong_together_are_repeated_together():
    async with behind(Plan(), calls_per_second=4) as (rpc, provider):
        throttled = error(RATE_BY_MEMBER.message, RATE_BY_MEMBER.code)
        half = [{"id": 0} | result("of another backend"), {"id": 1} | throttled]
        provider.intercept = lambda body: None if provider.sizes[1:] else web.json_response(half)
        assert await rpc.batch(calls(2), together=True) == [0, 1]
        assert provider.sizes == [2, 2]


async def test_a_null_beside_a_failing_status_is_no_answer():
    async with behind(Plan()) as (rpc, provider):
        provider.intercept = lambda body: web.json_response({"id": 0, "result": None}, status=503)
        with pytest.raises(Unavailable, match="HTTP 503"):
            await rpc.call("echo", [1])


def test_a_key_is_taken_out_of_an_errors_data_too():
    body = json.dumps({"id": 0, "error": {"code": 1, "message": "no", "data": {"key": KEY}}})
    [refusal] = wire.outcomes(f"https://node.test/{KEY}", 403, body.encode(), 1).values()
    assert KEY not in f"{refusal} {refusal.data}"


async def test_money_goes_ahead_of_history_that_came_first():
    throttle, served = Throttle(StatedLimits(calls_per_second=20)), []

    async def call(urgency):
        await throttle.await_turn("echo", 4, urgency, time.monotonic() + 60)
        served.append(urgency)

    await asyncio.gather(*map(call, [HISTORY] * 3 + [MONEY] * 2))
    assert served[-1] is HISTORY


async def test_a_waiter_that_gives_up_costs_no_turn():
    pacer = Pacer(0.2)
    await pacer.take(1, 0)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(pacer.take(1, 0), 0.01)
    await asyncio.wait_for(pacer.take(0, 1), 5)


REFUSALS = {
    "a wrong key": (Wording(-32600, f"invalid api key {KEY}", status=401), "invalid api key"),
    "a firewall": (Wording(0, f"<h1>Access\ndenied</h1> /{KEY}", status=403), "Access denied"),
    "a balancer": (Wording(0, "no healthy upstream", status=503), "HTTP 503: no healthy upstream"),
    "a quota": (Wording(429, "Monthly capacity limit exceeded.", status=429), "Monthly capacity"),
    "a sign-in page": (Wording(0, "<html>Welcome</html>"), "Welcome"),
}


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize(("wording", "text"), REFUSALS.values(), ids=REFUSALS)
async def test_an_outage_keeps_the_nodes_words_but_never_the_key(wording, text, count):
    async with behind(Plan()) as (rpc, provider):
        provider.intercept = lambda body: wording.of_whole()
        with pytest.raises(Unavailable, match=text) as raised:
            await rpc.batch(calls(count))
        assert not isinstance(raised.value, RpcError)
        assert KEY not in str(raised.value)

        provider.intercept = lambda body: None
        await rpc.batch(calls(100))
        assert provider.sizes[-1] == 100 or rpc.is_rate_limited


async def test_a_cause_that_is_only_in_data_is_in_the_text():
    async with behind(Plan(log_blocks=10)) as (rpc, _):
        with pytest.raises(RpcError, match="the block range is too wide") as raised:
            await rpc.call("eth_getLogs", [{"fromBlock": "0x0", "toBlock": "0xff"}])
        assert raised.value.kind is Trouble.RANGE


async def test_an_http_403_for_one_call_fails_that_call_alone():
    async with behind(Plan()) as (rpc, provider):
        await rpc.call("echo", [0])
        forbidden = Wording(0, "Forbidden", status=403)
        provider.intercept = lambda body: forbidden.of_whole() if "old" in str(body) else None
        first, old, last = await rpc.batch([("echo", [1]), ("echo", ["old"]), ("echo", [3])])
        assert (first, old.status, last) == (1, 403, 3)


async def test_an_error_that_is_the_calls_own_is_doubted_once():
    async with behind(Plan()) as (rpc, provider):
        provider.rules = [answering("send", error("nonce too low"))]
        for _ in range(2):
            assert {each.message for each in await rpc.batch(calls(5, "send"))} == {"nonce too low"}
        assert provider.sizes == [5, 1, 5]


async def test_a_nodes_condition_has_its_limits_and_its_words_but_not_its_key():
    async with behind(Plan(batch=10), calls_per_second=1250) as (rpc, provider):

        def condition():
            return conditions(rpc._channel.http)["net"][0]

        assert condition().asked_seconds_ago is None
        await rpc.batch(calls(100))
        assert (condition().trouble, condition().calls_per_second) == ("", {"": 1000})
        assert condition().batch_size <= 12
        provider.intercept = lambda _: web.Response(status=401, text=f"{KEY} is no key")
        with pytest.raises(Unavailable):
            await rpc.call("echo", [1])
        assert "is no key" in condition().trouble
        assert KEY not in repr(condition())


@pytest.mark.parametrize(
    ("url", "name"),
    [
        (f"https://user:{KEY}@{KEY}.base.example.org:8443/v2/{KEY}?key={KEY}", "example.org"),
        (f"http://10.0.0.7:8545/{KEY}", "10.0.0.7"),
        ("http://node/", "node"),
    ],
)
def test_a_provider_is_named_by_the_end_of_its_host(url, name):
    assert provider_name(url) == name
