"""The guard, the audit and the observer behind the limits of providers' plans."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager, suppress

import pytest

from tests.chains.evm.bench import FINAL_DEPTH, FUNDS, new_address
from tests.support import evm_rules
from tests.support.metered import MeteredProvider, Plan, Wording
from tests.support.rpc_proxy import HangUp, answering, error, result, serving
from tollway.chains.evm import ancestry
from tollway.chains.evm.ancestry import Ancestry
from tollway.chains.evm.block_hashes import HISTORY_CONTRACT, BlockHashes
from tollway.chains.evm.node import Node
from tollway.chains.ports import Depth, Refusal, Unavailable
from tollway.chains.rpc import JsonRpc
from tollway.chains.rpc.limits import StatedLimits
from tollway.devnet.evm.calls import OWNER
from tollway.messages.calls import Transfer


class Provider(MeteredProvider):
    """It can refuse old state by the HTTP status, which no rule can."""

    old_state = None

    async def handle(self, incoming):
        body = await incoming.json()
        for call in (body if isinstance(body, list) else [body]) if self.old_state else ():
            if "error" in await evm_rules.pruned(states_kept=1)(call, self._harmless):
                return self.old_state.of_whole()
        return await super().handle(incoming)

    async def _harmless(self, call):
        is_state = call["method"] in evm_rules.STATE_METHODS
        return result(None) if is_state else await self._through((), call)


@asynccontextmanager
async def behind(bench, plan, **stated):
    async with serving(lambda http: Provider(http, bench.running.url, plan)) as provider:
        limits = StatedLimits(**stated)
        bench.rpc = JsonRpc(bench.http, bench.network.id, [provider.url], 30, stated=limits)
        bench.restart()
        yield provider


async def pay_out(bench, count):
    attempts = await bench.send(
        *(Transfer(recipient=new_address(), amount=1) for _ in range(count))
    )
    await bench.mine(FINAL_DEPTH + 1)
    return [attempt.signed.tx_hash for attempt in attempts]


@pytest.mark.parametrize("batch", [10, 3, 0])
async def test_the_guard_reads_more_payouts_than_a_batch_holds(bench, batch):
    async with behind(bench, Plan(batch=batch)) as provider:
        opening = await bench.treasury.opening()
        sent = await pay_out(bench, 14)

        assert (await bench.signings_since(opening.cursor)).tx_hashes == sent
        assert provider.refused["batch"]


async def test_a_range_limit_that_is_named_only_in_data_is_learned_once(bench):
    async with behind(bench, Plan(log_blocks=10)) as provider:
        opening = await bench.treasury.opening()
        await bench.deposit(7)
        await bench.mine(90)

        assert [m.amount for m in (await bench.history_since(opening.cursor)).movements] == [7]
        assert provider.refused["range"]
        provider.refused.clear()
        bench.restart()
        assert (await bench.signings_since(opening.cursor)).tx_hashes == []
        assert not provider.refused.total()


def empty_when_pruned():
    """Erigon 2 answers for state that it has pruned as if no account existed."""
    pruned = evm_rules.pruned(states_kept=1)

    async def rule(call, forward):
        if (reply := await pruned(call, forward)) != error("missing trie node"):
            return reply
        return result("0x" if call["method"] == "eth_call" else "0x0")

    return rule


OLD_STATE = {
    "403 with words": Wording(-32002, "Archive requests are not available on your plan", 403),
    "a bare 403": Wording(0, "Forbidden", 403),
    "unknown words": Wording(-39001, "das ist zu alt"),
    "empty": None,
}


@pytest.mark.parametrize("wording", OLD_STATE.values(), ids=OLD_STATE)
async def test_a_node_without_old_state_is_read_by_its_blocks_however_it_says_so(bench, wording):
    await bench.as_key(bench.keys.treasury, {"to": OWNER})
    await bench.mine(FINAL_DEPTH)
    bench.configure(log_span_blocks=2)
    async with behind(bench, Plan()) as provider:
        provider.old_state = wording
        provider.rules = [] if wording else [empty_when_pruned()]
        opening = await bench.treasury.opening()
        unlogged = await bench.as_key(bench.keys.treasury, {"to": OWNER})
        await bench.deposit(7)
        await bench.mine(FINAL_DEPTH + 2)

        assert opening.next_slot == 1
        assert (await bench.signings_since(opening.cursor)).tx_hashes == [unlogged]
        assert (await bench.history_since(opening.cursor)).balance == FUNDS + 7


async def test_a_node_that_is_failing_is_not_taken_for_pruned(bench):
    opening = await bench.treasury.opening()
    await bench.mine(FINAL_DEPTH)

    async def failing(call, forward):
        is_old = call["method"] == "eth_getTransactionCount"
        return error("upstream timed out", -32603) if is_old else await forward(call)

    with bench.proxy.using(failing), pytest.raises(Unavailable, match="upstream timed out"):
        await bench.treasury.signings(opening.cursor)


async def test_the_start_up_calls_pass_where_posting_to_ethereum_is_dear(bench):
    with bench.proxy.using(evm_rules.nitro(per_byte=5000)):
        await bench.treasury.check()
        assert (await bench.treasury.opening()).balance == FUNDS


async def test_a_revert_that_a_node_gives_as_a_result_is_a_revert(bench):
    async def as_result(call, forward):
        reply = await forward(call)
        is_revert = call["method"] == "eth_call" and "error" in reply
        return result(reply["error"]["data"]) if is_revert else reply

    with bench.proxy.using(as_result), pytest.raises(Refusal, match="insufficient_balance"):
        await bench.pull(2 * FUNDS)


def allowance(method, calls):
    """Hangs up on the method once it has been served so often, until `served` is cleared."""
    served = Counter()

    async def rule(call, forward):
        served[call["method"]] += 1
        if call["method"] == method and served[method] > calls:
            raise HangUp
        return await forward(call)

    return rule, served


async def in_instalments(read, served):
    """Reads again after each failure, with a fresh allowance. It ends only if progress is kept."""
    for _ in range(12):
        served.clear()
        with suppress(Unavailable):
            return await read()
    pytest.fail("a failure throws its page away")


async def test_the_guard_keeps_the_transactions_that_it_has_read_of_a_page(bench):
    opening = await bench.treasury.opening()
    sent = await pay_out(bench, 60)
    rule, served = allowance("eth_getTransactionByHash", 30)

    with bench.proxy.using(rule):
        page = await in_instalments(lambda: bench.treasury.signings(opening.cursor), served)

    assert page.tx_hashes == sent


async def test_the_guard_keeps_the_blocks_that_it_has_read_of_a_page(bench):
    opening = await bench.treasury.opening()
    await bench.mine(20)
    unlogged = await bench.as_key(bench.keys.treasury, {"to": OWNER})
    await bench.mine(FINAL_DEPTH)
    whole_blocks = Counter()

    async def scarce(call, forward):
        whole_blocks[None] += call["params"][1:] == [True]
        if whole_blocks[None] > 10:
            raise HangUp
        return await forward(call)

    with bench.proxy.using(scarce, evm_rules.pruned(states_kept=1)):
        page = await in_instalments(lambda: bench.treasury.signings(opening.cursor), whole_blocks)

    assert page.tx_hashes == [unlogged]


async def test_the_audit_keeps_the_logs_that_it_has_read_of_the_blocks_before_finality(bench):
    bench.configure(final_depth=40, log_span_blocks=2)
    await bench.mine(40)
    opening = await bench.treasury.opening()
    await bench.deposit(7)
    bench.restart()
    rule, served = allowance("eth_getLogs", 12)

    with bench.proxy.using(rule):
        page = await in_instalments(lambda: bench.treasury.history(opening.cursor), served)

    assert (page.balance, [m.amount for m in page.unconfirmed]) == (FUNDS, [7])


async def test_logs_that_were_kept_go_with_the_blocks_that_a_reorganisation_replaces(bench):
    opening = await bench.treasury.opening()
    await bench.deposit(7)
    assert (await bench.treasury.history(opening.cursor)).unconfirmed

    await bench.reorganise(1)
    await bench.anvil.call("anvil_dropAllTransactions")
    bench.proxy.methods.clear()

    assert not (await bench.treasury.history(opening.cursor)).unconfirmed
    assert "eth_getBlockReceipts" not in bench.proxy.methods


async def without_history_contract(call, forward):
    is_to_it = call["method"] == "eth_call" and call["params"][0]["to"] == HISTORY_CONTRACT
    return result("0x") if is_to_it else await forward(call)


@pytest.mark.parametrize("has_contract", [True, False])
async def test_a_block_far_below_is_linked_by_the_chains_state_or_else_by_headers(
    bench, has_contract
):
    [attempt] = await bench.send(await bench.pull(100))
    await bench.mine(60)
    bench.proxy.rules += [evm_rules.pruned(states_kept=1)]
    bench.proxy.rules += [] if has_contract else [without_history_contract]
    bench.proxy.methods.clear()

    assert (await bench.fate(attempt)).depth is Depth.FINAL
    assert (bench.proxy.methods.count("eth_getBlockByNumber") < 20) is has_contract


async def test_a_backend_that_lacks_the_head_leaves_the_linking_to_headers(bench):
    [attempt] = await bench.send(await bench.pull(100))
    await bench.mine(60)

    with bench.proxy.using(answering("eth_call", error("header for hash not found"))):
        assert (await bench.fate(attempt)).depth is Depth.FINAL


async def test_the_chains_state_is_waited_for_where_headers_would_not_be(bench, monkeypatch):
    monkeypatch.setattr(ancestry, "PATIENCE_SECONDS", 0)
    old = await Node(bench.rpc).block("latest")
    await bench.mine(60)

    async with behind(bench, Plan(), calls_per_second=1000):
        node = Node(bench.rpc)
        assert await Ancestry(node).is_under(await node.block("latest"), old.number, old.hash)


async def test_the_chains_state_links_nothing_to_a_block_of_an_abandoned_fork(bench):
    node = Node(bench.rpc)
    shared = await node.block("latest")
    await bench.deposit(1)
    await bench.mine(20)
    abandoned = await node.block("latest")
    await bench.reorganise(21)
    await bench.mine(2)
    hashes = BlockHashes(node)

    assert await hashes.ancestor(await node.block(abandoned.number), shared.number) == shared.hash
    assert await hashes.ancestor(abandoned, shared.number + 1) is None


async def test_a_long_walk_of_headers_on_a_slow_plan_holds_up_no_other_payment(bench):
    [old] = await bench.send(await bench.pull(100))
    await bench.mine(45)
    [new] = await bench.send(await bench.pull(100))
    await bench.mine()
    above = await bench.height() - 25
    is_open = asyncio.Event()

    async def slow_for_old_headers(call, forward):
        at = call["params"][0] if call["method"] == "eth_getBlockByNumber" else ""
        if at.startswith("0x") and int(at, 16) < above:
            await is_open.wait()
        return await forward(call)

    async with behind(bench, Plan(), calls_per_second=1000) as provider:
        provider.rules = [without_history_contract, slow_for_old_headers]

        async def depths():
            fates = await bench.chain.observe([old, new])
            return [fates[attempt.signed.tx_hash].depth for attempt in (old, new)]

        async def new_is_answered():
            return (seen := await depths())[1] >= Depth.ANSWER and seen

        assert (await bench.until(new_is_answered))[0] is Depth.INCLUDED
        is_open.set()
        assert (await bench.final(old)).proof.amount == 100
