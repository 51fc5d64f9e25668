"""The pure decisions about channels."""

from datetime import timedelta
from random import Random

import pytest
from msgspec.structs import replace

from tests.support.sagas import START
from tollway.chains.ports import Refusal
from tollway.gateway.channels import rules
from tollway.messages.calls import MintTarget, Payment
from tollway.saga.channels import following
from tollway.saga.channels.calls import ChannelRefund, Claim, ClaimRow, kept_apart, left_to_do
from tollway.saga.channels.contract import (
    ChannelConfig,
    ChannelState,
    Claimed,
    Reading,
    Search,
    Voucher,
)
from tollway.saga.channels.crediting import NewClaim, settlement_of
from tollway.saga.channels.records import Channel
from tollway.saga.fees import Tariff
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual, Pool, PoolRoute, plan

NOW = int(START.timestamp())
CONFIG = ChannelConfig(
    payer="buyer",
    payer_authorizer="buyer",
    receiver="treasury",
    receiver_authorizer="ours",
    token="usdc",
    withdraw_delay=900,
    salt=b"",
)
TARGET = MintTarget(recipient=bytes(32))
MERCHANT = Merchant(id="mer_1", wallet="", network="eip155:2", target=TARGET, created_at=START)
CHANNEL = Channel(
    id="a",
    network="eip155:1",
    merchant_id="mer_1",
    config=CONFIG,
    direct=False,
    created_at=START,
    active_at=START,
    due_at=START,
)


def row(total, id="a"):
    return ClaimRow(channel_id=id, config=CONFIG, voucher=Voucher(total, b""), total=total)


def refund(amount, total):
    claim = Claim(rows=(row(total),))
    return ChannelRefund(channel_id="a", config=CONFIG, amount=amount, nonce=0, claim=claim)


@pytest.mark.parametrize("seed", range(40))
def test_each_claim_is_credited_once_through_lag_and_missing_events(seed):
    random, channel, events, credited, depth = Random(seed), CHANNEL, [], [], 5
    for height in range(1, 160):
        is_faulty = height < 90
        if is_faulty and random.random() < 0.3:
            start = events[-1].total if events else 0
            total = start + random.randint(1, 9)
            events.append(
                Claimed(channel_id="a", start=start, total=total, tx_hash="", height=height)
            )
        shown = max(0, height - random.choice([0, 0, 3, 20]) * is_faulty)
        final = max(0, height - depth - random.choice([0, 10]) * is_faulty)
        state = ChannelState(claimed=max((e.total for e in events if e.height <= shown), default=0))
        if (start := following.search_start(channel, final)) is not None:
            last = min(final, start + random.choice([3, 100]))
            given = [e for e in events if start <= e.height <= last]
            search = Search([e for e in given if not (is_faulty and random.random() < 0.4)], last)
            credited += following.next_claims(channel, search.events)
            channel = following.after_search(channel, search, final)
        reading = Reading(height=shown, time=shown, states={"a": state})
        channel = following.after_reading(channel, reading, final, START)

        assert credited == events[: len(credited)]
        assert all(event.height > channel.credited_until for event in events[len(credited) :])
    assert credited == events
    assert channel.awaited is None


def test_a_reading_from_before_a_deposit_does_not_empty_the_channel():
    funded = replace(CHANNEL, state=ChannelState(balance=5), credited_until=NOW - 10)

    def balance_after(channel, time):
        reading = Reading(height=1, time=time, states={"a": ChannelState()})
        return following.after_reading(channel, reading, 1, START).state.balance

    assert balance_after(funded, NOW - 11) == 5
    assert balance_after(funded, NOW - 9) == 0
    assert balance_after(replace(funded, credited_until=NOW + 3600), NOW) == 0


def test_a_channel_with_money_is_read_well_within_any_withdrawal():
    later, least = START + timedelta(days=30), timedelta(seconds=5)
    funded = replace(CHANNEL, state=ChannelState(balance=1))
    assert following.pause_after(funded, START, least) == least
    assert following.pause_after(funded, later, least) == timedelta(minutes=2)
    assert following.pause_after(CHANNEL, later, least) == timedelta(days=1)


def test_only_a_withdrawal_makes_us_claim_and_only_what_the_seller_charged():
    state = ChannelState(balance=100, claimed=10)
    channel = replace(CHANNEL, state=state, voucher=Voucher(50, b""), charged=40)
    leaving = replace(channel, state=replace(state, withdrawing=90, withdrawal_started=NOW))

    assert following.claim_before_withdrawal(channel, START) is None
    assert [each.total for each in following.claim_before_withdrawal(leaving, START).rows] == [40]
    assert following.claim_before_withdrawal(replace(leaving, charged=10), START) is None


