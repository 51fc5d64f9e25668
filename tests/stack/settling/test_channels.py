"""Deposits, vouchers, claims, sweeps and refunds, on chains that behave."""

import asyncio

from tests.support.books import HELD
from tests.support.channels import (
    DEPOSIT,
    FUNDS,
    PRICE,
    authorizer_of,
    is_paid,
    open_channel,
    quoted,
)
from tests.support.world import ARBITRUM, BASE, STELLAR, until
from tollway.chains.evm.addresses import ZERO
from tollway.config.fees import Fees
from tollway.devnet.evm.genesis import address_of, new_key

PREFIX = "invalid_batch_settlement_evm_"


def why(reply):
    return reply.get("errorReason", reply.get("invalidReason", "none")).removeprefix(PREFIX)


async def test_the_stories_of_a_channel(shared):
    async with asyncio.TaskGroup() as stories:
        for story in (
            is_paid_for_each_claim_and_not_for_the_deposit,
            gives_a_deposit_one_success,
            keeps_merchants_apart,
            refunds_what_is_not_claimed,
            claims_the_best_voucher_when_the_buyer_withdraws,
            pays_the_merchants_own_wallet_under_its_own_key,
            claims_a_hundred_channels_at_once,
            refunds_a_part_of_a_claim,
            leaves_half_of_a_tiny_claim,
            leaves_out_the_rows_that_buyers_have_spoilt,
            refunds_only_a_few_parts_between_sales,
            refuses_what_the_channel_does_not_cover,
            serves_no_denied_buyer_and_still_claims,
        ):
            stories.create_task(story(shared), name=story.__name__)
    status, report = await shared.cli("audit", "--json")
    assert status == 0, report["differences"]


async def is_paid_for_each_claim_and_not_for_the_deposit(world):
    channel = await open_channel(seller := await world.seller(STELLAR))
    deposit = channel.deposit(DEPOSIT)
    before = await channel.verify(deposit)
    after = await channel.succeeds(deposit)
    top_up = await channel.succeeds(channel.deposit(DEPOSIT, DEPOSIT + PRICE))
    assert (await seller.api("GET", "/settlements"))[1]["items"] == []

    first = await channel.claims(30_000)
    await channel.claims(DEPOSIT + PRICE)
    repeat = await channel.claims(30_000)

    assert before["extra"] == {
        "channelId": channel.id,
        "balance": "0",
        "totalClaimed": "0",
        "withdrawRequestedAt": 0,
        "refundNonce": "0",
    }
    assert after["extra"]["channelState"] == before["extra"] | {"balance": str(DEPOSIT)}
    assert top_up["extra"]["channelState"]["balance"] == str(2 * DEPOSIT)
    assert repeat["transaction"] == first["transaction"] != ""
    await is_paid(seller, await quoted(seller, 30_000, 80_000))
    assert await channel.payers_balance() == FUNDS - 2 * DEPOSIT


async def gives_a_deposit_one_success(world):
    channel = await open_channel(await world.seller(BASE))
    deposit, keys = channel.deposit(DEPOSIT), [{"Idempotency-Key": f"order {n}"} for n in range(4)]
    replies = await asyncio.gather(*(channel.answer(deposit, key) for key in keys))

    assert sorted(map(why, replies)) == [*["duplicate_settlement"] * 3, "none"]
    winner = keys[list(map(why, replies)).index("none")]
    assert (await channel.answer(deposit, winner))["success"]
    assert why(await channel.verify(deposit)) == "duplicate_settlement"
    assert await channel.payers_balance() == FUNDS - DEPOSIT


