"""What a payment says of itself, held against the saga's table and its rules."""

from datetime import timedelta
from itertools import product

import pytest
from msgspec.structs import replace

from tests.support.sagas import START, Walk, payout, settlement
from tollway.chains.evm import errors as evm_errors
from tollway.chains.evm.schemes.permit2 import reasons
from tollway.chains.stellar import errors as stellar_errors
from tollway.messages.calls import Proof
from tollway.messages.outcomes import Failed
from tollway.operations.explanations.breakdown import breakdown_of
from tollway.operations.explanations.case import Case
from tollway.operations.explanations.explanation import explain
from tollway.operations.explanations.remedies import Remedy, why_not
from tollway.operations.explanations.timeline import timeline_of
from tollway.operations.hold_views import Held
from tollway.operations.next_payouts import NextPayout
from tollway.saga import table
from tollway.saga.next_payout import Reason
from tollway.saga.records import FAILS_ALONE, Entry, Inclusions, Purpose
from tollway.saga.refunds import Refund
from tollway.saga.signals import Refuse, SignalKind, rule
from tollway.saga.table import State as S
from tollway.store.case_facts import FormerMembers, RelatedRows
from tollway.store.holds import Kind

HERE, THERE = "eip155:1", "eip155:2"
NAMES = {HERE: "Here", THERE: "There"}
LATER = START + timedelta(hours=1)
HOLD = Held(
    kind=Kind.MERCHANT, subject="mer_1", cause="operator", reason="why", sender="ana", since=LATER
)
REFUND = Refund(
    id="ref_1",
    settlement_id="stl_1",
    merchant_id="mer_1",
    network=HERE,
    amount=40,
    sender="ana",
    created_at=START,
)
PAYMENT = settlement(S.IN_PAYOUT, pulled_at=START)
IN_TREASURY = "is in the treasury on Here"
FINAL = "reached the seller on There, and that is final"
NOT_MINTED = "burned on Here, and not yet minted on There"

# Where the money is, as docs/runbook.md has it, and what it waits for.
SETTLEMENTS = {
    S.NEW: ("still with the buyer", "its pull to be signed"),
    S.PULLING: ("still with the buyer", "its pull to be signed"),
    S.CONFIRMING: ("in the treasury on Here, in a block that is not final", "proven final"),
    S.CONFIRMING_DIRECT: ("seller's wallet on Here, in a block that is not final", "proven final"),
    S.REPULLING: ("back with the buyer", "land again"),
    S.PULL_FAILED: ("with the buyer: the pull failed", None),
    S.PULL_CANCELLED: ("with the buyer: the pull was cancelled", None),
    S.PULL_REVERSED: ("with the buyer: its pull left the chain", None),
    S.UNCLAIMED: (IN_TREASURY, "its seller"),
    S.ACCRUING: (IN_TREASURY, "a payout"),
    S.IN_PAYOUT: (IN_TREASURY, "its burn"),
    S.REFUNDING: (IN_TREASURY, "its refund"),
    S.REFUND_PENDING: (IN_TREASURY, "its refund"),
    S.REFUNDED: ("payer has the whole amount back", None),
    S.RECORDING: ("straight to the seller's wallet", "ledger"),
    S.RECORD_PENDING: ("straight to the seller's wallet", "ledger"),
    S.SETTLED: ("straight to the seller's wallet", None),
}
PAYOUTS = {
    S.NEW: (IN_TREASURY, "its burn"),
    S.TRANSFERRING: (IN_TREASURY, "its transfer"),
    S.TRANSFER_PENDING: (IN_TREASURY, "its transfer"),
    S.BURNING: (IN_TREASURY, "its burn"),
    S.BURN_PENDING: (IN_TREASURY, "its burn"),
    S.ATTESTING: (NOT_MINTED, "Circle's attestation"),
    S.ATTESTATION_TIMEOUT: (NOT_MINTED, "Circle's attestation"),
    S.MINTING_EARLY: ("attested before that is final", "its burn to be final"),
    S.MINTING: (NOT_MINTED, "its mint on There"),
    S.MINT_PENDING: (NOT_MINTED, "its mint on There"),
    S.RECORDING: (FINAL, "ledger"),
    S.RECORD_PENDING: (FINAL, "ledger"),
    S.SETTLED: (FINAL, None),
    S.VOIDED: ("voided, and sent nothing", None),
}


def states_of(flow):
    return {*flow, *(state for exits in flow.values() for state in exits.values())}


