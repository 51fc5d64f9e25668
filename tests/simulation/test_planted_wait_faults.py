"""Breaks waiting by block, one guard at a time, to show that the simulation notices."""

from copy import copy
from functools import partial

import pytest

from tests.simulation import checks
from tests.simulation.chance import Violation
from tests.simulation.run import World
from tollway.chains.sender import watcher
from tollway.chains.sender.rounds import Rounds
from tollway.chains.sender.watcher import Watcher
from tollway.messages.outcomes import Landed
from tollway.saga.engine import Decision


def wakes_a_saga_only_with_a_proof(patch):
    wake = Decision.apply_wakeup
    patch(Decision, "apply_wakeup", lambda self, step, proof: proof and wake(self, step, proof))


def ends_a_wait_without_a_wakeup(patch):
    patch(Decision, "apply_wakeup", lambda self, step, proof: None)


def believes_the_final_height(patch):
    finish, run = Watcher._finish_woken, Rounds.run

    async def credulous(rounds, requests):
        results = await run(rounds, requests)
        proofs = {key: r.proof for key, r in results.items() if isinstance(r, watcher.Confirming)}
        await rounds._store.conclude([], proofs, rounds._clock())
        return results | {key: Landed(proof) for key, proof in proofs.items()}

    def finish_on_its_word(self):
        self._rounds = rounds = copy(self._rounds)
        rounds.run = partial(credulous, rounds)
        return finish(self)

    patch(Watcher, "_finish_woken", finish_on_its_word)


@pytest.mark.parametrize(
    ("plant", "invariant", "needs"),
    [
        (wakes_a_saga_only_with_a_proof, checks.CONVERGES, "chain: reorganised"),
        (ends_a_wait_without_a_wakeup, checks.CONVERGES, None),
        (believes_the_final_height, checks.ON_CHAIN, "chain: final tag too new"),
    ],
)
def test_the_simulation_catches_code_that(plant, invariant, needs, monkeypatch):
    plant(monkeypatch.setattr)
    for seed in range(1000):
        if (world := World(seed)).odds.get(needs, True):
            try:
                world.play()
            except Violation as violation:
                if violation.invariant == invariant:
                    return
    pytest.fail(f"no seed broke '{invariant}'")
