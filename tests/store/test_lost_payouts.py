"""`treasury account --merchant` for a merchant whose payments each have a payout of their own."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from tests.store.rows import NOW, POLICY, merchant, settlement
from tests.store.stores import SqlStore
from tollway.chains.ports import BurnTerms, History, Outflow
from tollway.config.fees import Fees, Prices
from tollway.config.load import settings_from
from tollway.messages.calls import Proof
from tollway.operations.treasury.accounting import Accountant, AccountingRefused
from tollway.operations.treasury.matching import OutflowMatcher
from tollway.saga.table import State
from tollway.store import burn_terms

HERE, THERE = "eip155:1", "eip155:8453"
NODE = {"rpcUrls": "env:NODE", "treasury": "t", "gasAddresses": "g", "eip712Name": "USDC"}
SETTINGS = settings_from(
    {
        "database": {"url": "env:DATABASE"},
        "nats": {"urls": "env:NATS"},
        "fees": {"platformBps": 10, "pull": 500, "bridge": 2000},
        "networks": {HERE: NODE, THERE: NODE},
    }
)
PRICES = Prices(dollars={"ethereum": 2500})
# 1,000 USDC less its fees, and what makes up for a minimum fee of one basis point.
QUOTED, TOPPED_UP = 998_997_500, 999_097_409


async def account(
    database, amount, *, min_fee_parts=0, deposits=0, large=State.ACCRUING, fees=None, **quote
):
    """Returns the payments that the burn is taken to have paid, and its payout's gross and fee."""
    store = await SqlStore.emptied(database)
    await store.save(merchant(network=THERE, policy=quote.pop("policy", None)))
    await store.put(
        settlement(1, large, amount=10**9, fee=1_000_500, **{"payout_fee": 2000} | quote)
    )
    await store.put(*(settlement(n, amount=10_000, fee=510, payout_fee=2000) for n in range(2, 14)))
    await burn_terms.save(database, HERE, BurnTerms(limit=10**13, min_fee_parts=min_fee_parts))
    sql = """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty, booked_as)
             VALUES ($1, 'burn:0', 'burn', $2, '', NULL), ($1, 'in:0', 'in', $3, '', 'deposit')"""
    await database.execute(sql, HERE, -amount, deposits)
    book = store.book()
    await book.open(History(cursor="0", balance=0))
    assert await book.compare(await book.read(), ["burn"], "1", clear=False)
    treasury = SimpleNamespace(
        outflow=AsyncMock(return_value=Outflow(amount=amount, recipient="0" * 64, slot=0)),
        prove=AsyncMock(return_value=Proof(tx_hash="burn", event_id="burn:0", amount=amount)),
    )
    settings = replace(SETTINGS, fees=fees or SETTINGS.fees, prices=PRICES)
    matcher = OutflowMatcher(settings, database, SETTINGS.networks[HERE], treasury)
    accountant = Accountant(matcher, "key", "operator", lambda: NOW)

    await accountant.as_merchant("burn", "mer_1", with_unclaimed=False, force=False)

    paid = await database.fetch("SELECT id FROM settlements WHERE state = 'in_payout' ORDER BY id")
    [payout] = await database.fetch("SELECT gross, payout_fee FROM payouts")
    return [id for (id,) in paid], *payout


@pytest.mark.parametrize(
    ("min_fee_parts", "deposits"), [(1000, 0), (1000, 10**10), (500, 10**10), (0, 0)]
)
async def test_a_topped_up_burn_pays_its_own_payment_and_no_other(
    database, min_fee_parts, deposits
):
    found = await account(database, TOPPED_UP, min_fee_parts=min_fee_parts, deposits=deposits)
    assert found == (["stl_1"], 10**9, 2000 - (TOPPED_UP - QUOTED))


@pytest.mark.parametrize("amount", [9000, 50_000, QUOTED + 1])
async def test_the_payout_of_a_lost_payment_pays_no_known_one(database, amount):
    assert await account(database, amount, deposits=10**10) == ([], amount, 0)


async def test_a_batch_under_a_lost_policy_is_known_by_its_sum(database):
    found = await account(database, 2 * 9490 - 2000, deposits=10**10)
    assert found == (["stl_2", "stl_3"], 20_000, 2000)


async def test_a_topped_up_burn_of_an_unclaimed_payment_needs_the_operators_word(database):
    with pytest.raises(AccountingRefused, match="stl_1 is unclaimed"):
        await account(database, TOPPED_UP, min_fee_parts=1000, large=State.UNCLAIMED)


async def test_a_batch_that_paid_a_higher_fee_than_todays_is_not_paid_again(database):
    amount, fees = 10**9 - 1_000_500 - 900_000, Fees(follow_cost=True)
    found = await account(database, amount, deposits=10**10, fees=fees, policy=POLICY)
    assert found == (["stl_1"], 10**9, 900_000)


async def test_a_payout_that_was_spared_its_quoted_rent_pays_its_own_payment(database):
    quote = {"payout_fee": 305_000, "rent": 300_000}
    found = await account(database, QUOTED - 3000, deposits=10**10, **quote)
    assert found == (["stl_1"], 10**9, 5000)
