"""Burns that are reorganised away after their attestation, and code that would mishandle them."""

from collections import Counter

import pytest

from tests.simulation import advancing, checks, early
from tests.simulation.chance import Violation
from tests.simulation.run import World
from tollway.messages.outcomes import Landed
from tollway.messages.steps import Step
from tollway.saga import commands, table
from tollway.saga import early as rules
from tollway.saga.engine import Decision
from tollway.saga.table import CROSS_CHAIN, State, Trigger

FAULTS = (early.DELIVERS_EARLY, early.HIDES_A_BURN, "chain: reorganised")
NEW_TERMS = "circle: changes its terms"
SEEDS = range(2000)
CASES = (
    *("minted before its burn is final", "the burn is reorganised away"),
    *("the final burn has another nonce", "the final burn has another hash"),
    "a delivery is taken back",
)


def worlds(*more_faults):
    all_worlds = (World(seed, faults=(*FAULTS, *more_faults)) for seed in SEEDS)
    return filter(can_mint_early, all_worlds)


def can_mint_early(world):
    on_evm = all(ledger.family == "evm" for ledger in world.ledgers.values())
    return on_evm and world.settings.sagas.early_delivery and not world.restores


def test_the_invariants_hold_in_each_case():
    reached = Counter()
    for world in worlds("stranger: mints", "iris: attestation expires", NEW_TERMS):
        reached += world.play().reached
        if all(reached[f"early: {case}"] >= 3 for case in CASES):
            return
    pytest.fail(f"too few of some of {CASES}")


def test_an_advance_that_is_minted_is_burned_and_lost_though_its_pull_is_reversed():
    runs = (world.play().reached for world in worlds(advancing.ADVANCES))
    met = (each for each in runs if each["early: burned for a pull that is reversed"])
    assert all(next(met)["advance: lost"] for _ in range(4))


def voids_what_is_minted(monkeypatch):
    monkeypatch.setitem(CROSS_CHAIN[State.MINTING_EARLY], Trigger.VOID, State.VOIDED)
    monkeypatch.setattr(table, "VOIDABLE", table.UNSENT)


def mints_the_final_burn_too(monkeypatch):
    """As if a stranger's mint of the first attestation went unnoticed."""
    monkeypatch.setitem(CROSS_CHAIN[State.MINTING_EARLY], Trigger.DONE, State.ATTESTING)


def takes_an_attested_burn_for_final(monkeypatch):
    apply = Decision._apply_early_result

    def hasty(self, result):
        apply(self, result)
        if rules.early_step(self.saga) is Step.MINT:
            self._finish(Landed(self.saga.included.burn))

    monkeypatch.setattr(Decision, "_apply_early_result", hasty)


def offers_the_old_fee_for_ever(monkeypatch):
    monkeypatch.setattr(commands, "max_fee_of", lambda payout: payout.bridge_fee)


def keeps_the_first_delivery(monkeypatch):
    note = rules.with_delivery
    monkeypatch.setattr(rules, "without", lambda seen, step, now: seen)
    monkeypatch.setattr(
        rules, "with_delivery", lambda seen, *news: seen if seen.delivery_tx else note(seen, *news)
    )


@pytest.mark.parametrize(
    ("plant", "invariant", "needs"),
    [
        (voids_what_is_minted, early.MINTED_STANDS, "operator: refunds a payout"),
        (mints_the_final_burn_too, early.MINTS_ONCE, "stranger: mints"),
        (takes_an_attested_burn_for_final, checks.ON_CHAIN, "stranger: mints"),
        (offers_the_old_fee_for_ever, checks.CONVERGES, NEW_TERMS),
        (keeps_the_first_delivery, early.DELIVERED, "chain: congested"),
    ],
)
def test_the_simulation_catches_code_that(plant, invariant, needs, monkeypatch):
    plant(monkeypatch)
    for world in worlds(needs):
        try:
            world.play()
        except Violation as violation:
            if violation.invariant == invariant:
                return
    pytest.fail(f"no seed broke '{invariant}'")
