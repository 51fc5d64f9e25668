"""A payer's pulls under way count against its balance."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from tests.stack.safeguards import acts
from tests.support.books import HELD, nothing_can_land
from tests.support.gateways import replicas
from tests.support.processes import frozen
from tests.support.rpc_proxy import HangUp
from tests.support.world import BASE, SOLANA, STELLAR, until
from tollway.store.limits import VOLUME_DECIMALS

SENDS = ("eth_sendRawTransaction", "sendTransaction")
FAMILIES = (BASE, SOLANA, STELLAR)


def price(world, network):
    return 1000 * world.chains[network].network.units_per_millionth


async def payments_of(world, network, count, funded):
    """So many payments from a new wallet, which can afford `funded` of them."""
    amount = price(world, network)
    seller, key = await asyncio.gather(
        world.seller(network, **HELD), acts.new_buyer(world, network, funded * amount)
    )
    return [await world.sign(seller, network, amount, key=key) for _ in range(count)]


async def answer(payment):
    """As a seller that repeats whatever is not final."""
    while True:
        status, reply = await payment.seller.api("POST", "/settle", payment.body)
        reason = reply.get("errorReason", "success")
        if status == 200 and reason not in ("settlement_pending", "unexpected_settle_error"):
            return reason


async def unsent(call, forward):
    if call["method"] in SENDS:
        raise HangUp
    return await forward(call)


async def decided(world, seller, calls, count):
    async def all_decided():
        return len(await stored(world, seller)) + sum(call.done() for call in calls) >= count

    await until(all_decided, "each payment to be accepted or refused")


def stored(world, seller):
    return world.sql("SELECT id FROM settlements WHERE merchant_id = $1", seller.id)


async def holds(world, payment, amount):
    async def reached():
        return await world.chains[payment.network].balance(payment.payer) == amount

    await until(reached, f"the payer to hold {amount}")


@pytest.mark.parametrize("network", FAMILIES)
async def test_300_payments_from_a_wallet_that_covers_one_cost_one_pull(stack, second, network):
    payments = await payments_of(stack, network, 300, funded=1)
    spread = [second.serving(each) if n % 2 else each for n, each in enumerate(payments)]

    # No pull lands meanwhile, so each payment passes its own dry run.
    with stack.proxies[network].using(unsent):
        calls = [asyncio.create_task(answer(each)) for each in spread]
        await decided(stack, payments[0].seller, calls, len(payments))
        assert len(await stored(stack, payments[0].seller)) == 1
    answers = Counter(await asyncio.gather(*calls))

    await nothing_can_land(stack)
    pulls = await stack.sql(
        """SELECT ending FROM attempts JOIN settlements s ON effect_key = s.id || ':pull'
           WHERE merchant_id = $1 AND NOT replacement""",
        payments[0].seller.id,
    )
    assert (answers["success"], len(pulls)) == (1, 1), answers
    assert await stack.chains[network].balance(payments[0].payer) == 0


@pytest.mark.parametrize("network", FAMILIES)
async def test_verify_counts_what_another_replica_has_accepted(stack, second, network):
    first, other = await payments_of(stack, network, 2, funded=1)
    assert (await second.serving(other).verify())["isValid"]
    with stack.proxies[network].using(unsent):
        settling = asyncio.create_task(answer(first))
        await until(lambda: stored(stack, first.seller), "the first payment")

        assert (await second.serving(other).verify()).get("invalidReason") == "insufficient_funds"
        assert (await second.serving(first).verify())["isValid"]
    assert await settling == "success"
    await holds(stack, first, 0)


async def test_a_pull_that_has_landed_and_is_not_journaled_counts_once(stack, second):
    async def lands_unjournaled(payments):
        """Its command is out, and the coordinator is about to be frozen."""
        calls.append(asyncio.create_task(answer(payments[0])))
        query = """SELECT FROM attempts JOIN settlements s ON effect_key = s.id || ':pull'
                   WHERE merchant_id = $1"""
        await until(lambda: stack.sql(query, payments[0].seller.id), "a signed pull")

    async def spends_the_rest(payments):
        first, *rest = payments
        await holds(stack, first, 6 * first.amount)
        assert (await rest[0].verify())["isValid"]
        spread = [second.serving(each) if n % 2 else each for n, each in enumerate(rest)]
        calls.extend(settling := [asyncio.create_task(answer(each)) for each in spread])
        await decided(stack, first.seller, settling, len(payments))

    async def held_back(call, forward):
        return await (forward(call) if released else unsent(call, forward))

    calls, released = [], False
    wallets = await asyncio.gather(*(payments_of(stack, n, 7, funded=7) for n in FAMILIES))
    for network in FAMILIES:
        stack.proxies[network].rules.append(held_back)
    await asyncio.gather(*map(lands_unjournaled, wallets))
    with frozen(stack, "coordinator"):
        released = True
        await asyncio.gather(*map(spends_the_rest, wallets))

    assert set(await asyncio.gather(*calls)) == {"success"}
    await asyncio.gather(*(holds(stack, payments[0], 0) for payments in wallets))


async def test_racing_repeats_spend_a_whole_wallet_and_each_success_goes_to_one_key(stack, second):
    async def hears_success(payment, key):
        seller, headers = payment.seller, {"Idempotency-Key": key}
        while True:
            url = f"{seller.url}/settle"
            _, reply = await stack.request("POST", url, seller.key, payment.body, headers)
            reason = reply.get("errorReason")
            if reason not in ("settlement_pending", "unexpected_settle_error"):
                assert reason in (None, "duplicate_settlement"), reply
                return reply["success"]

    async def race(number, payment):
        carriers = (payment, second.serving(payment))
        calls = [hears_success(each, key) for key in "ab" for each in carriers]
        hasty = asyncio.wait_for(hears_success(payment, "a"), number / 10)
        heard = (await asyncio.gather(*calls, hasty, return_exceptions=True))[:4]
        assert heard in ([True, True, False, False], [False, False, True, True])

    async def story(network):
        payments = await payments_of(stack, network, 12, funded=12)
        await asyncio.gather(*(race(*each) for each in enumerate(payments)))
        await holds(stack, payments[0], 0)

    await asyncio.gather(*map(story, FAMILIES))


async def test_a_payment_that_its_payer_cannot_cover_takes_nothing_from_a_limit(stack):
    payments = await payments_of(stack, BASE, 20, funded=3)
    seller, amount = payments[0].seller, payments[0].amount
    async with replicas(stack, {"limits": {"dailyVolume": 10**9}}) as [limited]:
        answers = await asyncio.gather(*(answer(limited.serving(each)) for each in payments))

    assert (answers.count("success"), len(await stored(stack, seller))) == (3, 3)
    [(volume,)] = await stack.sql(
        "SELECT volume FROM daily_volumes WHERE merchant_id = $1", seller.id
    )
    assert volume == 3 * amount * 10 ** (VOLUME_DECIMALS - 6)
    await holds(stack, payments[0], 0)


async def test_an_old_failed_pull_is_seldom_looked_at_and_a_late_one_is_still_refunded(stack):
    chain, amount = stack.chains[BASE], 100_000
    seller, key = await stack.seller(BASE), await acts.new_buyer(stack, BASE, amount)
    payment = await stack.sign(seller, BASE, amount, key=key, timeout=10**10)
    with frozen(stack, "puller"):
        settling = asyncio.create_task(answer(payment))
        [(payment.id,)] = await until(lambda: stored(stack, seller), "the settlement")
        await stack.sql(
            """UPDATE settlements SET payment = payment
                   || jsonb_build_object('checked_at', now() - interval '1 year') WHERE id = $1""",
            payment.id,
        )
        assert (await payment.signal("cancel"))[0] == 202
        await payment.reaches("PULL_CANCELLED")
    assert await settling == "transaction_failed"

    query = "SELECT due_at - now() FROM settlements WHERE id = $1 AND phase = 'waiting'"
    [(pause,)] = await until(lambda: stack.sql(query, payment.id), "a pause in the watch")
    assert pause > timedelta(days=14)

    await submit(chain, payment)
    assert await chain.balance(payment.payer) == 0
    await payment.reaches("refunded")
    assert await chain.balance(payment.payer) == amount


async def submit(chain, payment):
    """As anyone can who has seen the authorization."""
    payload = payment.body["paymentPayload"]["payload"]
    payer, to, *numbers, nonce = payload["authorization"].values()
    await acts.as_owner(
        chain,
        chain.network.usdc,
        "transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,bytes)",
        *(payer, to, *map(int, numbers)),
        *(bytes.fromhex(text[2:]) for text in (nonce, payload["signature"])),
    )
