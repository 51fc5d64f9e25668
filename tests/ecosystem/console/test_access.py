"""Sessions, read-only tokens and requests from other sites."""

import re

import pytest

from tests.ecosystem.console.browsing import TOKENS
from tests.ecosystem.console.client import Client
from tests.ecosystem.console.seeding import hex_of
from tollway.gateway.console.actions import Action
from tollway.gateway.console.pages import FORMS, PAGES

STUCK = f"stl_{hex_of('s13')[:32]}"


def filled(path):
    return re.sub(r"\{[^}]+\}", STUCK, path)


def form_paths():
    return [*map(filled, FORMS), *(f"/{action}/{STUCK}" for action in Action)]


async def changes(world):
    return await world.sql("SELECT saga_id, event, sender FROM journal ORDER BY id")


@pytest.mark.parametrize(
    "cookie", ["", "tollway_session=made-up", "tollway_session=token-of-viewer"]
)
async def test_without_a_session_every_page_and_action_leads_to_the_sign_in(archive, cookie):
    client, before = Client(archive, cookie), await changes(archive)
    requests = [("GET", filled(path)) for path in PAGES]
    requests += [(method, path) for path in form_paths() for method in ("GET", "POST")]
    for method, path in requests:
        response = await client.send(method, f"/console{path}")
        assert response.headers["Location"].startswith("/console/sign-in")
    assert await changes(archive) == before


@pytest.mark.parametrize("form", [{"token": "wrong"}, {"token": ""}, {"token": "é"}, b"\xff"])
async def test_a_wrong_token_gets_no_session(archive, form):
    response = await Client(archive).send("POST", "/console/sign-in", form)
    assert response.status == 403
    assert "Set-Cookie" not in response.headers


@pytest.mark.parametrize(
    ("wanted", "given"),
    [("/console/parked", "/console/parked"), ("//127.0.0.1:9/console/", "/console/")],
)
async def test_signing_in_leads_back_into_the_console_only(archive, wanted, given):
    headers = {"Origin": archive.stack.admin.replace("http:", "https:")}
    path, form = f"/console/sign-in?next={wanted}", {"token": TOKENS["viewer"]}
    response = await Client(archive).send("POST", path, form, headers)
    assert response.headers["Location"] == given
    assert {"HttpOnly", "SameSite=Lax", "Secure"} <= {*response.headers["Set-Cookie"].split("; ")}
    assert TOKENS["viewer"] not in response.headers["Set-Cookie"]


async def test_a_session_opens_neither_the_api_nor_the_seller_listener(archive):
    headers = {"Cookie": (await Client(archive).sign_in("on-call")).cookie}
    stack = archive.stack
    assert (await archive.request("GET", f"{stack.admin}/settlements", headers=headers))[0] == 401
    assert (await archive.request("GET", f"{stack.gateway}/console/", headers=headers))[0] == 404


async def test_a_session_ends_at_sign_out_and_when_it_is_old(archive):
    leaving, idle = [await Client(archive).sign_in("on-call") for _ in range(2)]
    await leaving.send("POST", "/console/sign-out", {"formKey": leaving.form_key})
    assert (await leaving.is_signed_in(), await idle.is_signed_in()) == (False, True)
    await archive.sql("UPDATE console_sessions SET expires_at = expires_at - interval '12 hours'")
    assert not await idle.is_signed_in()


async def test_a_session_holds_on_another_replica_and_dies_with_its_token(archive):
    stack, client = archive.stack, await Client(archive).sign_in("on-call")
    response = await client.send("POST", "/console/sign-in", {"token": stack.admin_token})
    rotated = Client(archive, response.headers["Set-Cookie"].partition(";")[0])
    assert all([await rotated.is_signed_in() for _ in range(10)])

    secret = stack.dir / stack.config["gateway"]["adminToken"].removeprefix("file:")
    stack.admin_token = "a-new-admin-token"
    secret.write_text(stack.admin_token)
    for name in stack.replicas("gateway"):
        await stack.stop(name)
        await stack.start(name)
    assert (await client.is_signed_in(), await rotated.is_signed_in()) == (True, False)


async def test_a_read_only_token_sees_all_and_changes_nothing(archive):
    client, before = await Client(archive).sign_in("viewer"), await changes(archive)
    html = await (await client.send("GET", f"/console/settlements/{STUCK}")).text()
    assert "MINT_PENDING" in html
    assert "/console/retry/" not in html
    for path in form_paths():
        assert (await client.post(path)).status == 403, path
    assert await changes(archive) == before


async def test_only_our_own_form_acts_and_the_journal_names_the_token(archive):
    client, other = [await Client(archive).sign_in("on-call") for _ in range(2)]
    path, ours, before = (
        f"/console/retry/{STUCK}",
        {"formKey": client.form_key},
        await changes(archive),
    )
    for form, headers in (
        ({}, {}),
        ({"formKey": other.form_key}, {}),
        (ours, {"Origin": "http://127.0.0.1:9"}),
        (ours, {"Origin": "null"}),
        (ours, {"Sec-Fetch-Site": "same-site"}),
    ):
        assert (await client.send("POST", path, form, headers)).status == 403
    form, headers = {"token": TOKENS["on-call"]}, {"Sec-Fetch-Site": "cross-site"}
    assert (await client.send("POST", "/console/sign-in", form, headers)).status == 403
    assert (await client.send("GET", f"{path}?formKey={client.form_key}")).status == 200
    assert await changes(archive) == before

    assert (await client.send("POST", path, ours, {"Origin": archive.stack.admin})).status == 303
    assert tuple((await changes(archive))[-1]) == (STUCK, "retry_requested", "on-call")


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("GET", "/settlements?since=soon", 400, "since: expected"),
        ("GET", "/settlements/stl_0", 404, "No such settlement"),
        ("GET", "/settlements/%00", 400, "control character"),
        ("GET", "/find?q=%00", 400, "control character"),
        ("GET", "/payouts/pay_0", 404, "No such payout"),
        ("GET", "/parked/x", 404, "No such parked message"),
        ("GET", "/elsewhere", 404, "No such page"),
        ("POST", f"/refund/{STUCK}", 409, "already left the treasury"),
        ("POST", "/pause/mars", 404, "No such network"),
    ],
)
async def test_a_refusal_is_a_page_that_says_why(archive, method, path, status, words):
    client = await Client(archive).sign_in("on-call")
    form = {"formKey": client.form_key} if method == "POST" else None
    response = await client.send(method, f"/console{path}", form)
    assert (response.status, response.content_type) == (status, "text/html")
    assert words in await response.text()
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]
