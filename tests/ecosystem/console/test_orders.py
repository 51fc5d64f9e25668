from urllib.parse import urlencode

from tests.ecosystem.console.test_access import Client
from tests.stack.payouts.test_orders import ordered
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
