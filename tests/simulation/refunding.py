"""Sellers who refund parts, cancel them and keep reserves, through the real `Refunds`."""

from msgspec import UNSET

from tests.simulation.holds import hold_for
from tollway.operations.errors import ApiError
from tollway.operations.refunds import NewRefund, Refunds
from tollway.saga.records import Purpose, Settlement
from tollway.saga.table import VOIDABLE, State

REFUNDS = "seller: refunds a part"
REPEATS = "seller: repeats a refund"
CANCELS = "seller: cancels a refund"
KEEPS_A_RESERVE = "seller: changes its reserve"
# Each costs about as much as a payment, and a run must stay cheap.
MAX_REQUESTS = 4
MAX_LATER_SALES = 2
# The other runs have mostly used up their requests by then.
SHARE_AFTER_PAYOUT = 0.3
HOLD_SECONDS = 20
CALL_SECONDS = 1
TARGETS = (0, 0, 4000, 15_000, 10**7)


class Refunding:
    def __init__(self, people):
        self.people, self.sim, self.random = people, people.sim, people.random
        self._requests = self._later_sales = self._busy_until = 0
        self._only_after_payouts = self.random.random() < SHARE_AFTER_PAYOUT

    def claimed(self, settlement):
        """Most often its pull is not final yet."""
        self._consider(settlement.id, settlement.merchant_id)

    def react(self, saga):
        if isinstance(saga, Settlement):
            if saga.state in (State.ACCRUING, State.REPULLING, State.REFUNDING, State.SETTLED):
                self._consider(saga.id, saga.merchant_id)
        elif saga.purpose is Purpose.REFUND:
            if saga.state in (*VOIDABLE, State.RECORDING):
                self._consider_cancelling(saga.id, saga.merchant_id)
        elif saga.members and (saga.state in VOIDABLE or saga.departure):
            id = self.people.payment_in(saga)
            self._consider(id, saga.merchant_id, is_paid_out=bool(saga.departure))

    def found_short(self, refund):
        if self._later_sales < MAX_LATER_SALES and self.sim.stormy:
            self._later_sales += 1
            self._later(self.random.uniform(0, 6), self._sell_again, refund)
        self._consider(refund.settlement_id, refund.merchant_id)

    def manage(self):
        sim, random = self.sim, self.random
        if sim.strikes(KEEPS_A_RESERVE):
            sagas = sim.database.tables.sagas.values()
            # Always the same reserve, so that it is lowered as well as raised.
            if sale := next((s for s in sagas if isinstance(s, Settlement) and not s.direct), None):
                pool = (sale.merchant_id, sale.network)
                self.people.act(self.people.store.set_target, *pool, random.choice(TARGETS))

    def _consider(self, id, merchant_id, *, is_paid_out=False):
        sim, random = self.sim, self.random
        is_ready = self._requests < MAX_REQUESTS and (is_paid_out or not self._only_after_payouts)
        if not (is_ready and sim.strikes(REFUNDS, id[:10])):
            return
        self._requests += 1
        paid = sim.checks.payments[id].amount
        parts = (UNSET, UNSET, paid // 3, paid // 2 + 1, paid - 1, random.randint(1, paid + 1))
        amount, delay = random.choice(parts), random.choice((0, 0, 0.5, 3))
        # A key is sometimes that of an earlier request.
        key = random.choice((None, "order", f"return-{self._requests}", f"return-{self._requests}"))
        self._later(delay, self._ask, merchant_id, id, amount, key)
        if sim.strikes(REPEATS):
            again = random.choice((amount, amount, random.choice(parts)))
            self._later(random.choice((delay, 6, 12)), self._ask, merchant_id, id, again, key)

    def _consider_cancelling(self, id, merchant_id):
        if self.sim.strikes(CANCELS, id[:10]):
            self._later(self.random.choice((0, 0, 0.5, 4, 15)), self._cancel, merchant_id, id)

    def _later(self, delay, action, *arguments):
        self._busy_until = max(self._busy_until, self.sim.loop.now + delay + CALL_SECONDS)
        self.sim.outside(delay, self.people.act, action, *arguments)

    def unfinished(self):
        return ["a seller has more to ask"] if self.sim.loop.now < self._busy_until else []

    async def _sell_again(self, refund):
        network = self.sim.settings.networks[refund.network]
        self.people.buy(network, refund.merchant_id, self.random.choice((0, refund.amount)))

    def _api(self, merchant_id):
        people = self.people
        return Refunds(self.sim.settings, people.store, people.process.clock, merchant_id)

    async def _ask(self, merchant_id, id, amount, key):
        sim = self.sim
        try:
            view = await self._api(merchant_id).make(id, NewRefund(amount=amount), key, merchant_id)
        except ApiError as error:
            sim.reach(f"refund: {error.problem.error}", id[:10])
            return
        sim.checks.refunds.made(view, key, (id, amount))
        if view.waits_for == "payment":
            sim.reach("refund: before its pull is final")
        if self.random.random() < 0.4:
            self._consider_cancelling(view.refund_id, merchant_id)

    async def _cancel(self, merchant_id, id):
        try:
            view = await self._api(merchant_id).cancel(id, merchant_id)
        except ApiError as error:
            self.sim.reach(f"refund: {error.problem.error}", id[:10])
        else:
            self.sim.checks.refunds.cancel_accepted(id)
            # Its payment is then out of reach just as the money comes back.
            if self.sim.strikes("operator: holds what is leaving"):
                self.people.act(hold_for, self.people.store, view.settlement_id, HOLD_SECONDS)
