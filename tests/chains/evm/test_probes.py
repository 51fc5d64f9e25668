"""What `tollway check` says of anvil behind a provider's limits."""

from datetime import UTC, datetime

import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.chains.evm.bench import FACTORY, FINAL_DEPTH
from tests.support import evm_rules
from tests.support.metered import (
    BATCH_CAP,
    FREE_PLAN,
    NO_BATCHES,
    RATE_BY_MEMBER,
    RATE_BY_STATUS,
    Plan,
    Wording,
    metered_provider,
)
from tests.support.rpc_proxy import answering, error, result
from tollway.chains.evm import probes
from tollway.chains.evm.client import EvmClient
from tollway.chains.probes import BURST_CALLS, probe_limits
from tollway.chains.rpc import JsonRpc
from tollway.cli.checks.networks import check_network

NO_METHOD = error("Method not found", -32601)
ARCHIVE = "Archive, Debug and Trace requests are not available on your current plan."


def complaints(findings):
    """By the last word of its check's name, each finding that is not ok."""
    return {
        each.check.split()[-1]: f"{each.status}: {each.detail}: {each.mend}"
        for each in findings
        if each.status != "ok"
    }


async def probe(bench, *rules, **settings):
    client = EvmClient(replace(bench.network, **settings), bench.rpc, bench.clock)
    with bench.proxy.using(*rules):
        return complaints([each async for each in probes.NodeProbe("node", client).findings()])


async def limits(bench, plan, **settings):
    async with metered_provider(bench.proxy.upstream, plan) as provider:
        network = replace(bench.network, **settings)
        nodes = {"node": JsonRpc(bench.http, network.id, [provider.url], 30)}
        return complaints(await probe_limits(network, nodes, probes.CHEAP_CALL)), provider


def when(matches, refuse):
    async def rule(call, forward):
        return refuse() if matches(call) else await forward(call)

    return rule


def forbid(text):
    raise web.HTTPForbidden(text=text)


def asks_old_state(call):
    return call["method"] in evm_rules.STATE_METHODS and str(call["params"][1]).startswith("0x")


async def test_check_names_the_limits_of_a_free_plan_and_fails_nothing(bench):
    await bench.mine(30)
    async with metered_provider(bench.proxy.upstream, FREE_PLAN) as provider:
        network = replace(bench.network, rpc_urls=(provider.url,), rpc_timeout_seconds=30)
        found = complaints([each async for each in check_network(network, bench.http)])

    assert "rpcBatchSize = 10" in found["batches"]
    assert "maximum 10 calls in 1 batch" in found["batches"]
    assert "logSpanBlocks = 10" in found["logs"]
    assert "the block range is too wide" in found["logs"]
    assert [each for each in found.values() if each.startswith("failed")] == []


async def test_a_full_node_draws_no_complaint_and_is_sent_nothing(bench):
    height = await bench.height()
    assert await probe(bench, wallet_factories=(FACTORY,)) == {}
    found, provider = await limits(bench, Plan())
    assert found == {}
    assert len(provider.methods) <= bench.network.rpc_batch_size + BURST_CALLS + 1
    assert await bench.anvil.call("txpool_status") == {"pending": "0x0", "queued": "0x0"}
    assert await bench.height() == height


@pytest.mark.parametrize(
    ("size", "wording", "stated"),
    [
        (10, BATCH_CAP, 10),
        (0, NO_BATCHES, 1),
        (0, Wording(0, "Internal Server Error", status=500), 1),
        (3, Wording(-32000, "nope", by_member=True), 3),
        (20, Wording(-32600, "batch too large"), 20),
    ],
)
async def test_a_batch_limit_is_found_however_it_is_worded(bench, size, wording, stated):
    found, _ = await limits(bench, Plan(batch=size, batch_wording=wording))
    assert found.keys() == {"batches"}
    assert found["batches"].startswith("warning")
    assert f"rpcBatchSize = {stated} " in found["batches"]
    assert wording.message in found["batches"]


async def test_limits_that_the_settings_state_draw_no_warning(bench):
    found, provider = await limits(bench, FREE_PLAN, rpc_batch_size=10, rpc_calls_per_second=20)
    assert (found, provider.refused) == ({}, {})


@pytest.mark.parametrize("wording", [RATE_BY_MEMBER, RATE_BY_STATUS])
async def test_a_rate_limit_is_named(bench, wording):
    found, _ = await limits(bench, Plan(calls_per_second=4, rate_wording=wording), rpc_batch_size=3)
    assert found.keys() == {"rate"}
    assert found["rate"].startswith("warning")
    assert "rpcCallsPerSecond" in found["rate"]
    assert wording.message in found["rate"]


async def test_a_rate_met_within_a_batch_is_no_batch_limit(bench):
    found, _ = await limits(bench, Plan(calls_per_second=4))
    assert found.keys() == {"rate"}


