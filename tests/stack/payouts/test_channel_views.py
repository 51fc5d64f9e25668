import asyncio

from tests.stack.payouts.words import HOLD, every, get
from tests.support.channels import DEPOSIT, PRICE, open_channel
from tests.support.world import BASE


async def test_a_seller_and_an_admin_follow_channels_to_a_withdrawal(batching, receivers):
    seller, other = await batching.seller(BASE, payout=HOLD), await batching.seller(BASE)
    receiver = await (await receivers()).subscribe(seller)
    first, second = await open_channel(seller), await open_channel(seller)
    await asyncio.gather(first.funded(), second.funded())
    claim = first.claim(first.row(2 * PRICE), second.row(3 * PRICE))
    hash = (await first.succeeds(claim))["transaction"]
    await first.initiate_withdraw(first.rpc)

    [event] = await receiver.hears("channel.withdrawal_started")
    sales = [(await each.credited())[0]["id"] for each in (first, second)]

    shown = await get(seller, f"/channels/{first.id}")
    told = {name: event["data"][name] for name in ("amount", "startedAt", "endsAt")}
    assert (event["data"]["channelId"], shown["withdrawal"]) == (first.id, told)
    assert (shown["balance"], shown["credited"]) == (str(DEPOSIT), str(2 * PRICE))
    assert [call["kind"] for call in shown["calls"]] == ["claim", "deposit"]
    assert [(each["settlementId"], each["txHash"]) for each in shown["claims"]] == [
        (sales[0], hash)
    ]
    listed = await every(seller, "/channels", limit=1)
    assert {c["channelId"]: c["status"] for c in listed} == {
        first.id: "withdrawing",
        second.id: "open",
    }
    assert await every(other, "/channels") == []
    assert (await other.api("GET", f"/channels/{first.id}"))[0] == 404
    assert (await seller.api("GET", "/channels?state=open"))[0] == 400

    _, status = await batching.request("GET", f"{batching.stack.gateway}/bridge/status/{hash}")
    assert status["settlementIds"] == sorted(sales)
    assert (await seller.api("POST", f"/settlements/{hash}/refund"))[0] == 409
    found = await every(seller, f"/settlements?txHash={hash}")
    by_channel = {each["channelId"]: each["settlementId"] for each in found}
    assert by_channel == {first.id: sales[0], second.id: sales[1]}

    (_, page), (_, printed), (_, text) = await asyncio.gather(
        batching.admin("GET", f"/channels?merchantId={seller.id}&status=open"),
        batching.cli("channels", "list", "--payer", second.payer.lower(), "--json"),
        batching.cli("channels", "show", first.id),
    )
    for listing in (page, printed):
        assert [each["channelId"] for each in listing["items"]] == [second.id]
    assert sales[0] in text
