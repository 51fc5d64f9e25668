"""The invariants of channels. Money is judged by the contract's storage."""

from tests.simulation.chains import MOST_LAG_BLOCKS
from tests.simulation.channel_contract import EndWithdrawal, is_claim, range_of
from tests.simulation.ledger import last_height_of
from tollway.chains.channel_ports import RefundRequest, VoucherRequest
from tollway.messages.calls import Payment
from tollway.saga.channels.calls import (
    CallStatus,
    ChannelRefund,
    Claim,
    Deposit,
    call_id,
    is_refund_key,
    kind_of,
)
from tollway.saga.postings import Account
from tollway.saga.records import Settlement, is_refund_id
from tollway.store.settlements import claim_of

CREDITED_ONCE = "a claim is credited once, when it is final, to its channel's merchant"
SWEPT_FIRST = "no more leaves for claims than was swept"
TRUE_BALANCE = "a reported balance is never above what the chain held at answerDepth"
ONE_DEPOSIT = "a deposit has one success, once it is at answerDepth"
REFUND_LEAVES_CLAIM = "a channel's refund never takes what its claim covers"
REFUND_STANDS = "a channel's refund that anyone may have seen is never given up"
CLAIMED_IN_TIME = "a withdrawal is told of, and the best voucher is claimed before it ends"

# Without a fault, this is enough to notice a withdrawal, and to have a claim in a block.
SECONDS_TO_CLAIM = 150


