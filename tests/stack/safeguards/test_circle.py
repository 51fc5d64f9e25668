"""Circle pauses CCTP, lowers its burn limit or sets a minimum fee, on each family."""

import asyncio
from base64 import b64decode

from tests.stack.safeguards import acts
from tests.support.books import HELD, Books, gives_reason, payout_id
from tests.support.processes import stopped
from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR, until
from tollway.chains.cctp import STANDARD, Message
from tollway.devnet.evm.calls import call
from tollway.devnet.evm.genesis import BURN_LIMIT, TOKEN_MINTER

SOURCES = (BASE, SOLANA, STELLAR)
ONE_BP = 1000
LIMIT = 1_500_000


def units(world, network, millionths):
    """With a seventh decimal, where there is one."""
    scale = world.chains[network].network.units_per_millionth
    return millionths * scale + 7 % scale


async def set_terms(world, network, limit, min_fee):
    chain = world.chains[network]
    limit *= chain.network.units_per_millionth
    if network == SOLANA:
        await chain.rpc.call("setCctp", [{"burnLimit": limit, "minFee": min_fee}])
    elif network == STELLAR:
        await chain.rpc.call("model_asCircle", {"burnLimit": limit, "minFee": min_fee})
    else:
        setter = "setMaxBurnAmountPerMessage(address,uint256)"
        await acts.as_owner(chain, TOKEN_MINTER, setter, chain.network.usdc, limit)
        await acts.as_owner(chain, chain.network.token_messenger, "setMinFee(uint256)", min_fee)


async def set_paused(world, network, paused):
    chain = world.chains[network]
    transmitter = chain.network.message_transmitter
    if network == SOLANA:
        await chain.rpc.call("setCctp", [{"transmitterPaused": paused}])
    elif network == STELLAR:
        await chain.rpc.call("model_asCircle", {"paused": {transmitter: paused}})
    else:
        await acts.as_owner(chain, transmitter, "pause()" if paused else "unpause()")


async def on_each(story, *arguments):
    return await asyncio.gather(*map(story, SOURCES, *arguments))


async def quotes_a_fee(world, network, has_fee):
    async def quoted():
        quote = await world.quote(network, ARBITRUM, units(world, network, 10**6))
        return (quote["bridgeFee"] != "0") == has_fee

    await until(quoted, "the quote to follow the minimum fee")


async def verifies_as(payment, reason):
    async def verified():
        return (await payment.verify()).get("invalidReason") == reason

    await until(verified, f"/verify to say {reason}")


async def attested(payment):
    query = "SELECT attested->>'message' FROM payouts WHERE id = $1"
    [[message]] = await payment.world.sql(query, await payout_id(payment))
    return Message.decode(b64decode(message))


async def test_new_terms_are_quoted_and_money_that_is_already_pulled_still_arrives(stack):
    async def pay(source, millionths, seller=None, **policy):
        seller = seller or await stack.seller(ARBITRUM, **policy)
        return await stack.pay(seller, source, units(stack, source, millionths))

    async def before(source):
        """An immediate payout, one that will be too large, and a batch, all made and unsigned."""
        lone, large, first = await asyncio.gather(
            pay(source, 1_000_000), pay(source, 2_000_000), pay(source, 1_000_000, **HELD)
        )
        second = await pay(source, 1_000_000, first.seller)
        await asyncio.gather(first.accrues(), second.accrues())
        await Books(stack).release(first, second)
        await asyncio.gather(*(each.reaches("burning") for each in (lone, large, first, second)))
        assert await payout_id(first) == await payout_id(second)
        promised = await lone.quote()
        await set_terms(stack, source, LIMIT, ONE_BP)
        return lone, promised, large, first, second

    async def after(source, pulled):
        lone, promised, large, first, second = pulled
        await quotes_a_fee(stack, source, True)
        too_large = await stack.sign(lone.seller, source, units(stack, source, LIMIT + 1))
        assert (await too_large.settle())["errorReason"] == "amount_above_limit"
        fresh = await pay(source, 1_000_000)
        await asyncio.gather(*(each.reaches("settled") for each in (lone, first, second, fresh)))

        assert await lone.seller.balance() == promised
        assert await fresh.seller.balance() == await fresh.quote() == promised - 99
        assert await payout_id(first) != await payout_id(second)
        assert await first.seller.balance() == 2 * (promised - 99)
        for payment in (lone, first, fresh):
            message = await attested(payment)
            assert (message.min_finality_threshold, message.fee_executed) == (STANDARD, 99)

        await large.reaches("BURN_PENDING")
        await gives_reason(large, "BurnAmountExceeded" if source == SOLANA else "limit")
        assert (await large.signal("refund"))[0] == 202
        await large.reaches("refunded")
        assert await large.seller.balance() == 0

    async def undo(source):
        await set_terms(stack, source, BURN_LIMIT, 0)
        await quotes_a_fee(stack, source, False)

    try:
        async with stopped(stack, "burner-0"):
            pulled = await on_each(before)
        await on_each(after, pulled)
        status, audit = await stack.cli("audit", "--json")
        assert status == 0, audit
    finally:
        # Other tests share the stack, and its gateway must have seen the change undone.
        await on_each(undo)


async def test_a_pause_refuses_bridged_payments_before_the_pull_and_no_others(stack):
    async def closed_routes():
        async with stack.http.get(f"{stack.stack.ops['burner-0']}/metrics") as response:
            lines = (await response.text()).splitlines()
        return [line for line in lines if line.startswith("tollway_route_closed{")]

    async def story(source):
        far, near = await stack.seller(ARBITRUM, **HELD), await stack.seller(source)
        pulled = await (await stack.pay(far, source)).accrues()
        await set_paused(stack, source, True)
        try:
            await Books(stack).release(pulled)
            refused = await stack.sign(far, source)
            await verifies_as(refused, "contract_paused")
            assert (await refused.settle())["errorReason"] == "contract_paused"
            assert refused.id is None
            await (await stack.pay(near, source)).reaches("settled")
            labels = f'destination="{ARBITRUM}",reason="contract_paused",source="{source}"'

            async def is_shown():
                return f"tollway_route_closed{{{labels}}} 1.0" in await closed_routes()

            await until(is_shown, "the metric")
        finally:
            await set_paused(stack, source, False)
        await pulled.reaches("settled")
        assert await far.balance() == await pulled.quote()
        await verifies_as(await stack.sign(far, source), None)

    await on_each(story)


async def test_payments_share_one_reading_of_the_controls(stack):
    seller, readings = await stack.seller(ARBITRUM), []
    payments = [await stack.sign(seller, BASE) for _ in range(30)]
    min_fee = call(stack.chains[BASE].network.token_messenger, "minFee()")["data"]

    async def counting(request, forward):
        if request["method"] == "eth_call" and min_fee[2:] in request["params"][0]["data"]:
            readings.append(request)
        return await forward(request)

    with stack.proxies[BASE].using(counting):
        replies = await asyncio.gather(*(payment.verify() for payment in payments))

    assert all(reply["isValid"] for reply in replies)
    # The burner reads them too, and a slow machine may outlast a reading.
    assert len(readings) < 10
