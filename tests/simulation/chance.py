"""The one source of chance, and the record of what it brought."""

from collections import Counter
from hashlib import sha256
from random import Random

from tests.simulation.loop import VirtualLoop

# The odds of each fault at each opportunity. A run has some of them, so that none hides another.
FAULTS = {
    "clock skew": 0.5,
    "crash": 0.05,
    "freeze": 0.04,
    "store: call fails": 0.02,
    "store: reply lost": 0.05,
    "store: down": 0.03,
    "store: restarted": 0.04,
    "bus: publish fails": 0.06,
    "bus: dropped": 0.08,
    "bus: repeated": 0.15,
    "bus: delayed": 0.15,
    "bus: ack lost": 0.1,
    "bus: stream lost": 0.1,
    "bus: garbage": 0.1,
    "chain: call fails": 0.04,
    "chain: broadcast lost": 0.3,
    "chain: broadcast reply lost": 0.2,
    "chain: node lags": 0.2,
    "chain: backend far behind": 0.05,
    "chain: final tag too new": 0.1,
    "chain: null reply": 0.3,
    "chain: throttled": 0.04,
    "chain: evicted": 0.2,
    "chain: reverted": 0.15,
    "chain: reorganised": 0.2,
    "chain: congested": 0.06,
    "chain: down": 0.03,
    "chain: token paused": 0.04,
    "chain: no gas": 0.02,
    "iris: error": 0.4,
    "iris: 429": 0.15,
    "iris: silent": 0.4,
    "iris: wrong message": 0.2,
    "iris: attestation expires": 0.6,
    "recorder: fails": 0.7,
    "buyer: cancels": 0.2,
    "buyer: empties wallet": 0.25,
    "stranger: pulls": 0.35,
    "stranger: mints": 0.4,
    "seller: never claims": 0.3,
    "seller: repeats": 0.6,
    "seller: changes wallet": 0.06,
    "seller: changes policy": 0.08,
    "seller: pay now": 0.15,
    "seller: refunds a part": 0.45,
    "seller: repeats a refund": 0.7,
    "seller: cancels a refund": 0.6,
    "seller: changes its reserve": 0.2,
    "operator: signals": 0.15,
    "operator: retries": 0.8,
    "operator: cancels": 0.35,
    "operator: refunds a payout": 0.35,
    "operator: holds": 0.05,
    "operator: holds what is leaving": 0.4,
    "operator: replaces a treasury": 0.6,
    "stranger: pulls late": 0.8,
    "gateway: dies after accepting": 0.8,
    "seller: sends a key": 0.7,
    "seller: leaves before the reply": 0.5,
    "gateway: dies after claiming": 0.3,
    "chain: fails a step": 0.5,
    "chain: hides a pull": 0.6,
    "operator: delivers early": 0.7,
    "chain: hides a burn": 0.7,
    "circle: changes its terms": 0.5,
    "buyer: pays by Permit2": 0.5,
    "seller: repeats with another charge": 0.7,
    "seller: takes channels": 0.6,
    "seller: refunds a channel": 0.3,
    "seller: names another's channel": 0.2,
    "buyer: withdraws": 0.25,
    "stranger: copies a call": 0.5,
    "stranger: sweeps": 0.5,
    "chain: logs left out": 0.5,
    "chain: a search is cut short": 0.5,
    "operator: shares pulls": 0.4,
    "buyer: burns a shared transaction's gas": 0.4,
    "chain: a shared transaction is too large": 0.5,
}
SHARE_OF_FAULTS_PER_RUN = 0.45
# What these do slows nothing down.
PEOPLE = ("buyer", "seller", "stranger", "operator")


class Violation(AssertionError):
    def __init__(self, seed, invariant, detail):
        super().__init__(f"seed {seed} breaks '{invariant}': {detail}")
        self.invariant = invariant


class Simulation:
    def __init__(self, seed, trace=None, faults=None):
        self.seed = seed
        self.random = Random(seed)
        self.loop = VirtualLoop()
        self.odds = {
            name: odds * (self.random.random() < SHARE_OF_FAULTS_PER_RUN)
            for name, odds in FAULTS.items()
        }
        if faults is not None:
            self.odds = {name: odds * (name in faults) for name, odds in FAULTS.items()}
        self.stormy = True
        self.troubled_at = 0.0
        self.processes = []
        self.reached = Counter()
        self.violation = None
        self.digest = sha256()
        self._trace = trace

    def strikes(self, fault, where=""):
        odds = self.odds[fault]
        if not (odds and self.stormy and self.random.random() < odds):
            return False
        if not fault.startswith(PEOPLE):
            self.troubled_at = self.loop.now
        self.reach(fault, where)
        return True

    def reach(self, what, where=""):
        self.reached[what] += 1
        self.note(f"! {what} {where}")

    def note(self, text):
        line = f"{self.loop.now:9.3f}  {text}"
        self.digest.update(line.encode())
        if self._trace:
            self._trace(line)

    def fail(self, invariant, detail, cause=None):
        """Stops the run. An exception would be swallowed by the code under test."""
        if self.violation is None:
            self.violation = Violation(self.seed, invariant, detail)
            self.violation.__cause__ = cause
        self.loop.stopped = True