def sent(state, **changes):
    if state in (S.TRANSFERRING, S.TRANSFER_PENDING):
        changes = {"seller_network": HERE} | changes
    if state in table.UNSENT | {S.NEW, S.VOIDED}:
        changes = {"departure": None, "departed_at": None} | changes
    return payout(state, **{"members": 1} | changes)


def member(of, **more):
    payment = settlement(S.IN_PAYOUT, claim="x", pull_tx="0x1", pulled_at=START, payout_id=of.id)
    return Case(settlement=payment, payout=of, network_names=NAMES, **more)


def paid(state, **changes):
    if state is S.IN_PAYOUT:
        return member(sent(S.BURNING))
    direct = state not in states_of(table.CUSTODY)
    return Case(settlement=settlement(state, **{"direct": direct} | changes), network_names=NAMES)


def alone(of, **more):
    return Case(payout=of, network_names=NAMES, **more)


def refund_in(state, **changes):
    back = {"id": "ref_1", "purpose": Purpose.REFUND, "seller_network": HERE, "members": 0}
    return alone(sent(state, **back, wallet="buyer", **changes), refund=REFUND, payment=PAYMENT)


def every_case():
    yield from map(paid, SETTLEMENTS)
    for state in PAYOUTS:
        yield from (alone(sent(state)), member(sent(state)))
    for state in states_of(table.SAME_CHAIN):
        yield refund_in(state)
        for purpose in (None, Purpose.MOVE, Purpose.RETURN):
            own = {"merchant_id": None, "purpose": purpose, "seller_network": HERE, "members": 0}
            yield alone(sent(state, **own))
    yield Case(refund=REFUND, payment=PAYMENT)
    yield Case(refund=replace(REFUND, cancelled_at=LATER), payment=PAYMENT)


def words(case):
    said = explain(case)
    parts = (said.where, said.waits_for, said.cause, said.next, said.advice, *said.notes)
    return " ".join(filter(None, parts))


def test_every_state_says_where_the_money_is_and_what_it_waits_for():
    assert SETTLEMENTS.keys() == states_of(table.CUSTODY) | states_of(table.DIRECT)
    assert PAYOUTS.keys() == states_of(table.SAME_CHAIN) | states_of(table.CROSS_CHAIN)
    assert {*SETTLEMENTS, *PAYOUTS} == {*S}
    cases = [(paid(state), row) for state, row in SETTLEMENTS.items()]
    cases += [(alone(sent(state)), row) for state, row in PAYOUTS.items()]
    cases += [(member(sent(state)), row) for state, row in PAYOUTS.items() if state != S.VOIDED]
    for case, (where, waits_for) in cases:
        said, state = explain(case), case.active.state
        assert where in said.where, state
        assert waits_for in said.waits_for if waits_for else said.waits_for is None, state
        assert (said.since is None) == (waits_for is None)
        assert ("goes on trying" in (said.next or "")) == (state in table.RESUMABLE)


def test_nothing_is_offered_that_the_coordinator_would_refuse_and_all_reads_as_sentences():
    varied = product(every_case(), (False, True), (None, HOLD), ("open", "halted"), (0, 40))
    for case, signed, held, treasury, refunded in varied:
        case = replace(case, signed=signed, held=held, treasury=treasury, refunded=refunded)
        said = explain(case)
        for sentence in filter(None, (said.where, said.waits_for, said.next, said.advice)):
            assert (sentence[0].isupper(), sentence[-1], "None" in sentence) == (True, ".", False)
        for kind in {*said.remedies} & {*SignalKind} if case.active else ():
            assert not isinstance(rule(SignalKind(kind), case.target), Refuse)
        if "can refund the payer" in said.advice:
            assert Remedy.REFUND in said.remedies
        if "treasury signs nothing" in (said.next or "") or "nothing is signed" in words(case):
            assert not signed
        assert breakdown_of(case).total >= 0
        timeline_of(case)


def test_a_whole_refund_is_offered_until_the_money_leaves_and_a_part_for_ever():
    for state in PAYOUTS:
        remedies = explain(member(sent(state))).remedies
        assert (Remedy.REFUND in remedies) == (state in table.VOIDABLE | {S.NEW, S.VOIDED})
        assert Remedy.REFUND_PART in remedies
    assert "add up to all" in why_not(Remedy.REFUND_PART, member(sent(S.SETTLED), refunded=100))
    assert "already refunded" in why_not(Remedy.REFUND_PART, paid(S.REFUNDED))
    assert Remedy.CANCEL in explain(paid(S.PULLING)).remedies
    assert Remedy.CANCEL not in explain(replace(paid(S.PULLING), signed=True)).remedies
    assert explain(refund_in(S.TRANSFER_PENDING)).remedies == [Remedy.RETRY, Remedy.CANCEL]
    assert explain(replace(refund_in(S.TRANSFERRING), signed=True)).remedies == []


