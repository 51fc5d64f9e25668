import asyncio
import json
from base64 import b64decode
from copy import deepcopy

import pytest
from x402.extensions.bazaar import facilitator_client as sdk
from x402.http import HTTPFacilitatorClientSync

from tests.support.gateways import as_v1, paid
from tests.support.paths import read_vectors
from tests.support.world import BASE, STELLAR, Seller, until
from tollway.gateway.protocols import bazaar, x402

CASES = read_vectors("x402-wire")["cases"]
WIRE = {case["name"]: case["body"] for case in CASES}
STOCK = WIRE["v2-bazaar-python"]["paymentPayload"]["extensions"]


def checked(body):
    request = x402.read_request(json.dumps(body).encode())
    assert bazaar.is_declared(request)
    bazaar.check_schema(declaration := bazaar.declaration_of(request, BASE))
    return declaration


def declaring(url="https://shop.test/a", **changes):
    body = deepcopy(WIRE["v2-bazaar-python"])
    body["paymentPayload"]["extensions"]["bazaar"] |= changes
    body["paymentPayload"]["resource"]["url"] = url
    return body


@pytest.mark.parametrize("name", [n for n in WIRE if "bazaar" in n or n.startswith("v1")])
def test_stock_declarations_pass(name):
    assert checked(WIRE[name]).listing["resource"].startswith("http://127.0.0.1:")


DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": {}}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (declaring(schema={"required": ["output"]}), "does not meet"),
        (declaring(schema={"$ref": "other.json"}), "only to itself"),
        (declaring(schema={"$ref": "#"}), "usable|too long"),
        (declaring(schema={"$ref": "#/$defs/0", "$defs": DOUBLING}), "too long"),
        (declaring(schema={"allOf": [DRAFT_7 | {"$ref": "#/$defs/0"}], "$defs": DOUBLING}), "long"),
        (declaring(schema={"patternProperties": {"(a+)+$": {}}}), "not supported"),
        (declaring(schema={"type": 7}), "usable"),
        (declaring(schema=None), "object"),
        (declaring(schema={"title": "x" * 40_000}), "over"),
        (declaring(schema={"title": "\0"}), "NUL"),
        (declaring(info=[]), "input.type"),
        (declaring("javascript:alert(1)"), "URL"),
        (declaring("http://[broken"), "URL"),
    ],
)
def test_hostile_declarations_are_rejected(body, why):
    with pytest.raises(bazaar.Rejected, match=why):
        checked(body)


def test_a_pattern_is_never_run():
    info = {"input": {"type": "http"}, "text": "a" * 100 + "!"}
    assert checked(declaring(info=info, schema={"properties": {"text": {"pattern": "(a+)+$"}}}))


@pytest.mark.parametrize(
    ("template", "path"), [(None, "/u/7"), ("/u/:id", "/u/:id"), ("/%2e%2e/x", "/u/7")]
)
def test_a_listing_holds_nothing_of_one_buyers(template, path):
    body = declaring("https://me:pw@shop.test/u/7?token=1#x", routeTemplate=template)
    assert checked(body).listing["resource"] == "https://shop.test" + path


async def sell(world, seller, network, url, extensions=STOCK):
    """Gives what the seller is told about the listing."""
    payment = await world.sign(seller, network)
    resource = {"url": url, "description": "Tides at the Café, 100% sure"}
    payment.body["paymentPayload"] |= {"resource": resource, "extensions": extensions}
    headers = {"Authorization": f"Bearer {seller.key}"}
    async with world.http.post(f"{seller.url}/settle", json=payment.body, headers=headers) as reply:
        assert (await reply.json())["success"]
        verdict = reply.headers.get("EXTENSION-RESPONSES")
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
    assert (untrue, hidden) == ("processing", None)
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
