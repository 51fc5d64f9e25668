import os
import subprocess
from collections import Counter
from itertools import chain

import pytest

from tests.simulation import channel_users
from tests.simulation.advancing import ADVANCES
from tests.simulation.chance import FAULTS
from tests.simulation.charges import BY_PERMIT2, CHARGES_ANEW
from tests.simulation.checks import row_name
from tests.simulation.refunding import CANCELS, REFUNDS, REPEATS
from tests.simulation.rotation import REPLACES
from tests.simulation.run import World, run
from tests.support.paths import ROOT
from tollway.saga.table import CUSTODY, DIRECT, FLOWS, State, Trigger, states_with

SEEDS = range(200)
SPARE_SEEDS = range(200, 2000)
# A success is claimed only after inclusion, and no row leads back to `pulling`.
UNREACHABLE = {row_name(flow, State.PULLING, Trigger.DONE) for flow in (CUSTODY, DIRECT)}
# The gateway takes these rows outside any decision, so they are not counted here.
UNREACHABLE |= {
    row_name(CUSTODY, state, Trigger.CLAIM_RETURNED) for state in (State.ACCRUING, State.UNCLAIMED)
}
# Only `tollway treasury account` takes these, and the simulation does not run it.
UNREACHABLE |= {
    row_name(CUSTODY, state, trigger)
    for trigger in (Trigger.RECOVERED, Trigger.PART_RECOVERED)
    for state in states_with(trigger)
}
AGAINST_PULLS = (
    *("chain: hides a pull", "buyer: cancels", "seller: never claims", "stranger: pulls late"),
    *("bus: delayed", "bus: dropped", "chain: down"),
)
AGAINST_RECORDS = ("recorder: fails", "operator: retries")
REPLACING_SEED = next(seed for seed in SEEDS if World(seed).reached[REPLACES])
CHANNEL_SEED = next(seed for seed in SEEDS if World(seed).channel_ledger)
SIMULATE = ROOT / "scripts" / "simulate"


@pytest.fixture(scope="module")
def reached():
    return sum((run(seed).reached for seed in SEEDS), Counter())


def test_the_invariants_hold_under_every_fault(reached):
    assert [fault for fault in FAULTS if not reached[fault]] == []


def test_payouts_are_made_again_when_circle_changes_its_terms(reached):
    assert reached["payout: outdated by CCTP's terms"]


def is_met(reached, event, *faults):
    """Any change reshuffles the runs, so a rare event is also sought in cheap, calm ones."""
    calm = (World(seed, faults=faults).play().reached for seed in SPARE_SEEDS)
    return any(each[event] for each in chain([reached], calm))


@pytest.mark.parametrize("event", ["too late", "a saga is woken", "a payment leaves its batch"])
def test_holds_meet_each_case(reached, event):
    assert is_met(reached, f"hold: {event}", "operator: holds", "operator: holds what is leaving")


@pytest.mark.parametrize(
    "event", ["move", "treasury_closed", "a payment in the overlap", "signed anew by the successor"]
)
def test_replacements_meet_each_case(reached, event):
    assert reached[f"rotation: {event}"]


@pytest.mark.parametrize(
    "event",
    [
        *("before its pull is final", "after the payout", "of a direct payment", "with a fee"),
        *("repeated to its key", "idempotency_key_reused", "refund_too_large", "refund_refused"),
        *("waits for funds", "from later sales", "voids a payout", "takes its payment's fee"),
        *("cancelled as it waits", "cancelled when funded", "cancel_refused"),
    ],
)
def test_refunds_meet_each_case(reached, event):
    assert is_met(reached, f"refund: {event}", REFUNDS, REPEATS, CANCELS)


@pytest.mark.parametrize("event", ["pays out a surplus", "a payout of what is left"])
def test_reserves_meet_each_case(reached, event):
    assert reached[f"reserve: {event}"]


@pytest.mark.parametrize(
    "event",
    [
        *(f"a stranger's {call} is first" for call in ("deposit", "claim", "sweep", "refund")),
        *(f"a {call} is final" for call in ("deposit", "claim", "sweep", "refund")),
        *("a claim is credited", "a direct claim is credited", "a claim is refunded in part"),
        *("a sweep is booked in parts", "a withdrawal is told of", "a withdrawal ends"),
    ],
)
def test_channels_meet_each_case(reached, event):
    users = channel_users
    faults = (users.CHANNELS, users.REFUNDS, users.WITHDRAWS, users.COPIES, users.SWEEPS)
    assert is_met(reached, f"channel: {event}", *faults, REFUNDS, "stranger: pulls")


@pytest.mark.parametrize(
    "event",
    [
        *("permit2: accepted", "permit2: its nonce was invalidated", "upto: accepted"),
        *("upto: a charge of zero", "upto: a charge is refused after zero", "upto: a fee is cut"),
        "upto: a stranger's pull reverts",
    ],
)
def test_permit2_and_upto_meet_each_case(reached, event):
    assert is_met(reached, event, BY_PERMIT2, CHARGES_ANEW, "buyer: cancels", "stranger: pulls")


@pytest.mark.parametrize(
    "event",
    [
        *("lost", "its payment is in_payout", "its payment is confirming"),
        *(f"voided while its payment is {state}" for state in ("pull_reversed", "in_payout")),
    ],
)
def test_advances_meet_each_case(reached, event):
    assert is_met(reached, f"advance: {event}", ADVANCES, "operator: refunds a payout")


def test_every_state_is_reached(reached):
    assert [state for state in State if not reached[f"state: {state}"]] == []


def test_every_row_of_the_table_is_taken(reached):
    rows = {row_name(f, state, t) for f in FLOWS.values() for state in f for t in f[state]}
    assert not UNREACHABLE & reached.keys()
    missing = rows - UNREACHABLE - reached.keys()
    # The rarest rows come once in hundreds of runs, and any change to the code reshuffles them.
    for seed in SPARE_SEEDS:
        if not missing:
            break
        faults = (*AGAINST_PULLS, *[ADVANCES] * (seed % 2))
        missing -= World(seed, faults=faults).play().reached.keys()
        if missing:
            missing -= World(seed, faults=AGAINST_RECORDS).play().reached.keys()
        if missing and (world := World(seed)).odds["chain: hides a pull"]:
            missing -= world.play().reached.keys()
    assert missing == set()


@pytest.mark.parametrize("seed", [3, CHANNEL_SEED, REPLACING_SEED])
def test_a_seed_replays_exactly_in_any_process(seed):
    trace = []
    fingerprint = run(seed, trace.append).fingerprint
    assert len(trace) > 50
    assert fingerprint != run(seed + 1).fingerprint
    for hash_seed in ("1", "2"):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        command = [SIMULATE, "--seed", str(seed)]
        printed = subprocess.check_output(command, env=environment, text=True)
        assert printed.splitlines() == [*trace, f"passed, with the fingerprint {fingerprint}"]
