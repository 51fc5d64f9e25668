"""The operator who advances payouts, the chain that takes their pulls back, and the invariants."""

from random import Random

from msgspec.structs import replace

from tests.simulation.database import AdvanceTotals
from tests.simulation.ledger import FINAL_AFTER
from tollway.saga.postings import Account
from tollway.saga.records import Payout, Settlement
from tollway.saga.table import VOIDABLE, State

ADVANCES = "operator: advances payouts"
REVERSES = "chain: reverses an advanced pull"
SHARE_OF_RUNS = 0.3
# In millionths. The usual payment is 10,000, so the smaller ones are soon reached.
LIMITS = (15_000, 15_000, 25_000, 10**7)
OWN_FUNDS = (12_000, 25_000, 10**7, 10**7)
EXTRA_BUYERS = 3

WITHIN_LIMIT = "what is at risk never passes the limit, or the operator's own money"
ONLY_SOLD = "only a payment that was served and is included is advanced, or signed for"
LOSS_BOOKED = "an advance is booked as lost if, and only if, it left and its pull did not land"


def turn_on(sim, faults):
    """It draws from a source of its own, so that the other runs stay as they are."""
    random = Random(f"advances {sim.seed}")
    is_on = random.random() < SHARE_OF_RUNS if faults is None else ADVANCES in faults
    sim.odds[REVERSES] = 0.5 if is_on else 0
    if not is_on:
        return
    sim.reach(ADVANCES)
    networks = sim.settings.networks
    limited = {id: replace(n, advance_limit=random.choice(LIMITS)) for id, n in networks.items()}
    sim.settings = replace(sim.settings, networks=limited)
    for network in networks.values():
        own = random.choice(OWN_FUNDS) * network.units_per_millionth
        sim.opening_balances[network.treasury] = own


def bring_buyers(sim):
    """Only a merchant without a policy is advanced, and payments must overlap to meet the limit."""
    if sim.reached[ADVANCES]:
        merchants, random = sim.database.tables.merchants, sim.random
        merchants["mer_a"] = replace(merchants["mer_a"], policy=None)
        network = max(sim.settings.networks.values(), key=lambda each: FINAL_AFTER[each.family])
        for _ in range(EXTRA_BUYERS):
            sim.outside(random.uniform(1, 4), sim.people.buy, network, "mer_a")


class AdvanceChecks:
    """What it remembers outlives a restore of the database."""

    def __init__(self, checks):
        self.checks, self.require = checks, checks.require
        self.sim, self.tables = checks.sim, checks.tables
        self.made = {}

    def opened(self, payout):
        sim, payment = self.sim, self.tables.sagas[payout.settlement_id]
        sim.reach("advance: made", payout.id[:10])
        self.made[payout.id] = payout
        is_sold = payment.id in self.checks.successes or sim.restored
        self.require(is_sold and payment.state is State.CONFIRMING, ONLY_SOLD, payment)
        network = sim.settings.networks[payout.network]
        at_risk = payout.gross + sum(each.gross for each in self._at_risk(network.id))
        own = sum(sim.opening_balances[address] for address in network.treasury_addresses)
        self.require(at_risk <= min(network.advance_limit_units, own), WITHIN_LIMIT, at_risk)
        if sim.strikes(REVERSES):
            sim.outside(sim.random.choice((0, 1, 4, 6)), self._reverse, payment)

    def _reverse(self, settlement):
        ledger = self.sim.ledgers[settlement.network]
        ledger.undo_pull(settlement.payment)
        if ledger.family != "solana" and self.sim.random.random() < 0.7:
            ledger.cancel(settlement.payment)

    def _at_risk(self, network):
        sagas = self.tables.sagas
        return [
            payout
            for payout in sagas.values()
            if payout.id in self.made and payout.network == network
            if payout.state is not State.VOIDED and not sagas[payout.settlement_id].pulled_at
        ]

    def saga_written(self, old, new):
        reached = self.sim.reached
        if isinstance(old, Settlement) and old.advance_id and old.state is not new.state:
            reached[f"advance: its payment is {new.state}"] += 1
        if isinstance(old, Settlement) and old.advance_id and not new.advance_id:
            reached[f"advance: voided while its payment is {old.state}"] += 1
        if isinstance(old, Payout) and new.lost_at and not old.lost_at:
            self.sim.reach("advance: lost", new.id[:10])

    def signed(self, saga):
        if saga.id in self.made and saga.state in VOIDABLE:
            state = self.tables.sagas[saga.settlement_id].state
            self.require(state in (State.CONFIRMING, State.IN_PAYOUT), ONLY_SOLD, saga.id)

    def paid_ahead(self, ledger, merchant_id):
        """The payments, by the chains, that have been paid out and have brought nothing final."""
        senders = filter(None, map(self.checks.refunds.sender_of, ledger.receipts.values()))
        return sum(
            payout.gross
            for payout in senders
            if payout.id in self.made and merchant_id in (None, payout.merchant_id)
            if not self._has_brought(ledger, payout)
        )

    def _has_brought(self, ledger, payout):
        pull = ledger.pull_of(self.checks.payments[payout.settlement_id])
        return ledger.is_final(pull) and pull.proof

    def mined(self, ledger):
        # A restore forgets what was at risk.
        if self.made and not self.sim.restored:
            ahead = self.paid_ahead(ledger, None)
            self.require(ahead <= ledger.network.advance_limit_units, WITHIN_LIMIT, ahead)

    def at_rest(self):
        for id, ledger in self.sim.ledgers.items():
            lost = self.paid_ahead(ledger, None)
            postings = [p for p in self.tables.ledger.values() if p.network == id]
            booked = sum(p.amount for p in postings if p.source is Account.LOST_ADVANCES)
            self.require(booked == lost, LOSS_BOOKED, f"{id}: {booked} != {lost}")
            totals = self.tables.advance_totals.get(id, AdvanceTotals())
            self.require(totals == AdvanceTotals(0, lost), LOSS_BOOKED, f"{id}: {totals}")
