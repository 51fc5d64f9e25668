import asyncio
import csv
import io
from collections import Counter
from types import SimpleNamespace

import asyncpg
import pytest

from tests.stack.audit.operating import tollway
from tests.stack.payouts.words import HOLD, balance_shows, every, get, pay_each, settled
from tests.support.world import ARBITRUM, BASE, STELLAR, until

POST = """INSERT INTO ledger (reference, kind, network, merchant_id, source, destination, amount,
                              decimals)
          SELECT $2::text || n, 'pull', 'test:1', $1, 'buyers', 'owed', n, 6
          FROM generate_series(1, $3) n"""


@pytest.fixture(scope="module")
async def shop(batching):
    """Paid for two batches, with one payment refunded and one still owed."""
    seller = await batching.seller(ARBITRUM, payout=HOLD)
    paid, on_stellar = await asyncio.gather(
        pay_each(seller, BASE, [7001, 13_003, 997, 50_000, 31_337]),
        pay_each(seller, STELLAR, [123_457]),
    )
    await seller.pay_now()
    [payout] = await settled(paid)
    await settled(on_stellar)
    midway = (await get(seller, "/balance"))["at"]
    returned, owed = await pay_each(seller, BASE, [4000, 5000])
    assert (await seller.api("POST", f"/settlements/{returned.id}/refund"))[0] == 202
    await balance_shows(seller, BASE, owed=5000, refunded=4000)
    return SimpleNamespace(seller=seller, paid=paid, owed=owed, payout=payout, midway=midway)


def closes(statement):
    moved = Counter()
    for line in statement["lines"]:
        moved[line["network"]] += int(line["amount"])
    for span in statement["networks"]:
        opening, closing = int(span["openingBalance"]), int(span["closingBalance"])
        assert opening + moved.pop(span["network"], 0) == closing
    assert not moved
    return statement


def balances(statement, which):
    return {span["network"]: int(span[f"{which}Balance"]) for span in statement["networks"]}


async def csv_of(seller, query=""):
    headers = {"Authorization": f"Bearer {seller.key}"}
    url = f"{seller.url}/statement?format=CSV{query}"
    async with seller.world.http.get(url, headers=headers) as reply:
        assert (reply.status, reply.content_type) == (200, "text/csv")
        return list(csv.DictReader(io.StringIO(await reply.text())))


async def test_the_balance_accounts_for_every_unit_and_matches_the_wallet(batching, shop):
    status, reply = await batching.request(
        "GET", f"{batching.stack.gateway}/balance", shop.seller.key
    )
    base, stellar = reply["networks"]
    parts = ("owed", "inFlight", "paid", "fees", "refunded")

    assert (status, base["network"], stellar["decimals"]) == (200, BASE, 7)
    assert sum(int(base[part]) for part in parts) == sum(p.amount for p in shop.paid) + 9000
    assert sum(int(stellar[part]) for part in parts) == 123_457
    assert stellar["owed"] == "7"
    assert int(base["paid"]) + int(stellar["paid"]) // 10 == await shop.seller.balance()


async def test_members_fees_add_up_to_their_payouts(batching, shop):
    payout = await get(shop.seller, f"/payouts/{shop.payout.upper()}")
    members = await every(shop.seller, f"/payouts/{shop.payout}/members", limit=2)

    assert sorted(m["settlementId"] for m in members) == sorted(p.id for p in shop.paid)
    sums = {"amount": "gross", "fee": "memberFees", "payoutFeeShare": "payoutFee", "net": "amount"}
    for part, whole in sums.items():
        assert sum(int(member[part]) for member in members) == int(payout[whole]) > 0
    assert payout in await every(shop.seller, "/payouts?status=Settled", limit=1)
    assert len(await every(shop.seller, "/settlements", limit=3)) == 8

    _, shown = await batching.admin("GET", f"/payouts/{shop.payout}")
    assert shown.pop("journal")[-1]["state"] == "settled"
    assert "has reached the seller" in shown.pop("explanation")["where"]
    _, listed = await batching.admin("GET", f"/payouts?merchantId={shop.seller.id}&network={BASE}")
    assert listed["items"] == [shown] == [payout]


async def test_statements_close_and_follow_on(shop):
    first = closes(await get(shop.seller, f"/statement?until={shop.midway}"))
    second = closes(await get(shop.seller, f"/statement?since={shop.midway}&until=2999-01-01"))

    assert balances(first, "closing") == balances(second, "opening") == {BASE: 0, STELLAR: 7}
    assert balances(second, "closing") == {BASE: 5000, STELLAR: 7}
    assert Counter(line["kind"] for line in first["lines"]) == {"pull": 6, "mint": 2, "fee": 2}

    rows = await csv_of(shop.seller, f"&since={shop.midway}")
    assert [row["amount"] for row in rows[2:-2]] == [line["amount"] for line in second["lines"]]
    assert [(row["kind"], row["usdc"]) for row in rows if row["amount"] in ("7", "-4000")] == [
        ("opening_balance", "0.0000007"),
        ("refund", "-0.004000"),
        ("closing_balance", "0.0000007"),
    ]


