"""Breaks the real code, one guard at a time, to show that the simulation notices."""

import pytest
from msgspec.structs import replace

from tests.simulation import checks
from tests.simulation.chance import Violation
from tests.simulation.rotation import REPLACES
from tests.simulation.run import World
from tollway.attestation_poller import judge as iris_judge
from tollway.burner.guard import Fence, Guard
from tollway.chains.ports import Depth, Unseen, Void
from tollway.chains.sender import attempts, judge, rounds
from tollway.chains.sender.submitter import Submitter
from tollway.coordinator.events import EventHandler
from tollway.operations.treasury import emptying
from tollway.saga import signals
from tollway.saga.engine import Decision
from tollway.saga.fees import Tariff
from tollway.saga.records import Phase
from tollway.store.funds import Expected, Funds


def signs_anew_on_timeout(patch):
    ask = rounds.Rounds._ask_chain

    def impatient(self, order, effect, standing):
        if isinstance(standing, judge.InFlight) and self._submitter.lingers(standing.newest):
            standing = judge.NoLiveAttempt()
        return ask(self, order, effect, standing)

    patch(rounds.Rounds, "_ask_chain", impatient)


def broadcasts_before_the_commit(patch):
    sign = Submitter._sign

    async def hasty(self, drafts):
        fresh = await sign(self, drafts)
        await self._broadcast([attempt for _, attempt in fresh])
        return fresh

    patch(Submitter, "_sign", hasty)


def refund_ignores_a_live_attempt(patch):
    void = signals._void
    patch(signals, "_void", lambda payout, signed: void(payout, signed=False))


def takes_inclusion_for_final_depth(patch):
    status_of = judge.status_of
    patch(judge, "status_of", lambda m, proof: status_of(replace(m, depth=Depth.FINAL), proof))


def never_issues_an_overdue_command_again(patch):
    wake = Decision.apply_timer
    patch(Decision, "apply_timer", lambda self: self.saga.phase is Phase.ISSUED or wake(self))


def mints_whatever_iris_attests(patch):
    patch(iris_judge, "_attests", lambda attested, sent: True)


def burns_the_seventh_decimal(patch):
    patch(Tariff, "dust", lambda self, amount: 0)


def trusts_a_restored_database(patch):
    async def look(self):
        if (row := await self._book.read()) is None:
            await self._book.open(await self._treasury.opening())
        elif row.cleared_epoch != row.epoch:
            await self._book.compare(row, [], row.signings_cursor, clear=True)

    patch(Guard, "look", look)


def takes_a_null_for_proof_of_death(patch):
    ending = judge._ending

    def credulous(attempt, fate):
        is_absent = isinstance(fate, Unseen) and fate.doubt
        return ending(attempt, Void("the node does not have it") if is_absent else fate)

    patch(judge, "_ending", credulous)


def sends_no_fence_after_a_restore(patch):
    async def is_final(self, epoch):
        return True

    patch(Fence, "is_final", is_final)


def signs_what_is_held(patch):
    blocks = attempts.why_saga_blocks
    patch(attempts, "why_saga_blocks", lambda *facts: blocks(*facts[:3], is_held=False))


def sleeps_through_a_release(patch):
    async def review_holds(self):
        pass

    patch(EventHandler, "review_holds", review_holds)


def forgets_what_the_old_treasury_signed(patch):
    ask = rounds.Rounds._ask_chain

    def only_its_own(self, order, effect, standing):
        is_successor = getattr(self._chain, "_tag", "")
        if is_successor and isinstance(standing, judge.InFlight) and not standing.newest.treasury:
            standing = judge.NoLiveAttempt()
        return ask(self, order, effect, standing)

    patch(rounds.Rounds, "_ask_chain", only_its_own)


def counts_signed_money_as_spendable(patch):
    patch(Funds, "spendable", property(lambda self: self.balance + self.incoming))


def closes_a_treasury_with_pulls_under_way(patch):
    under_way = emptying._under_way
    patch(emptying, "_under_way", lambda row, expected, held: under_way(row, Expected(), held))


# Each with the invariant that it must break, and the fault of the world that brings it out.
PLANTED = [
    (signs_anew_on_timeout, checks.LEAVES_ONCE, "chain: congested"),
    (broadcasts_before_the_commit, checks.COMMITTED_FIRST, None),
    (refund_ignores_a_live_attempt, checks.LEAVES_ONCE, "operator: signals"),
    (takes_inclusion_for_final_depth, checks.ON_CHAIN, None),
    (never_issues_an_overdue_command_again, checks.CONVERGES, "bus: dropped"),
    (mints_whatever_iris_attests, checks.ON_CHAIN, "iris: wrong message"),
    (burns_the_seventh_decimal, checks.BOOKS_CLOSE, None),
    (trusts_a_restored_database, checks.LEAVES_ONCE, "restore"),
    (takes_a_null_for_proof_of_death, checks.LEAVES_ONCE, "chain: null reply"),
    (sends_no_fence_after_a_restore, checks.LEAVES_ONCE, "restore"),
    (signs_what_is_held, checks.HOLDS_STOP, "operator: holds what is leaving"),
    (sleeps_through_a_release, checks.CONVERGES, "operator: holds what is leaving"),
    (forgets_what_the_old_treasury_signed, checks.LEAVES_ONCE, REPLACES),
    (counts_signed_money_as_spendable, checks.CURRENT_PAYS, REPLACES),
    (closes_a_treasury_with_pulls_under_way, checks.CLOSES_LAST, REPLACES),
]
# Seeds that catch a rare fault, and are tried first. If one no longer does, the test only takes
# longer, and prints the seed to put here.
KNOWN_SEEDS = {
    signs_anew_on_timeout: 9,
    refund_ignores_a_live_attempt: 23,
    mints_whatever_iris_attests: 44,
    takes_a_null_for_proof_of_death: 84,
    sends_no_fence_after_a_restore: 191,
    signs_what_is_held: 33,
    sleeps_through_a_release: 19,
    forgets_what_the_old_treasury_signed: 192,
    closes_a_treasury_with_pulls_under_way: 37,
}


@pytest.mark.parametrize(("plant", "invariant", "needs"), PLANTED)
def test_the_simulation_catches_code_that(plant, invariant, needs, monkeypatch):
    plant(monkeypatch.setattr)
    for seed in sorted(range(1000), key=lambda each: each != KNOWN_SEEDS.get(plant)):
        world = World(seed, must_restore=needs == "restore")
        if world.reached[needs] if needs == REPLACES else world.odds.get(needs, True):
            try:
                world.play()
            except Violation as violation:
                if violation.invariant == invariant:
                    print(f"caught by seed {seed}")
                    return
    pytest.fail(f"no seed broke '{invariant}'")
