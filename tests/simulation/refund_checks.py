"""The invariants of refunds and reserves. Money is judged by the chains."""

from collections import Counter

from tests.simulation import refunds
from tests.simulation.database import ReserveRow
from tests.simulation.ledger import kind_of
from tests.simulation.reserves import funded_of, given_by_held
from tests.simulation.sagas import accruing, net_of
from tollway.chains.ports import UPTO
from tollway.config.pricing import route_of
from tollway.messages.calls import Burn, Transfer
from tollway.saga.postings import Account
from tollway.saga.records import Payout, Purpose, Settlement, is_refund_id
from tollway.saga.table import State

NO_MORE_BACK = "no buyer gets back more than it paid"
REFUNDS_ONCE = "a refund lands once, after its pull is final, and never after its cancel"
ONE_PER_KEY = "a key makes one refund"
OWN_MONEY = "no more leaves for a merchant than its own final pulls brought"
HELD_STAYS = "a held payment gives nothing to a reserve, and what it gave stays there"
FEES_STAY = "only a refund that lands takes a payment's fee"
REFUNDS_FIRST = "no payout opens while a refund that can be funded waits"
RESERVES_ADD_UP = "each merchant is owed its reserve and its open payments"


class RefundChecks:
    """What it remembers outlives a restore of the database."""

    def __init__(self, checks):
        self.checks, self.require = checks, checks.require
        self.sim, self.tables = checks.sim, checks.tables
        # Each saga as it was first stored, and the refunds whose cancel was accepted.
        self.first, self.cancelled = {}, set()
        self._by_key, self._fees = {}, {}
        # By merchant, as its lock was taken: the refunds that could be funded, and the holds.
        self._ahead, self._held = {}, {}

    def made(self, view, key, request):
        if key and not self.sim.restored:
            self.sim.reached["refund: repeated to its key"] += (
                view.merchant_id,
                key,
            ) in self._by_key
            reply = (view.refund_id, view.amount, request)
            self.require(
                self._by_key.setdefault((view.merchant_id, key), reply) == reply, ONE_PER_KEY, key
            )

    def cancel_accepted(self, id):
        self.sim.reach(f"refund: cancelled {'when funded' if id in self.first else 'as it waits'}")
        self.cancelled.add(id)

    def found_short(self, refund):
        self.sim.reach("refund: waits for funds", refund.id[:10])
        self.sim.people.refunding.found_short(refund)

    def merchant_locked(self, id):
        """A refund or hold that comes later than this may be too late for the lock's holder."""
        tables = self.tables
        self._held[id] = set(tables.holds)
        self._ahead[id] = {
            refund.id: refund.settlement_id
            for refund in tables.refunds.values()
            if refund.merchant_id == id and refunds.is_waiting(refund)
            if refunds.can_fund(tables, tables.sagas[refund.settlement_id])
        }

    def held(self, subject):
        for id, ahead in self._ahead.items():
            self._held[id].discard(subject)
            self._ahead[id] = {refund: paid for refund, paid in ahead.items() if paid != subject}

    def saga_written(self, old, new):
        if old is None:
            self.first[new.id] = new
        elif isinstance(new, Settlement) and new.withheld > old.withheld:
            is_held = new.id in self.tables.holds and new.id in self._held[new.merchant_id]
            self.require(not is_held, HELD_STAYS, new.id)

    def payout_opened(self, batch):
        payout, reached = batch.payout, self.sim.reached
        if payout.purpose is Purpose.REFUND:
            payment = self.tables.sagas[payout.settlement_id]
            paid_in = self.tables.sagas.get(payment.payout_id)
            reached["refund: of a direct payment"] += payment.direct
            reached["refund: after the payout"] += bool(paid_in and paid_in.departure)
            reached["refund: with a fee"] += payout.payout_fee > 0
            reached["refund: from later sales"] += bool(self.tables.refunds[payout.id].short_at)
            return
        reached["reserve: pays out a surplus"] += payout.from_reserve > 0
        reached["reserve: a payout of what is left"] += bool(payout.withheld and payout.amount)
        self._fees[payout.id] = {member.settlement_id: member.fee for member in batch.members}
        if payout.amount:
            waiting = refunds.waiting_in(self.tables, payout.merchant_id, payout.network)
            passed = [r.id for r, _ in waiting if r.id in self._ahead[payout.merchant_id]]
            self.require(not passed, REFUNDS_FIRST, f"{payout.id} passes {passed}")

    def funded(self, pool, balance_change):
        self.recount(pool)
        if balance_change < 0:
            kept = given_by_held(self.tables, pool, self._held[pool[0]] & self.tables.holds.keys())
            balance = self.tables.reserves[pool].balance
            self.require(balance >= kept, HELD_STAYS, f"{pool} keeps {balance} of {kept}")

    def recount(self, pool):
        sagas = [s for s in self.tables.sagas.values() if (s.merchant_id, s.network) == pool]
        counted = sum(s.withheld for s in sagas if isinstance(s, Settlement))
        counted -= sum(
            s.from_reserve for s in sagas if isinstance(s, Payout) and s.state is not State.VOIDED
        )
        balance = self.tables.reserves.get(pool, ReserveRow()).balance
        self.require(0 <= balance == counted, RESERVES_ADD_UP, f"{pool}: {balance} != {counted}")

    def mined(self, ledger, receipt):
        if not (saga := self.sender_of(receipt)) or saga.merchant_id is None:
            return
        exits = [(r, sender) for r in ledger.receipts.values() if (sender := self.sender_of(r))]
        if is_refund_id(saga.id):
            self._check_refund(ledger, saga, [r.tx_hash for r, s in exits if s.id == saga.id])
        if isinstance(saga, Settlement) or is_refund_id(saga.id):
            id = saga.id if isinstance(saga, Settlement) else saga.settlement_id
            payment = self.checks.payments[id]
            self.require(receipt.transaction.call.recipient == payment.payer, NO_MORE_BACK, saga.id)
            back = self._returned(ledger, id)
            self.require(back <= payment.amount, NO_MORE_BACK, f"{back} of {payment.amount}")
        left = sum(r.proof.amount for r, s in exits if s.merchant_id == saga.merchant_id)
        brought = self._brought(ledger, saga.merchant_id)
        self.require(left <= brought, OWN_MONEY, f"{saga.merchant_id}: {left} of {brought}")

    def _check_refund(self, ledger, refund, landed):
        self.require(len(landed) == 1, REFUNDS_ONCE, f"{refund.id} left in {landed}")
        pull = ledger.pull_of(self.checks.payments[refund.settlement_id])
        self.require(ledger.is_final(pull) and pull.proof, REFUNDS_ONCE, f"{refund.id} is early")
        # A restore forgets cancels, and what was signed before them.
        is_cancelled = refund.id in self.cancelled and not self.sim.restored
        self.require(not is_cancelled, REFUNDS_ONCE, f"{refund.id} was cancelled")

    def sender_of(self, receipt):
        """The saga for which the receipt took money out of a treasury."""
        if receipt.proof and isinstance(receipt.transaction.call, Transfer | Burn):
            return self.first[self.checks.effect_of[receipt.tx_hash].partition(":")[0]]
        return None

    def _returned(self, ledger, settlement_id):
        exits = ((r, self.sender_of(r)) for r in ledger.receipts.values())
        return sum(
            receipt.proof.amount
            for receipt, saga in exits
            if saga and settlement_id == (saga.settlement_id if is_refund_id(saga.id) else saga.id)
        )

    def _brought(self, ledger, merchant_id):
        """With what the operator has put in the place of pulls, which has its own checks."""
        return self.checks.advances.paid_ahead(ledger, merchant_id) + sum(
            pull.proof.amount
            for saga in self.first.values()
            if isinstance(saga, Settlement) and saga.merchant_id == merchant_id and not saga.direct
            if ledger.is_final(pull := ledger.pull_of(saga.payment)) and pull.proof
        )

    def unfinished(self):
        """Refunds may wait for funds that are not there, and crumbs for a payout worth making."""
        tables, left = self.tables, []
        pools = accruing(tables)
        asked = [
            (r.merchant_id, r.network) for r in tables.refunds.values() if refunds.is_waiting(r)
        ]
        for pool in dict.fromkeys((*pools, *asked, *tables.reserves)):
            waiting, accruals = refunds.waiting_in(tables, *pool), pools.get(pool, ())
            row = tables.reserves.get(pool, ReserveRow())
            if waiting:
                if not self._lacks_funds(*waiting[0], row.balance):
                    left.append(f"{waiting[0][0].id[:10]} waits")
                left += [f"{r.id[:10]} waits unseen" for r, _ in waiting if not r.short_at]
                stay = [payment.id for _, payment in waiting if net_of(payment) <= 0]
            else:
                if self._is_worth_paying(pool, row.balance - row.target, fee=True):
                    left.append(f"the reserve of {pool} has a surplus")
                # A charge of one unit cannot bear Circle's least fee either.
                may_be_small = [s for s in accruals if s.withheld or kind_of(s.payment) == UPTO]
                crumbs = [s for s in may_be_small if net_of(s) > 0]
                is_payable = self._is_worth_paying(pool, sum(map(net_of, crumbs)), fee=False)
                stay = [] if is_payable or row.balance < row.target else [s.id for s in crumbs]
            left += [f"{s.id[:10]} is accruing" for s in accruals if s.id not in stay]
        return left

    def _tariff(self, network, to):
        sim = self.sim
        return route_of(sim.settings, network, to, sim.rates, sim.ledgers[network].terms).tariff

    def _is_worth_paying(self, pool, owed, *, fee):
        if owed <= 0:
            return False
        tariff = self._tariff(pool[1], self.tables.merchants[pool[0]].network)
        left = max(owed - fee * tariff.payout_fee, 0)
        amount = left - tariff.dust(left)
        return amount > max(tariff.bridge_fee(amount), 0)

    def _lacks_funds(self, refund, payment, balance):
        earlier, cost = funded_of(self.tables, payment.id), refund.amount
        if earlier.count >= self.sim.settings.refunds.free_per_payment:
            cost += self._tariff(refund.network, refund.network).payout_fee
        if payment.state is State.ACCRUING:
            taken = min(earlier.amount + earlier.fees + cost, payment.amount)
            balance += max(taken - payment.withheld, 0)
        return balance < cost

    def at_rest(self):
        tables = self.tables
        for payment in [s for s in tables.sagas.values() if isinstance(s, Settlement)]:
            if payment.payout_id:
                back = self._returned(self.sim.ledgers[payment.network], payment.id)
                kept = max(payment.amount - back - funded_of(tables, payment.id).fees, 0)
                fee = self._fees[payment.payout_id][payment.id]
                self.sim.reached["refund: takes its payment's fee"] += fee < payment.fee
                self.require(fee >= min(payment.fee, kept), FEES_STAY, f"{payment.id} bore {fee}")
        for id in self.cancelled:
            self.require(tables.refunds[id].cancelled_at, REFUNDS_ONCE, f"{id} is not cancelled")
        self._close_books()

    def _close_books(self):
        tables, owed, earned = self.tables, Counter(), Counter()
        for pool, row in tables.reserves.items():
            self.recount(pool)
            owed[pool] += row.balance
        for saga in tables.sagas.values():
            pool = (saga.merchant_id, saga.network)
            if saga.state is State.ACCRUING:
                owed[pool] += saga.amount - saga.withheld
            elif isinstance(saga, Payout) and saga.state is State.SETTLED:
                owed[pool] += saga.dust_out - saga.dust_in
        for posting in tables.ledger.values():
            if posting.destination is Account.FEES:
                earned[posting.merchant_id, posting.network] += posting.amount
        for network, ledger in self.sim.ledgers.items():
            exits = [(r, s) for r in ledger.receipts.values() if (s := self.sender_of(r))]
            for id in tables.merchants:
                left = sum(r.proof.amount for r, saga in exits if saga.merchant_id == id)
                real = self._brought(ledger, id) - left - earned[id, network]
                booked = owed[id, network]
                self.require(booked == real, RESERVES_ADD_UP, f"{id} {network}: {booked} != {real}")
