from urllib.parse import urlencode

from tests.ecosystem.console.client import Client
from tests.stack.payouts.test_orders import ordered
from tests.stack.payouts.words import HOLD
from tests.support.refunds import refund
from tests.support.world import BASE

# It begins as a payout's id does, and holds markup and a character that reverses text.
REFERENCE = "pay_1 <b>&\u202e"


async def test_an_order_is_found_and_shown_as_text(live):
    seller, client = await live.seller(BASE), await Client(live).sign_in("viewer")
    plain, marked = await ordered(seller, "pay_Ab12"), await ordered(seller, REFERENCE)
    marked.body["paymentPayload"]["resource"] = {"url": "javascript:alert(1)"}
    await plain.succeeds()
    await marked.succeeds()

    async def html(path):
        response = await client.send("GET", path)
        assert response.status == 200, path
        return await response.text()

    found = await client.send("GET", "/console/find?q=+pay_Ab12")
    assert found.headers["Location"] == "/console/settlements?externalId=pay_Ab12"
    listed = await html(f"/console/settlements?{urlencode({'externalId': REFERENCE})}")
    assert (marked.id in listed, plain.id in listed) == (True, False)
    shown = await html(f"/console/settlements/{marked.id}")
    for page in (listed, shown):
        assert ">pay_1 &lt;b&gt;&amp;\\u202e<" in page
    assert ">javascript:alert(1)</dd>" in shown
    # The form sends its empty fields too.
    assert plain.id in await html(f"/console/settlements?externalId=&merchantId={seller.id}")


async def test_a_payments_refunds_show_whether_they_wait_or_are_sent(live):
    seller, client = await live.seller(BASE, payout=HOLD), await Client(live).sign_in("on-call")
    spent = await live.pay(seller, BASE)
    sent = await refund(spent, spent.amount, reason="<i>broken</i>")
    tx_hash = (await sent.reaches("refunded"))["txHash"]
    empty_payout = (await spent.reaches("settled"))["payoutId"]
    direct = await live.pay(seller, BASE, pay_to=seller.wallet)
    waiting = await refund(direct, 25_000)
    await waiting.reaches("funds")

    async def html(path):
        while (response := await client.send("GET", path)).status == 303:
            path = response.headers["Location"]
        assert response.status == 200, path
        return await response.text()

    of_payment = await html(f"/console/find?q={tx_hash}")
    for text in ("Its refunds come to 0.10 USDC", "&lt;i&gt;broken", "refund was funded", tx_hash):
        assert text in of_payment
    assert f"/console/settlements/{spent.id}" in await html(f"/console/find?q={sent.id.upper()}")
    assert "and the reserve</dt><dd>-0.10<" in await html(f"/console/payouts/{empty_payout}")
    assert "to be owed enough" in await html(f"/console/refunds/{waiting.id}")
    listed = await html("/console/refunds?status=waiting")
    assert (waiting.id in listed, sent.id in listed) == (True, False)
