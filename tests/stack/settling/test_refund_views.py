from urllib.parse import quote

from tests.stack.payouts.test_orders import paid_order
from tests.stack.payouts.words import HOLD, every, get
from tests.support.refunds import refund
from tests.support.world import BASE, holds

ORDER = " =A 1"


async def test_a_refund_shows_with_its_payment_its_order_and_its_trace(shared, traces):
    seller = await shared.seller(BASE, payout=HOLD)
    payment = await paid_order(seller, ORDER)
    assert "refundedAmount" not in await get(seller, f"/settlements/{payment.id}")
    for query in ("amout=5", "amount=", "amount=5", f"to={seller.wallet}"):
        status, _ = await seller.api("POST", f"/settlements/{payment.id}/refunds?{query}")
        assert status == 400, query
    part = await refund(payment, 30_000)
    done = await part.reaches("refunded")

    [found] = await every(seller, f"/settlements?txHash={done['txHash']}")
    assert (found["settlementId"], found["refundedAmount"]) == (payment.id, "30000")
    assert await every(seller, f"/refunds?externalId={quote(ORDER)}") == [done]
    _, shown = await shared.admin("GET", f"/settlements/{done['txHash']}")
    assert "refund_made" in [line["event"] for line in shown["journal"]]
    landed = {t["step"]: t["txHash"] for t in shown["transactions"] if t["outcome"] == "landed"}
    assert landed["refund"] == done["txHash"]

    def spans():
        return [s for s in traces.spans if s.attributes.get("tollway.refund_id") == part.id]

    services = {f"tollway-{name}" for name in ("gateway", "coordinator", "burner", "recorder")}
    await holds(lambda: {span.service for span in spans()} == services, "the refund's spans")
    assert {span.trace_id for span in spans()} == {found["traceId"]}

    _, postings = await shared.cli("ledger", "export", "--since", "1h", "--json")
    assert {row["externalId"] for row in postings if row["reference"] == part.id} == {ORDER}
    lines = (await get(seller, "/statement"))["lines"]
    assert {(line["kind"] == "refund", line["externalId"]) for line in lines} == {
        (True, ORDER),
        (False, ORDER),
    }
