"""Sagas at a chosen step, and a way to walk them by hand."""

from datetime import UTC, datetime, timedelta

from tollway.messages.calls import MintTarget, Payment, Proof
from tollway.messages.envelopes import Result
from tollway.messages.outcomes import Attested
from tollway.saga.engine import Decision, DecisionInputs, Rules
from tollway.saga.records import Payout, Phase, Settlement
from tollway.saga.retries import RETRIES

START = datetime(2030, 1, 1, tzinfo=UTC)
RULES = Rules(
    retries=RETRIES, silence_seconds=20, slow_retry_seconds=90, unclaimed_grace_seconds=600
)
PROOF = Proof(tx_hash="0xabc", event_id="0xabc:0", amount=100)
ATTESTED = Attested(b"message", b"signature")
_ISSUED = {
    "network": "eip155:1",
    "decimals": 6,
    "merchant_id": "mer_1",
    "seller_network": "eip155:2",
    "amount": 100,
    "created_at": START,
    "phase": Phase.ISSUED,
    "due_at": START + timedelta(seconds=20),
    "attempt": 1,
    "attempt_started_at": START,
    "delivery": 5,
}


def settlement(state, **changes):
    payment = Payment(
        network="eip155:1", identity="1", payer="a", pay_to="b", amount=100, authorization=b""
    )
    fields = {"id": "stl_1", "protocol": "x402", "payment": payment}
    return Settlement(state=state, **_ISSUED | fields | changes)


def payout(state, **changes):
    fields = {
        "id": "pay_1",
        "sequence": 1,
        "wallet": "seller",
        "seller_decimals": 6,
        "seller_domain": 2,
        "target": MintTarget(recipient=bytes(32)),
        "gross": 100,
        "departure": PROOF,
        "departed_at": START,
    }
    return Payout(state=state, **_ISSUED | fields | changes)


class Walk:
    def __init__(self, saga, **moment):
        self.saga, self.now, self._moment = saga, START, {"rules": RULES} | moment

    def do(self, act):
        decision = Decision(self.saga, DecisionInputs(now=self.now, **self._moment))
        act(decision)
        self.saga = decision.saga
        return decision

    def hear(self, outcome, *, behind=0, step=None):
        saga = self.saga
        delivery, step = saga.delivery - behind, step or saga.step
        result = Result(saga_id=saga.id, step=step, delivery=delivery, outcome=outcome)
        return self.do(lambda decision: decision.apply_result(result))

    @property
    def wait(self):
        return (self.saga.due_at - self.now).total_seconds()

    def wake(self):
        self.now = self.saga.due_at
        return self.do(Decision.apply_timer)
