import pytest

from tests.support.sagas import payout, settlement
from tollway.saga.records import Phase
from tollway.saga.signals import Apply, Hold, Kind, Refuse, Target, rule
from tollway.saga.table import CUSTODY, DIRECT, State, Trigger

S = State


def alone(state, *, signed=False, **changes):
    return Target(settlement=settlement(state, **changes), payout=None, signed=signed)


def member(state, *, signed=False):
    return Target(settlement=settlement(S.IN_PAYOUT), payout=payout(state), signed=signed)


@pytest.mark.parametrize(
    ("kind", "target", "expected"),
    [
        (Kind.CANCEL, alone(S.NEW), Apply),
        (Kind.CANCEL, alone(S.PULLING), Apply),
        (Kind.CANCEL, alone(S.PULLING, signed=True), "already signed"),
        (Kind.CANCEL, alone(S.REPULLING), "already signed"),
        (Kind.CANCEL, alone(S.PULL_FAILED), "already ended"),
        (Kind.CANCEL, Target(settlement=None, payout=payout(S.BURNING), signed=False), "not apply"),
        (Kind.REFUND, alone(S.PULLING), Hold),
        (Kind.REFUND, alone(S.CONFIRMING), Hold),
        (Kind.REFUND, alone(S.UNCLAIMED), Apply),
        (Kind.REFUND, alone(S.ACCRUING), Apply),
        (Kind.REFUND, alone(S.PULLING, direct=True), "direct payment"),
        (Kind.REFUND, alone(S.PULL_REVERSED), "no money"),
        (Kind.REFUND, alone(S.REFUND_PENDING), "being refunded"),
        (Kind.REFUND, member(S.BURNING), Apply),
        (Kind.REFUND, member(S.TRANSFER_PENDING), Apply),
        (Kind.REFUND, member(S.BURN_PENDING, signed=True), Hold),
        (Kind.REFUND, member(S.VOIDED), Hold),
        (Kind.REFUND, member(S.ATTESTING), "already left"),
        (Kind.REFUND, member(S.SETTLED), "already left"),
        (Kind.VOID, member(S.TRANSFERRING), Apply),
        (Kind.VOID, member(S.TRANSFERRING, signed=True), Hold),
        (Kind.VOID, member(S.VOIDED), "already void"),
        (Kind.RETRY, member(S.MINT_PENDING), Apply),
        (Kind.RETRY, member(S.MINTING), Hold),
        (Kind.RETRY, alone(S.NEW, phase=Phase.IDLE), Hold),
        (Kind.RETRY, alone(S.PULLING, phase=Phase.BACKING_OFF), Apply),
        (Kind.RETRY, alone(S.PULL_FAILED), "sign a new payment"),
        (Kind.RETRY, alone(S.ACCRUING), "no step"),
        (Kind.RETRY, member(S.SETTLED), "already settled"),
    ],
)
def test_rulings(kind, target, expected):
    ruling = rule(kind, target)
    if isinstance(expected, str):
        assert isinstance(ruling, Refuse)
        assert expected in ruling.reason
    else:
        assert ruling == expected()


@pytest.mark.parametrize("kind", [Kind.CANCEL, Kind.REFUND])
@pytest.mark.parametrize("flow", [CUSTODY, DIRECT], ids=["custody", "direct"])
def test_a_signal_applies_exactly_where_the_table_has_its_row(kind, flow):
    for state, exits in flow.items():
        applies = rule(kind, alone(state, direct=flow is DIRECT)) == Apply()
        assert applies == (Trigger(kind) in exits), state
