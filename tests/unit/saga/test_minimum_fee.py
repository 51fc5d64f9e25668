"""Circle's minimum fee in quotes, payouts and burns."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tollway.messages.calls import MintTarget
from tollway.messages.steps import Step
from tollway.saga.commands import task_for
from tollway.saga.fees import Tariff, rescale
from tollway.saga.merchants import Merchant, PayoutPolicy
from tollway.saga.pooling import Accrual, Pool, PoolRoute, plan
from tollway.saga.records import Payout

NOW = datetime(2030, 1, 1, tzinfo=UTC)
FREE = Tariff(platform_bps=0, pull_fee=500, payout_fee=2000, bridged=True)
ONE_BP = replace(FREE, min_fee_parts=1000)


def payout_of(amount, quoted, live, policy=None):
    quote = quoted.quote(amount)
    fees = (None, 0) if policy else (quote.payout_fee, quote.bridge_fee)
    accrual = Accrual("s", amount, quote.platform_fee + quote.pull_fee, *fees, NOW, NOW, "x402", "")
    target = MintTarget(recipient=bytes(32))
    merchant = Merchant(
        id="m", wallet="w", network="there", target=target, policy=policy, created_at=NOW
    )
    pool = Pool(merchant=merchant, network="here", next_sequence=1, dust=0, accruals=[accrual])
    [batch] = plan(pool, PoolRoute(tariff=live, seller_domain=3, limit=10**16), NOW, timedelta(1))
    assert sum(batch.fee_shares) == batch.payout.payout_fee
    return batch.payout


@pytest.mark.parametrize(
    ("decimals", "amount", "fee"),
    [
        (6, 0, 0),
        (6, 2, 1),
        (6, 19_999, 1),
        (6, 20_000, 2),
        (7, 9, 0),
        (7, 20, 10),
        (7, 299_999, 20),
    ],
)
def test_it_is_rounded_as_circles_contracts_round_it(decimals, amount, fee):
    assert replace(ONE_BP, decimals=decimals).min_fee(amount) == fee


def test_it_raises_the_least_amount_that_can_be_paid():
    assert (FREE.minimum_amount(), ONE_BP.minimum_amount()) == (2501, 2502)


@pytest.mark.parametrize("policy", [None, PayoutPolicy(threshold=1, max_age_seconds=1)])
@pytest.mark.parametrize(
    ("ppm", "max_fee", "fast"), [(0, 100, False), (50, 100, True), (130, 130, True)]
)
def test_a_burn_offers_it_and_is_not_fast_for_that(policy, ppm, max_fee, fast):
    tariff = replace(ONE_BP, bridge_ppm=ppm)
    burn = task_for(payout_of(1_002_500, tariff, tariff, policy), Step.BURN)
    assert (burn.amount, burn.max_fee, burn.fast) == (1_000_000, max_fee, fast)


def test_a_quoted_fee_is_offered_before_the_coordinator_has_heard_of_it():
    burn = task_for(payout_of(1_002_500, ONE_BP, FREE), Step.BURN)
    assert (burn.max_fee, burn.fast) == (100, False)


def test_a_payout_that_the_release_stored_with_a_fee_is_still_fast():
    row = msgspec.to_builtins(payout_of(1_002_500, ONE_BP, ONE_BP)) | {"fast": None}
    assert task_for(msgspec.convert(row, Payout), Step.BURN).fast


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.integers(3000, 10**5) | st.integers(3000, 10**10),
    st.integers(0, 9),
    st.sampled_from([6, 7]),
    st.sampled_from([0, 30]),
    st.sampled_from([0, 10]),
    st.sampled_from([11, 1000, 50_000, 9_000_000]),
)
def test_a_quote_is_kept_after_a_rise_until_our_fees_are_spent(
    millionths, dust, decimals, bps, old, new
):
    units = 10 ** (decimals - 6)
    quoted = replace(FREE, platform_bps=bps, decimals=decimals, min_fee_parts=old)
    amount, live = millionths * units + dust % units, replace(quoted, min_fee_parts=new)

    payout = payout_of(amount, quoted, live)

    earned = payout.member_fees + payout.payout_fee
    arrives = rescale(payout.amount - payout.bridge_fee, decimals, 6)
    promised = quoted.quote(amount).seller_receives
    assert payout.bridge_fee >= live.min_fee(payout.amount)
    assert payout.amount % units == payout.bridge_fee % units == 0
    assert earned >= 0
    assert arrives == promised or (arrives < promised and earned < units)
