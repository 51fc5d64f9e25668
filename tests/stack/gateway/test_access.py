import asyncio
import json
import re
from dataclasses import replace

import pytest
from jsonschema import Draft202012Validator
from yarl import URL

from tests.support.gateways import NODE_KEY, READER_TOKEN, events, paid
from tests.support.world import BASE, until
from tollway.gateway.listeners import LISTENERS, routes_of

PROBES = {"GET /healthz", "GET /readyz", "GET /openapi.json"}
# Every route that is not named here must refuse a stranger.
PUBLIC = {
    "admin": PROBES,
    "seller": PROBES
    | {
        "GET /supported",
        "GET /bridge/status/{id}",
        "GET /bridge/fees",
        "GET /discovery/resources",
        "GET /discovery/search",
        "GET /m/{merchantId}/discovery/resources",
        "GET /m/{merchantId}/discovery/search",
        "POST /register",
        # The token in its body is the credential.
        "POST /wallet-changes/cancel",
        "GET /discover",
        "GET /.well-known/x402.json",
        "GET /merchants/{id}/mpp/config",
        "GET /merchants/{id}/mpp/charge",
        "POST /merchants/{id}/mpp/charge",
    },
}


def url_of(world, listener, path, merchant_id):
    base = world.stack.admin if listener == "admin" else world.stack.gateway
    return base + re.sub(r"\{\w+\}", merchant_id, path)


