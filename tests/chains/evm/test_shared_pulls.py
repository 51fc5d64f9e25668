"""Many pulls in one transaction, on the real Multicall3 and the real token."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest
from eth_abi import encode
from msgspec.structs import replace

from tests.chains.evm.bench import FINAL_DEPTH, FUNDS, GWEI, new_address
from tests.support.rpc_proxy import result
from tollway.chains.evm import multicall, packed_reads
from tollway.chains.evm.builder import SHARED_GIVE_WAY_SECONDS
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.contracts import MULTICALL3
from tollway.chains.evm.node import Invocation
from tollway.chains.evm.probes import NodeProbe
from tollway.chains.evm.transactions import Unsigned
from tollway.chains.findings import Verdict
from tollway.chains.network import OtherTreasury
from tollway.chains.ports import Attempt, Depth, Keys, Mined, Unavailable, Unseen
from tollway.chains.rpc import JsonRpc
from tollway.devnet.evm.calls import transact
from tollway.devnet.evm.genesis import address_of, new_key
from tollway.runtime.sending import chain_of

ARBITRUMS_BYTES = 95_000


@pytest.fixture
def bench(bench):
    bench.configure(pulls_per_transaction=1000)
    return bench


async def sign(bench, pulls):
    drafts = await asyncio.gather(*(bench.chain.prepare_shared("", pull) for pull in pulls))
    places, attempts = Counter(), []
    for n, signed in enumerate(await bench.chain.sign(drafts, bench.lanes())):
        fields = {"call": pulls[n], "signed": signed, "place": places[signed.tx_hash]}
        attempts.append(Attempt(effect_key=str(n), number=1, signed_at=bench.clock(), **fields))
        places[signed.tx_hash] += 1
    return attempts


async def land(bench, attempts):
    assert await bench.chain.broadcast([a.signed for a in attempts if not a.place]) == {}
    await bench.mine(FINAL_DEPTH)
    return await statuses(bench, attempts)


async def statuses(bench, attempts):
    found = await bench.chain.observe(attempts)
    return [found[attempt.id] for attempt in attempts]


async def some_pulls(bench, count):
    return [await bench.pull(1000) for _ in range(count)]


def test_the_call_is_what_an_abi_encoder_makes():
    calls = [Invocation(new_address(), bytes(range(size))) for size in (0, 4, 32, 229)]
    rows = [(call.to, True, call.data) for call in calls]
    expected = bytes.fromhex("82ad56cb") + encode(["(address,bool,bytes)[]"], [rows])
    assert multicall.aggregate(calls) == Invocation(MULTICALL3, expected)


@pytest.mark.parametrize("count", [2, multicall.MAX_MEMBERS])
async def test_the_dearest_members_fit_a_tight_limit_and_split_the_cost(bench, count):
    """Each has a payer of its own, and pays a wallet that holds nothing."""
    keys, wallets = [new_key() for _ in range(count)], [new_address() for _ in range(count)]
    mints = [bench.token("mint(address,uint256)", address_of(key), 2000) for key in keys]
    await transact(bench.anvil, *mints)
    pulls = []
    for bench.buyer_key, wallet in zip(keys, wallets, strict=True):
        pulls.append(await bench.pull(1000, wallet))
    attempts = await sign(bench, pulls)
    mined = await land(bench, attempts)

    [signed] = {attempt.signed.raw for attempt in attempts}
    receipt = await bench.anvil.call("eth_getTransactionReceipt", [attempts[0].signed.tx_hash])
    gas_used, price = (int(receipt[name], 16) for name in ("gasUsed", "effectiveGasPrice"))
    assert len({each.proof.event_id for each in mined}) == count
    assert await bench.balance(wallets[-1]) == 1000
    assert sum(each.cost for each in mined) == gas_used * price
    assert Unsigned.within(signed).gas < min(1.4 * gas_used, 15_000_000)
    assert len(signed) < ARBITRUMS_BYTES


async def test_a_payer_with_code_goes_alone_though_its_key_signed(bench):
    plain = await some_pulls(bench, 2)
    bench.buyer_key = new_key()
    await bench.as_owner("mint(address,uint256)", bench.buyer, 1000)
    delegated = await bench.pull(1000)
    await bench.anvil.call("anvil_setCode", [bench.buyer, f"0xef0100{new_address()[2:]}"])
    attempts = await sign(bench, [plain[0], delegated, plain[1]])
    assert [attempt.signed.members for attempt in attempts] == [2, 1, 2]


@pytest.mark.parametrize("other", ["0x", "0x00"], ids=["no code", "code that does nothing"])
async def test_without_multicall3_each_pull_goes_alone_and_check_says_so(bench, other):
    async def finding():
        probe = NodeProbe("node", EvmClient(bench.network, bench.rpc, bench.clock))
        return next(iter([f async for f in probe.findings() if "shared pulls" in f.check]))

    assert (await finding()).status is Verdict.OK
    code = await bench.anvil.call("eth_getCode", [MULTICALL3, "latest"])
    await bench.anvil.call("anvil_setCode", [MULTICALL3, other])
    try:
        attempts = await sign(bench, await some_pulls(bench, 2))
        assert [attempt.signed.members for attempt in attempts] == [1, 1]
        assert all(each.proof for each in await land(bench, attempts))
        assert (await finding()).status is Verdict.WARNING
    finally:
        await bench.anvil.call("anvil_setCode", [MULTICALL3, code])


async def test_multicall3_is_remembered_once_seen_and_its_absence_is_not(bench, monkeypatch):
    monkeypatch.setattr(packed_reads, "ABSENCE_LASTS_SECONDS", 0)
    pulls = await some_pulls(bench, 2)

    async def members_while_told(code):
        async def rule(call, forward):
            is_asked = call["method"] == "eth_getCode" and call["params"][0] == MULTICALL3
            return result(code) if is_asked else await forward(call)

        with bench.proxy.using(rule):
            return (await sign(bench, pulls))[0].signed.members

    with pytest.raises(Unavailable):
        await members_while_told(None)
    # As a backend answers that has yet to catch up.
    assert await members_while_told("0x") == 1
    assert (await sign(bench, pulls))[0].signed.members == 2
    assert [await members_while_told(code) for code in ("0x", None)] == [2, 2]


async def test_a_cap_on_the_whole_fee_makes_smaller_transactions(bench):
    pulls = await some_pulls(bench, 8)
    bid = Unsigned.within((await sign(bench, pulls))[0].signed.raw).fees.cap
    bench.configure(max_transaction_fee_wei=400_000 * bid)
    attempts = await sign(bench, pulls)
    assert [attempt.signed.members for attempt in attempts] == [4] * 8
    assert all(each.proof for each in await land(bench, attempts))


async def test_one_that_a_node_keeps_out_gives_way_while_its_members_have_time(bench):
    first, _ = await sign(bench, await some_pulls(bench, 2))
    assert await bench.chain.replace(first) is None
    waited = timedelta(seconds=SHARED_GIVE_WAY_SECONDS + 1)
    filler = await bench.chain.replace(replace(first, signed_at=first.signed_at - waited))
    assert (filler.filler, filler.members, filler.slot) == (True, 2, first.signed.slot)

    bench.configure(max_transaction_fee_wei=150_000 * 50 * GWEI)
    await bench.set_base_fee(40 * GWEI)
    assert (await bench.chain.replace(first)).filler


async def test_an_old_one_is_offered_again_before_it_gives_way(bench):
    """As after a reorganisation or an outage, when no node has kept it out."""
    first, _ = await sign(bench, await some_pulls(bench, 2))
    old = replace(first, signed_at=first.signed_at - timedelta(seconds=SHARED_GIVE_WAY_SECONDS + 1))
    assert await bench.chain.replace(old) is None
    assert (await bench.chain.replace(old)).filler


async def test_a_key_is_given_no_more_than_a_node_would_take_from_it(bench):
    bench.use_one_gas_key()
    pulls = await some_pulls(bench, 16)
    balance = Unsigned.within((await sign(bench, pulls))[0].signed.raw).most_cost * 3 // 4
    await bench.anvil.call("anvil_setBalance", [bench.network.gas_addresses[0], hex(balance)])
    bench.restart()
    drafts = [await bench.chain.prepare_shared("", pull) for pull in pulls]
    signed = {each.raw for each in await bench.chain.sign(drafts, bench.lanes()) if each}
    assert balance // 2 < sum(Unsigned.within(raw).most_cost for raw in signed) <= balance


async def test_a_look_at_one_that_is_pending_costs_no_more_for_more_members(bench):
    attempts = await sign(bench, await some_pulls(bench, 8))
    mark = len(bench.proxy.methods)
    assert await statuses(bench, attempts) == [Unseen()] * 8
    assert bench.proxy.methods[mark:].count("eth_getTransactionCount") == 1


async def test_a_member_has_failed_only_if_the_token_agrees_with_the_receipt(bench):
    attempts = await sign(bench, [await bench.pull(FUNDS), await bench.pull(1)])
    paid, overdrawn = await land(bench, attempts)
    assert (paid.proof.amount, paid.failure) == (FUNDS, None)
    assert (overdrawn.depth, overdrawn.proof, bool(overdrawn.failure)) == (Depth.FINAL, None, True)

    async def drop_logs(call, forward):
        reply = await forward(call)
        if call["method"] == "eth_getTransactionReceipt" and reply.get("result"):
            reply["result"]["logs"] = []
        return reply

    with bench.proxy.using(drop_logs):
        hidden, _ = await statuses(bench, attempts)
    assert isinstance(hidden, Unseen)
    assert hidden.doubt
    assert hidden.is_in_block
    assert isinstance(shown := (await statuses(bench, attempts))[0], Mined)
    assert shown.proof


async def test_two_providers_agree_on_each_member_and_on_one_that_landed_alone(bench):
    first, second = await bench.pull(FUNDS), await bench.pull(1)
    shared = await sign(bench, [first, second])
    await land(bench, shared)
    await bench.as_owner("mint(address,uint256)", bench.buyer, 1)
    bench.restart()
    [alone] = await sign(bench, [second])
    await land(bench, [alone])
    attempts = [*shared, replace(alone, effect_key=shared[1].effect_key, number=2)]

    network = replace(bench.network, require_agreement=True)
    rpc = JsonRpc(bench.http, network.id, [bench.running.url, bench.proxy.url], 30)
    bench.chain = chain_of(network, rpc, bench.clock, Keys())
    assert bench.chain.can_share(first)
    bench.proxy.down = True
    assert {each.depth for each in await statuses(bench, attempts)} == {Depth.ANSWER}
    bench.proxy.down = False

    async def agreed():
        found = await statuses(bench, attempts)
        assert all(isinstance(each, Mined) for each in found), found
        return all(each.depth is Depth.FINAL for each in found) and found

    assert [bool(each.proof) for each in await bench.until(agreed)] == [True, False, True]


async def test_two_treasuries_are_never_paid_in_one_transaction(bench):
    other, wallet = new_address(), new_address()
    bench.configure(other_treasuries=(OtherTreasury(address=other),))
    pulls = [await bench.pull(1000, to) for to in (None, other, wallet, other)]
    hashes = [attempt.signed.tx_hash for attempt in await sign(bench, pulls)]
    assert hashes[0] == hashes[2] != hashes[1] == hashes[3]
