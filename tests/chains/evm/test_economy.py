"""How few calls the watching of a chain takes, and that it still sees all that it must."""

from collections import Counter
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.chains.evm.bench import FINAL_DEPTH, new_address
from tests.support import evm_rules
from tests.support.mainnet import FinalTag
from tests.support.rpc_proxy import answering, error, result
from tollway.burner.guard import Guard
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.node import Invocation
from tollway.chains.evm.treasury.glances import GLANCES_PER_NONCE, USUAL_GLANCES
from tollway.chains.ports import Unavailable
from tollway.devnet.evm.calls import OWNER

# More than a walk by headers takes on.
FAR = 40
NOTHING_TO_USDC = {"to": OWNER}


class Journal:
    """As much of a treasury's book as the guard needs when nothing is in doubt."""

    def __init__(self, cursor):
        self.cursor, self.landed, self.seen, self.slots = cursor, set(), [], 0

    async def read(self):
        facts = {"epoch": "1", "cleared_epoch": "1", "is_replaced": False, "network": ""}
        return SimpleNamespace(signings_cursor=self.cursor, **facts)

    async def compare(self, row, tx_hashes, cursor, *, clear):
        self.cursor, self.seen = cursor, [*self.seen, *tx_hashes]
        return []

    async def have_landed(self, tx_hashes):
        return self.landed.issuperset(tx_hashes)

    async def next_slot(self, signer):
        return self.slots


@pytest.fixture(params=["blocks", "tag"])
async def guarded(request, bench):
    """Under the tag, finality is far and the node has no state there."""
    if request.param == "tag":
        bench.configure(final_depth="finalized")
        await bench.mine(FAR)
        bench.proxy.rules += [FinalTag(bench.height, FAR), evm_rules.pruned(states_kept=5)]
    return await guard_of(bench, FAR if request.param == "tag" else FINAL_DEPTH - 1)


async def guard_of(bench, lag):
    journal = Journal((await bench.treasury.opening()).cursor)
    guard = Guard(bench.treasury, journal, None, journal)
    await bench.mine()
    await guard.look()
    bench.proxy.methods.clear()
    return SimpleNamespace(look=guard.look, journal=journal, lag=lag)


async def pay_out(bench):
    transfer = bench.token("transfer(address,uint256)", OWNER, 5)
    return await bench.as_key(bench.keys.treasury, transfer)


async def test_an_idle_guard_takes_little_more_than_a_call_a_look(bench, guarded):
    looks = 2 * (USUAL_GLANCES + 1)
    for _ in range(looks):
        await bench.mine(2)
        await guarded.look()

    assert looks < len(bench.proxy.methods) <= 1.35 * looks, Counter(bench.proxy.methods)


async def test_usdc_that_a_stranger_takes_is_seen_by_the_first_look_after_finality(bench, guarded):
    approval = bench.token("approve(address,uint256)", OWNER, 9)
    approved = await bench.as_key(bench.keys.treasury, approval)
    pull = "transferFrom(address,address,uint256)"
    await bench.mine(guarded.lag)
    await guarded.look()
    assert guarded.journal.seen == [approved]

    taken = await bench.as_owner(pull, bench.network.treasury, OWNER, 9)
    await bench.mine(guarded.lag)
    await guarded.look()

    assert guarded.journal.seen == [approved, taken]


async def test_a_transaction_without_a_log_is_found_by_its_nonce(bench, guarded):
    signed = await bench.as_key(bench.keys.treasury, NOTHING_TO_USDC)
    await bench.mine(guarded.lag)

    for _ in range(GLANCES_PER_NONCE):
        await guarded.look()

    assert guarded.journal.seen == [signed]


async def test_what_a_glance_cannot_show_is_found_by_the_next_reading(bench, guarded):
    signed = [await bench.as_key(bench.keys.treasury, NOTHING_TO_USDC), await pay_out(bench)]
    await bench.mine(guarded.lag)

    # As if they had taken the nonces of the journal's own attempts.
    guarded.journal.slots = 10**6

    with bench.proxy.using(answering("eth_getLogs", result([]))):
        for _ in range(USUAL_GLANCES + 1):
            await guarded.look()

    assert guarded.journal.seen == signed


async def test_a_payout_that_the_journal_has_as_landed_brings_no_reading_on(bench, guarded):
    guarded.journal.landed.add(await pay_out(bench))
    guarded.journal.slots = int(
        await bench.rpc.call("eth_getTransactionCount", [bench.network.treasury, "latest"]), 16
    )
    await bench.mine(guarded.lag)

    for _ in range(10):
        await guarded.look()

    assert len(bench.proxy.methods) <= 11


