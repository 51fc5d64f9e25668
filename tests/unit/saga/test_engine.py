import pytest
from msgspec.structs import astuple

from tests.support.sagas import ATTESTED, PROOF, RULES, START, Walk, payout, settlement
from tollway.messages.outcomes import (
    Attested,
    Failed,
    Included,
    Landed,
    Outdated,
    Recorded,
    Reorganised,
    Voided,
    Waiting,
)
from tollway.messages.steps import Step
from tollway.saga.engine import MAX_REASON_LENGTH, Decision, Refused
from tollway.saga.records import FAILS_ALONE, Phase
from tollway.saga.retries import RETRIES
from tollway.saga.table import FLOWS, TRAITS, State, Status, Trigger

S = State
DOUBLING = [1, 2, 4, 8, 16, 30, 30, 30, 30]
ROWS = [
    (settlement(S.PULLING), DOUBLING, S.PULL_FAILED),
    (payout(S.TRANSFERRING, seller_network="eip155:1"), DOUBLING, S.TRANSFER_PENDING),
    (payout(S.BURNING), DOUBLING, S.BURN_PENDING),
    (payout(S.ATTESTING), [min(5 * 1.5**n, 60) for n in range(19)], S.ATTESTATION_TIMEOUT),
    (payout(S.MINTING, attested=ATTESTED), DOUBLING, S.MINT_PENDING),
    (settlement(S.REFUNDING), DOUBLING, S.REFUND_PENDING),
    (payout(S.RECORDING), [0.5, 1, 2, 4], S.RECORD_PENDING),
]
each_step = pytest.mark.parametrize("saga", [row[0] for row in ROWS], ids=lambda saga: saga.step)
each_resumable_step = pytest.mark.parametrize(
    "saga", [row[0] for row in ROWS[1:]], ids=lambda saga: saga.step
)


def test_the_retry_table_has_the_promised_figures():
    on_chain = (120, 10, 1, 30, 2)
    assert {step: astuple(policy) for step, policy in RETRIES.items()} == {
        **dict.fromkeys(("pull", "transfer", "burn", "mint", "refund"), on_chain),
        "attestation": (1800, 20, 5, 60, 1.5),
        "record": (30, 5, 0.5, 10, 2),
    }


@pytest.mark.parametrize("flow", FLOWS.values(), ids=FLOWS)
def test_every_state_can_be_reached_and_only_ends_have_no_way_on(flow):
    reached = [S.NEW]
    for state in reached:
        reached += {*flow.get(state, {}).values()} - {*reached}
    assert flow.keys() <= {*reached} <= TRAITS.keys()
    assert {*reached} - flow.keys() <= {S.SETTLED, S.REFUNDED, S.VOIDED, S.PULL_REVERSED}


@pytest.mark.parametrize(("chance", "share"), [(0, 1), (0.5, 0.875), (0.999999, 0.75)])
@pytest.mark.parametrize(("saga", "backoffs", "code"), ROWS, ids=[row[2] for row in ROWS])
def test_a_step_backs_off_and_then_shows_its_code(saga, backoffs, code, chance, share):
    walk = Walk(saga, chance=chance)
    for attempt, backoff in enumerate(backoffs, 2):
        assert walk.hear(Failed("the node is away")).command is None
        assert walk.saga.state is saga.state
        assert walk.wait == pytest.approx(backoff * share, rel=1e-4)
        assert walk.wake().command.attempt == attempt
    walk.hear(Failed("the node is away"))
    assert (walk.saga.state, walk.saga.reason) == (code, "the node is away")
    assert TRAITS[code] == (Status.FAILED, saga.step)


@each_step
def test_an_error_that_cannot_heal_skips_the_retries(saga):
    walk = Walk(saga)
    walk.hear(Failed("blacklisted", can_heal=False))
    assert TRAITS[walk.saga.state].status is Status.FAILED