async def status_of(world, method, url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with world.http.request(method, url, headers=headers) as response:
        return response.status


@pytest.mark.parametrize("listener", LISTENERS)
async def test_every_route_refuses_the_wrong_caller(edge, listener):
    owner, other = await edge.seller(BASE), await edge.seller(BASE)
    routes = {f"{route.method} {route.path}": route for route in routes_of(listener)}
    assert PUBLIC[listener] < routes.keys()

    for name, route in routes.items():
        url = url_of(edge, listener, route.path, owner.id)
        if name in PUBLIC[listener]:
            assert await status_of(edge, route.method, url) != 401, name
            continue
        strangers = [None, "twk_made_up"]
        if listener == "admin":
            strangers += [owner.key, other.key]
            as_reader = await status_of(edge, route.method, url, READER_TOKEN)
            assert as_reader == 403 if route.method != "GET" else as_reader not in (401, 403), name
        else:
            strangers += [edge.stack.admin_token, READER_TOKEN]
            # A bare route serves whichever merchant the key names.
            strangers += [other.key] * ("{merchantId}" in route.path)
            assert await status_of(edge, route.method, url, owner.key) != 401, name
        for token in strangers:
            assert await status_of(edge, route.method, url, token) == 401, name


async def test_a_keyless_merchant_opens_its_facilitator_routes_and_no_others(edge):
    seller = await edge.seller(BASE, keyless=True)
    opened = {
        route.path.rpartition("/")[2]
        for route in routes_of("seller")
        if f"{route.method} {route.path}" not in PUBLIC["seller"]
        and await status_of(edge, route.method, url_of(edge, "seller", route.path, seller.id))
        != 401
    }
    assert opened == {"supported", "verify", "settle"}


@pytest.mark.parametrize("listener", LISTENERS)
async def test_replies_are_those_that_openapi_describes(edge, listener):
    seller = await edge.seller(BASE)
    _, document = await edge.request("GET", url_of(edge, listener, "/openapi.json", ""))
    key = edge.stack.admin_token if listener == "admin" else seller.key

    for route in routes_of(listener):
        described = document["paths"][route.path][route.method.lower()]
        assert described["summary"], route.path
        url = url_of(edge, listener, route.path, seller.id) + "?amount=1"
        writes = listener == "admin" and route.method != "GET"
        for token in ("wrong", READER_TOKEN if writes else key):
            headers = {"Authorization": f"Bearer {token}"}
            async with edge.http.request(route.method, url, headers=headers) as response:
                assert str(response.status) in described["responses"], (route.path, response.status)
                reply = described["responses"][str(response.status)]
                schema = reply["content"][response.content_type]["schema"]
                is_json = response.content_type.endswith("json")
                body = await (response.json() if is_json else response.text())
            Draft202012Validator(schema | {"components": document["components"]}).validate(body)


async def test_keys_overlap_when_rotated_and_end_at_once_when_revoked(edge, main, hasty):
    seller = await edge.seller(BASE)
    keys = f"/merchants/{seller.id}/keys"

    async def work(*candidates):
        return [
            {await status_of(edge, "GET", f"{r.url}/m/{seller.id}/supported", key) for r in both}
            == {200}
            for key in candidates
        ]

    both = (main, hasty)
    status, rotated = await edge.admin("POST", keys)
    second, (_, first_id) = rotated["apiKey"], [item["keyId"] for item in rotated["items"]]
    assert status == 201
    assert ["expiresAt" in item for item in rotated["items"]] == [False, True]
    assert await work(seller.key, second) == [True, True]

    assert (await edge.cli("keys", "revoke", seller.id, first_id))[0] == 0
    assert await work(seller.key, second) == [False, True]
    assert (await edge.admin("DELETE", f"{keys}/{first_id}"))[0] == 404

    _, third = await edge.cli("keys", "rotate", seller.id, "--overlap-seconds", "0", "--json")
    assert await work(second, third["apiKey"]) == [False, True]
    assert (await edge.admin("GET", keys))[1] == {"items": third["items"]}
    journal = await events(edge, seller.id)
    assert [event for event, _ in journal[1:]] == ["key_rotated", "key_revoked", "key_rotated"]
    assert journal[1][1] == "admin"


async def test_secrets_reach_no_reply_log_span_or_journal(edge, hasty, traces):
    seller = await edge.seller(BASE)
    payment = await edge.sign(seller, BASE)
    replies = []
    edge.proxies[BASE].down = True
    try:
        replies.append(await hasty.serving(payment).settle())
    finally:
        edge.proxies[BASE].down = False
    assert replies[0]["errorReason"] == "unexpected_settle_error"
    await payment.succeeds()
    await paid(seller, await payment.quote())
    replies += [payment.replies, await payment.status(), await payment.journal()]
    for path in ("/merchants", f"/merchants/{seller.id}/keys", f"/settlements/{payment.id}"):
        replies.append(await edge.admin("GET", path))
        replies.append(await edge.request("GET", edge.stack.admin + path, seller.key))

    # A key that was pasted with a control character is not even HTTP.
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(hasty.url).port)
    writer.write(
        f"GET /supported HTTP/1.1\r\nAuthorization: Bearer {seller.key}\0\r\n\r\n".encode()
    )
    assert b" 400 " in await reader.readline()
    writer.close()

    async def traced():
        return traces.traces_with(payment.id)

    await until(traced, "the trace")
    logs = "".join(log.read_text() for log in (edge.stack.dir / "logs").glob("*gateway*.log"))
    assert "settle failed" in logs
    stored = await edge.sql("SELECT j::text FROM journal j UNION SELECT k::text FROM api_keys k")
    signature = payment.body["paymentPayload"]["payload"]["signature"][2:]
    secrets = [seller.key, edge.stack.admin_token, READER_TOKEN, NODE_KEY, signature]
    secrets += [*edge.chains[BASE].keys.gas, edge.chains[BASE].keys.treasury]
    rows = [row[0] for row in stored]
    for text in (json.dumps(replies), logs, repr(list(traces.spans)), repr(rows)):
        assert [secret for secret in secrets if secret in text] == []


async def test_a_suspended_merchant_takes_no_new_payment(edge):
    seller = await edge.seller(BASE)
    await edge.admin("PATCH", f"/merchants/{seller.id}", {"suspended": True})
    payment = await edge.sign(replace(seller, url=edge.stack.gateway), BASE)
    assert (await payment.settle())["errorReason"] == "merchant_suspended"


async def test_a_parameter_with_two_values_is_refused(edge):
    url = f"{edge.stack.gateway}/bridge/fees?from={BASE}&to={BASE}&amount=5000"
    assert (await edge.request("GET", f"{url}&amount=5000"))[0] == 200
    status, problem = await edge.request("GET", f"{url}&amount=6000")
    assert (status, problem["message"]) == (400, "amount: given more than once")
