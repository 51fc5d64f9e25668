"""Nonces, prices and the rules of real nodes."""

import asyncio
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.chains.evm.bench import FINAL_DEPTH, FUNDS, GWEI, new_address
from tests.support import evm_rules
from tests.support.evm_rules import SEND
from tests.support.rpc_proxy import error, rpc_proxy
from tollway.chains.evm import errors
from tollway.chains.evm.transactions import Unsigned
from tollway.chains.fence import fence_for
from tollway.chains.ports import Depth, Keys, Mined, NeedsUpkeep, Refusal, Unavailable, Unseen
from tollway.chains.rpc import JsonRpc
from tollway.messages.calls import Transfer


def transfer():
    return Transfer(recipient=new_address(), amount=1000)


async def pulls(bench, how_many):
    return await asyncio.gather(*(bench.pull(1000) for _ in range(how_many)))


async def all_land(bench, attempts):
    await bench.mine(FINAL_DEPTH)
    statuses = await bench.chain.observe(attempts)
    return all(isinstance(status, Mined) and status.proof for status in statuses.values())


async def test_twenty_pulls_share_the_gas_keys_and_one_block(bench):
    attempts = await bench.send(*await pulls(bench, 12)) + await bench.send(*await pulls(bench, 8))

    assert await all_land(bench, attempts)
    assert await bench.balance(bench.network.treasury) == FUNDS + 20_000
    assert Counter(a.signed.signer for a in attempts) == dict.fromkeys(
        bench.network.gas_addresses, 10
    )


async def test_a_gas_key_without_gas_is_passed_over(bench):
    empty, funded = bench.network.gas_addresses
    await bench.anvil.call("anvil_setBalance", [empty, "0x0"])

    attempts = await bench.send(*await pulls(bench, 3))

    assert {attempt.signed.signer for attempt in attempts} == {funded}
    assert await all_land(bench, attempts)


async def test_no_key_runs_further_ahead_of_the_chain_than_allowed(bench):
    bench.configure(max_pending_per_key=2)
    await bench.send(transfer())
    drafts = [await bench.chain.prepare("key", transfer()) for _ in range(2)]

    assert [s and s.slot for s in await bench.chain.sign(drafts, bench.lanes())] == [1, None]
    await bench.mine()
    assert [s.slot for s in await bench.chain.sign(drafts, bench.lanes())] == [1, 2]


async def test_a_process_without_the_treasury_key_cannot_pay_out(bench):
    bench.keys = Keys(gas=bench.keys.gas)
    bench.restart()

    with pytest.raises(Refusal, match="treasuryKey"):
        await bench.sign(transfer())


async def test_a_gas_key_catches_up_with_the_chain(bench):
    bench.use_one_gas_key()
    await bench.as_key(bench.keys.gas[0], {"to": new_address()})

    [attempt] = await bench.send(await bench.pull(1000))

    assert attempt.signed.slot == 1
    assert await all_land(bench, [attempt])


@pytest.mark.parametrize("blocks", [0, 1], ids=["pooled", "mined"])
async def test_the_treasury_never_catches_up(bench, blocks):
    await bench.send(transfer())
    for _ in range(blocks):
        await bench.mine()
    bench.next_slots.clear()

    with pytest.raises(Refusal) as refusal:
        await bench.sign(transfer())

    assert (refusal.value.code, refusal.value.can_heal) == (errors.TREASURY_AHEAD, True)


async def test_a_nonce_that_was_taken_and_never_sent_is_sent_later(bench):
    bench.use_one_gas_key()
    [unsent] = await bench.sign(await bench.pull(1000))
    later = await bench.send(*await pulls(bench, 2))
    await bench.mine()
    assert await bench.fate(later[0]) == Unseen()

    assert [await bench.chain.replace(attempt) for attempt in (unsent, *later)] == [None] * 3
    await bench.chain.broadcast([unsent.signed])

    assert await all_land(bench, [unsent, *later])


async def test_a_pull_that_expired_unsent_gives_its_nonce_to_a_filler(bench):
    bench.use_one_gas_key()
    [unsent] = await bench.sign(await bench.pull(1000))
    [later] = await bench.send(bench.mint())
    await bench.pass_time(301)
    bench.restart()

    filler = await bench.replaced(unsent)

    assert (filler.signed.filler, filler.signed.slot) == (True, unsent.signed.slot)
    status = await bench.final(filler)
    assert (status.proof, status.failure) == (None, None)
    assert await all_land(bench, [later])
    assert await bench.balance(bench.buyer) == FUNDS


async def test_what_holds_up_a_gas_key_gives_way_in_the_end_but_never_a_payout(bench):
    mint, payout = await bench.sign(bench.mint(), transfer())
    kinds = []

    for _ in range(2):
        await bench.pass_time(400)
        mint, payout = [
            bench.commit(a.effect_key, a.call, await bench.chain.replace(a), a.number + 1)
            for a in (mint, payout)
        ]
        kinds.append((mint.signed.filler, payout.signed.filler))

    assert kinds == [(False, False), (True, False)]


async def test_a_burn_that_the_base_fee_overtook_is_bumped_and_burns_once(bench):
    bench.proxy.rules.append(evm_rules.ten_percent_bump())
    await bench.land((await bench.chain.due_upkeep([]))[0])
    [first] = await bench.send(bench.burn(1000))
    await bench.set_base_fee(50 * GWEI)
    assert await bench.fate(first) == Unseen()

    second = await bench.replaced(first)
    await bench.mine(FINAL_DEPTH)

    statuses = await bench.chain.observe([first, second])
    assert statuses[first.signed.tx_hash] == Unseen()
    assert statuses[second.signed.tx_hash].depth is Depth.FINAL
    assert await bench.chain.replace(second) is None
    assert await bench.balance(bench.network.treasury) == FUNDS - 1000


