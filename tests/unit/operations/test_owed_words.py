"""The sentence that says what a merchant is owed, and when it is paid."""

from msgspec.structs import replace

from tests.store.rows import NOW, POLICY, ROUTE, at, merchant
from tollway.operations.owed.explanation import (
    OwedStage,
    Position,
    Source,
    explain,
    paid_by_pay_now,
)
from tollway.saga.next_payout import Forecast, Reason
from tollway.store.owed import Part, Place

DUE = Forecast(Reason.PAY_NOW, NOW)


def part(place, amount=1_500_000, network="base", decimals=6, is_held=False):
    where = {"network": network, "decimals": decimals, "place": place, "is_held": is_held}
    return Part(merchant_id="mer_1", amount=amount, count=1, since=NOW, example="stl_1", **where)


def position(*parts, forecast=DUE, halt=None, is_held=False):
    terms = {"tariff": ROUTE.tariff, "batch_fee": 10, "due_at_amount": POLICY.threshold}
    source = Source(forecast=forecast, why_cannot_sign=halt, **terms)
    sources, seller = {"base": source, "stellar": source}, merchant(name="Acme", policy=POLICY)
    return Position(merchant=seller, parts=parts, sources=sources, is_held=is_held, now=NOW)


def test_the_sentence_adds_up_networks_and_begins_with_what_is_wrong():
    parts = (
        part(Place.RESERVE, 250_000),
        part(Place.ACCRUED),
        part(Place.ACCRUED, 10_000_001, "stellar", 7),
        part(Place.STUCK, 4_000_000),
    )
    owed = explain(position(*parts, forecast=Forecast(Reason.AGE, at(3600))))

    assert owed.summary == (
        "Acme is owed 6.7500001 USDC: 4.00 is stuck on its way, 2.5000001 is due at "
        "2100-01-01 01:00 UTC, and 0.25 is kept as a reserve for refunds."
    )
    assert owed.lines[1].explanation.endswith("It goes sooner if it reaches 1,000.00 USDC.")
    assert explain(position()).summary == "Acme is owed nothing."


def test_refunds_that_wait_for_funds_are_part_of_the_answer():
    short, warning = Forecast(Reason.REFUNDS), "Some of its refunds wait for funds"
    assert explain(position(forecast=short)).summary.startswith(f"Acme is owed nothing. {warning}")
    owed = explain(position(part(Place.RESERVE), forecast=short))
    assert (owed.lines[0].stage, warning in owed.summary) == (OwedStage.WITHHELD, True)


def test_pay_now_is_offered_only_for_what_it_would_pay():
    accrued, confirming = part(Place.ACCRUED), part(Place.CONFIRMING)
    for given, stage, is_paid in (
        (position(accrued), OwedStage.DUE, True),
        (position(confirming), OwedStage.NOT_FINAL, True),
        (replace(position(confirming), merchant=merchant()), OwedStage.NOT_FINAL, False),
        (position(accrued, is_held=True), OwedStage.HELD, False),
        (position(replace(accrued, is_held=True)), OwedStage.HELD, False),
        (position(accrued, halt="the treasury is halted"), OwedStage.BLOCKED, False),
        (position(part(Place.ACCRUED, network="gone")), OwedStage.BLOCKED, False),
        (position(accrued, forecast=Forecast(Reason.REFUNDS)), OwedStage.WITHHELD, False),
        (position(confirming, forecast=Forecast(Reason.RESERVE)), OwedStage.WITHHELD, False),
        (position(accrued, forecast=Forecast(Reason.BELOW_FEE, at(9))), OwedStage.SCHEDULED, False),
        (position(part(Place.BRIDGING), is_held=True, halt="halted"), OwedStage.ON_ITS_WAY, False),
    ):
        owed = explain(given)
        assert (owed.lines[0].stage, bool(paid_by_pay_now(owed, given))) == (stage, is_paid), given


def test_every_reason_and_place_has_words():
    timeless = {Reason.NOT_FINAL, Reason.REFUNDS, Reason.RESERVE, Reason.HELD}
    for reason in Reason:
        forecast = Forecast(reason, None if reason in timeless else NOW)
        for place in Place:
            owed = explain(position(part(place), forecast=forecast))
            assert owed.summary.startswith("Acme is owed 1.50 USDC, which ")
