"""Refunds and reserves through the APIs, judged by what buyer and seller hold."""

import asyncio

from tests.stack.audit.operating import tollway
from tests.stack.payouts.words import HOLD, balance_shows, get
from tests.support.journaling import journaled_call, journaled_command
from tests.support.processes import stopped
from tests.support.refunds import Refund, ask, refund
from tests.support.world import ARBITRUM, BASE, until

PRICE = 100_000
# Of one such payment, with 30 basis points; and of a payout or a refund on its own chain.
FEE, TRANSFER_FEE = 800, 300


def buyer_holds(payment):
    return payment.world.chains[payment.network].balance(payment.payer)


async def reserve_shows(seller, **wanted):
    async def shown():
        items = (await get(seller, "/reserves"))["items"]
        return wanted.items() <= next(i for i in items if i["network"] == BASE).items()

    await until(shown, f"a reserve of {wanted}")


async def test_a_paid_out_order_is_refunded_from_later_sales_ahead_of_their_payouts(
    batching, receivers
):
    seller = await batching.seller(BASE)
    receiver = await (await receivers()).subscribe(seller)
    order = await batching.pay(seller, BASE)
    await order.reaches("settled")
    paid, spent = await seller.balance(), await buyer_holds(order)

    part = await refund(order, 60_000, reason="  Arrived\nbroken ")
    dropped = await refund(order, 40_000)
    await dropped.reaches("funds")
    await reserve_shows(seller, waitingRefunds=2, shortfall="100000", balance="0")
    assert (await dropped.cancel())[1]["status"] == "cancelled"
    small = await batching.pay(seller, BASE, 50_000)
    await small.reaches("settled")
    assert (await seller.balance(), await buyer_holds(order)) == (paid, spent)

    large = await batching.pay(seller, BASE)
    done = await part.reaches("refunded")
    payout = await get(seller, f"/payouts/{(await large.reaches('settled'))['payoutId']}")
    from_small = 50_000 - 650
    assert await buyer_holds(order) == spent + 60_000
    assert int(payout["withheld"]) == 60_000 - from_small
    assert await seller.balance() == 2 * paid - int(payout["withheld"])
    await balance_shows(seller, BASE, owed=0, refunded=60_000)
    assert (done["reason"], done["fee"]) == ("Arrived broken", "0")
    assert done["traceId"] == (await get(seller, f"/settlements/{order.id}"))["traceId"]
    lines = (await get(seller, "/statement"))["lines"]
    [line] = [line for line in lines if line["kind"] == "refund"]
    assert (line["reference"], line["amount"], line["txHash"]) == (
        part.id,
        "-60000",
        done["txHash"],
    )
    assert part.id not in str(await get(seller, "/payouts"))

    [succeeded] = await receiver.hears("refund.succeeded")
    [cancelled] = await receiver.hears("refund.cancelled")
    assert (succeeded["data"]["txHash"], cancelled["data"]["refundId"]) == (
        done["txHash"],
        dropped.id,
    )
    assert len(await receiver.hears("refund.waiting", 2)) == 2
    assert len(await receiver.hears("settlement.settled", 3)) == 3
    assert len(await receiver.hears("payout.paid", 2)) == 2


async def test_an_order_that_is_refunded_before_its_payout_costs_its_merchant_nothing(batching):
    seller = await batching.seller(ARBITRUM, payout=HOLD)
    order = await batching.pay(seller, BASE)
    spent = await buyer_holds(order)
    first = await refund(order, 30_000, "one")
    status, rest = await ask(order, {}, "two")
    assert (status, rest["amount"]) == (201, "70000")

    assert (await ask(order, {}, "two"))[1]["refundId"] == rest["refundId"]
    assert (await ask(order, {"amount": 30_000}, '"one"'))[1]["refundId"] == first.id
    for body, key, code in (
        ({"amount": "30001"}, "one", "idempotency_key_reused"),
        ({"amount": "30000", "reason": "other"}, "one", "idempotency_key_reused"),
        ({"amount": "1"}, "three", "refund_too_large"),
        ({}, None, "refund_too_large"),
    ):
        status, reply = await ask(order, body, key)
        assert (status, reply["error"]) == (409, code)
    assert (await order.signal("refund"))[0] == 409

    await order.reaches("settled")
    assert await buyer_holds(order) == spent + PRICE
    await balance_shows(seller, BASE, owed=0, refunded=PRICE, fees=0, paid=0)
    assert (await first.cancel())[0] == 409


async def test_a_request_that_is_unclear_or_not_the_sellers_refunds_nothing(batching):
    seller, other = await batching.seller(BASE, payout=HOLD), await batching.seller(BASE)
    order, whole = await asyncio.gather(*(batching.pay(seller, BASE) for _ in range(2)))
    for amount in ("0", "-5", "0.05", 0.05, "", None, "1e3", True, str(10**17)):
        status, reply = await ask(order, {"amount": amount})
        assert (status, "amount" in reply["message"]) == (400, True), amount
    for body in ({"Amount": "5"}, {"value": "5"}, {"amout": "5"}, {"amount": "5", "to": "0x1"}):
        assert (await ask(order, body))[0] == 400, body
    assert (await ask(order, {"amount": "5", "reason": "a\0b"}))[0] == 400
    assert (await other.api("POST", f"/settlements/{order.id}/refunds", {"amount": "5"}))[0] == 404
    assert (await whole.signal("refund"))[0] == 202
    assert (await ask(whole, {"amount": "5"}))[1]["error"] == "refund_refused"
    assert (await get(seller, "/refunds"))["items"] == []

    made = await refund(order, 5)
    assert (await other.api("GET", f"/refunds/{made.id}"))[0] == 404
    assert (await other.api("POST", f"/refunds/{made.id}/cancel"))[0] == 404
    assert (await get(other, "/refunds"))["items"] == []
    await made.reaches("refunded")
    for query, count in (("status=Refunded", 1), ("status=waiting", 0), ("status=failed", 0)):
        assert len((await get(seller, f"/refunds?{query}"))["items"]) == count