def batch(reason, due=False):
    coming = NextPayout(
        due=due,
        due_at=LATER,
        reason=reason,
        accrued="1500000",
        pending="0",
        due_at_amount="5000000",
    )
    return replace(paid(S.ACCRUING, pulled_at=START), next_payout=coming)


def asked(case, *signals, **more):
    return replace(case, related=RelatedRows(signals=list(signals), **more))


def advanced(state, of):
    return Case(settlement=settlement(state, advance_id="pay_1"), payout=of, network_names=NAMES)


DELIVERED = Inclusions(delivery_tx="0xd", delivered_at=START)
OWN = {"merchant_id": None, "seller_network": HERE, "members": 0}
PARTICULARS = [
    (batch(Reason.AGE), "which has 1.50 USDC and is due at 5.00", "pay now"),
    (batch(Reason.THRESHOLD, due=True), "payout, which is due", "Nothing needs doing"),
    (batch(Reason.BELOW_FEE), "would not cover a payout's fee"),
    (batch(Reason.SMALL_CHARGES), "would take most of the merchant's 1.50 USDC", "pay now"),
    (batch(Reason.PAY_NOW), "other payments to be final"),
    (batch(Reason.REFUNDS), "refunds on this network to be funded"),
    (batch(Reason.RESERVE), "reserve on this network to be filled"),
    (replace(batch(Reason.AGE), treasury="halted"), "its batch", "also waits for the halt"),
    (asked(paid(S.ACCRUING), awaits_reply=True), "whether its seller was told"),
    (paid(S.ACCRUING, withheld=100), "all gone to refunds", "payout of 0"),
    (paid(S.ACCRUING, withheld=10), "less refunds and reserve"),
    (member(sent(S.MINT_PENDING)), "only go to the wallet", "out of the merchant's balance"),
    (paid(S.UNCLAIMED), "If none does in time, it is refunded"),
    (paid(S.UNCLAIMED, pay_unclaimed=True), "it is paid out, as its merchant chose"),
    (replace(paid(S.UNCLAIMED), held=HOLD), "a hold to be released"),
    (replace(paid(S.CONFIRMING), held=HOLD), "proven final", "A hold stops no pull"),
    (member(sent(S.BURN_PENDING), held=HOLD, treasury="halted"), "for a hold", "also waits for"),
    (member(sent(S.BURNING), held=HOLD, signed=True), "burn is signed", "came too late"),
    (member(sent(S.BURNING), held=replace(HOLD, kind=Kind.ADDRESS)), "off the deny list"),
    (member(sent(S.BURNING), treasury="halted"), "the halt of the treasury on Here", "Account"),
    (member(sent(S.BURNING), treasury="checking"), "history to be checked"),
    (member(sent(S.BURNING), is_unswept=True), "in the channel contract", "to be swept"),
    (asked(member(sent(S.BURNING), signed=True), "refund"), "only if the signed payout can never"),
    (member(sent(S.VOIDED)), IN_TREASURY, "new payout"),
    (member(sent(S.MINTING_EARLY, included=DELIVERED)), "has reached the seller", "not final yet"),
    (member(sent(S.TRANSFERRING, included=DELIVERED), signed=True), "its transfer to be final"),
    (paid(S.PULLING, reason=FAILS_ALONE), "failed in a transaction that it shared"),
    (asked(paid(S.CONFIRMING), sharing=2), "with 2 other payments"),
    (paid(S.PULL_FAILED), "If someone submits it, the money is refunded"),
    (paid(S.PULL_FAILED, direct=True), "If someone submits it, it is booked as paid"),
    (paid(S.CONFIRMING, protocol="channel"), "claimed on its channel", "its claim to be proven"),
    (paid(S.ACCRUING, protocol="top-up"), "It is a top-up"),
    (paid(S.ACCRUING, protocol="deposit"), "has no buyer"),
    (advanced(S.CONFIRMING, sent(S.SETTLED, advanced=True)), FINAL, "at risk until the pull"),
    (advanced(S.REPULLING, sent(S.SETTLED, advanced=True)), "back with the buyer", "your loss"),
    (advanced(S.PULL_REVERSED, sent(S.SETTLED, advanced=True, lost_at=START)), "borne the loss"),
    (alone(sent(S.SETTLED, **OWN)), "reached the operator", "withdrawal of your fees"),
    (alone(sent(S.TRANSFER_PENDING, **OWN, purpose=Purpose.RETURN)), "cancel it", "deposit"),
    (alone(sent(S.SETTLED, amount=0, withheld=100)), "none is sent"),
    (refund_in(S.SETTLED), "reached the payer on Here"),
    (refund_in(S.VOIDED), "cancelled, and nothing was sent"),
    (Case(refund=REFUND, payment=settlement(S.CONFIRMING)), "its payment's pull to be final"),
    (
        Case(refund=replace(REFUND, short_at=START), payment=PAYMENT),
        "to be owed enough",
        "top its reserve up",
    ),
]


