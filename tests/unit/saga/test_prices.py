"""Fees by cost, a merchant's own prices, the policy by cost, and rent."""

import tomllib
from datetime import UTC, datetime, timedelta
from random import Random
from unittest.mock import AsyncMock

import msgspec
import pytest
from msgspec.structs import replace

from tollway.cli.checks.prices import judge
from tollway.cli.init import DEFAULT_NETWORKS, configuration
from tollway.config.load import settings_from
from tollway.config.pricing import PriceList
from tollway.config.secrets import ConfigError
from tollway.devnet.chains import ARBITRUM, BASE, SOLANA, STELLAR
from tollway.gateway.seller_api.top_ups import price_of, with_headroom
from tollway.messages.calls import MintTarget
from tollway.operations import costs
from tollway.operations.errors import ApiError
from tollway.operations.merchant_terms import Policy, policy_of, policy_view
from tollway.saga.costs import StepCosts
from tollway.saga.fees import MAX_AMOUNT, Tariff
from tollway.saga.merchants import Merchant, OwnPrices, PayoutPolicy
from tollway.saga.pooling import Accrual, Pool, PoolRoute, plan
from tollway.saga.rent import RentBalance

NOW = datetime(2030, 1, 1, tzinfo=UTC)
MONTH = timedelta(days=30)
CHEAP = StepCosts(pull=1000, transfer=800, burn=2000, mint=4000, fast_mint=6000)
COSTS = {BASE: CHEAP, ARBITRUM: CHEAP, STELLAR: CHEAP, SOLANA: CHEAP._replace(rent=300_000)}
MERCHANT = Merchant(
    id="m", wallet="w", network=SOLANA, target=MintTarget(recipient=bytes(32)), created_at=NOW
)


def settings(**sections):
    table = tomllib.loads(configuration(DEFAULT_NETWORKS))
    table["networks"][ARBITRUM]["fastTransfers"] = True
    return settings_from(table | {name: table[name] | new for name, new in sections.items()})


def fees(source, destination, costs=COSTS, own=None, **changes):
    price_list = PriceList(settings(fees=changes), {(ARBITRUM, BASE): 130}, costs=costs)
    route = price_list.route(source, destination, replace(MERCHANT, prices=own))
    return route.tariff.pull_fee, route.tariff.payout_fee, route.rent


def test_inits_fees_are_the_costs_of_the_routes_steps_and_the_margin():
    assert fees(BASE, BASE) == (1250, 1000, 0)
    assert fees(BASE, SOLANA) == (1250, 7500, 375_000)
    assert fees(ARBITRUM, BASE) == (1250, 10_000, 0)
    assert fees(STELLAR, SOLANA) == (12_500, 75_000, 3_750_000)


def test_floor_and_ceiling_bound_each_fee():
    assert fees(BASE, SOLANA, floor=2000, ceiling=100_000) == (2000, 7500, 100_000)


def test_a_fee_is_fixed_while_any_cost_in_it_is_stale_or_cost_is_not_followed():
    assert fees(BASE, SOLANA, {BASE: CHEAP}) == (1250, 2000, 400_000)
    assert fees(SOLANA, BASE, {BASE: CHEAP}) == (500, 2000, 0)
    route = {"from": BASE, "to": SOLANA, "payout": 9}
    assert fees(BASE, SOLANA, followCost=False, routes=[route]) == (500, 9, 400_000)


def test_a_merchants_own_price_holds_over_cost_and_floor():
    own = OwnPrices(pull=0, rent=0, margin_percent=0)
    assert fees(BASE, SOLANA, own=own, floor=5) == (0, 6000, 0)


def test_a_cost_in_dollars_rounds_up():
    in_wei = StepCosts(*[86_000 * 6_000_000 + 1] * 5)
    assert in_wei.in_dollars(2500 * 10**6, 18) == StepCosts(*[1291] * 5)


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"prices": {"dollars": {"ethereum": 1}}}, "expected a price for solana"),
        ({"prices": {"dollars": {"eth": 1}}}, "got 'eth'"),
        ({"prices": {"dollars": {"ethereum": 0}}}, "prices.dollars"),
        ({"prices": {"feedUrl": "feed"}}, "prices.feedUrl"),
        ({"prices": {"feedUrl": "http://localhost", "feedToken": "x"}}, "not the secret itself"),
        ({"fees": {"floor": 2, "ceiling": 1}}, "ceiling must be at least floor"),
    ],
)
def test_settings_that_cannot_work_are_refused(sections, cause):
    with pytest.raises(ConfigError, match=cause):
        settings(**sections)


