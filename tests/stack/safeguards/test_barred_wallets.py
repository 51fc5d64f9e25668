"""Nothing leaves a treasury for a wallet that cannot take it."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta

import pytest
from stellar_sdk import MuxedAccount

from tests.stack.safeguards import acts
from tests.support.books import HELD, Books, attempts, gives_reason, signed
from tests.support.rpc_proxy import answering, result, silent
from tests.support.solana_issuer import frozen_account
from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR, until
from tollway.chains.families import adapter_of
from tollway.chains.ports import Refusal, Unavailable
from tollway.chains.rpc import JsonRpc
from tollway.clock import wall_clock
from tollway.devnet.evm.genesis import TOKEN_MINTER


async def accrued(world, destination, wallet=None, source=BASE):
    """A payment from a buyer of its own, which waits in the treasury."""
    amount = 100_000 * world.chains[source].network.units_per_millionth
    seller, key = await asyncio.gather(
        world.seller(destination, wallet, **HELD), acts.new_buyer(world, source, amount)
    )
    payment = await world.pay(seller, source, amount, key=key)
    return await payment.accrues()


async def waits(payment, words, step="burn"):
    await Books(payment.world).release(payment)
    status = await payment.reaches(f"{step.upper()}_PENDING", "attesting", "minting", "settled")
    assert await attempts(payment, step) == [], status
    await gives_reason(payment, words)


async def arrives(payment):
    await payment.reaches("settled")
    assert await payment.seller.balance() == await payment.quote()


async def is_refunded(payment):
    assert (await payment.signal("refund"))[0] == 202
    await payment.reaches("refunded")
    assert await payment.world.chains[payment.network].balance(payment.payer) == payment.amount
    assert await payment.seller.balance() == 0


async def refuses(world, seller, reason, source=BASE, **terms):
    payment = await world.sign(seller, source, **terms)

    async def refused():
        return (await payment.verify()).get("invalidReason") == reason

    await until(refused, f"/verify to say {reason}")


@asynccontextmanager
async def showing(proxy, rule):
    with proxy.using(rule):
        yield


async def test_a_burn_waits_for_a_barred_wallet_and_can_be_refunded_meanwhile(stack):
    async def story(destination, wallet, bar, words, reason):
        kept, returned = await asyncio.gather(*(accrued(stack, destination, wallet) for _ in "ab"))
        async with bar:
            await asyncio.gather(waits(kept, words), waits(returned, words))
            await refuses(stack, kept.seller, reason)
            await is_refunded(returned)
        await arrives(kept)

    evm, solana = [await stack.chains[network].new_wallet() for network in (ARBITRUM, SOLANA)]
    gone, small, exchange = [await acts.stellar_account(stack) for _ in range(3)]
    flag = showing(stack.proxies[STELLAR], acts.memo_flags(exchange.public_key))
    await asyncio.gather(
        story(
            ARBITRUM,
            evm,
            acts.blacklisted(stack, ARBITRUM, evm),
            "blacklisted",
            "account_blacklisted",
        ),
        story(
            SOLANA,
            solana,
            frozen_account(stack.chains[SOLANA], solana),
            "frozen",
            "recipient_frozen",
        ),
        story(
            STELLAR,
            gone.public_key,
            acts.trust_limited(stack, gone, "0"),
            "no USDC trustline",
            "no_trustline",
        ),
        story(
            STELLAR,
            small.public_key,
            acts.trust_limited(stack, small, "0.01"),
            "limit",
            "recipient_cannot_receive",
        ),
        story(STELLAR, exchange.public_key, flag, "memo", "memo_required"),
    )


def pauses(world):
    """By network: each switch that stops a mint there."""
    evm, solana, stellar = (world.chains[n].network for n in (ARBITRUM, SOLANA, STELLAR))
    return {
        ARBITRUM: [
            acts.evm_paused(world.chains[ARBITRUM], contract)
            for contract in (evm.message_transmitter, TOKEN_MINTER, evm.usdc)
        ],
        SOLANA: [
            showing(world.proxies[SOLANA], acts.solana_pause(*switch))
            for switch in (
                (solana.message_transmitter, b"message_transmitter", 8 + 4 * 32),
                (solana.token_messenger, b"token_minter", 8 + 2 * 32),
            )
        ],
        STELLAR: [
            showing(world.proxies[STELLAR], acts.stellar_pause(contract))
            for contract in (
                stellar.forwarder,
                stellar.message_transmitter,
                stellar.token_messenger,
            )
        ],
    }


async def test_a_burn_waits_while_cctp_is_paused_on_its_destination(stack):
    async def story(destination, pause):
        payment = await accrued(stack, destination)
        async with pause:
            await waits(payment, "paused")
            reason = "contract_paused" if destination == ARBITRUM else "paused"
            await refuses(stack, payment.seller, reason)
        await arrives(payment)

    await asyncio.gather(*(story(network, each[0]) for network, each in pauses(stack).items()))


def verifier_of(world, network, clock=wall_clock):
    settings = world.chains[network].network
    rpc = JsonRpc(world.http, network, [world.proxies[network].url], 30)
    return adapter_of(settings).verifier(settings, rpc, clock)


@pytest.mark.parametrize(
    ("network", "method"),
    [(ARBITRUM, "eth_call"), (SOLANA, "getMultipleAccounts"), (STELLAR, "simulateTransaction")],
)
async def test_every_pause_bars_a_mint_and_no_old_or_null_reply_clears_one(stack, network, method):
    wallet, verifier = await stack.chains[network].new_wallet(), verifier_of(stack, network)
    assert await verifier.mint_room(wallet) > 10**15
    for pause in pauses(stack)[network]:
        async with pause:
            with pytest.raises(Refusal, match="paused"):
                await verifier.mint_room(wallet)

    with pytest.raises(Unavailable, match="fallen behind"):
        await verifier_of(stack, network, lambda: wall_clock() + timedelta(minutes=2)).mint_room(
            wallet
        )
    with stack.proxies[network].using(answering(method, result(None))), pytest.raises(Unavailable):
        await verifier.mint_room(wallet)


async def test_a_silent_destination_stops_its_own_fresh_burns_and_nothing_else(stack):
    sent, fresh, other = await asyncio.gather(
        *(accrued(stack, n) for n in (ARBITRUM, ARBITRUM, SOLANA))
    )
    async with AsyncExitStack() as exits:
        broadcast = stack.proxies[BASE].withhold("eth_sendRawTransaction")
        await Books(stack).release(sent)
        await signed(sent, "burn")
        await exits.enter_async_context(silent(stack.proxies[ARBITRUM]))
        broadcast.release()

        await Books(stack).release(other)
        await waits(fresh, f"{ARBITRUM} has not said")
        await arrives(other)
        await sent.reaches("minting", "MINT_PENDING")
        assert (await (await stack.sign(fresh.seller, BASE)).verify())["isValid"]
    await asyncio.gather(arrives(sent), arrives(fresh))


async def test_an_account_that_requires_a_memo_is_paid_only_at_an_m_address(stack):
    exchange = (await acts.stellar_account(stack)).public_key
    payment = await accrued(stack, STELLAR, exchange, source=STELLAR)
    with stack.proxies[STELLAR].using(acts.memo_flags(exchange)):
        await waits(payment, "memo", step="transfer")
        await refuses(stack, payment.seller, "memo_required", STELLAR, pay_to=exchange)
        status, reply = await stack.admin(
            "POST", "/merchants", {"wallet": exchange, "network": STELLAR}
        )
        assert (status, "M address" in reply["message"]) == (400, True)
        assert await payment.seller.balance() == 0

        change = {"wallet": MuxedAccount(exchange, 4711).account_muxed}
        assert (await stack.admin("PATCH", f"/merchants/{payment.seller.id}", change))[0] == 200
        await Books(stack).release(payment)
        await arrives(payment)


async def test_a_payer_that_requires_a_memo_is_refunded_all_the_same(stack):
    payment = await accrued(stack, STELLAR, source=STELLAR)
    with stack.proxies[STELLAR].using(acts.memo_flags(payment.payer)):
        assert (await payment.signal("refund"))[0] == 202
        await until(lambda: refund_is_decided(payment), "the refund to be signed or refused")
        assert await attempts(payment, "refund")
        await payment.reaches("refunded")
    assert await stack.chains[STELLAR].balance(payment.payer) == payment.amount


async def refund_is_decided(payment):
    events = [line["event"] for line in await payment.journal()]
    return "attempt_failed" in events or await attempts(payment, "refund")


async def test_a_burner_that_lacks_a_destinations_nodes_says_so(stack):
    address = stack.stack.supervisor.listeners.address("lacking-burner")
    env = {acts.setting(SOLANA, "RPC_URLS"): "env:NOT_SET", "TOLLWAY_OPS__LISTEN": address}
    burner = await acts.run(stack, "run", "burner", "--network", ARBITRUM, **env)
    try:
        while b'"serving"' not in (line := await burner.stdout.readline()):
            assert line
        async with stack.http.get(f"http://{address}/readyz") as reply:
            assert (reply.status, f"rpcUrls of {SOLANA}" in await reply.text()) == (503, True)
    finally:
        burner.terminate()
        await burner.communicate()
