"""Every filter, judged against a plain reading of all the rows."""

from collections import Counter
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.ecosystem.console.seeding import hex_of, payer_of
from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR

FAILED = {"pull_failed", "attestation_timeout", "burn_pending", "mint_pending"}
WAITING = {"attesting", "attestation_timeout"}
NOON = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0) - timedelta(days=3)
PAYER = payer_of(5, BASE).lower()

FILTERS = {
    "status=settled&merchantId=mer_9": lambda r: r.state == "settled" and r.merchant == "mer_9",
    "status=Failed": lambda r: r.state in FAILED,
    "stage=Stuck": lambda r: r.state in FAILED - {"pull_failed"},
    "stage=moving&step=attestation": lambda r: r.state == "attesting",
    "status=pulling": lambda r: r.state == "pulling",
    "status=accruing&protocol=mpp": lambda r: r.state == "accruing" and r.protocol == "mpp",
    "status=attesting": lambda r: r.state == "attesting",
    "status=refunded": lambda r: r.state == "refunded",
    "step=attestation": lambda r: r.state in WAITING,
    "step=pull": lambda r: r.state in ("pulling", "pull_failed"),
    "failedStep=attestation": lambda r: r.state == "attestation_timeout",
    "error=MINT_PENDING": lambda r: r.state == "mint_pending",
    "error=burn_pending&status=failed": lambda r: r.state == "burn_pending",
    f"buyerNetwork={STELLAR}&sellerNetwork={ARBITRUM}": lambda r: r.route == (STELLAR, ARBITRUM),
    "buyerNetwork=Base Sepolia&sellerNetwork= solana": lambda r: r.route == (BASE, SOLANA),
    "protocol=MPP": lambda r: r.protocol == "mpp",
    "merchantId=MER_17": lambda r: r.merchant == "mer_17",
    f"payer={PAYER}": lambda r: r.payer.lower() == PAYER,
    "unclaimed=true": lambda r: r.state == "refunded",
    "unclaimed=false&merchantId=mer_8": lambda r: r.state != "refunded" and r.merchant == "mer_8",
    f"since={NOON:%FT%TZ}": lambda r: r.at >= NOON,
    f"since={NOON.astimezone(timezone(timedelta(hours=2))).isoformat()}": lambda r: r.at >= NOON,
    f"until={NOON:%F %T}&protocol=mpp": lambda r: r.at < NOON and r.protocol == "mpp",
}


class Row:
    def __init__(self, record):
        self.__dict__.update(record)
        self.route = (self.network, self.seller_network)


@pytest.fixture(scope="module")
async def rows(archive):
    records = await archive.sql(
        """SELECT s.id, coalesce(p.state, s.state) AS state, s.network, s.seller_network,
                  s.protocol, s.merchant_id AS merchant, payment->>'payer' AS payer,
                  s.created_at AS at, s.payout_id
           FROM settlements s LEFT JOIN payouts p ON p.id = s.payout_id
           ORDER BY s.created_at DESC, s.id DESC"""
    )
    return [Row(dict(record)) for record in records]


async def listed(world, query, limit=400):
    ids, cursor = [], ""
    while cursor is not None:
        path = f"/settlements?{query}&limit={limit}&cursor={cursor}"
        status, page = await world.admin("GET", path)
        assert status == 200, page
        ids += [item["settlementId"] for item in page["items"]]
        cursor = page["nextCursor"]
    return ids


@pytest.mark.parametrize("matches", FILTERS.values(), ids=[q.partition("=")[0] for q in FILTERS])
async def test_a_filter_lists_and_counts_its_matches(archive, rows, matches):
    [query] = (query for query, test in FILTERS.items() if test is matches)
    expected = [row.id for row in rows if matches(row)]
    assert 0 < len(expected) < len(rows)
    assert await listed(archive, query) == expected
    assert (await archive.admin("GET", f"/settlements/counts?{query}"))[1]["total"] == len(expected)


async def test_filters_that_contradict_each_other_match_nothing(archive):
    assert await listed(archive, "status=settled&step=mint") == []
    assert (await archive.admin("GET", "/settlements/counts?status=settled&step=mint"))[0] == 200


