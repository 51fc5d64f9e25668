"""Each step runs out of attempts, shows its code, and resumes by a retry or by itself."""

import asyncio
from contextlib import AsyncExitStack

from tests.stack.faults import outage
from tests.stack.faults.families.chains import (
    NEXT,
    barred,
    hasten_expiry,
    keeping_sends,
    new_owner,
    on_each_family,
    where_transactions_expire,
)
from tests.support.books import (
    all_reach,
    entries,
    gives_reason,
    open_books,
    put_off_the_slow_timer,
    reaches_code,
    signed,
)
from tests.support.processes import frozen
from tests.support.rpc_proxy import silent
from tests.support.world import BASE, SOLANA, STELLAR

BARS = {BASE: "blacklisted", SOLANA: "frozen", STELLAR: "trustline"}


@on_each_family
async def test_a_chain_that_is_down_holds_up_no_other_and_its_payments_finish_by_themselves(
    families, network
):
    other = NEXT[network]
    async with open_books(families) as books:
        stuck = await outage.waiting_for(books, network, other)
        async with outage.stuck_behind(silent(families.proxies[network]), books, stuck):
            others = await asyncio.gather(*(books.pay(other, other) for _ in range(5)))
            await all_reach(others, "settled")
            await asyncio.gather(*map(reaches_code, stuck, outage.CODES))
        await outage.finish(stuck)

    assert not any([await entries(payment, "retry") for payment in stuck])


@on_each_family
async def test_steps_to_barred_wallets_say_why_and_go_on_by_a_retry_or_a_refund(families, network):
    chain = families.chains[network]
    payer, other_payer, *_ = chain.genesis.buyer_keys
    owners = await asyncio.gather(*(new_owner(families, network) for _ in range(3)))
    wallets = [chain.local.address_of(key) for key in owners]
    async with open_books(families) as books:
        transfer, given_up, mint, refund = await asyncio.gather(
            books.accrued(network, network, wallet=wallets[0]),
            books.accrued(network, network, wallet=wallets[1], key=other_payer),
            books.accrued(NEXT[network], network, wallet=wallets[2]),
            books.accrued(network, network, key=payer),
        )
        stuck = (transfer, mint, refund)
        async with AsyncExitStack() as bars:
            with frozen(families, "minter"):
                await books.release(mint)
                await mint.reaches("minting", "MINT_PENDING")
                for key in (*owners, payer):
                    await bars.enter_async_context(barred(families, network, key))
            await books.release(transfer, given_up)
            assert (await refund.signal("refund"))[0] == 202
            codes = ("TRANSFER_PENDING", "MINT_PENDING", "REFUND_PENDING")
            await asyncio.gather(*map(reaches_code, stuck, codes))
            await asyncio.gather(*(gives_reason(payment, BARS[network]) for payment in stuck))
            await asyncio.gather(*map(put_off_the_slow_timer, stuck))

            assert "already left" in str((await mint.signal("refund"))[1])
            await reaches_code(given_up, "TRANSFER_PENDING")
            assert (await given_up.signal("refund"))[0] == 202
            await given_up.reaches("refunded")
        for payment in stuck:
            assert (await payment.signal("retry"))[0] == 202
        await outage.finish(stuck)


async def test_an_attestation_is_overdue_and_comes_for_a_burn_on_each_family(families):
    async with open_books(families) as books:
        await families.stack.steer_iris(outageStatus=503)
        payments = await asyncio.gather(*(books.pay(*route) for route in NEXT.items()))
        for payment in payments:
            await reaches_code(payment, "ATTESTATION_TIMEOUT")
            assert "already left" in str((await payment.signal("refund"))[1])
        await families.stack.steer_iris(outageStatus=None)
        for payment in payments:
            await payment.signal("retry")
        await all_reach(payments, "settled")


@where_transactions_expire
async def test_a_pull_fails_only_once_its_signed_bytes_can_move_nothing(families, network):
    async with open_books(families) as books:
        with keeping_sends(families.proxies[network]) as kept:
            payment = await books.accepted(await books.sign(network, network, timeout=10))
            await signed(payment, "pull")
            await books.hang_up(payment)
            await gives_reason(payment, "not in a block")
            await hasten_expiry(families, network)
            assert (await payment.reaches("PULL_FAILED"))["resumable"] is False
            await kept.deliver()
        assert (await payment.signal("retry"))[0] == 409
        # A later pull has landed, so the kept one has had its chance.
        await (await books.pay(network, network)).reaches("settled")


async def test_a_solana_payment_that_expires_with_no_puller_is_refused_and_costs_nothing(families):
    async with open_books(families) as books:
        with frozen(families, "puller"):
            payment = await books.accepted(await books.sign(SOLANA, SOLANA))
            await books.hang_up(payment)
            await hasten_expiry(families, SOLANA)
        reply = await payment.answer()
        assert (reply["success"], reply["errorMessage"]) == (
            False,
            "PULL_FAILED: its blockhash expired before it landed",
        )
        await (await books.pay(SOLANA, SOLANA)).reaches("settled")