def test_a_row_that_is_done_or_not_covered_holds_up_no_other():
    states = {
        "a": ChannelState(balance=100, claimed=60),
        "b": ChannelState(balance=30),
        "c": ChannelState(),
    }
    claim = Claim(rows=(row(50), row(50, "b"), row(50, "c")))
    assert [(each.channel_id, each.total) for each in left_to_do(claim, states).rows] == [("b", 30)]
    assert left_to_do(signed := replace(claim, signature=b"own"), states) == signed
    assert left_to_do(Claim(rows=(row(60),)), states) is None


def test_a_refund_that_went_first_leaves_its_claim_to_do():
    asked, state = refund(100, 30), ChannelState(balance=100)
    assert rules.fitted(asked, state).amount == 70
    assert rules.repeats(asked, rules.fitted(asked, state))
    assert left_to_do(asked, {"a": state}) == asked
    assert left_to_do(asked, {"a": ChannelState(balance=30, refund_nonce=1)}) == asked.claim


def test_no_voucher_is_good_for_money_that_is_about_to_leave():
    state = ChannelState(balance=100, withdrawing=70, withdrawal_started=NOW)
    rules.check_sale(row(100), state, NOW + 400)
    rules.check_sale(row(30), state, NOW + 900)
    with pytest.raises(Refusal, match="about to withdraw"):
        rules.check_sale(row(31), state, NOW + 500)


def test_what_is_being_withdrawn_is_not_reported():
    state = ChannelState(balance=100, claimed=5, withdrawing=90, withdrawal_started=NOW)

    def balance(keep, after):
        return rules.for_seller(CONFIG, state, NOW + after, keep).balance

    assert [balance(7, 0), balance(40, 0), balance(999, 0), balance(40, 500)] == [10, 40, 100, 10]


def test_a_contract_wallets_row_and_another_authorizers_go_apart():
    wallet = replace(row(1, "w"), config=replace(CONFIG, payer_authorizer="0x" + "0" * 40))
    older = replace(row(1, "o"), config=replace(CONFIG, receiver_authorizer="older"))
    claim = Claim(rows=(wallet, older, row(1), row(1, "b")))
    parts = [[each.channel_id for each in part.rows] for part in kept_apart(claim)]
    assert parts == [["a", "b"], ["o"], ["w"]]
    assert kept_apart(signed := replace(claim, signature=b"own")) == [signed]


def test_a_balance_is_reported_only_as_far_as_both_blocks_have_it():
    more, less = ChannelState(balance=100), ChannelState(balance=40)
    assert rules.to_report(more, less).balance == rules.to_report(less, more).balance == 40


@pytest.mark.parametrize(
    ("amount", "calls", "charges_gas", "fee", "payout_fee"),
    [
        (1_000_000, 3, False, 10_000 + 860, 2000),
        (1_000_000, 0, True, 10_000 + 1180, 2000),
        (1_000_000, 2, True, 10_000 + 1180 + 2 * 1410, 2000),
        (2500, 0, False, 25 + 860, None),
        (1001, 0, False, 500, None),
        (1, 9, True, 0, None),
    ],
)
def test_a_claims_fees(amount, calls, charges_gas, fee, payout_fee):
    tariff = Tariff(platform_bps=100, pull_fee=860, payout_fee=2000, bridged=True)
    claim = NewClaim(
        payment=Payment(
            network="eip155:1", identity="", payer="", pay_to="", amount=amount, authorization=b""
        ),
        calls=calls,
        merchant=MERCHANT,
        direct=False,
    )
    route = PoolRoute(tariff=tariff, seller_domain=0, limit=10**9)
    settlement = settlement_of(claim, route, START, charges_gas=charges_gas)
    assert (settlement.fee, settlement.payout_fee) == (fee, payout_fee)


def test_small_charges_gather_until_their_payout_leaves_the_seller_half():
    route = PoolRoute(
        tariff=Tariff(platform_bps=0, pull_fee=500, payout_fee=2000, bridged=True),
        seller_domain=0,
        limit=10**9,
    )

    def paid(count, *, days=0, merchant=MERCHANT, is_metered=True):
        charge = (1000, 500, None, 0, START, START, "x402", "")
        accruals = [Accrual(f"stl_{n}", *charge, is_metered=is_metered) for n in range(count)]
        pool = Pool(
            merchant=merchant, network="eip155:1", next_sequence=1, dust=0, accruals=accruals
        )
        batches = plan(pool, route, START + timedelta(days), timedelta(1))
        return [batch.payout.amount for batch in batches]

    assert (paid(7), paid(8)) == ([], [2000])
    assert paid(5, merchant=replace(MERCHANT, pay_now_at=START)) == [500]
    assert paid(5, is_metered=False) == paid(1, days=1) == [500]