async def test_counts_are_by_the_status_that_is_shown(archive, rows):
    _, counts = await archive.admin("GET", "/settlements/counts")
    expected = Counter("failed" if row.state in FAILED else row.state for row in rows)
    assert Counter(counts["byStatus"]) == expected
    assert counts["byError"] == Counter(row.state.upper() for row in rows if row.state in FAILED)


async def test_stuck_attestations_on_a_route_are_one_command(archive, rows):
    command = "settlements list --step attestation --from solana --to stellar --json --since"
    status, page = await archive.cli(*command.split(), "5h")
    start = datetime.now(UTC) - timedelta(hours=5)
    expected = [row.id for row in rows if row.state in WAITING and row.at > start]
    assert status == 0
    assert [item["settlementId"] for item in page["items"]] == expected
    shown = {item.get("error", item["status"]) for item in page["items"]}
    assert shown == {"attesting", "ATTESTATION_TIMEOUT"}


async def test_the_command_counts_and_names_a_bad_filter(archive, rows):
    status, text = await archive.cli("settlements", "count")
    assert (status, text.split()[-2:]) == (0, ["total", str(len(rows))])
    status, text = await archive.cli("settlements", "list", "--since", "lately")
    assert status == 1
    assert "since: expected" in text


async def test_a_shared_payouts_hash_lists_its_members_and_shows_none(archive, rows):
    tx_hash, payout_id = hex_of("mint6020"), f"pay_{hex_of('p6020')[:32]}"
    members = [row.id for row in rows if row.payout_id == payout_id]
    assert len(members) == 20
    for query in (f"txHash=0x{tx_hash}", f"txHash={tx_hash.upper()}", f"payoutId={payout_id}"):
        assert await listed(archive, query, limit=7) == members
    status, problem = await archive.admin("GET", f"/settlements/0x{tx_hash}")
    assert (status, problem["error"]) == (409, "several_settlements")


@pytest.mark.parametrize(
    "query",
    [
        *(
            "status=stuck",
            "stage=failed",
            "step=bridge",
            "failedStep=x",
            "error=SETTLED",
            "protocol=http",
        ),
        *("buyerNetwork=eip155", "sellerNetwork=mars", "merchantId=a'b", "payer=a b", "txHash=-"),
        *("unclaimed=maybe", "since=soon", "until=99999999d", "since=1h&until=2h", "limit=0"),
        *("cursor=1", "cursor=99999999999999999999.stl_0", "buyer=base", "payoutId=é"),
    ],
)
async def test_a_bad_filter_is_named(archive, query):
    status, problem = await archive.admin("GET", f"/settlements?{query}")
    assert status == 400
    assert query.partition("=")[0] in problem["message"]


async def test_every_hash_of_real_payments_finds_its_settlement(live):
    batching = await live.seller(BASE, payout={"threshold": 10**9, "maxAgeSeconds": 3600})
    sellers = (await live.seller(ARBITRUM), await live.seller(BASE), batching)
    bridged, local, refunded = [await live.pay(seller, BASE) for seller in sellers]
    assert (await refunded.signal("refund"))[0] == 202

    found = set()
    for payment in (bridged, local, refunded):
        status = await payment.reaches("settled", "refunded")
        for name, tx_hash in ((k, v) for k, v in status.items() if k.endswith("TxHash")):
            found.add(name.removesuffix("TxHash"))
            assert await listed(live, f"txHash={tx_hash}") == [payment.id]
            _, shown = await live.admin("GET", f"/settlements/{tx_hash}")
            assert tx_hash in [t["txHash"] for t in shown["transactions"]]
            public, _ = await live.request("GET", f"{live.stack.gateway}/bridge/status/{tx_hash}")
            assert public == (200 if name == "pullTxHash" else 404)
        assert payment.id in await listed(live, f"payer={payment.payer.lower()}")
    assert found == {"pull", "transfer", "burn", "mint", "refund"}

    _, shown = await live.admin("GET", f"/settlements/{bridged.id}")
    status, text = await live.cli("settlements", "show", shown["mintTxHash"])
    assert status == 0
    assert shown["traceId"] in text
    timeline = text.partition("TIME (UTC)")[2]
    places = [timeline.index(word) for word in ("accepted", "burning", "minting", "settled")]
    assert places == sorted(places)
