"""A payout with more members than one statement, or one turn of the recorder, takes."""

from tests.stack.payouts.words import HOLD, balance_shows, every
from tests.support.accruals import clone_accrual, fund
from tests.support.world import BASE, until

MEMBERS, AMOUNT = 2100, 1_000_000
NET = AMOUNT - 3000 - 500


async def test_a_large_payout_is_voided_made_again_and_told_member_by_member(batching, receivers):
    seller = await batching.seller(BASE, payout=HOLD | {"threshold": 10**12})
    receiver = await (await receivers()).subscribe(seller, types=["settlement.settled"])
    payment = await batching.pay(seller, BASE, AMOUNT)
    await balance_shows(seller, BASE, owed=AMOUNT)
    # Until the treasury is funded, the payout cannot be signed.
    await clone_accrual(batching, payment, MEMBERS - 1)
    await seller.pay_now()
    [first] = await until(lambda: every(seller, "/payouts"))
    members = await every(seller, f"/payouts/{first['payoutId']}/members", limit=1000)
    *kept, returned = (member["settlementId"] for member in members)

    async def made_again():
        return (await every(seller, "/payouts"))[:-1]

    assert (await seller.api("POST", f"/settlements/{returned}/refund"))[0] == 202
    [second] = await until(made_again)
    await fund(batching, BASE, (MEMBERS - 1) * AMOUNT)
    await batching.admin("POST", f"/settlements/{second['payoutId']}/retry")

    events = await receiver.hears("settlement.settled", MEMBERS - 1)
    assert sorted(event["data"]["settlementId"] for event in events) == kept
    assert await seller.balance() == (MEMBERS - 1) * NET - 300
    await balance_shows(seller, BASE, owed=0, refunded=AMOUNT)