async def keeps_merchants_apart(world):
    seller, rival = await world.seller(ARBITRUM), await world.seller(ARBITRUM)
    channel = await open_channel(seller)
    stolen = await open_channel(rival, key=channel.key, authorizer=await authorizer_of(seller))
    assert stolen.id == channel.id != (await open_channel(rival, key=channel.key)).id
    assert why(await stolen.answer(stolen.deposit(DEPOSIT))) == "receiver_authorizer_mismatch"
    await channel.funded()

    assert why(await stolen.verify(stolen.voucher(2 * PRICE))) == "merchant_mismatch"
    for payload in (stolen.claim(stolen.row(PRICE)), stolen.refund(PRICE, PRICE)):
        assert why(await stolen.answer(payload)) == "merchant_mismatch"
    state = await channel.state(channel.rpc)
    assert (state.balance, state.total_claimed) == (DEPOSIT, 0)


async def refunds_what_is_not_claimed(world):
    channel = await (await open_channel(seller := await world.seller(BASE))).funded()
    assert (await channel.verify(channel.refund(30_000)))["isValid"]
    # More than is left, which the contract would give a buyer who sent the refund alone.
    refund = channel.refund(30_000, DEPOSIT)
    first, repeat = await channel.succeeds(refund), await channel.succeeds(refund)

    assert first == repeat
    assert first["amount"] == "70000"
    state = first["extra"]["channelState"]
    assert (state["balance"], state["totalClaimed"], state["refundNonce"]) == (
        "30000",
        "30000",
        "1",
    )
    assert why(await channel.answer(channel.refund(30_000, 5))) == "payment_conflict"
    assert why(await channel.answer(channel.refund(30_000, 5, nonce=1))) == "refund_no_balance"
    await is_paid(seller, await quoted(seller, 30_000))
    assert await channel.payers_balance() == FUNDS - 30_000


async def claims_the_best_voucher_when_the_buyer_withdraws(world):
    channel = await (await open_channel(seller := await world.seller(ARBITRUM))).funded()
    for total in (50_000, 20_000):
        assert (await channel.verify(channel.voucher(total)))["isValid"]
    await channel.initiate_withdraw(channel.rpc)
    await channel.credited()
    later = await channel.verify(channel.voucher(70_000))

    assert later["extra"]["withdrawRequestedAt"] > 0
    assert later["extra"]["balance"] == "70000"
    await is_paid(seller, await quoted(seller, 50_000, 20_000))


async def pays_the_merchants_own_wallet_under_its_own_key(world):
    seller, key = await world.seller(BASE), new_key()
    channel = await open_channel(seller, pay_to=seller.wallet, authorizer=address_of(key))
    await channel.funded()
    unsigned = await channel.answer(channel.claim(channel.row(40_000)))
    await channel.succeeds(channel.claim(channel.row(40_000, 50_000), authorizer_key=key))
    swept, again = (
        await channel.succeeds(channel.settle()),
        await channel.succeeds(channel.settle()),
    )

    assert why(unsigned) == "authorizer_address_mismatch"
    assert (swept["amount"], again["amount"], again["transaction"]) == ("40000", "0", "")
    assert await seller.balance() == 40_000
    [claim] = await channel.credited()
    assert (claim["amount"], claim["fee"], claim["direct"]) == (40_000, 0, True)


async def claims_a_hundred_channels_at_once(world):
    first = await open_channel(seller := await world.seller(BASE, **HELD))
    terms = {"key": first.key, "authorizer": await authorizer_of(seller)}
    channels = [await open_channel(seller, salt=salt, **terms) for salt in range(100)]
    await asyncio.gather(*(channel.funded(PRICE) for channel in channels))
    reply = await first.succeeds(first.claim(*(channel.row(PRICE) for channel in channels)))

    async def all_credited():
        query = "SELECT FROM settlements WHERE pull_tx = $1 AND state = 'accruing'"
        return len(await world.sql(query, reply["transaction"])) == 100

    await until(all_credited, "a hundred settlements")
    await seller.pay_now()
    fees = Fees()
    await is_paid(seller, 100 * (PRICE - fees.pull) - fees.transfer)


async def refunds_a_part_of_a_claim(world):
    channel = await (await open_channel(seller := await world.seller(BASE, **HELD))).funded()
    await channel.claims(DEPOSIT)
    [claim] = await channel.credited()
    status, reply = await seller.api("POST", f"/settlements/{claim['id']}/refunds", {"amount": "7"})
    assert status in (201, 202), reply

    async def is_refunded():
        return await channel.payers_balance() == FUNDS - DEPOSIT + 7

    await until(is_refunded, "the refund")


