"""What `tollway check` says of a Stellar node."""

import aiohttp
import pytest

from tests.chains.stellar.test_evidence import on
from tests.chains.stellar.test_plans import at_most
from tests.support.metered import UNBATCHED_PLAN, metered_provider
from tests.support.rpc_proxy import answering, error, result
from tests.support.stellar_model import settings
from tollway.chains.stellar.probes import NodeProbe
from tollway.cli.checks.networks import check_network


async def problems(model):
    findings = await NodeProbe("node", model.network, model.rpc).findings()
    return {
        each.check.removeprefix("node "): f"{each.status}: {each.detail}: {each.mend}"
        for each in findings
        if each.status != "ok"
    }


@pytest.mark.parametrize(
    "node", [{}, {"version": "27.0.0"}, {"version": "28.0.0"}, {"preflightEnableDebug": False}]
)
async def test_each_allowed_node_passes(model, node):
    model.act_as(**node)
    model.close(20)

    assert await problems(model) == {}


@pytest.mark.parametrize(
    ("node", "check", "words"),
    [
        (
            {"version": "26.0.1"},
            "version",
            "failed: stellar-rpc 26.0.1 is too old: upgrade it to 27",
        ),
        ({"maxEventsLimit": 50}, "getEvents", "warning: gives 50 events a call"),
        ({"maxTransactionsLimit": 20}, "getTransactions", "warning: gives 20 transactions a call"),
    ],
)
async def test_a_nodes_version_and_limits_are_named(model, node, check, words):
    model.act_as(**node)

    [(found, text)] = (await problems(model)).items()

    assert (found, text[: len(words)]) == (check, words)


@pytest.mark.parametrize(
    ("method", "status"),
    [
        ("getVersionInfo", "not checked"),
        ("simulateTransaction", "failed"),
        ("sendTransaction", "failed"),
        ("getTransaction", "failed"),
        ("getFeeStats", "failed"),
        ("getEvents", "failed"),
        ("getTransactions", "warning"),
    ],
)
async def test_a_method_that_a_plan_lacks_is_named_in_its_words(model, proxy, method, status):
    with proxy.using(answering(method, error("not on the free plan", -32601))):
        [text] = (await problems(model)).values()

    assert text.startswith(status)
    assert "not on the free plan" in text


async def test_check_gives_a_nodes_own_findings_and_those_of_its_plan(model):
    model.act_as(version="26.0.1")

    async with metered_provider(model.url, UNBATCHED_PLAN) as plan, aiohttp.ClientSession() as http:
        network = settings(rpc_urls=(plan.url,))
        found = {f.check.split()[-1]: f.status async for f in check_network(network, http)}

    assert (found["version"], found["batches"], found["getEvents"]) == ("failed", "warning", "ok")


async def test_a_short_history_a_short_search_and_high_bids_are_named(model, proxy):
    model.ledger.retention, model.ledger.going_bid = 17_280, 200_000
    model.close(1_000)

    with proxy.using(at_most(ledgers=300)):
        found = await problems(model)

    assert "17280 ledgers, about 24 hours" in found.pop("history")
    assert "above maxBidStroops" in found.pop("getFeeStats")
    assert "searches 247 ledgers a call" in found.pop("getEvents")
    assert not found


async def test_a_node_that_has_stopped_or_shows_no_changes_fails(model, proxy):
    async def stripped(call, forward):
        return result((await forward(call))["result"] | {"events": None, "stateChanges": None})

    with proxy.using(on("simulateTransaction", stripped)):
        assert "failed: shows neither" in (await problems(model))["simulateTransaction"]
    late = error("latency (45s) since last known ledger closed is too high (>30s)", -32603)
    with proxy.using(answering("getHealth", late)):
        assert "latency (45s)" in (await problems(model))["history"]
