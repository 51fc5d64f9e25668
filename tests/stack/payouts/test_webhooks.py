import asyncio

import pytest
from standardwebhooks import Webhook

from tests.stack.payouts.words import HOLD
from tests.support.journaling import journaled_command
from tests.support.processes import stopped
from tests.support.world import ARBITRUM, BASE, until


async def deliveries(seller, receiver, query=""):
    status, page = await seller.api("GET", f"/webhooks/{receiver.endpoint_id}/deliveries{query}")
    assert status == 200, page
    return page["items"]


async def all_become(seller, receiver, status, count):
    async def reached():
        items = await deliveries(seller, receiver, f"?status={status}")
        return len(items) == count and items

    return await until(reached, f"{count} deliveries to be {status}")


async def test_a_batch_tells_of_each_member_the_refund_and_the_payout(batching, receivers):
    seller, silent = await batching.seller(ARBITRUM, payout=HOLD), await batching.seller(BASE)
    everything = await (await receivers()).subscribe(seller)
    payouts_only = await (await receivers()).subscribe(seller, types=[" Payout.Paid"])
    unheard, returned, *kept = await asyncio.gather(
        batching.pay(silent, BASE), *(batching.pay(seller, BASE) for _ in range(4))
    )
    await returned.signal("refund")
    await seller.pay_now()

    [refunded] = await everything.hears("settlement.refunded")
    settled = await everything.hears("settlement.settled", 3)
    [paid] = await payouts_only.hears("payout.paid")

    assert refunded["data"]["refundTxHash"] == (await returned.status())["refundTxHash"]
    assert {event["data"]["settlementId"] for event in settled} == {p.id for p in kept}
    net = sum(int(event["data"]["amount"]) - int(event["data"]["fee"]) for event in settled)
    assert net == int(paid["data"]["sellerReceived"]) == await seller.balance()
    assert paid["data"]["mintTxHash"] == (await kept[0].status())["mintTxHash"]
    assert await everything.hears("payout.paid") == payouts_only.events() == [paid]
    await unheard.reaches("settled")
    assert len(await all_become(seller, everything, "delivered", 5)) == len(everything.events())


async def test_a_failure_is_told_with_its_code(batching, receivers):
    seller = await batching.seller(BASE)
    receiver = await (await receivers()).subscribe(seller)
    payment = await batching.sign(seller, BASE)

    async def accepted():
        return (await batching.admin("GET", f"/settlements?merchantId={seller.id}"))[1]["items"]

    async with stopped(batching, "puller-0"):
        settling = asyncio.create_task(payment.settle())
        payment.id = (await until(accepted))[0]["settlementId"]
        await payment.signal("cancel")
        [failed] = await receiver.hears("settlement.failed")
        await settling

    assert failed["data"]["settlementId"] == payment.id
    assert (failed["data"]["error"], failed["data"]["resumable"]) == ("PULL_CANCELLED", False)


async def test_retries_replays_rotation_and_gone(batching, receivers):
    seller = await batching.seller(BASE)
    receiver = await (await receivers()).subscribe(seller, types=["payout.paid"])
    path = f"/webhooks/{receiver.endpoint_id}"
    receiver.status = 500
    await batching.pay(seller, BASE)

    [failed] = await all_become(seller, receiver, "failed", 1)
    assert (failed["attempts"], failed["lastResult"]) == (3, "HTTP 500")
    assert [headers["webhook-id"] for headers, _ in receiver.requests] == [failed["eventId"]] * 3
    assert receiver.events() == [failed["event"]]

    old_secret = receiver.secret
    receiver.secret = (await seller.api("POST", f"{path}/secret"))[1]["secret"]
    receiver.status = 200
    assert await seller.api("POST", f"{path}/replay") == (202, {"replayed": 1, "more": False})
    await all_become(seller, receiver, "delivered", 1)
    headers, body = receiver.requests[-1]
    assert old_secret != receiver.secret
    assert [Webhook(old_secret).verify(body, headers)] == receiver.events()

    async def disabled():
        return not (await seller.api("GET", path))[1]["enabled"]

    receiver.status = 410
    replay = f"{path}/deliveries/{failed['eventId']}/replay"
    assert (await seller.api("POST", replay))[0] == 202
    await until(disabled)
    assert (await seller.api("POST", replay))[0] == 409
    assert len(receiver.requests) == 5

    receiver.status = 200
    await seller.api("PATCH", path, {"enabled": True})
    await all_become(seller, receiver, "delivered", 1)

    shown = [
        await seller.api("GET", "/webhooks"),
        await deliveries(seller, receiver),
        await batching.admin("GET", f"/merchants/{seller.id}{path}"),
        await batching.sql("SELECT detail FROM journal WHERE saga_id = $1", seller.id),
    ]
    logs = [log.read_text() for log in (batching.stack.dir / "logs").iterdir()]
    assert any(failed["eventId"] in log for log in logs)
    assert "whsec_" not in str([shown, logs])