async def leaves_half_of_a_tiny_claim(world):
    channel = await (await open_channel(await world.seller(ARBITRUM))).funded()
    await channel.claims(101)
    [claim] = await channel.credited()
    assert (claim["fee"], claim["payout_fee"], claim["state"]) == (50, None, "accruing")


async def leaves_out_the_rows_that_buyers_have_spoilt(world):
    seller = await world.seller(BASE)
    honest, never_funded = await (await open_channel(seller)).funded(), await open_channel(seller)
    wallets = [await open_channel(seller, payer_authorizer=ZERO) for _ in range(2)]
    sound, spoilt = [await channel.funded() for channel in wallets]
    await spoilt.rpc.call("anvil_setCode", [spoilt.payer, "0x5f5ffd"])
    rows = [channel.row(PRICE) for channel in (never_funded, spoilt, sound, honest)]
    reply = await honest.succeeds(honest.claim(*rows))

    assert reply["extra"] == {"unclaimable": {never_funded.id: "10000", spoilt.id: "10000"}}
    await is_paid(seller, await quoted(seller, PRICE, PRICE))


async def refunds_only_a_few_parts_between_sales(world):
    channel = await (await open_channel(await world.seller(BASE))).funded()
    replies = [await channel.answer(channel.refund(0, 1, nonce=n, claims=[])) for n in range(4)]
    assert list(map(why, replies)) == ["none", "none", "none", "refund_amount_invalid"]
    await channel.succeeds(channel.refund(0, DEPOSIT, nonce=3, claims=[]))
    assert await channel.payers_balance() == FUNDS


async def refuses_what_the_channel_does_not_cover(world):
    channel = await open_channel(await world.seller(BASE))
    assert why(await channel.verify(channel.voucher(PRICE))) == "channel_not_found"
    assert why(await channel.answer(channel.claim(channel.row(PRICE)))) == "channel_not_found"
    assert why(await channel.verify(channel.deposit(FUNDS + 1))) == "insufficient_balance"
    await channel.deposit_as_stranger(channel.rpc, deposit := channel.deposit(DEPOSIT))
    assert (await channel.succeeds(deposit))["extra"]["channelState"]["balance"] == str(DEPOSIT)
    await channel.claims(2 * PRICE)

    assert why(await channel.verify(channel.voucher(DEPOSIT + 1))) == "cumulative_exceeds_balance"
    assert why(await channel.verify(channel.voucher(2 * PRICE))) == "cumulative_below_claimed"
    assert why(await channel.answer(channel.voucher(3 * PRICE))) == "payload_type"
    cut = await channel.claims(DEPOSIT + 5)
    assert cut["extra"] == {"unclaimable": {channel.id: "5"}}
    assert (await channel.state(channel.rpc)).total_claimed == DEPOSIT


async def serves_no_denied_buyer_and_still_claims(world):
    channel = await (await open_channel(seller := await world.seller(BASE))).funded()
    # Another's channel, whose vouchers the same buyer signs.
    behind = await open_channel(seller, payer_authorizer=channel.payer)
    await behind.deposit_as_stranger(behind.rpc, behind.deposit(DEPOSIT))
    behind.key = channel.key
    assert (await world.admin("PUT", f"/denied/{channel.payer}"))[0] == 200
    try:
        for payload in (channel.voucher(2 * PRICE), channel.deposit(DEPOSIT, 2 * PRICE)):
            assert why(await channel.verify(payload)) == "address_denied"
        assert why(await channel.answer(channel.refund(PRICE, PRICE))) == "address_denied"
        assert why(await behind.verify(behind.voucher(PRICE))) == "address_denied"
        await channel.claims(PRICE)
        await is_paid(seller, await quoted(seller, PRICE))
    finally:
        await world.admin("DELETE", f"/denied/{channel.payer}")
