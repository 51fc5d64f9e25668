"""Concurrent calls that share a request."""

import asyncio

import pytest
from aiohttp import web

from tests.support.metered import NO_BATCHES, Plan
from tests.support.rpc_proxy import error, result, serving
from tests.unit.chains.rpc.test_client import Echo, behind
from tollway.chains.ports import Unavailable
from tollway.chains.rpc.diagnosis import Trouble
from tollway.chains.rpc.gathering import MAX_GATHERED, Gatherer


def at_once(gatherer, count):
    return asyncio.gather(
        *(gatherer.call("echo", [n]) for n in range(count)), return_exceptions=True
    )


def failing(number, failure):
    def answer(call):
        [asked] = call["params"]
        return {"id": call["id"]} | (failure if asked == number else result(asked))

    return lambda body: web.json_response(
        list(map(answer, body)) if isinstance(body, list) else answer(body)
    )


async def test_calls_of_one_turn_share_requests_of_a_bounded_size():
    async with behind(Plan()) as (rpc, provider):
        gatherer = Gatherer(rpc)
        assert await at_once(gatherer, MAX_GATHERED + 3) == list(range(MAX_GATHERED + 3))
        assert await gatherer.call("echo", ["alone"]) == "alone"
        assert sorted(provider.sizes) == [1, 3, MAX_GATHERED]


async def test_a_plan_without_batches_answers_them_all():
    async with behind(Plan(batch=0, batch_wording=NO_BATCHES)) as (rpc, _):
        assert await at_once(Gatherer(rpc), 20) == list(range(20))


async def test_under_a_rate_limit_each_call_goes_alone():
    async with behind(Plan(), calls_per_second=1000) as (rpc, provider):
        assert await at_once(Gatherer(rpc), 3) == [0, 1, 2]
        assert provider.sizes == [1, 1, 1]


async def test_a_revert_is_its_own_callers_answer_and_is_not_asked_again():
    async with behind(Plan()) as (rpc, provider):
        provider.intercept = failing(1, error("execution reverted: batch too large", code=3))
        first, reverted, last = await at_once(Gatherer(rpc), 3)
        assert (first, reverted.kind, last, provider.sizes) == (0, Trouble.REVERT, 2, [3])


async def test_a_call_that_meets_an_outage_in_a_batch_still_reaches_the_spare():
    async with (
        serving(lambda http: Echo(http, Plan())) as spare,
        behind(Plan(), spare) as (rpc, provider),
    ):
        provider.intercept = failing(1, {"error": "no backend is healthy"})
        assert await at_once(Gatherer(rpc), 3) == [0, 1, 2]
        assert spare.sizes == [1]


async def test_a_node_that_is_down_fails_every_caller():
    async with behind(Plan()) as (rpc, provider):
        provider.intercept = lambda _: web.Response(status=502)
        assert [type(each) for each in await at_once(Gatherer(rpc), 3)] == [Unavailable] * 3


async def test_a_caller_that_gives_up_costs_the_others_nothing():
    async with behind(Plan()) as (rpc, _):
        gatherer = Gatherer(rpc)
        leaving, staying = (asyncio.create_task(gatherer.call("echo", [n])) for n in range(2))
        await asyncio.sleep(0)
        leaving.cancel()
        assert await staying == 1
        with pytest.raises(asyncio.CancelledError):
            await leaving
