"""The templates of a payment, over states that no stack stays in for long."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.support.sagas import START
from tests.unit.operations.test_explanations import (
    HERE,
    HOLD,
    OWN,
    PARTICULARS,
    THERE,
    alone,
    every_case,
    member,
    paid,
    sent,
)
from tollway.config.settings import Console
from tollway.gateway.console.rendering import environment
from tollway.gateway.console.sections.sagas import story_of
from tollway.gateway.console.sections.signals import question_of
from tollway.operations.explanations.remedies import Remedy, why_not
from tollway.operations.refunds import RefundPage
from tollway.saga.table import State
from tollway.store.holds import Kind

SESSION = SimpleNamespace(admin=SimpleNamespace(name="ana", read_only=False), form_key="")
FRAME = {"session": SESSION, "here": "", "notices": (), "form_id": "", "entered": {}, "problem": ""}
TEMPLATES = environment(SimpleNamespace(networks={}, console=Console()), lambda: START)


def render(name, values, **more):
    return TEMPLATES.get_template(f"sagas/{name}.html").render(FRAME | values | more)


def test_every_case_has_a_page_and_no_form_asks_to_confirm_what_cannot_be_done():
    for case in (*every_case(), *(row[0] for row in PARTICULARS)):
        kind = "refund" if case.refund else "settlement" if case.settlement else "payout"
        html = render(kind, story_of(case, RefundPage([], None)), transactions=[])
        if case.active and case.active.state == "voided":
            badge = {"refund": "cancelled", "settlement": "accruing", "payout": "voided"}[kind]
            assert f">{badge}</span>" in html.partition("</h1>")[0]
        for remedy in set(Remedy) - {Remedy.HOLD}:
            html = render(f"forms/{remedy}", question_of(remedy, case), free_refunds=1)
            assert (">Yes, " in html) == (why_not(remedy, case) is None)


def form(remedy, case):
    return render(f"forms/{remedy}", question_of(remedy, case))


@pytest.mark.parametrize(
    ("kind", "subject", "stops_it"),
    [
        (Kind.SETTLEMENT, "stl_1", True),
        (Kind.MERCHANT, "mer_1", True),
        (Kind.NETWORK, HERE, True),
        (Kind.NETWORK, THERE, False),
        (Kind.ADDRESS, "seller", False),
    ],
)
def test_a_whole_refund_is_said_to_wait_only_for_a_hold_that_stops_it(kind, subject, stops_it):
    hold = replace(HOLD, kind=kind, subject=subject)
    for held in (hold, replace(HOLD, kind=Kind.ADDRESS, subject="seller", others=[hold])):
        html = form(Remedy.REFUND, member(sent(State.BURNING), held=held))
        assert ("not sent before its release" in html) == stops_it
        assert ("does not stop this refund" in html) != stops_it


def test_a_form_says_what_a_signature_before_its_click_would_mean():
    assert "signed before you confirm" in form(Remedy.REFUND, paid(State.CONFIRMING))
    assert "signed before you confirm" in form(
        Remedy.CANCEL, alone(sent(State.TRANSFERRING, **OWN))
    )
