"""Breaks the code of advances, one guard at a time, to show that the simulation notices."""

import pytest
from msgspec.structs import replace

from tests.simulation import advances as copy
from tests.simulation import advancing, checks
from tests.simulation.advancing import ADVANCES
from tests.simulation.chance import Violation
from tests.simulation.run import World
from tollway.saga import advances
from tollway.saga.advances import Exposure
from tollway.saga.engine import Decision
from tollway.store import signing_rights


def forgets_what_is_outstanding(patch):
    patch(Exposure, "room", lambda self, limit: min(limit, self.spare))


def advances_other_merchants_money(patch):
    patch(Exposure, "room", lambda self, limit: limit - self.at_risk)


def advances_a_reply_in_doubt(patch):
    patch(copy, "_is_free", lambda tables, settlement: True)


def signs_while_the_pull_is_away(patch):
    patch(signing_rights, "why_unsignable", lambda *_, **__: None)


def books_no_loss(patch):
    patch(Decision, "book_loss", lambda self: None)


def overlooks_a_reversal(patch):
    news_of = advances.news_of
    patch(advances, "news_of", lambda *a: (news := news_of(*a)) and replace(news, unfunded=()))


def pays_again_once_the_pull_is_final(patch):
    finish = Decision._finish

    def forgetful(self, outcome):
        if getattr(self.saga, "advance_id", None):
            self.saga = replace(self.saga, advance_id=None)
        finish(self, outcome)

    patch(Decision, "_finish", forgetful)


# Each with the invariants of which it must break one, and the faults that bring it out.
PLANTED = [
    (forgets_what_is_outstanding, [advancing.WITHIN_LIMIT], []),
    (advances_other_merchants_money, [advancing.WITHIN_LIMIT], []),
    (advances_a_reply_in_doubt, [advancing.ONLY_SOLD], ["seller: leaves before the reply"]),
    (signs_while_the_pull_is_away, [advancing.ONLY_SOLD], ["chain: fails a step"]),
    (books_no_loss, [advancing.LOSS_BOOKED], []),
    (overlooks_a_reversal, [advancing.LOSS_BOOKED, checks.CONVERGES], []),
    (pays_again_once_the_pull_is_final, [checks.LEAVES_ONCE], []),
]


@pytest.mark.parametrize(("plant", "invariants", "faults"), PLANTED)
def test_the_simulation_catches_code_that(plant, invariants, faults, monkeypatch):
    plant(monkeypatch.setattr)
    for seed in range(1000):
        try:
            World(seed, faults=(ADVANCES, *faults)).play()
        except Violation as violation:
            if violation.invariant in invariants:
                return
    pytest.fail(f"no seed broke {invariants}")
