"""What a balance says of the next payout, and a statement of orders."""

import csv
import io
import json

import pytest
from msgspec.structs import replace

from tests.store.rows import NETWORK, POLICY, POOL, ROUTE, at, hold, merchant, payout, settlement
from tests.store.stores import SqlStore
from tollway.operations import statements
from tollway.saga.postings import Account, Posting
from tollway.saga.records import Payout, Purpose, Settlement
from tollway.saga.table import State
from tollway.store import holds, ledger, pools, prospects, sagas
from tollway.store.held import NO_DENY_LIST

SELLER = merchant(policy=POLICY, pay_now_at=at(0))
REFUND = "INSERT INTO refunds VALUES ('ref_1', '{}', 'mer_1', $1, 1, false, '', NULL, '', now())"


@pytest.fixture
async def stocked(database):
    store = await SqlStore.emptied(database)
    await store.save(SELLER)
    unpaid = [
        settlement(1, external_id="=1+1"),
        settlement(2, withheld=300),
        settlement(3, State.CONFIRMING, pulled_at=None),
        settlement(4, State.PULLING, pulled_at=None),
        settlement(5, merchant_id="mer_2"),
    ]
    await sagas.insert(database, Settlement, unpaid)
    await database.execute("INSERT INTO payout_members VALUES ('pay_voided', 'stl_1', 0)")
    return database


async def test_a_prospect_has_the_pool_that_the_coordinator_sees(stocked):
    [prospect] = await prospects.of(stocked, SELLER, None)

    assert [prospect.pool] == await pools.summaries(stocked, batching=True)
    assert (prospect.pool.owed, prospect.pending, prospect.pool.stragglers) == (1500, 900, True)
    assert prospect.pool.released_until
    [brief] = await prospects.of(stocked, SELLER, None, with_pending=False)
    assert brief.pool == prospect.pool


async def test_small_charges_and_a_missing_token_account_are_noticed(database):
    store, seller = await SqlStore.emptied(database), merchant(network="solana:1")
    await store.save(seller)
    charge = settlement(1, payout_fee=None, lacked_account=True)
    await store.put(replace(charge, payment=replace(charge.payment, kind="upto")))

    [prospect] = await prospects.of(database, seller, None)
    assert prospect.least_paid(replace(ROUTE, rent=500)) == 2 * (10 + 500)

    await store.put(settlement(2, payout_fee=None))
    await sagas.insert(database, Payout, [payout(1, State.SETTLED, rents=1)])
    [prospect] = await prospects.of(database, seller, None)
    assert (prospect.least_paid(ROUTE), prospect.batch_fee(replace(ROUTE, rent=500))) == (0, 10)


@pytest.mark.parametrize(("subject", "held"), [("stl_1", 900), ("mer_1", 2400), (NETWORK.id, 2400)])
async def test_only_an_admin_learns_of_a_hold(stocked, subject, held):
    before = await prospects.of(stocked, SELLER, None)
    async with stocked.transaction() as connection:
        await holds.put(connection, hold(subject))

    [prospect] = await prospects.of(stocked, SELLER, NO_DENY_LIST)

    assert await prospects.of(stocked, SELLER, None) == before
    assert prospect.held == held
    assert [prospect.pool] == (await pools.summaries(stocked, batching=True) or [None])


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ("INSERT INTO reserves VALUES ('mer_1', $1, 5, 5)", None),
        ("INSERT INTO reserves VALUES ('mer_1', $1, 5, 4)", "reserve"),
        (REFUND.format("stl_1"), "refunds"),
        (REFUND.format("stl_3"), None),
    ],
    ids=["a full reserve", "a short reserve", "a refund", "one whose payment is not final"],
)
async def test_what_comes_before_a_payout_is_named(stocked, sql, why):
    await stocked.execute(sql, NETWORK.id)

    [prospect] = await prospects.of(stocked, SELLER, None)

    assert (prospect.reserve_is_short, prospect.refunds_wait) == (
        why == "reserve",
        why == "refunds",
    )
    async with stocked.transaction() as connection:
        assert bool(await pools.lock(connection, [POOL], 10)) == (why is None)


async def test_a_statement_names_the_order_of_a_payment_and_its_refund_as_text(stocked):
    refund = payout(id="ref_1", purpose=Purpose.REFUND, settlement_id="stl_1")
    await sagas.insert(stocked, Payout, [refund, payout(2, settlement_id="stl_1")])
    where = {"network": NETWORK.id, "merchant_id": SELLER.id, "amount": 1, "decimals": 6}
    posting = Posting(reference="", kind="", source=Account.OWED, destination=Account.FEES, **where)
    async with stocked.connection() as connection:
        for reference in ("stl_1", "stl_2", "ref_1", "pay_2"):
            await ledger.post(connection, [replace(posting, reference=reference)])
    heading = await statements.heading(stocked, SELLER.id, statements.Period())

    async def written(write):
        return b"".join([chunk async for chunk in write(stocked, heading)]).decode()

    lines = json.loads(await written(statements.as_json))["lines"]
    rows = list(csv.DictReader(io.StringIO(await written(statements.as_csv))))
    assert [line.get("externalId") for line in lines] == ["=1+1", None, "=1+1", None]
    assert [row["externalId"] for row in rows] == ["", "'=1+1", "", "'=1+1", "", ""]