@each_resumable_step
def test_the_slow_timer_never_gives_up_and_journals_only_news(saga):
    walk = Walk(saga)
    walk.hear(Failed("paused", can_heal=False))
    for _ in range(50):
        assert walk.wait == RULES.slow_retry_seconds
        assert walk.wake().command.step is saga.step
        assert walk.hear(Failed("paused")).entries == []
    walk.wake()
    walk.hear({Step.ATTESTATION: ATTESTED, Step.RECORD: Recorded()}.get(saga.step, Landed(PROOF)))
    assert walk.saga.state is saga.flow[saga.state][Trigger.DONE]
    assert walk.saga.reason == ""


@each_resumable_step
def test_a_retry_resumes_at_the_failed_step_with_fresh_attempts(saga):
    walk = Walk(saga)
    walk.hear(Failed("paused", can_heal=False))
    walk.wake()
    decision = walk.do(lambda decision: decision.retry("ana"))
    assert (walk.saga.state, decision.command.attempt) == (saga.state, 1)
    assert decision.entries[0].sender == "ana"


@each_resumable_step
@pytest.mark.parametrize("is_in_a_block", [False, True])
def test_a_failed_saga_is_stuck_through_every_retry_until_it_gets_further(saga, is_in_a_block):
    walk = Walk(saga)
    assert not walk.saga.is_stuck
    walk.hear(Failed("paused", can_heal=False))
    walk.wake()
    assert walk.saga.is_stuck
    walk.do(lambda decision: decision.retry("ana"))
    for outcome in (Failed("paused"), Waiting(1, "no gas")):
        walk.hear(outcome)
        walk.wake()
        assert (walk.saga.state, walk.saga.is_stuck) == (saga.state, True)
    done = {Step.ATTESTATION: ATTESTED, Step.RECORD: Recorded()}.get(saga.step, Landed(PROOF))
    walk.hear(Waiting(900, is_watched=True) if is_in_a_block else done)
    assert not walk.saga.is_stuck


@each_step
def test_silence_issues_the_command_again_until_the_attempt_times_out(saga):
    walk, deliveries = Walk(saga), [saga.delivery]
    while command := walk.wake().command:
        deliveries.append(command.delivery)
    timeout = RETRIES[saga.step].attempt_timeout_seconds
    assert timeout <= (walk.now - START).total_seconds() <= 2 * timeout
    assert len(set(deliveries)) == len(deliveries) > 1
    assert (walk.saga.phase, walk.saga.reason) == (Phase.BACKING_OFF, "no worker answered in time")


@each_step
def test_nothing_happens_before_the_due_time(saga):
    assert not Walk(saga).do(Decision.apply_timer).changed


@each_step
@pytest.mark.parametrize("opinion", [Failed("no", can_heal=False), Waiting(5), Outdated("old")])
def test_an_opinion_from_an_earlier_delivery_is_ignored(saga, opinion):
    assert not Walk(saga).hear(opinion, behind=1).changed


def test_a_repeated_failure_costs_one_attempt():
    walk = Walk(payout(S.BURNING))
    assert [walk.hear(Failed("no")).changed for _ in range(2)] == [True, False]


def test_a_fact_counts_from_any_delivery_but_only_for_its_step():
    walk = Walk(payout(S.BURNING, departure=None))
    assert walk.hear(Landed(PROOF), behind=3).needs_recording
    assert (walk.saga.state, walk.saga.departure) == (S.ATTESTING, PROOF)
    assert not walk.hear(Landed(PROOF), step=Step.BURN).changed


def test_waiting_uses_no_attempts_unless_it_is_stalled():
    walk = Walk(payout(S.BURNING))
    for _ in range(10):
        walk.hear(Waiting(100))
        assert walk.wake().command.attempt == 1
    for _ in range(3):
        walk.hear(Waiting(100, "not in a block", stalled=True))
        walk.wake()
    assert walk.saga.attempt == 2


def test_an_overdue_attestation_shows_as_failed_and_is_still_taken():
    walk = Walk(payout(S.ATTESTING))
    walk.hear(Waiting(60, "Iris has not attested it", overdue=True))
    assert walk.saga.state is S.ATTESTATION_TIMEOUT
    assert walk.hear(ATTESTED).command.step is Step.MINT


