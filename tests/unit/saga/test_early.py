"""A payout's burn is attested and minted, and its delivery shown, before they are final."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.sagas import ATTESTED, PROOF, RULES, START, Walk, payout, settlement
from tollway.messages.calls import Proof
from tollway.messages.outcomes import (
    Attested,
    Failed,
    Included,
    Landed,
    Outdated,
    Reorganised,
    Waiting,
)
from tollway.messages.steps import Step
from tollway.operations.payouts import payout_view
from tollway.saga.early import EarlyRules
from tollway.saga.postings import postings_of
from tollway.saga.records import EARLY_MINT_VERSION, HELD, Purpose
from tollway.saga.signals import Refuse, SignalKind, Target, rule
from tollway.saga.table import State, may_sign

S = State
FAST_SECONDS, FINALITY_SECONDS = 8, 1800
BUMP = Proof(tx_hash="0xbump", event_id="0xbump:0", amount=100)
MINT = Proof(tx_hash="0xmint", event_id="0xmint:0", amount=99)
SECOND = Attested(b"another nonce", b"signature")


def start(state=S.BURNING, *, is_on=True, standard_seconds=None, signed=True, **changes):
    waits = {("eip155:1", True): FAST_SECONDS, ("eip155:1", False): standard_seconds}
    rules = replace(RULES, early=EarlyRules(is_on=is_on, attestation_seconds=waits))
    fields = {"departure": None, "departed_at": None, "fast": True} | changes
    return Walk(payout(state, **fields), rules=rules, signed=signed)


def in_a_block(**options):
    walk = start(**options)
    walk.hear(Included(PROOF.tx_hash, PROOF))
    walk.hear(Waiting(FINALITY_SECONDS))
    return walk


def attested():
    walk = in_a_block()
    walk.hear(ATTESTED, step=Step.ATTESTATION)
    return walk


def delivered():
    walk = attested()
    walk.hear(Included(MINT.tx_hash), step=Step.MINT)
    return walk


def shown(walk):
    view = payout_view(walk.saga)
    return view.status, view.delivery_tx_hash


def test_a_fast_burn_goes_to_iris_from_its_block_and_is_minted_at_once():
    walk = start()

    asking = walk.hear(Included(PROOF.tx_hash, PROOF)).command
    assert (asking.step, asking.task.burn, asking.task.is_early) == (Step.ATTESTATION, PROOF, True)
    assert asking.task.not_before == START + timedelta(seconds=FAST_SECONDS)
    assert walk.hear(Waiting(FINALITY_SECONDS)).command is None

    minting = walk.hear(ATTESTED, step=Step.ATTESTATION).command
    assert (minting.step, minting.network) == (Step.MINT, "eip155:2")
    assert minting.task.message == ATTESTED.message
    assert may_sign(walk.saga.state, Step.MINT)
    assert not may_sign(S.BURNING, Step.MINT)
    assert walk.saga.version == EARLY_MINT_VERSION


def test_once_delivered_it_sleeps_until_the_burn_is_final():
    walk = delivered()

    assert shown(walk) == ("minting", MINT.tx_hash)
    assert walk.wait == FINALITY_SECONDS


def test_the_books_wait_for_the_burn_and_the_fee_for_both():
    walk = delivered()
    walk.saga = replace(walk.saga, gross=110, payout_fee=10)
    walk.hear(Landed(MINT), step=Step.MINT)
    assert postings_of(walk.saga) == []

    assert walk.hear(Landed(PROOF)).command.included_in == MINT.tx_hash
    assert [posting.kind for posting in postings_of(walk.saga)] == ["burn"]

    walk.hear(Landed(MINT))
    assert "fee" in [posting.kind for posting in postings_of(walk.saga)]
    assert shown(walk) == ("recording", MINT.tx_hash)


def test_a_standard_burn_waits_for_circles_finality_and_not_for_ours_too():
    deep = start(fast=False, standard_seconds=780)
    task = deep.hear(Included(PROOF.tx_hash, PROOF)).command.task
    assert task.not_before == START + timedelta(seconds=780)

    shallow = in_a_block(fast=False, standard_seconds=780)
    shallow.now += timedelta(seconds=6)
    assert shallow.hear(Landed(PROOF)).command.task.not_before == task.not_before

    same = start(fast=False)
    assert same.wake().command.included_in is None
    assert same.hear(Landed(PROOF)).command.task.not_before is None


@pytest.mark.parametrize(
    "options", [{"is_on": False}, {"merchant_id": None}, {"purpose": Purpose.REFUND}], ids=str
)
def test_nothing_is_early_if_turned_off_or_for_no_seller(options):
    walk = start(**options)
    assert walk.wake().command.included_in is None
    assert not walk.hear(Included(PROOF.tx_hash, PROOF)).changed
    assert not walk.hear(ATTESTED, step=Step.ATTESTATION).changed


@pytest.mark.parametrize("step", [Step.ATTESTATION, Step.MINT])
def test_a_lost_early_command_is_repeated_ever_more_rarely(step):
    walk = in_a_block() if step is Step.ATTESTATION else attested()
    ids = []
    while walk.now < START + timedelta(minutes=15):
        assert walk.wake().command.step is Step.BURN
        command = walk.hear(Waiting(FINALITY_SECONDS)).command
        assert command.step is step
        ids.append(command.message_id)
    assert len(set(ids)) == len(ids) == 7


def test_a_burn_that_is_gone_is_not_minted():
    reorganised = in_a_block()
    reorganised.hear(Reorganised())
    dead = in_a_block(signed=False)

    for walk in (reorganised, dead):
        assert walk.hear(ATTESTED, step=Step.ATTESTATION).command is None
        assert (walk.saga.state, walk.saga.attested) == (S.BURNING, None)


def test_iris_is_asked_about_a_fee_bump_that_took_the_slot():
    walk = in_a_block()
    walk.wake()

    assert walk.hear(Included(BUMP.tx_hash, BUMP)).command.task.burn == BUMP


def test_a_second_attestation_is_never_minted_beside_the_first():
    walk = attested()
    walk.wake()
    walk.hear(Reorganised())
    commands = [walk.hear(Included(BUMP.tx_hash, BUMP)).command]
    assert not walk.hear(SECOND, step=Step.ATTESTATION).changed
    commands.append(walk.hear(Landed(BUMP)).command)
    assert not walk.hear(SECOND, step=Step.ATTESTATION).changed

    assert [command.task.message for command in commands] == [ATTESTED.message] * 2
    assert walk.saga.departure == BUMP


def test_an_attestation_that_is_refused_is_replaced_by_the_final_burns():
    walk = attested()
    assert walk.hear(Outdated("it expired"), step=Step.MINT).command is None
    walk.hear(Landed(BUMP))

    task = walk.hear(Outdated("it expired")).command.task
    assert (task.burn, task.outdated, task.is_early) == (BUMP, ATTESTED, False)


@pytest.mark.parametrize("kind", [SignalKind.VOID, SignalKind.REFUND])
def test_once_attested_it_is_never_voided_though_its_burn_is_dead(kind):
    walk = attested()
    walk.wake()
    walk.hear(Reorganised())
    for _ in range(30):
        walk.hear(Failed("the transaction reverted", can_heal=False))
        assert walk.wake().command.step is Step.BURN

    target = Target(settlement=settlement(S.IN_PAYOUT), payout=walk.saga, signed=False)
    assert isinstance(rule(kind, target), Refuse)


def test_a_burn_that_is_made_anew_meets_any_minimum_fee():
    walk = attested()
    assert walk.wake().command.task.max_fee == walk.saga.bridge_fee
    walk.hear(Failed("Insufficient max fee"))

    assert walk.wake().command.task.max_fee == walk.saga.amount - 1


def test_a_hold_stops_the_new_burn_of_an_attested_payout():
    saga = attested().saga
    walk = Walk(saga, held=True)

    assert walk.wake().command is None
    assert walk.saga.reason_code == HELD


def test_a_wake_up_without_a_proof_takes_an_early_delivery_back_and_mints_again():
    walk = delivered()

    def wake_up(decision):
        decision.apply_wakeup(Step.MINT, None)
        decision.apply_timer()

    assert walk.do(wake_up).command.step is Step.BURN
    assert shown(walk) == ("minting", None)
    assert walk.hear(Waiting(FINALITY_SECONDS)).command.step is Step.MINT
    walk.hear(Included(MINT.tx_hash), step=Step.MINT, behind=1)
    assert shown(walk) == ("minting", None)


def test_a_transfer_shows_as_delivered_while_it_is_in_a_block():
    walk = start(S.TRANSFERRING, seller_network="eip155:1")
    walk.hear(Included(PROOF.tx_hash))
    assert shown(walk) == ("transferring", PROOF.tx_hash)
    assert payout_view(walk.saga).transfer_tx_hash is None
    assert walk.wake().command.included_in == PROOF.tx_hash

    walk.hear(Reorganised())
    walk.hear(Included(PROOF.tx_hash), behind=1)
    assert shown(walk) == ("transferring", None)

    walk.hear(Landed(BUMP))
    assert shown(walk) == ("recording", BUMP.tx_hash)
    assert payout_view(walk.saga).delivered_at == walk.now


@pytest.mark.parametrize(
    ("state", "changes"),
    [
        (S.BURNING, {}),
        (S.TRANSFERRING, {"seller_network": "eip155:1"}),
        (S.MINTING, {"departure": PROOF, "attested": ATTESTED}),
    ],
)
def test_it_sleeps_only_once_it_has_heard_of_its_block(state, changes):
    watched = Waiting(FINALITY_SECONDS, is_watched=True)
    walk, not_early = start(state, **changes), start(state, is_on=False, **changes)
    for each in (walk, not_early):
        each.hear(watched)
    assert (walk.wait, not_early.wait) == (RULES.silence_seconds, FINALITY_SECONDS)

    assert walk.wake().command.included_in == ""
    walk.hear(Included(PROOF.tx_hash, PROOF))
    walk.hear(watched)
    assert walk.wait > RULES.silence_seconds