def test_each_kind_and_each_obstacle_is_named():
    for case, *expected in PARTICULARS:
        assert [each for each in expected if each not in words(case)] == [], words(case)


def test_a_voided_payout_says_why_and_where_its_payments_went():
    former_members = [
        FormerMembers(payout_id="pay_2", state=S.IN_PAYOUT, count=2),
        FormerMembers(payout_id=None, state=S.REFUNDED, count=1),
    ]
    void = Entry(saga_id="pay_1", at=START, event="void", state=S.VOIDED, detail="a member is held")
    said = explain(alone(sent(S.VOIDED, members=3), former_members=former_members, journal=[void]))
    assert said.where == (
        "It was voided because a member is held, and sent nothing."
        " Of its 3 payments, 2 are in a later payout, 1 is refunded."
    )
    assert said.successors == ["pay_2"]


BLACKLISTED = evm_errors.of_payout("Blacklistable: account is blacklisted").detail
DENYLISTED = evm_errors.of_payout("Denylistable: account is on denylist").detail
FROZEN = stellar_errors.refusal("Error(Contract, #11)").detail
UNPAYABLE = "the wallet cannot be paid: "
SELLER, TREASURY = "the seller's wallet seller", "the treasury on Here"


@pytest.mark.parametrize(
    ("state", "reason", "whose"),
    [
        (S.TRANSFER_PENDING, f"{BLACKLISTED} (USDC has blacklisted 0x1)", f"{SELLER} on Here."),
        (S.TRANSFER_PENDING, f"{BLACKLISTED} (USDC has blacklisted the treasury)", TREASURY),
        (S.TRANSFER_PENDING, BLACKLISTED, f"the treasury or {SELLER}. The chain's answer does not"),
        (S.TRANSFER_PENDING, "the USDC account of W is frozen", f"frozen {SELLER} on Here."),
        (S.TRANSFER_PENDING, "it would fail: AccountFrozen", "does not say which"),
        (S.TRANSFER_PENDING, f"{FROZEN}: the USDC trustline of the treasury", TREASURY),
        (S.BURN_PENDING, f"{UNPAYABLE}USDC has blacklisted 0x1", f"{SELLER} on There."),
        (S.BURN_PENDING, f"{UNPAYABLE}the USDC account of W is frozen", f"{SELLER} on There."),
        (S.BURN_PENDING, f"{UNPAYABLE}the issuer has frozen the USDC trustline of G", SELLER),
        (S.BURN_PENDING, DENYLISTED, f"{TREASURY} on CCTP's denylist"),
        (
            S.BURN_PENDING,
            f"{DENYLISTED} (USDC has blacklisted the treasury)",
            f"blacklisted {TREASURY}",
        ),
        (S.BURN_PENDING, "it would fail: DenylistedAccount", "on CCTP's denylist"),
        (S.BURN_PENDING, stellar_errors.refusal("Error(Contract, #6100)").detail, "denylist"),
        (S.BURN_PENDING, BLACKLISTED, "on Here: the treasury or one of CCTP's own"),
        (S.MINT_PENDING, f"{FROZEN}: the USDC trustline of G", f"frozen {SELLER} on There."),
        (S.MINT_PENDING, FROZEN, f"on There: {SELLER} or one of CCTP's own"),
        (S.REFUND_PENDING, "the USDC account of W is frozen", "the payer's wallet a on Here"),
        (S.REFUND_PENDING, BLACKLISTED, "the treasury or the payer's wallet a"),
        (S.PULL_FAILED, "USDC has blacklisted the payer", "the payer's wallet a on Here"),
        (S.PULLING, "USDC has blacklisted payTo", TREASURY),
        (S.PULLING, "the transfer would fail: AccountFrozen", "wallet a or the treasury"),
    ],
)
def test_a_barred_account_is_named_only_as_far_as_the_refusal_shows(state, reason, whose):
    failed = {"reason": reason, "reason_code": evm_errors.BLACKLISTED}
    said = explain(member(sent(state, **failed)) if state in PAYOUTS else paid(state, **failed))
    assert whose in said.cause
    can_go_back = state in table.VOIDABLE and not said.cause.endswith(f"{TREASURY}.")
    assert ("You can refund the payer" in said.advice) == can_go_back