async def test_a_receiver_that_hangs_on_a_backlog_delays_no_one(batching, receivers):
    stuck_seller, seller = await batching.seller(BASE), await batching.seller(BASE)
    stuck = await (await receivers()).subscribe(stuck_seller)
    prompt = await (await receivers()).subscribe(seller)
    stuck.open.clear()
    await batching.sql(
        """INSERT INTO webhook_deliveries (endpoint_id, event_id, body, created_at, due_at)
           SELECT $1, 'evt_' || n, '{"type": "old"}', now(), now()
           FROM generate_series(1, 1000) n""",
        stuck.endpoint_id,
    )
    await stuck.hears("old", 16)

    await batching.pay(seller, BASE)
    await prompt.hears("payout.paid")

    assert len(stuck.requests) == 16
    stuck.open.set()
    await stuck.hears("old", 1000)


async def test_endpoints_are_their_merchants_alone(batching, receivers):
    owner, other = await batching.seller(BASE), await batching.seller(BASE)
    url = (await receivers()).url
    status, made = await batching.admin("POST", f"/merchants/{owner.id}/webhooks", {"url": url})
    assert status == 201
    path = f"/webhooks/{made['endpointId']}"

    for method, tail in [
        *(("GET", ""), ("PATCH", ""), ("DELETE", ""), ("POST", "/secret")),
        *(("GET", "/deliveries"), ("POST", "/replay"), ("POST", "/deliveries/evt_1/replay")),
    ]:
        assert (await other.api(method, path + tail, {"enabled": False}))[0] == 404
    assert await other.api("GET", "/webhooks") == (200, {"items": []})
    assert (await batching.request("GET", batching.stack.gateway + path, owner.key))[1]["enabled"]
    assert (await owner.api("DELETE", path))[0] == 200
    assert (await owner.api("GET", path))[0] == 404


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "url"),
        ({"url": "ftp://127.0.0.1/"}, "url"),
        ({"url": "127.0.0.1/hook"}, "url"),
        ({"url": "http://127.0.0.1:99999/"}, "url"),
        ({"url": "http://127.0.0.1/a\0b"}, "url"),
        ({"url": "http://me:secret@127.0.0.1/"}, "url"),
        ({"url": "http://127.0.0.1/", "types": ["paid"]}, "types"),
        ({"url": "http://127.0.0.1/", "types": []}, "types"),
    ],
)
async def test_a_bad_endpoint_is_refused_by_field(batching, body, field):
    status, problem = await (await batching.seller(BASE)).api("POST", "/webhooks", body)
    assert status == 400
    assert field in problem["message"]


async def test_a_webhook_secret_is_stored_encrypted_and_still_signs(batching, receivers):
    seller = await batching.seller(BASE)
    receiver = await (await receivers()).subscribe(seller, types=["payout.paid"])

    async def stored():
        sql = "SELECT secret FROM webhook_endpoints WHERE id = $1"
        return (await batching.sql(sql, receiver.endpoint_id))[0]["secret"]

    assert receiver.secret.removeprefix("whsec_") not in await stored()
    await journaled_command(batching, "webhooks decrypt")
    assert await stored() == receiver.secret
    await journaled_command(batching, "webhooks encrypt")
    assert (await stored()).startswith("sealed1:")

    await batching.pay(seller, BASE)
    await receiver.hears("payout.paid")
