"""The templates of a payment, over states that no stack stays in for long."""

from types import SimpleNamespace

from tests.support.sagas import START
from tests.unit.operations.test_explanations import PARTICULARS, every_case
from tollway.config.settings import Console
from tollway.gateway.console.rendering import environment
from tollway.gateway.console.sections.sagas import story_of
from tollway.gateway.console.sections.signals import question_of
from tollway.operations.explanations.remedies import Remedy, why_not
from tollway.operations.refunds import RefundPage

SESSION = SimpleNamespace(admin=SimpleNamespace(name="ana", read_only=False), form_key="")
FRAME = {"session": SESSION, "here": "", "notices": (), "form_id": "", "entered": {}, "problem": ""}


def test_every_case_has_a_page_and_no_form_asks_to_confirm_what_cannot_be_done():
    templates = environment(SimpleNamespace(networks={}, console=Console()), lambda: START)

    def render(name, values, **more):
        return templates.get_template(f"sagas/{name}.html").render(FRAME | values | more)

    for case in (*every_case(), *(row[0] for row in PARTICULARS)):
        kind = "refund" if case.refund else "settlement" if case.settlement else "payout"
        html = render(kind, story_of(case, RefundPage([], None)), transactions=[])
        if case.active and case.active.state == "voided":
            badge = {"refund": "cancelled", "settlement": "accruing", "payout": "voided"}[kind]
            assert f">{badge}</span>" in html.partition("</h1>")[0]
        for remedy in set(Remedy) - {Remedy.HOLD}:
            html = render(f"forms/{remedy}", question_of(remedy, case), free_refunds=1)
            assert (">Yes, " in html) == (why_not(remedy, case) is None)
