import pytest

from tests.support.sagas import payout, settlement
from tollway.saga.records import Phase
from tollway.saga.signals import Apply, Hold, Refuse, SignalKind, Target, rule
from tollway.saga.table import CUSTODY, DIRECT, State, Trigger

S = State


def alone(state, *, signed=False, **changes):
    return Target(settlement=settlement(state, **changes), payout=None, signed=signed)


def member(state, *, signed=False):
    return Target(settlement=settlement(S.IN_PAYOUT), payout=payout(state), signed=signed)


@pytest.mark.parametrize(
    ("kind", "target", "expected"),
    [
        (SignalKind.CANCEL, alone(S.NEW), Apply),
        (SignalKind.CANCEL, alone(S.PULLING), Apply),
        (SignalKind.CANCEL, alone(S.PULLING, signed=True), "already signed"),
        (SignalKind.CANCEL, alone(S.REPULLING), "already signed"),
        (SignalKind.CANCEL, alone(S.PULL_FAILED), "already ended"),
        (
            SignalKind.CANCEL,
            Target(settlement=None, payout=payout(S.BURNING), signed=False),
            "not apply",
        ),
        (SignalKind.REFUND, alone(S.PULLING), Hold),
        (SignalKind.REFUND, alone(S.CONFIRMING), Hold),
        (SignalKind.REFUND, alone(S.UNCLAIMED), Apply),
        (SignalKind.REFUND, alone(S.ACCRUING), Apply),
        (SignalKind.REFUND, alone(S.PULLING, direct=True), "direct payment"),
        (SignalKind.REFUND, alone(S.PULL_REVERSED), "no money"),
        (SignalKind.REFUND, alone(S.REFUND_PENDING), "being refunded"),
        (SignalKind.REFUND, member(S.BURNING), Apply),
        (SignalKind.REFUND, member(S.TRANSFER_PENDING), Apply),
        (SignalKind.REFUND, member(S.BURN_PENDING, signed=True), Hold),
        (SignalKind.REFUND, member(S.VOIDED), Hold),
        (SignalKind.REFUND, member(S.ATTESTING), "already left"),
        (SignalKind.REFUND, member(S.SETTLED), "already left"),
        (SignalKind.VOID, member(S.TRANSFERRING), Apply),
        (SignalKind.VOID, member(S.TRANSFERRING, signed=True), Hold),
        (SignalKind.VOID, member(S.VOIDED), "already void"),
        (SignalKind.RETRY, member(S.MINT_PENDING), Apply),
        (SignalKind.RETRY, member(S.MINTING), Hold),
        (SignalKind.RETRY, alone(S.NEW, phase=Phase.IDLE), Hold),
        (SignalKind.RETRY, alone(S.PULLING, phase=Phase.BACKING_OFF), Apply),
        (SignalKind.RETRY, alone(S.PULL_FAILED), "sign a new payment"),
        (SignalKind.RETRY, alone(S.ACCRUING), "no step"),
        (SignalKind.RETRY, member(S.SETTLED), "already settled"),
    ],
)
def test_rulings(kind, target, expected):
    ruling = rule(kind, target)
    if isinstance(expected, str):
        assert isinstance(ruling, Refuse)
        assert expected in ruling.reason
    else:
        assert ruling == expected()


@pytest.mark.parametrize("kind", [SignalKind.CANCEL, SignalKind.REFUND])
@pytest.mark.parametrize("flow", [CUSTODY, DIRECT], ids=["custody", "direct"])
def test_a_signal_applies_exactly_where_the_table_has_its_row(kind, flow):
    for state, exits in flow.items():
        applies = rule(kind, alone(state, direct=flow is DIRECT)) == Apply()
        assert applies == (Trigger(kind) in exits), state