async def test_a_plan_that_is_used_up_fails(bench):
    used_up = Wording(-32429, "max usage reached", status=429)
    found, _ = await limits(bench, Plan(calls_per_second=4, rate_wording=used_up), rpc_batch_size=1)
    assert found["rate"].startswith("failed: its plan is used up")


async def test_a_log_range_is_found_and_once_stated_passes(bench):
    await bench.mine(20)
    cap = evm_rules.log_range_cap(7)
    assert "logSpanBlocks = 7 " in (await probe(bench, cap))["logs"]
    assert await probe(bench, cap, log_span_blocks=7) == {}


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        (evm_rules.pruned(FINAL_DEPTH - 1), "missing trie node"),
        (when(asks_old_state, lambda: forbid(ARCHIVE)), "HTTP 403"),
        (when(asks_old_state, lambda: forbid("")), "HTTP 403"),
        (when(asks_old_state, lambda: result("0x")), "no state at the final block"),
    ],
    ids=["geth", "403", "bare 403", "Erigon"],
)
async def test_pruned_state_is_a_warning(bench, rule, said):
    found = await probe(bench, rule)
    assert found.keys() == {"state"}
    assert found["state"].startswith("warning")
    assert said in found["state"]


@pytest.mark.parametrize(
    ("method", "check", "verdict"),
    [
        ("eth_maxPriorityFeePerGas", "methods", "failed"),
        ("eth_estimateGas", "methods", "failed"),
        ("eth_getTransactionReceipt", "methods", "failed"),
        ("eth_simulateV1", "methods", "failed"),
        ("eth_sendRawTransaction", "sending", "failed"),
        ("eth_getLogs", "logs", "failed"),
        ("eth_getBlockReceipts", "receipts", "warning"),
    ],
)
async def test_a_missing_method_is_named(bench, method, check, verdict):
    found = await probe(bench, answering(method, NO_METHOD), wallet_factories=(FACTORY,))
    assert found[check].startswith(verdict)
    assert method in found[check]
    assert "Method not found" in found[check]


async def test_simulation_is_not_asked_for_without_wallet_factories(bench):
    assert await probe(bench, answering("eth_simulateV1", NO_METHOD)) == {}


async def test_a_node_that_takes_no_block_hash_fails(bench):
    by_hash = when(lambda call: "blockHash" in str(call["params"]), lambda: error("invalid params"))
    assert (await probe(bench, by_hash))["methods"].startswith("failed: it does not serve state by")


@pytest.mark.parametrize("reply", [result(None), error("safe block not found")])
async def test_a_node_without_the_tag_in_use_fails(bench, reply, monkeypatch):
    monkeypatch.setattr(probes, "LAG_SECONDS", 0)
    no_tag = when(lambda call: "safe" in call["params"], lambda: reply)
    assert await probe(bench, no_tag) == {}
    found = await probe(bench, no_tag, final_depth="safe")
    assert found["finality"].startswith("failed: it shows no final block for finalDepth = safe")


async def test_finality_that_lags_is_a_warning(bench):
    async def long_ago(call, forward):
        reply = await forward(call)
        is_final = "finalized" in call["params"]
        return result(reply["result"] | {"timestamp": "0x1"}) if is_final else reply

    found = await probe(bench, long_ago, final_depth="finalized")
    assert found["finality"].startswith("warning")


async def test_a_plan_that_hides_old_blocks_is_named(bench):
    def hides(last):
        def is_old(call):
            is_logs = call["method"] == "eth_getLogs"
            return is_logs and int(call["params"][0]["fromBlock"], 16) <= last

        return when(is_old, lambda: forbid(ARCHIVE))

    assert (await probe(bench, hides(0)))["history"].startswith("warning")
    assert (await probe(bench, hides(await bench.height() - 1)))["history"].startswith("failed")


@pytest.mark.parametrize(("minutes", "verdict"), [(5, "warning"), (120, "failed")])
async def test_an_old_head_is_named(bench, minutes, verdict):
    head = await bench.anvil.call("eth_getBlockByNumber", ["latest", False])
    now = datetime.fromtimestamp(int(head["timestamp"], 16) + 60 * minutes, UTC)
    client = EvmClient(bench.network, bench.rpc, lambda: now)
    found = complaints([each async for each in probes.NodeProbe("node", client).findings()])
    assert found.keys() == {"head"}
    assert found["head"].startswith(verdict)


async def test_a_backend_that_lags_for_a_moment_draws_no_complaint(bench):
    lags = iter([True])
    rule = when(
        lambda call: call["method"] == "eth_call" and next(lags, False),
        lambda: error("header for hash not found"),
    )
    assert await probe(bench, rule) == {}
