from dataclasses import replace

import pytest

from tests.stack.gateway.test_access import url_of
from tests.support.journaling import journaled_command
from tests.support.world import BASE
from tollway.gateway.listeners import routes_of
from tollway.operations import api_keys
from tollway.operations.scopes import Scope
from tollway.store.merchants import key_hash


async def make_key(world, seller, **body):
    status, made = await world.admin("POST", f"/merchants/{seller.id}/keys", body)
    assert status == 201, made
    return made["apiKey"]


def id_of(key):
    return f"key_{key_hash(key).hex()[:12]}"


async def working(world, seller):
    """The scopes of each key that works, by its id."""
    _, listed = await world.admin("GET", f"/merchants/{seller.id}/keys")
    return {item["keyId"]: item["scopes"] for item in listed["items"]}


async def test_a_scoped_key_opens_the_routes_of_its_scope_and_no_others(edge):
    seller = await edge.seller(BASE)
    keys = {scope: await make_key(edge, seller, scopes=[scope]) for scope in Scope}

    for route in (route for route in routes_of("seller") if route.scope):
        url = url_of(edge, "seller", route.path, seller.id)
        for scope, key in keys.items():
            status, reply = await edge.request(route.method, url, key)
            if scope in (route.scope, Scope.ALL):
                assert status not in (401, 403), (route.path, scope)
            else:
                assert (status, reply["error"]) == (403, "missing_scope"), (route.path, scope)
                assert f"`{route.scope}`" in reply["message"]


async def test_a_shops_key_takes_a_payment_and_cannot_send_it_back(edge):
    seller = await edge.seller(BASE, payout={"threshold": "9000000", "maxAgeSeconds": 3600})
    made = await journaled_command(edge, "keys add", seller.id, "--scope", "Payments, read")
    shop = replace(seller, key=made["apiKey"])
    payment = await edge.pay(shop, BASE)

    assert (await shop.api("POST", f"/settlements/{payment.id}/refund"))[0] == 403
    assert (await shop.api("GET", f"/settlements/{payment.id}"))[1]["status"] == "accruing"
    assert "refund" not in str(await payment.journal())
    # A gateway that knows no scopes looks for keys here, and must not find it.
    assert not await edge.sql("SELECT FROM api_keys WHERE sha256 = $1", key_hash(shop.key))
    other = await edge.seller(BASE)
    assert (await replace(other, key=shop.key).api("GET", "/balance"))[0] == 401


async def test_a_new_key_ends_only_what_it_replaces(edge):
    seller = await edge.seller(BASE)
    one, two = [await make_key(edge, seller, scopes=["read"]) for _ in range(2)]
    scoped = {id_of(one): ["read"], id_of(two): ["read"]}
    assert await working(edge, seller) == scoped | {id_of(seller.key): ["all"]}

    full = await make_key(edge, seller, overlapSeconds=0)
    assert await working(edge, seller) == scoped | {id_of(full): ["all"]}

    words = ("--key", id_of(one).upper(), "--overlap-seconds", "0")
    three = (await journaled_command(edge, "keys rotate", seller.id, *words))["apiKey"]
    narrowed = await make_key(edge, seller, replaces=id_of(full), scopes=["read", "refund"])
    await edge.admin("DELETE", f"/merchants/{seller.id}/keys/{id_of(two)}")
    assert await working(edge, seller) == {
        id_of(three): ["read"],
        id_of(narrowed): ["read", "refund"],
        id_of(full): ["all"],
    }
    holders = [replace(seller, key=key) for key in (seller.key, one, two, three, narrowed, full)]
    statuses = [(await holder.api("GET", "/balance"))[0] for holder in holders]
    assert statuses == [401, 401, 401, 200, 200, 200]


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ({"scopes": []}, 400, "scopes"),
        ({"scopes": "read"}, 400, "scopes"),
        ({"scope": ["read"]}, 400, "`scopes`"),
        ({"Scopes": ["read"]}, 400, "`scopes`"),
        ({"scopes": ["read"], "overlapSeconds": 0}, 400, "overlapSeconds"),
        ({"keyId": "key_000000000000"}, 400, "`replaces`"),
        ({"replaces": ""}, 404, "keyId"),
    ],
)
async def test_an_unclear_request_changes_no_key(edge, body, status, named):
    seller = await edge.seller(BASE)
    keys = f"/merchants/{seller.id}/keys"
    before = await edge.admin("GET", keys)
    refused, problem = await edge.admin("POST", keys, body)
    assert (refused, named in problem["message"]) == (status, True), problem
    assert await edge.admin("GET", keys) == before


async def test_a_merchant_with_too_many_keys_can_still_replace_one(edge):
    seller = await edge.seller(BASE)
    filling = """INSERT INTO scoped_keys (sha256, merchant_id, scopes)
                 SELECT sha256(($1 || n)::bytea), $1, '{read}' FROM generate_series(2, $2) n"""
    await edge.sql(filling, seller.id, api_keys.MAX_KEYS)
    status, problem = await edge.admin("POST", f"/merchants/{seller.id}/keys", {"scopes": ["read"]})
    assert (status, problem["error"]) == (409, "too_many_keys")
    await make_key(edge, seller, replaces=id_of(seller.key))