class ChannelChecks:
    """What it remembers outlives a restore of the database."""

    def __init__(self, checks):
        self.checks, self.require = checks, checks.require
        self.sim, self.tables = checks.sim, checks.tables
        # Each claim's settlement by id, and by payout the claims that had given to its reserve.
        self._credited, self._reserved = {}, {}
        self._told_deposits, self._told_withdrawals = {}, set()
        # By channel: the best voucher that a gateway accepted, with its time. And the nonce that
        # follows the last refund of which a seller was told.
        self._best, self._refunded = {}, {}
        # By voucher and channel: the least that its seller has said it charged.
        self._charged = {}
        # By channel, nonce and amount: the total of the claim that came with a refund we signed.
        self._covered = {}

    @property
    def _ledger(self):
        return self.sim.channel_ledger

    @property
    def _sessions(self):
        return self.sim.people.channels.sessions

    def credited(self, settlement):
        payment, ledger = settlement.payment, self._ledger
        channel_id, start, total = range_of(payment)
        session, event = self._sessions[channel_id], ledger.channels.event_of(payment)
        self.require(event and event.height <= ledger.final, CREDITED_ONCE, payment.identity)
        owner = (session.merchant_id, session.direct, total - start)
        found = (settlement.merchant_id, settlement.direct, settlement.amount)
        self.require(found == owner, CREDITED_ONCE, f"{payment.identity} goes to {found}")
        for other in self._credited.values():
            # A restore may forget a settlement, which is then made again.
            if other.id in self.tables.sagas:
                id, its_start, its_total = range_of(other.payment)
                is_apart = id != channel_id or its_total <= start or total <= its_start
                self.require(is_apart, CREDITED_ONCE, f"{payment.identity} again")
        self._credited[settlement.id] = settlement
        self.sim.reach(
            f"channel: a {'direct ' * session.direct}claim is credited", payment.identity
        )

    def payout_opened(self, payout):
        if payout.from_reserve:
            claims = filter(None, map(self.tables.sagas.get, self._credited))
            own = (
                s
                for s in claims
                if (s.merchant_id, s.network) == (payout.merchant_id, payout.network)
            )
            self._reserved[payout.id] = [s.id for s in own if s.withheld]

    def left_treasury(self, ledger):
        """A sweep names no claim, so they are counted together: one may stand in for another."""
        if ledger is not self._ledger:
            return
        spent = set()
        for saga in filter(None, map(self.checks.refunds.sender_of, ledger.receipts.values())):
            spent.update(
                self.checks.members.get(saga.id, [saga.id]), self._reserved.get(saga.id, ())
            )
            is_a_part = is_refund_id(saga.id) and saga.settlement_id in self._credited
            self.sim.reached["channel: a claim is refunded in part"] += is_a_part
        payments = [s.payment for id, s in self._credited.items() if id in spent]
        for treasury in ledger.network.treasury_addresses:
            left = sum(payment.amount for payment in payments if payment.pay_to == treasury)
            swept = ledger.channels.at(ledger.final).swept.get(treasury, 0)
            self.require(left <= swept, SWEPT_FIRST, f"{treasury}: {left} of {swept}")

    def expect_balances(self):
        """Gives the check of a reply to the request that begins now."""
        ledger, refunded = self._ledger, dict(self._refunded)
        depth = ledger.answer_depth - 1
        oldest = ledger.height - MOST_LAG_BLOCKS - depth

        def check(states):
            spans = [(v, min(last, head - depth)) for v, last, head in ledger.channels.spans()]
            for id, state in states.items():
                # No block will do that is older than a refund of which a seller has been told.
                nonce = 0 if self.sim.restored else refunded.get(id, 0)
                since = min(v.height for v, _ in spans if v.storage.of(id).refund_nonce >= nonce)
                held = [
                    v.storage.of(id).balance
                    for v, last in spans
                    if last >= max(oldest, since, v.height)
                ]
                self.require(state.balance <= max(held), TRUE_BALANCE, f"{id}: {state} of {held}")

        return check

    def asked(self, request):
        claim = request.refund.claim if isinstance(request, RefundRequest) else request
        for row in claim.rows if isinstance(claim, Claim) else ():
            key = (row.channel_id, row.voucher)
            self._charged[key] = min(self._charged.get(key, row.total), row.total)

    def answered(self, request, caller):
        """/verify has no caller."""
        match request:
            case VoucherRequest(row=row, deposit=None):
                self._saw(row)
            case VoucherRequest(row=row, deposit=deposit) if caller:
                self._saw(row)
                self._deposited(deposit.payment, claim_of(caller))
            case Claim(rows=rows):
                for row in rows:
                    self._saw(row)
            case RefundRequest(refund=refund):
                id = refund.channel_id
                self._refunded[id] = max(self._refunded.get(id, 0), refund.nonce + 1)

    def _saw(self, row):
        best, _ = self._best.get(row.channel_id, (None, 0))
        if not best or row.voucher.ceiling > best.ceiling:
            self._best[row.channel_id] = (row.voucher, self.sim.loop.now)

    def _deposited(self, payment, claim):
        is_first = self._told_deposits.setdefault(payment.identity, claim) == claim
        self.require(is_first or self.sim.restored, ONE_DEPOSIT, payment.identity)
        depths = [
            head - v.height + 1 for v, _, head in self._ledger.channels.spans() if v.work == payment
        ]
        is_deep = max(depths, default=0) >= self._ledger.answer_depth
        self.require(is_deep, ONE_DEPOSIT, f"{payment.identity} is early")

    def signed(self, work):
        if isinstance(work, ChannelRefund) and not work.signature:
            call = self.tables.channel_calls.get(call_id(self._ledger.network.id, work))
            rows = call.task.claim.rows if call else ()
            key = (work.channel_id, work.nonce, work.amount)
            self._covered.setdefault(key, max((row.total for row in rows), default=0))

    def progressed(self, before, after):
        task = before.task
        if (
            isinstance(task, ChannelRefund)
            and not task.signature
            and after.status is CallStatus.FAILED
        ):
            sent = [key for key in self.tables.effects if after.id in key and is_refund_key(key)]
            states = (
                version.storage.of(task.channel_id) for version, *_ in self._ledger.channels.spans()
            )
            is_used = any(state.refund_nonce > task.nonce for state in states)
            self.require(is_used or not sent or self.sim.restored, REFUND_STANDS, sent)
        if before.status is not after.status:
            by = "by a stranger " * (after.status is not CallStatus.FAILED and not after.tx_hash)
            what = f"channel: a {kind_of(task)} {by}is {after.status}"
            self.sim.reach(what, f"{after.id[:10]} {after.reason}")

    def told_of_withdrawal(self, channel_id, withdrawal):
        self.sim.reach("channel: a withdrawal is told of", channel_id)
        self._told_withdrawals.add((channel_id, withdrawal.started_at.timestamp()))

    def ran(self, version, signer):
        """The contract has run a transaction."""
        before, work = self._ledger.channels.versions[-2].storage, version.work
        self.sim.note(f"the contract runs {type(work).__name__}: {version.storage}")
        if signer == "stranger" and before != version.storage:
            kind = "deposit" if isinstance(work, Payment) else kind_of(work)
            self.sim.reach(f"channel: a stranger's {kind} is first")
        for event in version.claims:
            self.sim.people.channels.claimed(self._sessions[event.channel_id].config.receiver)
        if isinstance(work, ChannelRefund) and not self._has_shrunk(id := work.channel_id):
            covered = self._covered.get((id, work.nonce, work.amount), 0)
            left = version.storage.of(id).balance
            is_covered = left >= min(covered, before.of(id).balance)
            self.require(is_covered, REFUND_LEAVES_CLAIM, f"{id} keeps {left} for {covered}")
        if isinstance(work, EndWithdrawal):
            state = before.of(work.channel_id)
            self.sim.reach("channel: a withdrawal ends", work.channel_id)
            if self._is_missed(work.channel_id, state):
                self.sim.reach("channel: a withdrawal outruns us", work.channel_id)
                self.require(not self._had_time(work.channel_id, state), CLAIMED_IN_TIME, state)

    def _has_shrunk(self, id):
        """A withdrawal, or a deposit that was reorganised away, leaves less than was reckoned."""
        contract = self._ledger.channels
        lost = [v.work for v, *_ in contract.undone if isinstance(v.work, Payment)]
        has_withdrawn = any(v.work == EndWithdrawal(id) for v, *_ in contract.spans())
        return has_withdrawn or any(contract.funded_by[each.identity] == id for each in lost)

    def needs_time(self, channel_id):
        state = self._ledger.channels.newest.of(channel_id)
        return self._is_missed(channel_id, state) and not self._had_time(channel_id, state)

    def _is_missed(self, id, state):
        """A restore forgets vouchers, and we cannot claim for a seller that signs for itself."""
        if self.sim.restores or id not in self._best:
            return False
        best, _ = self._best[id]
        is_unclaimed = state.claimed < min(
            self._charged.get((id, best), best.ceiling), state.balance
        )
        is_told = (id, state.withdrawal_started) in self._told_withdrawals
        return not is_told or (is_unclaimed and not self._sessions[id].signature)

    def _had_time(self, id, state):
        quiet = self.sim.loop.now - max(self._best[id][1], self.sim.troubled_until())
        return min(quiet, self._ledger.time_of() - state.withdrawal_started) >= SECONDS_TO_CLAIM

    def can_still_pay(self, treasury):
        """Names a deposit that we accepted, and whose money can still reach the treasury."""
        if (ledger := self._ledger) is None:
            return None
        final = ledger.channels.at(ledger.final)
        for session in self._sessions.values():
            live = [each for each in session.deposits if self._has_landed_or_can(each)]
            if session.config.receiver == treasury and live and all(map(self._is_accepted, live)):
                is_due = final.of(session.id).unclaimed or final.unswept(treasury)
                if is_due or not all(ledger.is_final(ledger.spent.get(p.identity)) for p in live):
                    return session.id
        return None

    def _has_landed_or_can(self, deposit):
        ledger = self._ledger
        if ledger.is_final(receipt := ledger.spent.get(deposit.identity)):
            return receipt.proof is not None
        return ledger.final < last_height_of(deposit)

    def _is_accepted(self, deposit):
        id = call_id(deposit.network, Deposit(channel_id="", payment=deposit))
        call = self.tables.channel_calls.get(id)
        return call is not None and call.status is not CallStatus.FAILED

    def unfinished(self):
        """Every call ends, every claim becomes a settlement, and every sweep is booked."""
        if (ledger := self._ledger) is None:
            return []
        tables, contract = self.tables, ledger.channels
        left = [f"{c.id[:10]} is {c.status}" for c in tables.channel_calls.values() if c.due_at]
        claims = [
            s for s in tables.sagas.values() if isinstance(s, Settlement) and is_claim(s.payment)
        ]
        for id, state in contract.newest.states.items():
            credited = sum(s.amount for s in claims if range_of(s.payment)[0] == id)
            left += [f"{credited} of {state.claimed} is credited on {id}"] * (
                credited != state.claimed
            )
        booked = sum(row.movement.amount for row in tables.inflows.values() if row.booked_as)
        swept = sum(
            contract.newest.swept.get(each, 0) for each in ledger.network.treasury_addresses
        )
        left += [f"{booked} of {swept} is booked as swept"] * (booked != swept)
        left += ["the contract's last block is not final"] * (
            contract.versions[-1].height > ledger.final
        )
        return [*left, *self.sim.people.channels.unfinished()]

    def books(self, ledger, books):
        """Gives accounts with what the ledger says of each, and what the contract says."""
        storage = ledger.channels.newest
        unswept = sum(map(storage.unswept, ledger.network.treasury_addresses))
        return [
            ("in channels", books[Account.IN_CHANNELS], unswept),
            ("unswept", -books[Account.UNSWEPT], unswept),
            ("unattributed", books[Account.UNATTRIBUTED], 0),
        ]

    def delivered(self, ledger):
        """A claim into a merchant's own wallet is delivered, swept or not."""
        claimed = ledger.channels.newest.claimed
        return sum(n for to, n in claimed.items() if to not in ledger.network.treasury_addresses)
