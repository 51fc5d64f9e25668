"""`tollway check` names what a node lacks, and the mend."""

import pytest

from tests.chains.solana.test_plans import metered
from tests.chains.solana.test_silence import REFUND, through
from tests.support.hostile.solana import accounts_cap
from tests.support.metered import UNBATCHED_PLAN
from tests.support.rpc_proxy import answering, error, result
from tollway.chains import probes
from tollway.chains.solana import adapter

NO_METHOD = error("Method not found", -32601)
NO_HISTORY = error("Transaction history is not available from this node", -32011)
FIVE = error("getMultipleAccounts is limited to a 5 range, upgrade from discover plan", -32615)


@pytest.fixture(autouse=True)
async def with_a_past(cluster, monkeypatch):
    monkeypatch.setattr(probes, "REST_SECONDS", 0)
    await cluster.make("refund", REFUND)
    cluster.ledger.skip(5000, 0)


async def complaints(cluster, rpc):
    findings = await adapter.checks(cluster.network, {"node": rpc})
    assert len(findings) == 10
    return {f.check: f"{f.status}: {f.detail}" for f in findings if f.status != "ok" and f.mend}


async def without_old_statuses(call, forward):
    return (
        NO_HISTORY if {"searchTransactionHistory": True} in call["params"] else await forward(call)
    )


async def without_whole_blocks(call, forward):
    is_whole = call["method"] == "getBlock" and call["params"][1]["transactionDetails"] == "full"
    return error("Response is too big", -32008) if is_whole else await forward(call)


@pytest.mark.parametrize(
    ("rule", "check", "status", "words"),
    [
        (answering("simulateTransaction", NO_METHOD), "methods", "failed", "simulateTransaction"),
        (answering("getRecentPrioritizationFees", NO_METHOD), "methods", "failed", "Method not"),
        (answering("sendTransaction", NO_METHOD), "sending", "failed", "sendTransaction"),
        (accounts_cap(5, FIVE), "accounts", "warning", "takes 5, not 100"),
        (accounts_cap(25, error("no", -32602)), "accounts", "warning", "takes 20, not 100"),
        (accounts_cap(2, error("no", -32602)), "accounts", "failed", "fewer than 3"),
        (answering("getSignaturesForAddress", NO_HISTORY), "transactions", "failed", "history is"),
        (answering("getSignaturesForAddress", result([])), "transactions", "failed", "lists no"),
        (answering("getTransaction", result(None)), "transactions", "failed", "getTransaction"),
        (without_old_statuses, "transactions", "failed", "searchTransactionHistory"),
        (without_whole_blocks, "blocks", "failed", "getBlock with transactions"),
        (answering("getFirstAvailableBlock", result(500_004_000)), "history", "warning", "hours"),
    ],
)
async def test_what_a_node_lacks_is_named(cluster, rule, check, status, words):
    async with through(cluster, rule) as rpc:
        [(named, complaint)] = (await complaints(cluster, rpc)).items()

    assert named == f"node {check}"
    assert complaint.startswith(status)
    assert words in complaint


async def test_a_node_without_blocks_fails(cluster):
    async with through(cluster, answering("getBlock", NO_METHOD)) as rpc:
        assert (await complaints(cluster, rpc))["node blocks"].startswith("failed")


async def test_a_plan_without_batches_is_a_warning_with_the_nodes_words(cluster):
    async with metered(cluster, UNBATCHED_PLAN) as (_, rpc):
        [complaint] = (await complaints(cluster, rpc)).values()

    assert complaint.startswith("warning: takes no batches")
    assert "only available for paid plans" in complaint