def test_check_warns_of_each_route_that_loses_money_with_both_figures():
    costs = {BASE: StepCosts(1290, 100, 1755, 2580, 0), ARBITRUM: StepCosts(1, 1, 1, 7655, 0)}
    fixed = PriceList(settings(fees={"followCost": False}), costs=costs)

    found = {finding.check: finding.detail for finding in judge(fixed)}

    detail = "a lone payment costs $0.0107 and is charged $0.0025"
    assert found[f"fees from {BASE} to {ARBITRUM}"] == detail
    assert found["fees"] == "1 of 4 routes cover their cost"
    assert [each.status for each in judge(PriceList(settings(), costs=COSTS))] == ["ok"]
    capped = PriceList(settings(fees={"ceiling": 10_000}), costs=COSTS)
    assert [each.check for each in judge(capped) if each.mend] == [f"{SOLANA} rent"]


def test_a_policy_by_cost_is_due_just_when_the_payout_costs_under_its_share():
    random = Random(1)
    for _ in range(500):
        decimals, bps = random.choice([6, 7]), random.randint(20, 500)
        tariff = Tariff(
            platform_bps=0,
            pull_fee=0,
            payout_fee=random.randint(100, 10**6),
            bridge_ppm=random.choice([0, 130, 1100]),
            min_fee_parts=random.choice([0, 1000]),
            decimals=decimals,
            bridged=True,
        )
        policy = PayoutPolicy(threshold=MAX_AMOUNT, max_age_seconds=1, max_fee_bps=bps)
        due = policy.due_at(tariff) * 10 ** (decimals - 6)
        for owed, is_cheap in ((due, True), (due * 4 // 5, False)):
            cost = tariff.payout_fee + tariff.bridge_fee(owed)
            assert (cost * 10_000 < owed * bps) == is_cheap


def test_a_stale_cost_makes_no_pool_due_by_the_fixed_fee():
    policy = PayoutPolicy(threshold=10**9, max_age_seconds=60, max_fee_bps=100)

    def due_at(costs, merchant=None):
        prices = PriceList(settings(), costs=costs)
        return policy.due_at(prices.route(BASE, ARBITRUM, merchant).tariff)

    assert due_at(COSTS) < due_at({BASE: CHEAP}) == policy.threshold
    assert due_at({}, replace(MERCHANT, prices=OwnPrices(bridge=100))) < policy.threshold


@pytest.mark.parametrize(
    ("last", "replies", "taken"),
    [
        (1, [2], 2),
        (1, [500, 1, 2], 2),
        (1, [100, 100, 99], 100),
        (9, [0, 9, 9], 9),
        (0, [7, 1, 1], 1),
    ],
)
async def test_one_absurd_measurement_is_not_taken(last, replies, taken, monkeypatch):
    def times(n):
        return StepCosts(*(cost * n for cost in CHEAP))

    monkeypatch.setattr(costs, "measure", measure := AsyncMock(side_effect=map(times, replies)))
    assert await costs.measure_surely(BASE, None, None, last and times(last)) == times(taken)
    assert measure.await_count == len(replies)


@pytest.mark.parametrize("shortfall", [1, 10**6])
def test_a_top_up_still_fills_the_reserve_when_fees_rise_by_the_margin(shortfall):
    def tariff(percent):
        risen = StepCosts(*(cost * percent // 100 for cost in CHEAP))
        return PriceList(settings(), costs={BASE: risen}).route(BASE, BASE).tariff

    price = price_of(shortfall, with_headroom(tariff(100), 25), is_batched=False)
    assert price - tariff(124).fee_per_payment(price) >= shortfall
    assert tariff(124).quote(price).seller_receives


def test_a_threshold_holds_beside_it_and_where_circle_alone_takes_more():
    tariff = Tariff(platform_bps=0, pull_fee=0, payout_fee=2000, bridge_ppm=1100, bridged=True)
    for bps in (10, 100):
        assert PayoutPolicy(threshold=5, max_age_seconds=1, max_fee_bps=bps).due_at(tariff) == 5


def test_a_policy_by_cost_is_stored_with_all_that_the_release_needs():
    asked = Policy(max_fee_bps=100, max_age_seconds=60)
    stored = msgspec.to_builtins(policy_of(asked))

    assert stored == {"threshold": MAX_AMOUNT, "max_age_seconds": 60, "max_fee_bps": 100}
    assert policy_view(policy_of(asked)) == asked
    for incomplete in (Policy(max_age_seconds=60), Policy(max_fee_bps=100)):
        with pytest.raises(ApiError, match="expected"):
            policy_of(incomplete)


TARIFF = Tariff(platform_bps=0, pull_fee=0, payout_fee=10, bridged=False)
ROUTE = PoolRoute(tariff=TARIFF, seller_domain=5, limit=MAX_AMOUNT, rent=300)
BATCHING = replace(MERCHANT, policy=PayoutPolicy(threshold=1, max_age_seconds=1))


def paid(members, balance, merchant=MERCHANT, route=ROUTE, now=NOW):
    """The fee and the rents of each payout. A member is (rent quoted, found no account)."""
    accruals = [
        Accrual(f"s{n}", 1000, 0, None if merchant.policy else 10 + rent, 0, NOW, NOW, "x402", "")
        for n, (rent, _) in enumerate(members)
    ]
    accruals = [
        replace(accrual, rent=rent, lacked_account=lacked)
        for accrual, (rent, lacked) in zip(accruals, members, strict=True)
    ]
    pool = Pool(
        merchant=merchant, network=SOLANA, next_sequence=1, dust=0, accruals=accruals, rents=balance
    )
    return [(b.payout.payout_fee, b.payout.rents) for b in plan(pool, route, now, MONTH)]


def test_one_rent_is_charged_as_quoted_however_many_payments_were_quoted_it():
    assert paid([(250, True)] * 2, RentBalance()) == [(260, 1), (10, 0)]
    assert paid([(250, False)] * 3, RentBalance(2, NOW)) == [(260, 1), (260, 1), (10, 0)]


def test_no_rent_is_charged_for_an_account_that_was_opened_or_paid_for_meanwhile():
    assert paid([(250, True)], RentBalance(0, NOW + timedelta(minutes=5))) == [(10, 0)]
    assert paid([(250, True)], RentBalance(-1)) == [(10, 0)]
    assert paid([(250, True)], RentBalance(0, NOW - timedelta(minutes=5))) == [(260, 1)]


def test_a_payment_that_was_quoted_no_rent_pays_none():
    assert paid([(0, False)], RentBalance(3, NOW)) == [(10, 0)]


def test_a_batch_pays_every_rent_that_is_due_or_waits_until_it_can():
    assert paid([(0, True), (0, False)], RentBalance(2), BATCHING) == [(910, 3)]
    assert paid([(0, False)], RentBalance(4), BATCHING) == []
    assert paid([(0, False)], RentBalance(4), BATCHING, now=NOW + MONTH) == [(0, 0)]


def test_while_rent_is_free_a_payout_makes_no_debt():
    assert paid([(0, True)], RentBalance(2), BATCHING, replace(ROUTE, rent=0)) == [(10, None)]


def test_a_quoted_rent_is_dropped_once_the_merchants_wallet_needs_none():
    assert paid([(250, True)], RentBalance(), route=replace(ROUTE, rent=0)) == [(10, None)]


def test_no_rent_that_intake_stores_makes_a_payout_larger_than_its_payment():
    forged = Accrual("s", 1000, 0, 10, 0, NOW, NOW, "x402", "", rent=10**12)
    pool = Pool(merchant=MERCHANT, network=SOLANA, next_sequence=1, dust=0, accruals=[forged])
    assert [batch.payout.amount for batch in plan(pool, ROUTE, NOW, MONTH)] == [1000]
