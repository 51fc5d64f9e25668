"""The sellers reach each way in which a claim ends, and a fault in them does not go unnoticed."""

import pytest
from msgspec.structs import replace

from tests.simulation.chance import Violation
from tests.simulation.checks import GIVEN_BACK
from tests.simulation.run import World
from tollway.chains.sender import attempts
from tollway.saga.engine import Decision

WAYS = {
    "success: repeated to its key",
    "claim: given back",
    "claim: taken out of its payout",
    "claim: kept, since its payout is signed",
    "claim: kept, since a part is spent",
}


def worlds_where_sellers_leave():
    worlds = (world for world in map(World, range(3000)) if not world.channel_ledger)
    return (world for world in worlds if world.odds["seller: leaves before the reply"])


def test_each_way_is_reached():
    missing = WAYS
    for world in worlds_where_sellers_leave():
        reached = world.play().reached
        if not (missing := {way for way in missing if not reached[way]}):
            return
    pytest.fail(f"no seed reached {missing}")


def signs_a_payout_that_is_to_be_voided(patch):
    bar = attempts.why_saga_blocks
    patch(attempts, "why_saga_blocks", lambda order, state, _, held: bar(order, state, False, held))


def pays_out_what_no_one_claims(patch):
    end_grace = Decision._end_grace
    patch(Decision, "_end_grace", lambda self, row: end_grace(self, replace(row, claim="no one")))


@pytest.mark.parametrize(
    "plant", [signs_a_payout_that_is_to_be_voided, pays_out_what_no_one_claims]
)
def test_the_simulation_catches_code_that(plant, monkeypatch):
    plant(monkeypatch.setattr)
    for world in worlds_where_sellers_leave():
        try:
            world.play()
        except Violation as violation:
            if violation.invariant == GIVEN_BACK:
                return
    pytest.fail(f"no seed broke '{GIVEN_BACK}'")
