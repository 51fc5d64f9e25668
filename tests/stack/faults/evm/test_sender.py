"""The EVM sender through the whole mesh, against nodes that misbehave as real ones do."""

import asyncio
from itertools import cycle

import pytest

from tests.support import evm_rules
from tests.support.books import all_reach, attempts, open_books, signed
from tests.support.evm_rules import SEND
from tests.support.processes import variant
from tests.support.rpc_proxy import error
from tests.support.world import ARBITRUM, BASE, holds
from tollway.chains.evm import abi
from tollway.devnet.errors import DevnetError

GWEI = 10**9


async def test_twenty_pulls_share_the_gas_keys_and_outlast_the_sellers_wait(mesh):
    base = mesh.base
    async with open_books(mesh) as books:
        payments = await asyncio.gather(*(books.sign(BASE, BASE) for _ in range(20)))
        async with base.halted():
            await asyncio.gather(*map(books.accepted, payments))
            hashes = [await base.pooled(payment, "pull") for payment in payments]
            replies = payments[0].replies
            await holds(lambda: replies and replies[-1]["transaction"], "an answer with the hash")
            pending = replies[-1]
        await all_reach(payments, "settled")

    assert (pending["errorReason"], pending["transaction"]) == ("settlement_pending", hashes[0])
    rows = [await signed(payment, "pull") for payment in payments]
    assert len({(row["signer"], row["slot"]) for row in rows}) == 20


async def test_what_cannot_be_pulled_or_delivered_is_refused_with_nothing_sent(mesh):
    seller, key = await mesh.seller(ARBITRUM), await mesh.base.new_buyer(50_000)
    spent, elsewhere = [await mesh.sign(seller, BASE, 50_000, key=key) for _ in range(2)]
    assert (await spent.verify())["isValid"]
    await mesh.base.submit(elsewhere)
    tiny = await mesh.sign(seller, BASE, 1000)

    assert (await spent.settle())["errorReason"] == "invalid_exact_evm_insufficient_balance"
    assert (await tiny.settle())["errorReason"] == "amount_below_fees"
    assert not await mesh.sql("SELECT FROM settlements WHERE merchant_id = $1", seller.id)


async def test_a_nonce_gap_left_by_dead_pullers_does_not_block_the_minter(mesh):
    pullers = mesh.stack.replicas("puller")
    async with open_books(mesh) as books:
        mint = await books.accrued(ARBITRUM, BASE)
        try:
            with mesh.base.dropping():
                unsent, keys = [], set()
                while keys != set(mesh.base.network.gas_addresses):
                    unsent.append(await books.accepted(await books.sign(BASE, BASE)))
                    keys.add((await signed(unsent[-1], "pull"))["signer"])
                for name in pullers:
                    await mesh.stack.kill(name, hold=True)
            await books.release(mint)
            await mint.reaches("settled")
        finally:
            await asyncio.gather(*map(mesh.stack.start, pullers))
        await all_reach(unsent, "settled")


async def test_a_dropped_transaction_is_sent_again_even_while_fees_cannot_be_read(mesh):
    base, refused = mesh.base, []

    async def without_balances(call, forward):
        if abi.selector("getEthBalance(address)").hex() not in str(call.get("params")):
            return await forward(call)
        refused.append(call)
        return error("internal error", -32603)

    async with open_books(mesh) as books:
        payment = await books.accrued(BASE, BASE)
        async with base.halted():
            await books.release(payment)
            tx_hash = await base.pooled(payment, "transfer")
            base.proxy.rules.append(without_balances)
            # The balance that a sender remembers has run out once it asks again.
            await holds(lambda: len(refused) > 2, "errors")
            await base.rpc.call("anvil_dropTransaction", [tx_hash])
        assert (await payment.reaches("settled"))["transferTxHash"] == tx_hash


async def test_a_burn_that_the_base_fee_overtakes_is_bumped_by_geths_rule_and_burns_once(mesh):
    base = mesh.base
    async with open_books(mesh) as books:
        payment = await books.accrued(BASE, ARBITRUM)
        with base.proxy.using(evm_rules.ten_percent_bump()):
            async with base.halted():
                await books.release(payment)
                first = await base.pooled(payment, "burn")
                base.base_fee = 20 * GWEI
            end = await payment.reaches("settled")

    rows = await attempts(payment, "burn")
    assert len({row["slot"] for row in rows}) == 1
    assert [row["tx_hash"] for row in rows if row["ending"] == "landed"] == [end["burnTxHash"]]
    assert end["burnTxHash"] != first


async def test_two_replicas_share_a_sequencer_that_has_no_mempool(mesh):
    async with open_books(mesh) as books:
        with mesh.arbitrum.proxy.using(evm_rules.no_mempool()):
            routes = [(ARBITRUM, ARBITRUM), (ARBITRUM, BASE), (BASE, ARBITRUM)] * 4
            await all_reach(await asyncio.gather(*(books.pay(*r) for r in routes)), "settled")


async def test_lost_replies_and_rate_limits_cause_no_second_effect(mesh):
    calls = 0

    async def throttle(call, forward):
        nonlocal calls
        calls += 1
        return error("rate limit exceeded", -32005) if calls % 10 == 0 else await forward(call)

    async with open_books(mesh) as books:
        routes = [(BASE, BASE), (BASE, ARBITRUM), (ARBITRUM, BASE)]
        lost = mesh.base.proxy.drop(SEND, reply=True, times=1000)
        payments = await asyncio.gather(*(books.accrued(*route) for route in routes))
        with mesh.base.proxy.using(throttle):
            await books.release(*payments)
            await all_reach(payments, "settled")

    assert len(lost) >= 5


async def no_backend(call, forward):
    return error("no backend is healthy", -32603)


async def test_either_url_takes_over_from_one_that_fails_in_any_way(mesh):
    base = mesh.base
    # A sender stays with the URL that worked last, so the faults change sides.
    sides = cycle((base.proxy, base.spare))
    async with open_books(mesh) as books:
        payments = await asyncio.gather(*(books.accrued(BASE, BASE) for _ in range(8)))
        for fault, node in zip(("down", "429", "errors", "lag"), sides, strict=False):
            base.proxy.reset()
            base.spare.reset()
            node.down, node.rate_limited = fault == "down", fault == "429"
            node.rules = [evm_rules.stuck_at(await base.height()) if fault == "lag" else no_backend]
            await books.release(*(one_for_each_replica := [payments.pop(), payments.pop()]))
            await all_reach(one_for_each_replica, "settled")


async def test_nodes_of_other_chains_stop_the_service_at_its_start(mesh):
    swapped = ((BASE, ARBITRUM), (ARBITRUM, BASE))
    changes = {"networks": {id: {"rpcUrls": [mesh.chains[other].url]} for id, other in swapped}}
    with pytest.raises(DevnetError, match=r"(?s)exited with status 2.*serves chain 421614"):
        await mesh.stack.supervisor.run(variant(mesh, "burner", "misconfigured", changes))
