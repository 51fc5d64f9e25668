import asyncio

from tests.stack.payouts.words import HOLD, every, get, pay_each, settled
from tests.support.world import BASE, holds


async def test_a_shared_payouts_trace_leads_to_its_members_and_back(shared, traces):
    seller = await shared.seller(BASE, payout=HOLD)
    payments = await pay_each(seller, BASE, [100_000] * 3)
    await asyncio.gather(*(payment.accrues() for payment in payments))
    await seller.pay_now()
    [payout_id] = await settled(payments)

    views = await every(seller, "/settlements")
    own = {view["settlementId"]: view["traceId"] for view in views}
    shared_trace = (await get(seller, f"/payouts/{payout_id}"))["traceId"]
    members = await every(seller, f"/payouts/{payout_id}/members")
    assert {member["settlementId"]: member["traceId"] for member in members} == own
    assert {view["payoutTraceId"] for view in views} == {shared_trace}
    assert len({shared_trace, *own.values()}) == 4

    def linked_from(trace_id):
        return {to for s in traces.spans if s.trace_id == trace_id for to in s.linked_traces}

    await holds(lambda: all(map(linked_from, own.values())), "a link from each member")
    assert [linked_from(trace_id) for trace_id in own.values()] == [{shared_trace}] * 3
    assert linked_from(shared_trace) == set(own.values())