async def test_an_admin_reads_what_the_merchant_reads(batching, shop):
    id, period = shop.seller.id, f"statement?until={shop.midway}"
    own = (await get(shop.seller, "/balance"))["networks"]
    _, shown = await batching.admin("GET", f"/merchants/{id.upper()}/balance")
    _, printed = await tollway(batching, "merchants", "balance", id, "--json")

    assert shown["networks"] == printed["networks"] == own
    assert (own[0]["nextPayout"]["reason"], "nextPayout" in own[1]) == ("age", False)
    assert "UTC (age), 0.00" in (await tollway(batching, "merchants", "balance", id))[1]
    statement = await get(shop.seller, f"/{period}")
    assert await batching.admin("GET", f"/merchants/{id}/{period}") == (200, statement)
    _, text = await tollway(batching, "merchants", "statement", id, "--until", shop.midway)
    rows = list(csv.DictReader(io.StringIO(text)))
    assert rows == await csv_of(shop.seller, f"&until={shop.midway}")
    assert ",".join(rows[0]) == "at,network,kind,reference,amount,usdc,txHash,externalId"
    for path in ("balance", "statement"):
        assert (await batching.admin("GET", f"/merchants/mer_0/{path}"))[0] == 404


async def test_another_merchant_finds_none_of_it(batching, shop):
    other = await batching.seller(BASE)
    pull = (await shop.owed.status())["pullTxHash"]
    for path in (
        *(f"/settlements/{shop.owed.id}", f"/settlements/{pull}"),
        *(f"/payouts/{shop.payout}", f"/payouts/{shop.payout}/members"),
        *(f"/settlements?merchantId={shop.seller.id}", f"/payouts?merchantId={shop.seller.id}"),
    ):
        assert (await other.api("GET", path))[0] == 404, path
    for id in (shop.owed.id, shop.payout):
        assert (await other.api("POST", f"/settlements/{id}/refund"))[0] == 404
    assert await every(other, "/settlements") == await every(other, "/payouts") == []
    assert (await get(other, "/balance"))["networks"] == []
    assert (await get(other, "/statement"))["lines"] == []
    assert (await batching.request("GET", f"{shop.seller.url}/balance", other.key))[0] == 401


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("/statement?since=yesterday", "since"),
        ("/statement?since=2999-01-01", "since"),
        ("/statement?since=2020-02-02&until=2020-02-01", "until"),
        ("/statement?until=2020-02-30", "until"),
        ("/statement?format=pdf", "format"),
        ("/statement?from=2020-01-01", "from"),
        ("/payouts?status=paid", "status"),
        ("/payouts?cursor=1", "cursor"),
        ("/payouts?limit=0", "limit"),
    ],
)
async def test_a_bad_query_is_refused_by_field(shop, path, field):
    status, problem = await shop.seller.api("GET", path)
    assert status == 400
    assert field in problem["message"]


async def test_a_row_that_commits_late_is_in_the_statement_of_its_time(batching):
    seller = await batching.seller(BASE)
    writer = await asyncpg.connect(batching.stack.database)

    async def asking():
        sql = "SELECT FROM pg_stat_activity WHERE query LIKE '%virtual' || 'transaction%'"
        return reading.done() or await batching.sql(f"{sql} AND query_start > $1", written_at)

    async with writer.transaction():
        await writer.execute(POST, seller.id, f"late{seller.id}", 1)
        written_at = await writer.fetchval("SELECT clock_timestamp()")
        reading = asyncio.create_task(get(seller, "/statement"))
        await until(asking)
        await asyncio.wait([reading], timeout=0.5)
    await writer.close()

    assert balances(closes(await reading), "closing") == {"test:1": 1}


async def test_a_long_statement_is_whole_and_its_text_stays_text(batching):
    seller, count = await batching.seller(BASE), 45_000
    await batching.sql(POST, seller.id, f"={seller.id}", count)

    whole = closes(await get(seller, "/statement"))
    assert len(whole["lines"]) == count
    assert balances(whole, "closing") == {"test:1": count * (count + 1) // 2}

    # This one starts from a mark that the first has left.
    since = whole["lines"][-3000]["at"]
    assert balances(closes(await get(seller, f"/statement?since={since}")), "opening")["test:1"]
    rows = await csv_of(seller, f"&since={since}")
    assert sum(int(row["amount"]) for row in rows[:-1]) == count * (count + 1) // 2
    assert rows[-2]["reference"] == f"'={seller.id}{count}"
