"""Seeded properties of fees, shares and plans."""

from datetime import UTC, datetime, timedelta
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from tollway.messages.calls import MintTarget
from tollway.saga.fees import MAX_AMOUNT, Tariff, rescale, share
from tollway.saga.merchants import Merchant, PayoutPolicy
from tollway.saga.pooling import Accrual, Pool, PoolRoute, PoolSummary, is_due, plan, waits_for_more

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SUBSIDY_AFTER = timedelta(days=30)
POLICY = PayoutPolicy(threshold=1000, max_age_seconds=60)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
amounts = st.integers(1, 30_000) | st.integers(1, 10**8)


@st.composite
def tariffs(draw):
    bridged, decimals = draw(st.booleans()), draw(st.sampled_from([6, 7]))
    scale = 10 ** (decimals - 6)
    return Tariff(
        platform_bps=draw(st.sampled_from([0, 30, 5000])),
        pull_fee=draw(st.integers(0, 500)) * scale,
        payout_fee=draw(st.integers(0, 5000)) * scale,
        bridge_ppm=draw(st.sampled_from([0, 130])) if bridged else 0,
        min_fee_parts=draw(st.sampled_from([0, 1000, 2_000_000])) if bridged else 0,
        decimals=decimals,
        seller_decimals=draw(st.sampled_from([6, 7])) if bridged else decimals,
        bridged=bridged,
    )


def merchant(policy, *, bridged=True, **details):
    network, target = "there" if bridged else "here", MintTarget(recipient=bytes(32))
    return Merchant(
        id="m", wallet="w", network=network, target=target, policy=policy, created_at=NOW, **details
    )


def pool_of(tariff, paid, policy, *, age=timedelta(), dust=0):
    accruals = []
    for number, amount in enumerate(paid):
        quote = tariff.quote(amount)
        fee = quote.platform_fee + quote.pull_fee
        if amount > fee if policy else quote.seller_receives:
            quoted = (None, 0) if policy else (quote.payout_fee, quote.bridge_fee)
            accruals.append(Accrual(f"s{number}", amount, fee, *quoted, NOW, NOW - age, "x402", ""))
    owner = merchant(policy, bridged=tariff.bridged)
    return Pool(merchant=owner, network="here", next_sequence=1, dust=dust, accruals=accruals)


def tally(owner, owed=1, **details):
    fresh = {"decimals": 6, "first_accepted_at": NOW, "first_pulled_at": NOW, "stragglers": False}
    return PoolSummary(merchant=owner, network="here", owed=owed, **fresh | details)


@seeded
@given(st.integers(0, MAX_AMOUNT), st.lists(st.integers(1, MAX_AMOUNT), min_size=1))
def test_shares_add_up_and_each_is_within_a_unit_of_fair(total, weights):
    parts = share(total, weights)
    assert sum(parts) == total
    for part, weight in zip(parts, weights, strict=True):
        assert abs(part - Fraction(total * weight, sum(weights))) < 1


@seeded
@given(tariffs(), amounts)
def test_a_quote_leaves_nothing_but_dust_unexplained(tariff, amount):
    quote, least = tariff.quote(amount), tariff.minimum_amount()
    assert (quote.seller_receives > 0) == (amount >= least)
    assert tariff.quote(least).seller_receives > tariff.quote(least - 1).seller_receives == 0
    if quote.seller_receives:
        received = rescale(quote.seller_receives, tariff.seller_decimals, tariff.decimals)
        assert 0 <= amount - quote.platform_fee - quote.gas_allowance - received < tariff.grain


@seeded
@given(tariffs(), st.lists(amounts), st.integers(0, 50))
def test_immediate_payouts_deliver_their_quotes(tariff, paid, dust):
    pool = pool_of(tariff, paid, None, dust=dust)
    batches = plan(pool, PoolRoute(tariff=tariff, seller_domain=0, limit=10**8), NOW, SUBSIDY_AFTER)
    decimals = (tariff.decimals, tariff.seller_decimals)
    assert [rescale(b.payout.amount - b.payout.bridge_fee, *decimals) for b in batches] == [
        tariff.quote(accrual.amount).seller_receives for accrual in pool.accruals
    ]


@seeded
@given(tariffs(), st.lists(amounts, min_size=1), st.integers(0, 50), st.booleans())
def test_a_plan_loses_nothing_and_keeps_to_the_limit(tariff, paid, dust, old):
    pool = pool_of(tariff, paid, POLICY, age=SUBSIDY_AFTER * old, dust=dust)
    route = PoolRoute(tariff=tariff, seller_domain=0, limit=max(paid) + dust)
    batches = plan(pool, route, NOW, SUBSIDY_AFTER)
    payouts = [batch.payout for batch in batches]
    taken = [member for batch in batches for member in batch.members]
    left = set(pool.accruals) - set(taken)

    assert len(taken) == len(set(taken))
    assert [payout.sequence for payout in payouts] == list(range(1, len(payouts) + 1))
    assert sum(payout.dust_in for payout in payouts) == (dust if payouts else 0)
    spent = sum(p.amount + p.member_fees + p.payout_fee + p.dust_out - p.dust_in for p in payouts)
    assert spent + sum(a.amount for a in left) == sum(a.amount for a in pool.accruals)
    for batch, payout in zip(batches, payouts, strict=True):
        assert 0 < payout.amount <= route.limit
        assert tariff.dust(payout.amount) == 0 <= payout.dust_out < tariff.grain
        assert sum(batch.fee_shares) == payout.payout_fee
        assert payout.payout_fee == tariff.payout_fee or old
        assert all(0 <= s <= m.net for s, m in zip(batch.fee_shares, batch.members, strict=True))
    # Only what cannot pay for itself is left waiting.
    assert all(a.net < (0 if old else tariff.payout_fee) + 2 * tariff.grain for a in left)
    counted = tally(
        pool.merchant, sum(a.net for a in pool.accruals), first_pulled_at=NOW - SUBSIDY_AFTER * old
    )
    assert not (batches and waits_for_more(counted, tariff, NOW, SUBSIDY_AFTER))


def test_when_a_pool_is_due():
    second, batching = timedelta(seconds=1), merchant(POLICY)
    asked = merchant(POLICY, pay_now_at=NOW)
    due = [
        (tally(merchant(None)), NOW),
        (tally(batching, 1000), NOW),
        (tally(batching, 10_000, decimals=7), NOW),
        (tally(batching), NOW + 60 * second),
        (tally(batching, released_until=NOW), NOW),
        (tally(asked), NOW),
        (tally(asked, stragglers=True), NOW + 10 * second),
    ]
    not_due = [
        (tally(batching, 999), NOW + 59 * second),
        (tally(batching, 9999, decimals=7), NOW),
        (tally(batching, released_until=NOW - second), NOW),
        (tally(asked, first_accepted_at=NOW + second), NOW + second),
        (tally(asked, stragglers=True), NOW + 9 * second),
    ]
    assert [is_due(*case) for case in due + not_due] == [True] * len(due) + [False] * len(not_due)
