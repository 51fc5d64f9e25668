"""Pulls that share a transaction, through the whole mesh, judged by the chain's balances."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.support.books import all_reach, attempts, nothing_can_land, open_books, signed
from tests.support.processes import variant
from tests.support.world import BASE, holds, until
from tollway.devnet.evm.calls import call, send
from tollway.devnet.evm.genesis import address_of, new_key

AMOUNT = 100_000
GWEI = 10**9
BURNS_ALL_GAS = "0xfe"
# Deep enough that no block is final before the test says so.
SHARING = {"networks": {BASE: {"pullsPerTransaction": 50, "finalDepth": 12}}}


@asynccontextmanager
async def one_transaction(mesh, books, payments):
    """Gives the hash of all their pulls. The node gets it only once this is left."""
    for payment in payments:
        await books.accepted(payment)
    with mesh.base.dropping():
        mesh.stack.supervisor.add(variant(mesh, "puller", "sharing-puller", SHARING))
        [tx_hash] = {(await signed(payment, "pull"))["tx_hash"] for payment in payments}
        yield tx_hash


@pytest.fixture
async def sharing(mesh):
    """The mesh, whose minters and pullers make way for one puller that shares."""
    stack = mesh.stack
    others = [*stack.replicas("puller"), *stack.replicas("minter")]
    await asyncio.gather(*(stack.kill(name, hold=True) for name in others))
    yield mesh
    await stack.supervisor.stop("sharing-puller")
    await asyncio.gather(*map(stack.start, others))


async def mine(base, tx_hash):
    await until(lambda: base.rpc.call("eth_getTransactionByHash", [tx_hash]), "a broadcast")
    await base.mine()
    return await base.rpc.call("eth_getTransactionReceipt", [tx_hash])


def paid_for(receipt):
    return int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)


@pytest.mark.parametrize("is_sunk", [False, True], ids=["spoilt", "sunk"])
async def test_bad_members_neither_fail_nor_delay_the_good_ones(sharing, is_sunk):
    mesh, base = sharing, sharing.base
    emptied_key, burning_key = await base.new_buyer(AMOUNT), await base.new_buyer(AMOUNT)
    async with open_books(mesh) as books:
        spent = await books.sign(BASE, BASE)
        emptied = await books.sign(BASE, BASE, key=emptied_key)
        bad = [emptied]
        if is_sunk:
            bad.append(await books.sign(BASE, BASE, key=burning_key))
        good = [await books.sign(BASE, BASE) for _ in range(5)]
        members = [*good[:2], spent, *bad, *good[2:]]
        async with base.halted():
            async with one_transaction(mesh, books, members) as tx_hash:
                for payment in bad:
                    await books.hang_up(payment)
                strangers_hash = await base.submit(spent)
                away = call(
                    base.network.usdc, "transfer(address,uint256)", address_of(new_key()), 1
                )
                await send(base.rpc, emptied_key, away)
                await base.rpc.call("anvil_setCode", [address_of(burning_key), BURNS_ALL_GAS])
            receipt = await mine(base, tx_hash)
            assert int(receipt["status"], 16) == (not is_sunk)
            if is_sunk:
                resent = [await until(lambda p=p: second_hash(p)) for p in good]
                for each in resent:
                    await until(lambda h=each: base.rpc.call("eth_getTransactionByHash", [h]))
                await base.mine()
            # Nothing is final, and no further block comes, yet every seller has its answer.
            for payment in (*good, spent):
                await books.answered(payment)
            refusals = [(await payment.answer())["errorReason"] for payment in bad]
            assert refusals[0] == "invalid_exact_evm_insufficient_balance"
            assert refusals[1:] == ["invalid_exact_evm_payload_signature"] * is_sunk
            # A buyer who has heard no is not charged once it could pay after all.
            await base.usdc("mint(address,uint256)", emptied.payer, 1)
        await all_reach([*good, spent], "settled")
        await all_reach(bad, "PULL_FAILED")

    assert [await mesh.chains[BASE].balance(p.payer) for p in bad] == [AMOUNT] * len(bad)
    assert spent.replies[-1]["transaction"] == strangers_hash
    told = [payment.replies[-1]["transaction"] for payment in good]
    assert told == (resent if is_sunk else [tx_hash] * len(good))
    assert not any([await second_hash(payment) for payment in (spent, *bad)])
    await assert_accounted_for(mesh, receipt, members)


async def second_hash(payment):
    return next((row["tx_hash"] for row in (await attempts(payment, "pull"))[1:]), None)


async def assert_accounted_for(mesh, receipt, members):
    tx_hash, ids = receipt["transactionHash"], sorted(payment.id for payment in members)
    rows = await mesh.sql("SELECT merchant_id, cost FROM gas_ledger WHERE tx_hash = $1", tx_hash)
    assert sum(cost for _, cost in rows) == paid_for(receipt)
    assert sorted(merchant for merchant, _ in rows) == sorted(p.seller.id for p in members)
    _, status = await mesh.request("GET", f"{mesh.stack.gateway}/bridge/status/{tx_hash}")
    assert status["settlementIds"] == ids
    _, found = await mesh.admin("GET", f"/settlements?txHash={tx_hash}")
    assert sorted(each["settlementId"] for each in found["items"]) == ids


async def test_a_shared_transaction_is_repriced_whole_and_outlasts_a_reorganisation(sharing):
    mesh, base = sharing, sharing.base
    async with open_books(mesh) as books:
        members = [await books.sign(BASE, BASE) for _ in range(4)]
        async with base.halted():
            async with one_transaction(mesh, books, members):
                base.base_fee = 50 * GWEI
                await base.mine()
                [dearer] = {await until(lambda p=p: second_hash(p)) for p in members}
            await mine(base, dearer)
            await holds(lambda: all(p.replies and p.replies[-1]["success"] for p in members), "all")
            await base.reorganise(1)
            base.base_fee = GWEI
        await all_reach(members, "settled")
        await nothing_can_land(mesh)

    await assert_accounted_for(
        mesh, await base.rpc.call("eth_getTransactionReceipt", [dearer]), members
    )
    status, audit = await mesh.cli("audit", "--json")
    assert status == 0, audit