async def test_a_price_that_is_not_the_problem_is_raised_only_after_a_long_wait(bench):
    bench.proxy.rules.append(evm_rules.ten_percent_bump())
    [first] = await bench.sign(transfer())
    assert await bench.chain.replace(first) is None

    await bench.pass_time(61)
    await bench.chain.broadcast([first.signed])

    assert await all_land(bench, [await bench.replaced(first)])


async def test_bumps_stop_at_the_ceiling(bench):
    bench.configure(max_fee_per_gas_wei=20 * GWEI)
    [first] = await bench.sign(transfer())
    await bench.set_base_fee(50 * GWEI)

    bumped = await bench.chain.replace(first)

    assert Unsigned.within(bumped.raw).fees.cap == 20 * GWEI
    assert await bench.chain.replace(replace(first, signed=bumped)) is None


async def test_a_sequencer_without_a_mempool_gets_each_nonce_in_its_turn(bench):
    bench.configure(mempool=False)
    bench.proxy.rules.append(evm_rules.no_mempool())
    attempts = await bench.sign(*(transfer() for _ in range(20)))
    first, *rest = [attempt.signed for attempt in attempts]

    complaints = await bench.chain.broadcast(rest)
    assert complaints.keys() == {signed.tx_hash for signed in rest}

    assert await bench.chain.broadcast([*reversed(rest), first]) == {}
    assert await all_land(bench, attempts)


async def test_gas_limits_leave_room_for_data_where_it_is_charged_in_gas(bench):
    bench.configure(charges_data_gas=True)
    with bench.proxy.using(evm_rules.nitro(per_byte=1000)):
        assert await all_land(bench, await bench.send(bench.mint(), await bench.pull(1000)))
        [attempt] = await bench.sign(transfer())

    bench.restart()
    with bench.proxy.using(evm_rules.nitro(per_byte=10_000)):
        assert await bench.chain.broadcast([attempt.signed])
        assert await all_land(bench, [await bench.replaced(attempt)])


async def test_a_fence_does_without_the_final_count_if_that_is_pruned_and_not_in_an_outage(bench):
    async def fails_on_old_state(call, forward):
        is_old = call["method"] == "eth_getTransactionCount" and call["params"][1] != "latest"
        return error("internal error", -32603) if is_old else await forward(call)

    with bench.proxy.using(fails_on_old_state), pytest.raises(Unavailable):
        await bench.sign(*fence_for("epoch", 1))
    with bench.proxy.using(evm_rules.pruned(1)):
        assert await bench.sign(*fence_for("epoch", 1))


async def test_a_lost_reply_to_a_broadcast_costs_nothing(bench):
    call = transfer()
    [attempt] = await bench.sign(call)
    bench.proxy.drop(SEND, reply=True)

    with pytest.raises(Unavailable):
        await bench.chain.broadcast([attempt.signed])
    assert await bench.chain.broadcast([attempt.signed]) == {}

    assert await all_land(bench, [attempt])
    assert await bench.balance(call.recipient) == call.amount


@pytest.mark.parametrize("fault", ["down", "rate_limited"])
async def test_the_next_url_takes_over(bench, fault):
    bench.rpc = JsonRpc(bench.http, bench.network.id, [bench.proxy.url, bench.running.url], 30)
    bench.restart()
    [attempt] = await bench.sign(transfer())

    setattr(bench.proxy, fault, True)
    await bench.chain.broadcast([attempt.signed])

    assert await all_land(bench, [attempt])


async def test_a_node_that_answers_but_has_stopped_is_left(bench, monkeypatch):
    monkeypatch.setattr("tollway.chains.evm.heads.STALLED_AFTER", 0.2)
    async with rpc_proxy(bench.running.url) as healthy:
        bench.rpc = JsonRpc(bench.http, bench.network.id, [bench.proxy.url, healthy.url], 30)
        bench.restart()
        bench.proxy.rules.append(evm_rules.stuck_at(await bench.height()))

        assert (await bench.land(transfer())).amount == 1000


async def test_the_approval_has_one_name_for_all_replicas_and_a_new_one_when_needed_again(bench):
    with pytest.raises(NeedsUpkeep) as need:
        await bench.sign(bench.burn())
    bench.restart()
    assert await bench.chain.due_upkeep([]) == [need.value.upkeep]
    await bench.land(need.value.upkeep)
    await bench.land(bench.burn())

    revocation = bench.token("approve(address,uint256)", bench.network.token_messenger, 0)
    await bench.as_key(bench.keys.treasury, revocation)

    [again] = await bench.chain.due_upkeep([])
    assert again.name != need.value.upkeep.name


async def test_callers_share_one_poll_for_the_next_block(bench):
    await bench.chain.next_block()
    bench.proxy.methods.clear()
    poll = bench.proxy.withhold("eth_getBlockByNumber")
    impatient, *waiting = [asyncio.create_task(bench.chain.next_block()) for _ in range(10)]
    await poll.reached()

    impatient.cancel()
    await bench.mine()
    poll.release()
    await asyncio.gather(*waiting)

    assert bench.proxy.methods == ["eth_getBlockByNumber"]
