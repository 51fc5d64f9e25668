import asyncio
import csv
import io
from urllib.parse import urlencode

from tests.stack.payouts.words import HOLD, every, get, settled
from tests.support.gateways import as_v1, rows
from tests.support.world import BASE

URL = "https://shop.test/checkout?order=1"
# Each differs from another only in what a careless search or export would lose.
REFERENCES = ["A-1", "a-1", " A-1", "A-%", "007", '=SUM(1,"2")\n', "注文\u3000'; --\u200d"]


async def ordered(seller, reference):
    payment = await seller.world.sign(seller, BASE)
    required = payment.body["paymentRequirements"]
    required["extra"]["externalId"] = reference
    payment.body["paymentPayload"]["resource"] = {"url": URL}
    return payment


async def paid_order(seller, reference):
    return await (await ordered(seller, reference)).succeeds()


async def test_a_reference_stays_the_same_text_wherever_its_payment_shows(batching, receivers):
    seller, other = await batching.seller(BASE, payout=HOLD), await batching.seller(BASE)
    receiver = await (await receivers()).subscribe(seller)
    others, *payments = await asyncio.gather(
        paid_order(other, "A-1"), *(paid_order(seller, each) for each in REFERENCES)
    )
    expected = {payment.id: each for payment, each in zip(payments, REFERENCES, strict=True)}

    def references(items, id="settlementId"):
        return {item[id]: item["externalId"] for item in items if item[id] in expected}

    for id, reference in expected.items():
        query = urlencode({"externalId": reference})
        [found] = await every(seller, f"/settlements?{query}")
        assert (references([found]), found["resourceUrl"]) == ({id: reference}, URL)
        _, counts = await batching.admin("GET", f"/settlements/counts?{query}")
        assert counts["total"] == 1 + (reference == "A-1")
    _, listed = await batching.cli("settlements", "list", "--external-id", "A-1", "--json")
    assert {item["settlementId"] for item in listed["items"]} == {others.id, payments[0].id}
    assert not {"externalId", "resourceUrl"} & (await payments[0].status()).keys()

    await asyncio.gather(*(payment.accrues() for payment in payments))
    await seller.pay_now()
    [payout_id] = await settled(payments)
    assert references(await every(seller, f"/payouts/{payout_id}/members")) == expected
    events = [e["data"] for e in await receiver.hears("settlement.settled", len(payments))]
    assert (references(events), {event["resourceUrl"] for event in events}) == (expected, {URL})

    [own_payout] = await settled([others])
    (_, postings), (_, text) = await asyncio.gather(
        batching.cli("ledger", "export", "--since", "1h", "--json"),
        batching.cli("ledger", "export", "--since", "1h"),
    )
    assert references(postings, "reference") == expected
    by_reference = {posting["reference"]: posting["externalId"] for posting in postings}
    assert (by_reference[own_payout], by_reference[payout_id]) == ("A-1", None)
    inert = {id: f"'{each}" if each[0] == "=" else each for id, each in expected.items()}
    assert references(csv.DictReader(io.StringIO(text, newline="")), "reference") == inert


async def test_a_payment_is_for_one_order(batching):
    seller = await batching.seller(BASE, payout=HOLD)
    payment = as_v1(await ordered(seller, "x" * 201))
    extra = payment.body["paymentRequirements"]["extra"]
    assert (await payment.verify())["invalidReason"] == "invalid_payment_requirements"
    assert "extra.externalId" in (await payment.settle())["errorMessage"]
    assert not await rows(batching, seller)

    extra["externalId"] = 1001
    await payment.succeeds()
    reasons = []
    for extra["externalId"] in ("1002", "1001", None):
        reasons.append((await payment.settle())["errorReason"])
    assert reasons == ["payment_conflict", "duplicate_settlement", "duplicate_settlement"]
    assert (await get(seller, f"/settlements/{payment.id}"))["externalId"] == "1001"


async def test_a_search_for_no_possible_reference_is_refused(batching):
    seller = await batching.seller(BASE)
    for given in ("", "a%00b", "x" * 201, "a&externalId=b"):
        status, problem = await seller.api("GET", f"/settlements?externalId={given}")
        assert (status, problem["message"].partition(":")[0]) == (400, "externalId"), given
