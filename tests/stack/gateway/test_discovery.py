import asyncio
import json
from base64 import b64decode
from dataclasses import replace
from functools import partial

from x402.extensions.bazaar import facilitator_client as sdk
from x402.http import HTTPFacilitatorClientSync

from tests.support.gateways import as_v1, paid
from tests.support.paths import read_vectors
from tests.support.world import BASE, STELLAR, Seller, until

CASES = read_vectors("x402-wire")["cases"]
WIRE = {case["name"]: case["body"] for case in CASES}
STOCK = WIRE["v2-bazaar-python"]["paymentPayload"]["extensions"]


async def sell(world, seller, network, url, extensions=STOCK):
    """Gives what the seller is told about the listing."""
    payment = await world.sign(seller, network)
    resource = {"url": url, "description": "Tides at the Café, 100% sure"}
    payment.body["paymentPayload"] |= {"resource": resource, "extensions": extensions}
    headers = {"Authorization": f"Bearer {seller.key}"}
    post = partial(world.http.post, f"{seller.url}/settle", json=payment.body, headers=headers)
    while True:
        async with post() as reply:
            body, verdict = await reply.json(), reply.headers.get("EXTENSION-RESPONSES")
        if body.get("errorReason") not in ("settlement_pending", "unexpected_settle_error"):
            assert body["success"], body
            return verdict and json.loads(b64decode(verdict))["bazaar"]["status"]


async def test_the_stock_client_finds_what_merchants_that_opted_in_have_sold(edge, hasty):
    shy, seller = await edge.seller(BASE), await edge.seller(BASE, discoverable=True)
    old = as_v1(await edge.sign(seller, BASE))
    schema = WIRE["v1-python"]["paymentRequirements"]["outputSchema"]
    old.body["paymentRequirements"] |= {"resource": "https://shop.test/old", "outputSchema": schema}
    wrong = {"bazaar": STOCK["bazaar"] | {"schema": {"required": ["output"]}}}
    untrue, hidden = await asyncio.gather(
        sell(edge, seller, BASE, "https://shop.test/untrue", wrong),
        sell(edge, shy, BASE, "https://shop.test/hidden"),
    )
    assert (untrue, hidden) == ("rejected", None)
    sales = [sell(edge, seller, n, "https://shop.test/tides?day=1") for n in (BASE, STELLAR)]
    await asyncio.gather(old.succeeds(), *sales)
    client = sdk.BazaarExtension(HTTPFacilitatorClientSync({"url": f"{hasty.url}/m/{shy.id}"}))

    async def listed(**filters):
        params = sdk.ListDiscoveryResourcesParams(**filters)
        found = await asyncio.to_thread(client.list_resources, params)
        return {item.resource.rpartition("/")[2]: len(item.accepts) for item in found.items}

    async def search(query, **options):
        params = sdk.SearchDiscoveryResourcesParams(query=query, **options)
        return await asyncio.to_thread(client.search, params)

    async def complete():
        return await listed() == {"old": 1, "tides": 2}

    await until(complete, "both listings")
    assert await listed(network=STELLAR) == await listed(extensions="bazaar") == {"tides": 2}
    assert len(await listed(network="base-sepolia", pay_to=seller.pay_to[BASE].lower())) == 2
    assert await listed(type="mcp") == await listed(offset=2) == {}
    assert [item.extensions for item in (await search("CAFÉ 100%")).resources] == [STOCK]
    assert (await search("t_des")).resources == []
    first = await search("shop", limit=1)
    second = await search("shop", limit=1, cursor=first.pagination.cursor)
    assert first.resources != second.resources != []
    assert second.pagination.cursor is None

    _, changed = await edge.admin("PATCH", f"/merchants/{seller.id}", {"discoverable": False})
    assert (changed["discoverable"], await listed()) == (False, {})


async def test_a_replica_that_never_saw_a_bad_schema_says_rejected(edge, hasty):
    seller = await edge.seller(BASE, discoverable=True)
    wrong = {"bazaar": STOCK["bazaar"] | {"schema": {"required": ["absent"]}}}
    for url in (seller.url, f"{hasty.url}/m/{seller.id}"):
        at_replica = replace(seller, url=url)
        assert await sell(edge, at_replica, BASE, "https://shop.test/a", wrong) == "rejected"


async def test_a_seller_registers_itself_only_where_the_operator_allows_it(edge, main, hasty):
    signup = {"wallet": await edge.chains[BASE].new_wallet(), "network": BASE}
    status, reply = await edge.request(
        "POST", f"{hasty.url}/register", body=signup | {"keyless": 1}
    )
    assert (status, reply["message"]) == (400, "keyless: ask the operator")
    assert (await edge.request("POST", f"{main.url}/register", body=signup))[0] == 403
    replies = [await edge.request("POST", f"{hasty.url}/register", body=signup) for _ in range(3)]
    assert [status for status, _ in replies] == [201, 201, 429]
    made = replies[0][1]
    assert not (await edge.admin("GET", f"/merchants/{made['merchantId']}"))[1]["keyless"]

    _, found = await edge.request("GET", f"{main.url}/discover?merchantId={made['merchantId']}")
    terms = {entry["network"]: entry for entry in found["acceptedNetworks"]}
    ways_in = (made["merchantId"], made["apiKey"], main.url, made["facilitatorAddresses"])
    seller = Seller(edge, BASE, signup["wallet"], *ways_in)
    payment = await edge.sign(seller, BASE)
    payment.body["paymentRequirements"] |= terms[BASE]
    await payment.succeeds()

    await paid(seller, await payment.quote())
    assert (terms[BASE]["bridge"], terms[STELLAR]["bridge"]) == (False, True)
    _, about = await edge.request("GET", f"{main.url}/.well-known/x402.json")
    assert about["facilitator"]["networks"] == list(terms)
