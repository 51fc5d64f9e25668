"""Runs in which pulls share transactions, and faults planted in the code that shares them."""

from collections import Counter

import pytest
from msgspec.structs import replace

from tests.simulation import checks
from tests.simulation.chains import SHARES_PULLS, TOO_LARGE
from tests.simulation.chance import Violation
from tests.simulation.ledger import BURNS_THE_GAS
from tests.simulation.run import World
from tollway.chains.sender import attempts, judge, rounds

BY_PAYERS = (BURNS_THE_GAS, "buyer: empties wallet", "buyer: cancels", "stranger: pulls")
BY_CHAINS = ("chain: congested", "chain: reorganised", "chain: evicted", TOO_LARGE)
CASES = {
    *("shared: fresh", "shared: bump", "shared: filler", TOO_LARGE),
    *("shared: a member is sent alone", "shared: a member is refused"),
}


def worlds(*faults):
    return (World(seed, faults=(SHARES_PULLS, *faults)) for seed in range(500))


def test_shared_pulls_meet_each_case():
    reached = Counter()
    for world in worlds(*BY_PAYERS, *BY_CHAINS):
        if set(reached := reached + world.play().reached) >= CASES:
            return
    pytest.fail(f"no run met {CASES - set(reached)}")


def proves_every_member_by_the_first(patch):
    def by_hash(effect, statuses):
        return judge.judge(effect, {a.id: statuses.get(a.signed.tx_hash) for a in effect.live})

    patch(rounds, "judge", by_hash)


def waits_for_a_sunk_transaction_to_be_final(patch):
    def patient(effect, statuses):
        judged = judge.judge(effect, statuses)
        if isinstance(status := judged.standing, judge.PassedOver) and not judged.endings:
            return replace(judged, standing=judge.InFlight(effect.live[-1], status.reason))
        return judged

    patch(rounds, "judge", patient)


def never_resends_a_shared_transaction(patch):
    patch(rounds, "judge", lambda *facts: replace(judge.judge(*facts), unsent_shared=None))


def reprices_only_the_first_member(patch):
    replacements = attempts.replacements
    patch(attempts, "replacements", lambda *facts: replacements(*facts)[:1])


PLANTED = [
    (proves_every_member_by_the_first, checks.CONVERGES, BY_PAYERS),
    (waits_for_a_sunk_transaction_to_be_final, checks.SENT_AGAIN, [BURNS_THE_GAS]),
    (never_resends_a_shared_transaction, checks.CONVERGES, ["chain: evicted"]),
    (reprices_only_the_first_member, checks.COMMITTED_FIRST, ["chain: congested"]),
]


@pytest.mark.parametrize(("plant", "invariant", "faults"), PLANTED)
def test_the_simulation_catches_code_that(plant, invariant, faults, monkeypatch):
    plant(monkeypatch.setattr)
    with pytest.raises(Violation) as caught:
        all(world.play() for world in worlds(*faults))
    assert caught.value.invariant == invariant
