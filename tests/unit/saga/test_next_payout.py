"""What a merchant is told of its next payout is what the coordinator then does."""

from datetime import timedelta
from functools import partial
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.saga.test_arithmetic import NOW, SUBSIDY_AFTER, merchant, seeded, tally, tariffs
from tollway.saga.fees import MAX_AMOUNT, Tariff, rescale
from tollway.saga.merchants import PayoutPolicy
from tollway.saga.next_payout import Prospect, Reason, forecast
from tollway.saga.pooling import Accrual, Pool, PoolRoute, is_due, plan, waits_for_more
from tollway.saga.rent import RentBalance

RENT = 3000
TICK, HOUR = timedelta(microseconds=1), timedelta(hours=1)
TARIFF = Tariff(platform_bps=0, pull_fee=0, payout_fee=100, bridged=False)
POLICY = PayoutPolicy(threshold=50_000, max_age_seconds=3600, max_fee_bps=100)
EARLY = merchant(POLICY, pay_now_at=NOW - HOUR)


def route_at(tariff):
    return PoolRoute(tariff=tariff, seller_domain=0, limit=MAX_AMOUNT, rent=RENT)


def told(pool, tariff=TARIFF, **details):
    prospect = Prospect(network="here", pool=pool, **details)
    return forecast(prospect, route_at(tariff), NOW, SUBSIDY_AFTER)


def is_paid(summary, tariff, now, is_metered, rents):
    """As the coordinator decides."""
    times = (summary.first_accepted_at, summary.first_pulled_at)
    pool = Pool(
        merchant=summary.merchant,
        network="here",
        next_sequence=1,
        dust=0,
        accruals=[Accrual("s", summary.owed, 0, None, 0, *times, "", "", is_metered=is_metered)],
        rents=rents,
    )
    return bool(
        is_due(summary, now, tariff)
        and not waits_for_more(summary, tariff, now, SUBSIDY_AFTER)
        and plan(pool, route_at(tariff), now, SUBSIDY_AFTER)
    )


def any_pool(random, tariff):
    def some_time():
        return timedelta(seconds=random.choice([0, 5, 10, 15, 60, 3600, 29 * 86400, 40 * 86400]))

    policy = PayoutPolicy(
        threshold=random.choice([1000, 20_000, MAX_AMOUNT, MAX_AMOUNT]),
        max_age_seconds=max(int(some_time().total_seconds()), 1),
        max_fee_bps=random.choice([None, None, 100, 5000]),
    )
    enough = min(rescale(policy.due_at(tariff), 6, tariff.decimals), 10**9)
    fee = random.choice([1, 2]) * (tariff.payout_fee + random.choice([0, RENT]))
    owed = random.choice([fee, enough, random.randrange(60_000)])
    pulled = NOW - some_time()
    owner = merchant(
        policy if random.random() < 0.7 else None,
        bridged=tariff.bridged,
        pay_now_at=random.choice([None, NOW - some_time(), pulled - some_time()]),
    )
    return tally(
        owner,
        max(owed + random.choice([-10, -1, 0, 1, 10]), 100),
        decimals=tariff.decimals,
        first_pulled_at=pulled,
        first_accepted_at=pulled - some_time(),
        stragglers=random.random() < 0.5,
        released_until=random.choice([None, None, None, pulled, pulled - TICK]),
    )


@seeded
@given(tariffs(), st.integers(0, 2**32).map(Random))
def test_a_pool_is_paid_at_the_time_foretold_and_no_sooner(tariff, random):
    for pool in (any_pool(random, tariff) for _ in range(25)):
        rents = RentBalance(random.choice([0, 0, 1]))
        details = {"is_metered": random.random() < 0.5, "rents": rents}
        is_paid_at = partial(is_paid, pool, tariff, **details)
        _, at = told(pool, tariff, **details)

        assert at >= NOW
        assert is_paid_at(at)
        assert at == NOW or not (is_paid_at(at - TICK) or is_paid_at(NOW))


@pytest.mark.parametrize(
    ("pool", "details", "reason", "wait"),
    [
        (tally(merchant(None), 1), {"has_quote": True}, "immediate", 0),
        (tally(merchant(POLICY), 50_000), {}, "threshold", 0),
        (tally(merchant(POLICY), 20_000), {}, "cost", 0),
        (tally(merchant(POLICY), 500), {"pending": 9, "held": 9}, "age", 3600),
        (tally(merchant(POLICY), 500, released_until=NOW), {}, "remade", 0),
        (tally(merchant(POLICY, pay_now_at=NOW), 500), {}, "pay_now", 0),
        (tally(merchant(POLICY, pay_now_at=NOW), 500, stragglers=True), {}, "pay_now", 10),
        (tally(EARLY, 500, first_accepted_at=NOW - HOUR, stragglers=True), {}, "age", 3600),
        (tally(merchant(POLICY, pay_now_at=NOW), 100), {}, "below_fee", 30 * 86400),
        (tally(merchant(None), 500), {"lacked_account_at": NOW}, "below_fee", 30 * 86400),
        (tally(merchant(None), 199), {"is_metered": True}, "small_charges", 30 * 86400),
        (tally(merchant(None), 200), {"is_metered": True}, "immediate", 0),
        (tally(merchant(None, pay_now_at=NOW), 199), {"is_metered": True}, "immediate", 0),
        (None, {"pending": 9}, "not_final", None),
        (None, {"held": 9}, "held", None),
        (tally(merchant(None), 500), {"refunds_wait": True}, "refunds", None),
        (tally(merchant(None), 500), {"reserve_is_short": True}, "reserve", None),
    ],
)
def test_each_reason(pool, details, reason, wait):
    at = None if wait is None else NOW + timedelta(seconds=wait)
    assert told(pool, **details) == (Reason(reason), at)


def test_nothing_is_foretold_of_nothing():
    assert told(None) is None
