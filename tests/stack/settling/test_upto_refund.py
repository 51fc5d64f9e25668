import secrets

from tests.stack.payouts.words import HOLD, get
from tests.stack.settling.test_permit2 import MOST, buyer, spent
from tests.support.permit2 import charged, sign
from tests.support.refunds import ask, refund
from tests.support.world import BASE, holds, until

CHARGE, RETURNED = 200_000, 30_000


async def test_a_charge_is_refunded_in_part_and_has_one_statement_and_one_trace(shared, traces):
    seller, trace_id = await shared.seller(BASE, payout=HOLD), secrets.token_hex(16)
    payment = charged(await sign(seller, await buyer(shared), MOST), CHARGE)
    headers = {"traceparent": f"00-{trace_id}-{secrets.token_hex(8)}-01"}
    _, reply = await shared.request(
        "POST", f"{seller.url}/settle", seller.key, payment.body, headers
    )
    if not reply["success"]:
        await payment.succeeds()
    payment.id = reply["extra"]["settlementId"]

    # The charge is all that can be returned, whatever the buyer permitted.
    assert (await ask(payment, {"amount": str(CHARGE + 1)}))[0] == 409
    part = await refund(payment, RETURNED)
    await part.reaches("refunded")
    await seller.pay_now()
    payout_id = (await payment.reaches("settled"))["payoutId"]

    assert await spent(payment) == CHARGE - RETURNED
    assert await seller.balance() == await payment.quote() - RETURNED

    async def closed_statement():
        lines = (await get(seller, "/statement"))["lines"]
        return not sum(int(line["amount"]) for line in lines) and lines

    lines = await until(closed_statement, "a statement that adds up to nothing")
    amounts = {(line["reference"], int(line["amount"])) for line in lines}
    paid = await seller.balance()
    assert {(payment.id, CHARGE), (part.id, -RETURNED), (payout_id, -paid)} <= amounts

    def steps():
        ours = [s for s in traces.spans if {payment.id, part.id} & {*s.attributes.values()}]
        return {(s.name, s.trace_id) for s in ours if s.name in ("pull", "refund")}

    await holds(lambda: {name for name, _ in steps()} == {"pull", "refund"}, "both steps' spans")
    assert steps() == {("pull", trace_id), ("refund", trace_id)}
