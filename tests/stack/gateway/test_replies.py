"""A success that may not reach its seller: the Idempotency-Key, and claims that go back."""

import asyncio
from contextlib import asynccontextmanager
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from os import kill
from signal import SIGCONT, SIGSTOP

import asyncpg
import pytest

from tests.support.gateways import left_pending, paid, rows, slow_chain
from tests.support.locks import is_blocking
from tests.support.world import BASE, until
from tollway.clock import wall_clock
from tollway.config.load import load_settings
from tollway.devnet.servers import answers
from tollway.store import settlements
from tollway.store.database import open_database

BATCHING = {"threshold": "1000000000", "maxAgeSeconds": 3600}


async def settle(payment, key, token=None):
    seller, headers = payment.seller, {"Idempotency-Key": key}
    token = seller.key if token is None else token
    url = f"{seller.url}/settle"
    while True:
        _, reply = await payment.world.request("POST", url, token, payment.body, headers)
        payment.id = reply.get("extra", {}).get("settlementId", payment.id)
        if "settlement_pending" not in (reply.get("errorReason"), reply.get("error")):
            return reply


async def row_of(payment):
    return (await payment.world.sql("SELECT * FROM settlements WHERE id = $1", payment.id))[0]


async def comes_to(payment, **wanted):
    async def is_there():
        return wanted.items() <= dict(await row_of(payment)).items()

    await until(is_there, f"its row to show {wanted}")


async def in_doubt(seller):
    _, page = await seller.api("GET", "/settlements?replyInDoubt=true")
    return [item["settlementId"] for item in page["items"] if item["replyInDoubt"]]


async def no_doubt(seller):
    async def is_clear():
        return not await in_doubt(seller)

    await until(is_clear, "every reply to be recorded")


async def unclaimed(world, hasty, seller, count=1):
    payments = [await world.sign(seller, BASE) for _ in range(count)]
    with slow_chain(world):
        replies = await asyncio.gather(*(left_pending(hasty.serving(p)) for p in payments))
    for payment, reply in zip(payments, replies, strict=True):
        payment.id = reply["extra"]["settlementId"]
        await comes_to(payment, state="unclaimed")
    return payments


@asynccontextmanager
async def claiming(payment, call):
    """Makes the call, and keeps its claim from committing until the block ends."""
    world = payment.world
    database = await asyncpg.connect(world.stack.database)
    try:
        await database.execute("BEGIN")
        await database.execute("SELECT FROM settlements WHERE id = $1 FOR UPDATE", payment.id)
        task = asyncio.create_task(call)
        await until(lambda: is_blocking(world.sql, database), "the claim to wait")
        yield task
    finally:
        await database.close()
    claimed = "SELECT FROM settlements WHERE id = $1 AND claim IS NOT NULL"
    await until(lambda: world.sql(claimed, payment.id), "the claim to commit")


async def is_refunded_whole(payment):
    chain = payment.world.chains[BASE]
    before = await chain.balance(payment.payer)
    assert (await payment.signal("refund"))[0] == 202
    await payment.reaches("refunded")
    return await chain.balance(payment.payer) == before + payment.amount


@pytest.fixture
async def database(edge):
    async with open_database(load_settings(edge.stack.config_file, {}).database, "test") as opened:
        yield opened


async def give_back(database, payment):
    caller = (await row_of(payment))["claim"]
    await settlements.give_back(database, payment.id, caller, wall_clock() + timedelta(hours=1))


async def test_one_key_gets_the_same_success_on_any_replica_and_no_other_key_does(edge, hasty):
    seller, rival = await edge.seller(BASE), await edge.seller(BASE)
    payment = await edge.sign(seller, BASE)
    carriers = [payment, payment, hasty.serving(payment), hasty.serving(payment, "/mpp")]

    first, *others = await asyncio.gather(*(settle(each, "order 7") for each in carriers))

    assert (first["success"], others) == (True, [first] * 3)
    await payment.reaches("settled")
    assert await settle(hasty.serving(payment), ' "order 7" ') == first
    for reply in (
        await settle(payment, "order 8"),
        await settle(payment, " "),
        await payment.settle(),
    ):
        assert reply["errorReason"] == "duplicate_settlement"
    stolen = await settle(replace(payment, seller=rival), "order 7")
    assert stolen["errorReason"] == "payment_conflict"
    assert await seller.balance() == await payment.quote()
    await no_doubt(seller)


async def test_a_key_that_is_malformed_or_could_be_the_buyers_gets_no_second_success(edge):
    seller = await edge.seller(BASE)
    plain, identified = await edge.sign(seller, BASE), await edge.sign(seller, BASE)
    for key in ("k" * 256, "café"):
        problem = await settle(plain, key)
        assert (problem.get("error"), problem["message"][:15]) == ("bad_request", "Idempotency-Key")
    assert not await rows(edge, seller)
    identified.body = deepcopy(identified.body)
    extension = {"payment-identifier": {"info": {"id": "1234567890123456"}}}
    identified.body["paymentPayload"]["extensions"] = extension
    nonce = plain.body["paymentPayload"]["payload"]["authorization"]["nonce"]

    async def twice(*call):
        first, second = await settle(*call), await settle(*call)
        assert (first["success"], second["errorReason"]) == (True, "duplicate_settlement")
        assert "Idempotency-Key" in first["extra"]["ignored"]

    await asyncio.gather(twice(plain, nonce), twice(identified, "1234567890123456"))