async def test_a_reserve_is_kept_back_pays_at_once_and_is_paid_out_when_given_up(batching):
    seller = await batching.seller(BASE)
    status, _ = await seller.api("PUT", f"/reserves/{BASE}", {"target": "50000"})
    assert status == 200
    order = await batching.pay(seller, BASE)
    await order.reaches("settled")
    assert await seller.balance() == await order.quote() - 50_000

    spent = await buyer_holds(order)
    words = (order.id, "--amount", "5000", "--key")
    made = [await journaled_command(batching, "refunds make", *words, key) for key in "abcd"]
    again = (await tollway(batching, "refunds", "make", *words, "d", "--json"))[1]
    ids = [each["refundId"] for each in made]
    assert again["refundId"] == ids[-1]
    await reserve_shows(seller, waitingRefunds=0, balance=str(30_000 - TRANSFER_FEE))
    _, listed = await tollway(batching, "refunds", "list", "--merchant", seller.id, "--json")
    assert [item["refundId"] for item in listed["items"]] == ids[::-1]
    assert [item["fee"] for item in listed["items"]] == [str(TRANSFER_FEE), "0", "0", "0"]

    await journaled_command(batching, "reserves set", seller.id, "--network", BASE, "--target", "0")
    await balance_shows(seller, BASE, owed=0, refunded=20_000)
    assert await buyer_holds(order) == spent + 20_000
    assert await seller.balance() == PRICE - 20_000 - FEE - 3 * TRANSFER_FEE


async def test_an_admin_refunds_a_direct_payment_from_a_reserve_and_cancels_it(batching):
    seller = await batching.seller(BASE)
    direct = await batching.pay(seller, BASE, pay_to=seller.wallet)
    await journaled_call(
        batching,
        "PUT /merchants/{id}/reserves/{network}",
        seller.id,
        BASE,
        body={"target": "30000"},
    )

    async def made():
        view = await journaled_call(
            batching, "POST /settlements/{id}/refunds", direct.id, body={"amount": "30000"}
        )
        return Refund(direct, view["refundId"])

    unfunded = await made()
    await unfunded.reaches("funds")
    assert (await batching.admin("POST", f"/refunds/{unfunded.id}/retry"))[0] == 409
    await journaled_command(batching, "refunds cancel", unfunded.id)
    sale = await batching.pay(seller, BASE)
    await sale.reaches("settled")
    spent = await buyer_holds(direct)

    async with stopped(batching, "burner-0"):
        unsigned = await made()
        await unsigned.reaches("refunding")
        await journaled_call(batching, "POST /refunds/{id}/retry", unsigned.id)
        await journaled_command(batching, "refunds retry", unsigned.id)
        await journaled_call(batching, "POST /refunds/{id}/cancel", unsigned.id)
        await unsigned.reaches("cancelled")
    await (await made()).reaches("refunded")
    assert await buyer_holds(direct) == spent + 30_000
    await reserve_shows(seller, balance="0", shortfall="30000")


async def test_a_refund_takes_its_money_out_of_a_payout_that_is_not_signed(batching):
    seller = await batching.seller(ARBITRUM)
    async with stopped(batching, "burner-0"):
        order = await batching.pay(seller, BASE)
        first = (await order.reaches("burning"))["payoutId"]
        spent = await buyer_holds(order)
        part = await refund(order, 25_000)
        await part.reaches("refunding")
        assert (await get(seller, f"/payouts/{first}"))["status"] == "voided"
        # Neither a new wallet nor a hold on the payment ends it, but the hold stops it.
        seller.wallet = await batching.chains[ARBITRUM].new_wallet()
        change = {"wallet": seller.wallet, "network": ARBITRUM}
        assert (await batching.admin("PATCH", f"/merchants/{seller.id}", change))[0] == 200
        hold = f"/settlements/{order.id}/hold"
        assert (await batching.admin("POST", hold, {"reason": "a dispute"}))[0] == 200

    async def is_stopped():
        view = (await batching.admin("GET", f"/refunds/{part.id}"))[1]
        return view.get("held") and "stopped_by_hold" in str(view["journal"])

    await until(is_stopped, "the hold to stop the refund")
    assert await buyer_holds(order) == spent
    assert "held" not in await part.view()
    assert (await batching.admin("POST", f"/settlements/{order.id}/release"))[0] == 200
    await asyncio.gather(part.reaches("refunded"), order.reaches("settled"))
    assert await buyer_holds(order) == spent + 25_000
    assert await seller.balance() == await order.quote() - 25_000
