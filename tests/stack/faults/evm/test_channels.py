"""Channels where strangers come first, blocks are replaced, and nodes lag or leave events out."""

import asyncio
import json
from contextlib import contextmanager

from eth_abi.abi import decode
from eth_account.typed_transactions import TypedTransaction
from hexbytes import HexBytes

from tests.support.books import HELD
from tests.support.channels import DEPOSIT, FUNDS, PRICE, is_paid, open_channel, quoted
from tests.support.evm_rules import SEND
from tests.support.rpc_proxy import request, result
from tests.support.world import ARBITRUM, BASE, holds, until
from tollway.burner.unswept import AWAITS_SWEEP
from tollway.chains.evm.addresses import ZERO
from tollway.chains.evm.schemes.batch import wire
from tollway.devnet.evm.calls import send_as_stranger
from tollway.devnet.evm.genesis import address_of, new_key


@contextmanager
def withholding(anvil):
    """The node takes our calls to the channel contract, and forgets them. Gives their calldata."""
    seen = []

    async def rule(call, forward):
        if call["method"] == SEND:
            sent = TypedTransaction.from_bytes(HexBytes(call["params"][0])).as_dict()
            if bytes(sent["to"]).hex() == wire.CONTRACT[2:].lower():
                seen.append(bytes(sent["data"]))
                return result("0x" + "00" * 32)
        return await forward(call)

    with anvil.proxy.using(rule):
        yield seen


async def copy(anvil, data):
    await send_as_stranger(anvil.rpc, {"to": wire.CONTRACT, "data": "0x" + data.hex()})


async def assert_books_close(mesh):
    status, report = await mesh.cli("audit", "--json")
    assert status == 0, report["differences"]
    return report["networks"][BASE]


async def test_a_strangers_claim_is_credited_and_its_payout_waits_for_the_sweep(mesh):
    channel = await (await open_channel(seller := await mesh.seller(ARBITRUM))).funded()
    unswept = int((await assert_books_close(mesh))["unswept"])
    with withholding(mesh.base) as ours:
        claiming = asyncio.create_task(channel.claims(60_000))
        await holds(lambda: ours, "our claim")
        await copy(mesh.base, ours[0])
        await claiming
        [claim] = await channel.credited()

        async def waits():
            query = "SELECT FROM payouts WHERE merchant_id = $1 AND reason = $2"
            return await mesh.sql(query, seller.id, AWAITS_SWEEP)

        # The treasury could pay it out of other merchants' money.
        await until(waits, "the payout to wait")
        assert int((await assert_books_close(mesh))["unswept"]) == unswept + 60_000
        assert await seller.balance() == 0
        await channel.sweep_as_stranger(channel.rpc)
    await is_paid(seller, await quoted(seller, 60_000))
    assert claim["amount"] == 60_000
    assert (await assert_books_close(mesh))["unswept"] == "0"


async def test_a_refund_that_is_sent_without_its_claim_costs_the_seller_nothing(mesh):
    channel = await (await open_channel(seller := await mesh.seller(BASE))).funded()
    with withholding(mesh.base) as ours:
        refunding = asyncio.create_task(channel.succeeds(channel.refund(30_000, DEPOSIT)))
        await holds(lambda: ours, "our refund")
        assert "channel_busy" in (await channel.verify(channel.voucher(40_000)))["invalidReason"]
        _claim, refund = decode(["bytes[]"], ours[0][4:])[0]
        await copy(mesh.base, refund)
    await refunding
    await is_paid(seller, await quoted(seller, 30_000))
    assert await channel.payers_balance() == FUNDS - 30_000


async def test_a_claim_counts_only_once_it_is_final_and_its_event_is_found(mesh):
    base, asked = mesh.base, []
    channel = await (await open_channel(seller := await mesh.seller(BASE))).funded()

    async def no_events(call, forward):
        if call["method"] != "eth_getLogs" or wire.CLAIMED.hex() not in json.dumps(call):
            return await forward(call)
        asked.extend([call] * (channel.id in json.dumps(call)))
        return result([])

    async def is_seen():
        return await mesh.sql(
            "SELECT FROM channels WHERE id = $1 AND awaited IS NOT NULL", channel.id
        )

    async def claim_count():
        return len(await mesh.sql("SELECT FROM channel_claims WHERE channel_id = $1", channel.id))

    async with base.halted():
        claiming = asyncio.create_task(channel.claims(50_000))
        await until(lambda: pending(base), "our claim in the pool")
        await base.mine()
        await claiming
        await until(is_seen, "the watcher to see the claim")
        query = "SELECT read_at FROM channels WHERE id = $1 AND read_at IS DISTINCT FROM $2"
        [(first_read,)] = await mesh.sql(query, channel.id, None)
        await until(lambda: mesh.sql(query, channel.id, first_read), "another reading")
        assert await claim_count() == 0
        with base.dropping():
            await base.reorganise(1)
            for _ in range(base.network.final_depth):
                await base.mine()
            await until(lambda: negated(is_seen), "the watcher to see that it is gone")
        assert await claim_count() == 0
        base.proxy.rules.append(no_events)
    await holds(lambda: len(asked) >= 2, "a second search")
    assert await claim_count() == 0
    base.proxy.rules.remove(no_events)
    await is_paid(seller, await quoted(seller, 50_000))