@pytest.mark.parametrize("case", ["with no API key", "a counter that equals the amount"])
async def test_a_sellers_own_key_counts(edge, case):
    seller = await edge.seller(BASE, keyless=True)
    payment = await edge.sign(seller, BASE)
    key, token = ("k", "") if case == "with no API key" else (str(payment.amount), None)

    first, again = await settle(payment, key, token), await settle(payment, key, token)

    assert (first["success"], again) == (True, first)
    assert (await settle(payment, "other", token))["errorReason"] == "duplicate_settlement"
    await paid(seller, await payment.quote())


async def test_a_success_is_not_repeated_once_the_buyer_has_the_money_again(edge):
    payment = await edge.sign(await edge.seller(BASE, payout=BATCHING), BASE)
    assert (await settle(payment, "k"))["success"]
    assert await is_refunded_whole(payment)
    assert (await settle(payment, "k"))["errorReason"] == "payment_refunded"


async def test_a_gateway_killed_after_its_claim_leaves_the_success_to_the_key(edge, hasty):
    seller = await edge.seller(BASE)
    keyed, stock = await unclaimed(edge, hasty, seller, 2)
    for payment, key in ((keyed, "k"), (stock, "")):
        async with claiming(payment, settle(hasty.serving(payment), key)) as call:
            await edge.stack.kill(hasty.name)
        await asyncio.gather(call, return_exceptions=True)
        await until(lambda: answers(edge.http, f"{hasty.url}/readyz"), "the replica to return")

    assert (await settle(keyed, "k"))["success"]
    assert (await stock.settle())["errorReason"] == "duplicate_settlement"
    await paid(seller, await keyed.quote())
    assert await in_doubt(seller) == [stock.id]
    _, listed = await edge.cli("settlements", "list", "--reply-in-doubt", "--json")
    assert [item["settlementId"] for item in listed["items"]] == [stock.id]
    _, sure = await edge.admin("GET", f"/settlements?replyInDoubt=false&merchantId={seller.id}")
    assert [item["settlementId"] for item in sure["items"]] == [keyed.id]

    # The seller may have served, so it is paid once the hold is over.
    await edge.sql("UPDATE replies_in_doubt SET held_since = held_since - interval '1 hour'")
    await paid(seller, 2 * await keyed.quote())
    assert await in_doubt(seller) == [stock.id]


async def test_a_claim_that_is_given_back_late_is_not_paid_out_meanwhile(edge, hasty):
    seller, replica = await edge.seller(BASE), edge.stack.supervisor.pid(hasty.name)
    [unserved] = await unclaimed(edge, hasty, seller)
    try:
        async with claiming(unserved, hasty.serving(unserved).settle()) as call:
            kill(replica, SIGSTOP)
            call.cancel()
        later = await edge.pay(seller, BASE)
        await later.reaches("settled")
    finally:
        kill(replica, SIGCONT)

    await comes_to(unserved, claim=None)
    assert await seller.balance() == await later.quote()
    assert await is_refunded_whole(unserved)
    await no_doubt(seller)


async def test_a_payout_that_has_taken_a_returned_claim_pays_only_the_others(edge, database):
    seller = await edge.seller(BASE, payout=BATCHING)
    unserved, *served = await asyncio.gather(*(edge.pay(seller, BASE) for _ in range(3)))
    for payment in (unserved, *served):
        await payment.accrues()
    await edge.stack.stop("burner-0")
    try:
        await edge.admin("POST", f"/merchants/{seller.id}/payouts")
        await unserved.reaches("transferring")
        await give_back(database, unserved)
    finally:
        await edge.stack.start("burner-0")

    for payment in served:
        await payment.reaches("settled")
    assert served[0].amount < await seller.balance() < 2 * served[0].amount
    assert await is_refunded_whole(unserved)
    status, report = await edge.cli("audit", "--json")
    assert status == 0, report


async def test_a_claim_is_not_given_back_once_its_payout_is_signed(edge, database):
    seller = await edge.seller(BASE, payout=BATCHING)
    payment = await edge.pay(seller, BASE)
    await payment.accrues()
    signed = """SELECT FROM attempts, settlements s
                WHERE effect_key = s.payout_id || ':transfer' AND s.id = $1"""
    with slow_chain(edge):
        await edge.admin("POST", f"/merchants/{seller.id}/payouts")
        await until(lambda: edge.sql(signed, payment.id), "the transfer to be signed")
        await give_back(database, payment)

    await payment.reaches("settled")
    assert await seller.balance() > 0
    assert (await payment.settle()).get("errorReason") == "duplicate_settlement"
    assert "claim_kept" in [line["event"] for line in await payment.journal()]
