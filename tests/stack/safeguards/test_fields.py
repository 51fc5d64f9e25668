"""No field of a request to our own APIs is dropped without a word."""

import re

import pytest

from tests.stack.safeguards.test_barred_wallets import accrued, is_refunded
from tests.support.world import BASE, STELLAR

SOMEONE = "0x" + "5a" * 20


async def test_a_refund_of_a_part_or_to_someone_else_is_refused_and_moves_nothing(stack):
    payment = await accrued(stack, BASE)
    path = f"/settlements/{payment.id}/refund"
    for call in (stack.admin, payment.seller.api):
        for name, query, body in (
            ("amount", "", {"amount": "5"}),
            ("Amount", "", {"Amount": 0}),
            ("amount", "?amount=5", None),
            ("to", "", {"to": SOMEONE}),
            ("dry_run", "", {"dry_run": True}),
            ("(body)", "", b"amount=5"),
        ):
            status, reply = await call("POST", path + query, body)
            assert (status, reply.get("error")) == (400, "unsupported_field"), reply
            assert reply["message"].startswith(f"{name}: ")

    assert "refund_requested" not in [entry["event"] for entry in await payment.journal()]
    assert await stack.chains[BASE].balance(payment.payer) == 0
    await is_refunded(payment)


async def test_a_memo_is_refused_with_advice(stack):
    seller = await stack.seller(STELLAR)
    new = {"wallet": seller.wallet, "network": STELLAR}
    for method, path, body in (
        ("POST", "/merchants", new | {"memo": "4711"}),
        (
            "POST",
            "/merchants",
            new | {"payout": {"threshold": 1, "maxAgeSeconds": 1, "memo_id": 7}},
        ),
        ("PATCH", f"/merchants/{seller.id}", {"name": "a", "memo": 4711}),
    ):
        status, reply = await stack.admin(method, path, body)
        assert (status, bool(re.match(".*memo.*M address", reply.get("message", "")))) == (
            400,
            True,
        )

    status, reply = await stack.admin("POST", "/merchants", new | {"memo": None, "asset": " USDC"})
    assert (status, reply["ignoredFields"]) == (201, ["memo", "asset"])


@pytest.mark.parametrize(
    ("method", "path", "body", "name"),
    [
        ("POST", "/merchants/{}/payouts", {"amount": "1"}, "amount"),
        ("POST", "/merchants/{}/pause", {"until": "2030-01-01"}, "until"),
        ("POST", "/merchants/{}/keys", {"readOnly": True}, "readOnly"),
        (
            "POST",
            "/merchants/{}/webhooks",
            {"url": "http://127.0.0.1:1", "events": ["a"]},
            "events",
        ),
        ("PATCH", "/merchants/{}", {"name": "a", "pay_unclaimed": True}, "pay_unclaimed"),
        ("POST", "/settlements/retry?merchantId={}", None, "merchantId"),
    ],
)
async def test_their_kin_are_refused_by_name(stack, method, path, body, name):
    status, reply = await stack.admin(method, path.format((await stack.seller(BASE)).id), body)
    assert (status, reply.get("message", "").partition(":")[0]) == (400, name)


async def test_without_the_setting_the_reply_names_what_was_ignored(stack):
    seller = await stack.seller(BASE)
    body = {"colour": 1, "payout": {"threshold": "5", "maxAgeSeconds": 5, "size": 2}}
    status, reply = await stack.admin("PATCH", f"/merchants/{seller.id}?trace=1", body)
    assert (status, reply.get("ignoredFields")) == (200, ["trace", "colour", "payout.size"])

    key = {"Authorization": f"Bearer {seller.key}"}
    url = f"{seller.url}/statement?format=csv"
    async with stack.http.get(url, headers=key, json={"a\r\nb": 1}) as reply:
        assert (reply.status, reply.headers["Ignored-Fields"]) == (200, "a%0D%0Ab")


async def test_an_unknown_field_that_cannot_be_read_hides_no_other(stack):
    body = f'{{"wallet": "{SOMEONE}", "network": "{BASE}", "memo": 1, "size": 1e999}}'
    assert (await stack.admin("POST", "/merchants", body.encode()))[0] == 400


async def test_with_the_setting_only_x402_keeps_its_unknown_keys(stack, strict):
    payment = strict.serving(await stack.sign(await stack.seller(BASE), BASE))
    for method, path, body in (
        ("GET", "/balance?colour=red", None),
        ("POST", "/webhooks", {"url": "http://127.0.0.1:1", "colour": "red"}),
        ("POST", "/settlements/stl_0/refund", {"colour": "red"}),
    ):
        status, reply = await payment.seller.api(method, path, body)
        assert (status, reply["error"], "colour" in reply["message"]) == (
            400,
            "unknown_field",
            True,
        )

    payment.body |= {"colour": "red", "memo": "1"}
    payment.body["paymentRequirements"]["colour"] = "red"
    assert (await payment.seller.api("GET", "/supported?colour=red"))[0] == 200
    assert await payment.verify() == {"isValid": True, "payer": payment.payer}
    await (await payment.succeeds()).reaches("settled")
    assert await payment.seller.balance() == await payment.quote()