async def test_a_glance_that_fails_is_followed_by_a_reading(bench):
    guarded = await guard_of(bench, FINAL_DEPTH)
    paid = await pay_out(bench)
    await bench.mine(FINAL_DEPTH)

    async def without_tags(call, forward):
        is_glance = call["method"] == "eth_getLogs" and call["params"][0]["toBlock"] == "latest"
        return error("invalid params") if is_glance else await forward(call)

    with bench.proxy.using(without_tags):
        await guarded.look()
    assert guarded.journal.seen == [paid]

    bench.proxy.down = True
    for _ in range(2):
        with pytest.raises(Unavailable):
            await guarded.look()


@pytest.mark.parametrize("is_hiding", [False, True])
async def test_payouts_that_await_finality_cost_a_pruned_node_no_whole_blocks(bench, is_hiding):
    bench.configure(final_depth="finalized")
    await bench.mine(FAR)
    bench.proxy.rules += [FinalTag(bench.height, FAR), evm_rules.pruned(states_kept=5)]
    cursor = (await bench.treasury.opening()).cursor
    hidden = [await bench.as_key(bench.keys.treasury, NOTHING_TO_USDC)] if is_hiding else []
    await bench.mine(FAR)
    await pay_out(bench)
    await bench.mine(5)
    bench.proxy.methods.clear()

    assert (await bench.signings_since(cursor)).tx_hashes == hidden
    assert is_hiding or len(bench.proxy.methods) < 20


async def test_following_a_block_takes_the_poll_and_no_other_call(bench, monkeypatch):
    monkeypatch.setattr("tollway.chains.evm.heads.POLLED_HEAD_LASTS_SECONDS", 60)
    heads = EvmClient(bench.network, bench.rpc, bench.clock).heads
    await heads.tips()
    bench.proxy.methods.clear()

    for _ in range(5):
        await bench.mine()
        await heads.next_block()
        tips = await heads.tips()
        assert (tips.head.number, tips.final.number) == (top := await bench.height(), top - 2)

    assert bench.proxy.methods == ["eth_getBlockByNumber"] * 5


async def test_a_far_final_tag_is_read_again_only_outside_the_polls(bench, monkeypatch):
    for name in ("POLLED_HEAD_LASTS_SECONDS", "FAR_TAG_LASTS_SECONDS", "IDLE_AFTER_WAITS"):
        monkeypatch.setattr(f"tollway.chains.evm.heads.{name}", 600)
    monkeypatch.setattr("tollway.chains.evm.heads.FAR_FINALITY_SECONDS", 0.01)
    bench.proxy.rules.append(FinalTag(bench.height, 3))
    heads = EvmClient(replace(bench.network, final_depth="safe"), bench.rpc, bench.clock).heads
    first = await heads.tips()
    await bench.mine()
    bench.proxy.methods.clear()

    await heads.next_block()
    polled = await heads.tips()

    assert (polled.head.number, polled.final) == (first.head.number + 1, first.final)
    assert len(bench.proxy.methods) == 1
    assert (await heads.tips()).final.number == first.final.number + 1


async def test_a_head_that_one_backend_made_up_does_not_slow_later_waits(bench, monkeypatch):
    monkeypatch.setattr("tollway.chains.evm.heads.LONGEST_WAIT_SECONDS", 0.3)
    monkeypatch.setattr("tollway.chains.evm.heads.LONGEST_WAIT_ON_SLOW_CHAINS_SECONDS", 0.3)
    monkeypatch.setattr("tollway.chains.evm.heads.IDLE_AFTER_WAITS", 1000)
    heads = EvmClient(replace(bench.network, block_seconds=0.1), bench.rpc, bench.clock).heads

    async def far_ahead(call, forward):
        return result((await forward(call))["result"] | {"number": hex(10**12)})

    with bench.proxy.using(far_ahead):
        await heads.next_block()
    await heads.next_block()
    await bench.mine()
    bench.proxy.methods.clear()
    await heads.next_block()

    assert len(bench.proxy.methods) == 1


@pytest.mark.parametrize(("code", "calls"), [(None, 2), ("0x", 5), ("0x5f5ff3", 5)])
async def test_reads_are_packed_only_through_the_real_multicall(bench, code, calls):
    client = EvmClient(bench.network, bench.rpc, bench.clock)
    if code:
        bench.proxy.rules.append(answering("eth_getCode", result(code)))
    accounts = [bench.buyer, *bench.network.gas_addresses]
    questions = [client.calls.usdc.balance_of(a) for a in (bench.buyer, new_address())]
    truth = await client.node.views(questions), await client.node.balances(accounts)
    bench.proxy.methods.clear()

    assert (await client.packed.views(questions), await client.packed.balances(accounts)) == truth
    assert len(bench.proxy.methods) == 1 + calls
    with pytest.raises(Unavailable, match="knows no contract"):
        await client.packed.views([*questions, Invocation(new_address(), b"")])