async def pending(anvil):
    return int((await anvil.rpc.call("txpool_status"))["pending"], 16)


async def negated(probe):
    return not await probe()


async def test_a_node_from_before_a_refund_reports_no_balance(mesh):
    base = mesh.base
    channel = await (await open_channel(await mesh.seller(BASE, **HELD))).funded()
    before = await base.height()
    await channel.succeeds(channel.refund(PRICE, DEPOSIT))

    async def lagging(call, forward):
        if call["method"] == "eth_getBlockByNumber" and call["params"][0] == "latest":
            return await forward(request("eth_getBlockByNumber", hex(before), False))
        return await forward(call)

    with base.proxy.using(lagging):
        reply = await channel.verify(channel.voucher(2 * PRICE))
    assert reply["invalidReason"] == "unexpected_verify_error"


async def test_what_a_sweep_brings_beyond_all_claims_is_a_deposit(mesh):
    seller, key = await mesh.seller(BASE, **HELD), new_key()
    known = await (await open_channel(seller)).funded()
    unknown = await open_channel(seller, authorizer=address_of(key))
    await unknown.deposit_as_stranger(unknown.rpc, unknown.deposit(DEPOSIT))
    await unknown.claim_as_stranger(
        unknown.rpc, unknown.claim(unknown.row(777), authorizer_key=key)
    )
    await known.claims(40_000)
    await known.succeeds(known.settle())
    await known.credited()

    async def deposits():
        await assert_books_close(mesh)
        # Or the empty channels of earlier tests would be read again only in two minutes.
        await mesh.sql("UPDATE channels SET due_at = now()")
        return (await mesh.cli("deposits", "list", "--json"))[1]["items"]

    assert [each["amount"] for each in await until(deposits, "a deposit")] == ["777"]
    assert (await assert_books_close(mesh))["unswept"] == "0"


async def test_a_hold_stops_a_refund_and_a_payout_but_no_claim(mesh):
    channel = await (await open_channel(seller := await mesh.seller(BASE))).funded()
    assert (await mesh.admin("POST", f"/merchants/{seller.id}/hold", {"reason": "a look"}))[
        0
    ] == 200
    refused = await channel.answer(channel.refund(PRICE, DEPOSIT))
    await channel.claims(PRICE)
    [claim] = await channel.credited()

    assert refused["errorReason"] == "refund_held"
    assert (await mesh.admin("GET", f"/settlements/{claim['id']}"))[1]["held"]
    assert (await seller.balance(), await channel.payers_balance()) == (0, FUNDS - DEPOSIT)
    await mesh.admin("POST", f"/merchants/{seller.id}/release", {"reason": "done"})
    await channel.succeeds(channel.refund(PRICE, DEPOSIT))
    await is_paid(seller, await quoted(seller, PRICE))
    assert await channel.payers_balance() == FUNDS - PRICE


async def test_a_refund_whose_claim_is_spoilt_does_not_keep_its_channel_busy(mesh):
    channel = await (await open_channel(await mesh.seller(BASE), payer_authorizer=ZERO)).funded()
    with withholding(mesh.base) as ours:
        refunding = asyncio.create_task(channel.answer(channel.refund(PRICE, 5)))
        await holds(lambda: ours, "our refund")
        await channel.rpc.call("anvil_setCode", [channel.payer, "0x5f5ffd"])
        await copy(mesh.base, decode(["bytes[]"], ours[0][4:])[0][1])
    assert not (await refunding)["success"]

    async def has_ended():
        query = "SELECT FROM channel_calls WHERE $1 = ANY(channel_ids) AND due_at IS NOT NULL"
        return not await mesh.sql(query, channel.id)

    await until(has_ended, "the call to end")


async def test_a_channel_takes_no_sale_once_its_authorizer_key_is_dropped(mesh):
    channel = await (await open_channel(await mesh.seller(BASE))).funded()

    async def answers(reason):
        reply = await channel.verify(channel.voucher(2 * PRICE))
        return reply.get("invalidReason", "").endswith(reason) and reply["isValid"] == (not reason)

    await mesh.sql("UPDATE authorizers SET is_held = false")
    try:
        await until(lambda: answers("receiver_authorizer_mismatch"), "a refusal")
    finally:
        await mesh.sql("UPDATE authorizers SET is_held = true")
        await until(lambda: answers(""), "a valid voucher")