def test_other_failures_and_a_refusal_that_is_past_blame_no_account():
    for reason in ("Pausable: paused", f"{UNPAYABLE}G has no USDC trustline", ""):
        assert explain(member(sent(S.BURN_PENDING, reason=reason))).cause is None
    assert explain(member(sent(S.BURN_PENDING, reason=BLACKLISTED), signed=True)).cause is None


@pytest.mark.parametrize("whom", ["the treasury", "payTo"])
def test_a_smart_wallets_own_revert_text_cannot_name_the_treasury(whom):
    def cause(text):
        refusal = reasons.of_revert(text)
        return explain(paid(S.PULL_FAILED, reason=refusal.detail, reason_code=refusal.code)).cause

    assert cause(f"USDC has blacklisted {whom}") is None
    assert "does not say which" in cause(f"{BLACKLISTED} (USDC has blacklisted {whom})")


def test_money_that_has_arrived_is_never_said_to_need_a_way_out():
    for of in (sent(S.RECORD_PENDING), sent(S.RECORDING, retried=True)):
        assert explain(member(of)).advice == "Start a recorder, or read its log."


def test_an_advance_that_was_attested_reaches_the_seller_though_its_pull_is_reversed():
    for state, gets in ((S.BURNING, 0), (S.MINTING_EARLY, 100)):
        assert breakdown_of(advanced(S.PULL_REVERSED, sent(state, advanced=True))).total == gets


def test_a_signed_pull_is_not_taken_for_a_signed_payout():
    case = replace(advanced(S.REPULLING, sent(S.BURNING, advanced=True)), signed=True)
    assert "waits for the pull to be final" in words(asked(case, "refund"))


def test_the_lines_add_up_to_what_arrives_and_are_expected_until_then():
    sums = {"gross": 10_007, "member_fees": 500, "withheld": 1000, "payout_fee": 2000}
    sums |= {"dust_out": 7, "amount": 6500, "bridge_fee": 100, "decimals": 7}
    payment = {"amount": 10_007, "fee": 500, "withheld": 1000, "decimals": 7}
    quoted = paid(S.ACCRUING, **payment, payout_fee=2000, bridge_fee=100)
    burning = sent(S.BURNING, **sums)
    minted = sent(S.SETTLED, **sums, arrival=Proof(tx_hash="", event_id="", amount=646))

    def total(case):
        return breakdown_of(case).total, breakdown_of(case).is_expected

    assert total(quoted) == total(alone(burning)) == (6400, True)
    assert total(replace(quoted, payout=burning)) == (6400, True)
    assert total(alone(minted)) == total(replace(quoted, payout=minted)) == (6460, False)
    shared = asked(replace(quoted, payout=replace(minted, members=2)), fee_share=700)
    assert total(shared) == (7807, False)
    assert "not known yet" in breakdown_of(paid(S.ACCRUING, **payment)).remarks[0]
    assert total(paid(S.REFUNDED)) == total(paid(S.PULL_FAILED)) == (0, False)
    assert total(refund_in(S.SETTLED, gross=0, from_reserve=45, payout_fee=5, amount=40))[0] == 45
    assert total(paid(S.SETTLED, pulled_at=START)) == (100, False)


def test_repeated_failures_are_one_line_and_a_retry_does_not_restart_the_wait():
    walk, journal = Walk(sent(S.NEW)), []
    journal += walk.wake().entries
    began = walk.now
    while walk.saga.state is S.BURNING:
        journal += walk.hear(Failed("the node is away")).entries + walk.wake().entries
    journal += walk.do(lambda decision: decision.retry("ana")).entries
    case = alone(walk.saga, journal=journal)
    assert [(each.text, each.times, each.detail) for each in timeline_of(case)] == [
        ("The payout was made", 1, ""),
        ("The burn failed", 10, "the node is away"),
        ("The burn was marked as stuck", 1, ""),
        ("The burn was retried", 1, ""),
    ]
    assert explain(case).since == began < walk.now
    assert "counts as stuck" in words(case)