@pytest.mark.parametrize(
    ("answer", "behind", "state"),
    [(ATTESTED, 2, S.ATTESTING), (ATTESTED, 0, S.MINTING), (Attested(b"m", b"new"), 2, S.MINTING)],
    ids=["a late copy", "upheld by Iris", "a new one"],
)
def test_an_outdated_attestation_is_asked_for_again(answer, behind, state):
    walk = Walk(payout(S.MINTING, attested=ATTESTED))
    assert walk.hear(Outdated("expired")).command.task.outdated == ATTESTED
    walk.hear(answer, behind=behind)
    assert walk.saga.state is state


def test_a_pull_does_not_fail_while_a_signed_attempt_can_land():
    walk = Walk(settlement(S.PULLING, attempt=10), signed=True)
    walk.hear(Failed("no", can_heal=False))
    assert walk.saga.state is S.PULLING


@pytest.mark.parametrize("later", [Waiting(10, "no news", stalled=True), Failed("no node")])
def test_a_refused_member_is_only_watched_and_fails_with_its_reason_once_dead(later):
    refusal = Failed(f"{FAILS_ALONE}: no funds", can_heal=False, code="balance")
    walk = Walk(settlement(S.PULLING), signed=True)
    for outcome in (refusal, later):
        walk.hear(outcome)
        assert walk.saga.is_refused
        assert walk.wake().command.watch_only
    saga = Walk(walk.saga).hear(later).saga
    assert (saga.state, saga.reason, saga.reason_code) == (S.PULL_FAILED, refusal.reason, "balance")


def test_a_refused_member_that_lands_after_all_is_refunded_and_never_claimable():
    walk = Walk(settlement(S.PULLING, pay_unclaimed=True), signed=True)
    walk.hear(Failed(f"{FAILS_ALONE}: no funds", can_heal=False, code="balance"))
    walk.wake()
    assert walk.hear(Included("0xabc")).saga.is_refused
    assert walk.hear(Landed(PROOF)).command.step is Step.REFUND


def test_a_failed_pull_is_watched_and_a_late_one_refunded():
    walk = Walk(settlement(S.PULLING))
    assert walk.hear(Failed("no", can_heal=False)).command.watch_only
    refund = walk.hear(Landed(PROOF)).command
    assert (refund.step, refund.task.recipient, refund.task.amount) == (Step.REFUND, "a", 100)


def test_a_pull_that_is_reorganised_away_for_good_is_reversed():
    walk, states = Walk(settlement(S.PULLING)), []
    for outcome in (Included("0xabc"), Reorganised(), Voided("expired")):
        walk.hear(outcome)
        states.append(walk.saga.state)
    assert states == [S.CONFIRMING, S.REPULLING, S.PULL_REVERSED]
    assert walk.saga.due_at is None


@pytest.mark.parametrize(("pay", "state"), [(False, S.REFUNDING), (True, S.ACCRUING)])
def test_an_unclaimed_payment_waits_out_its_grace(pay, state):
    walk = Walk(settlement(S.PULLING, pay_unclaimed=pay))
    walk.hear(Landed(PROOF))
    assert (walk.saga.state, walk.wait) == (S.UNCLAIMED, RULES.unclaimed_grace_seconds)
    walk.wake()
    assert walk.saga.state is state


def test_a_reason_is_cut_to_what_the_database_can_hold():
    walk = Walk(payout(S.BURNING))
    walk.hear(Failed("a\0" * 1000))
    assert walk.saga.reason == "a" * (MAX_REASON_LENGTH // 2)


def test_a_transition_that_the_table_lacks_is_refused():
    with pytest.raises(Refused):
        Walk(payout(S.ATTESTING)).do(lambda decision: decision.fire(Trigger.VOID))


@each_step
@pytest.mark.parametrize(
    ("outcome", "steps"),
    [
        (Landed(PROOF), "pull transfer burn mint refund"),
        (ATTESTED, "attestation"),
        (Attested(b"another", b"signature"), "attestation"),
        (Recorded(), "record"),
    ],
    ids=["landed", "attested", "attested anew", "recorded"],
)
def test_a_step_is_finished_only_by_its_own_kind_of_result(saga, outcome, steps):
    walk = Walk(saga)
    walk.hear(outcome)
    assert (walk.saga != saga) == (saga.step in steps.split())
