"""The invariants. Each is checked at every change that could break it, against the chains."""

from collections import Counter

from tests.simulation import rotation
from tests.simulation.advancing import AdvanceChecks
from tests.simulation.channel_checks import ChannelChecks
from tests.simulation.channel_contract import is_call, is_claim
from tests.simulation.early import EarlyChecks
from tests.simulation.ledger import (
    BLOCK_SECONDS,
    FINAL_AFTER,
    TOO_LOW,
    id_of,
    kind_of,
    last_height_of,
)
from tests.simulation.refund_checks import RefundChecks
from tollway.chains.cctp import Message
from tollway.chains.ports import UPTO
from tollway.chains.tags import tagged
from tollway.messages.calls import Burn, Pull, Transfer
from tollway.saga.postings import IN_TREASURY, Account, postings_of
from tollway.saga.records import Payout, Phase, Purpose, Settlement, settlement_id
from tollway.saga.table import ABANDONED_PULL, FLOWS, State, Trigger
from tollway.store.rosters import Standing

ONE_SUCCESS = "one success per payment"
ONE_CHARGE = "a payment has one charge, which is final even if it is zero"
SMALL_CHARGE = "a metered charge is never too small, and its fee never takes all of it"
GIVEN_BACK = "a claim that is given back was never told, and is never paid out"
LEAVES_ONCE = "pulled money leaves once"
HOLDS_STOP = "held money leaves only by what was signed before its hold"
AFTER_DEPTH = "money leaves only after its pull is final, unless it is advanced"
COMMITTED_FIRST = "every broadcast was committed first"
SENT_AGAIN = "a good member of a failed shared transaction is sent again before that is final"
ON_CHAIN = "what is booked is final on chain, once"
LEGAL = "the journal grows by legal transitions"
DUE = "every open saga has a due time"
CONVERGES = "all ends well with no operator"
BOOKS_CLOSE = "the books close"
CURRENT_PAYS = "only the current treasury signs for what is owed, and never beyond its funds"
CLOSES_LAST = "a treasury closes only when no payment can still reach it"
NO_SURPRISE = "nothing is parked, halted or logged as an error without cause"

CLOSED = {State.SETTLED, State.REFUNDED, State.VOIDED, *ABANDONED_PULL}
UNTIMED = {*CLOSED, State.ACCRUING, State.IN_PAYOUT}
PULLED = ("pull", "direct", "unswept")
_FLOW_NAMES = {id(flow): name for name, flow in FLOWS.items()}


def row_name(flow, state, trigger):
    return f"row: {_FLOW_NAMES[id(flow)]}: {state} on {trigger}"


class Checks:
    """What it remembers outlives a restore of the database."""

    def __init__(self, sim):
        self.sim, self.tables = sim, sim.database.tables
        self.payments, self.members, self.effect_of = {}, {}, {}
        # The claim that each success was told to, and the payments whose claim went back.
        self.successes, self.given_back = {}, set()
        # By settlement: the first charge that was stored, or told to a seller.
        self.charges = {}
        # By a hold's subject: the transactions that it came too late for.
        self.too_late = {}
        self.refunds, self.channels = RefundChecks(self), ChannelChecks(self)
        self.advances = AdvanceChecks(self)
        self.early = EarlyChecks(self)

    def require(self, holds, invariant, detail):
        if not holds:
            self.sim.fail(invariant, detail)

    def served(self, settlement):
        id = settlement.id
        # Only calls with one key share a claim.
        is_first = self.successes.get(id, settlement.claim) == settlement.claim
        self.require(is_first or self.sim.restored, ONE_SUCCESS, id)
        self.sim.reached["success: repeated to its key"] += id in self.successes
        self.require(settlement.pull_tx, ONE_SUCCESS, f"{id} was served before its pull")
        self.successes[id] = settlement.claim
        self.sim.reach("success", id[:10])

    def served_for_nothing(self, id, claim):
        self.sim.reach("upto: a charge of zero", id[:10])
        is_first = self.successes.setdefault(id, claim) == claim
        self.require(is_first or self.sim.restored, ONE_SUCCESS, id)
        self.charged(id, 0)

    def charged(self, id, amount):
        first = self.charges.setdefault(id, amount)
        self.require(first == amount or self.sim.restored, ONE_CHARGE, f"{id}: {first}, {amount}")

    def refused(self, payment, refusal):
        is_too_small = kind_of(payment) == UPTO and refusal.code == "amount_below_fees"
        self.require(not is_too_small, SMALL_CHARGE, payment)

    def _accepted(self, settlement):
        if is_claim(payment := settlement.payment):
            self.channels.credited(settlement)
        self.payments[settlement.id] = payment
        self.charged(settlement.id, settlement.amount)
        if kind_of(payment):
            self.sim.reach(f"{kind_of(payment)}: accepted", settlement.id[:10])
            self.sim.reached["upto: a fee is cut"] += settlement.fee == settlement.amount // 2
            self.require(settlement.fee < settlement.amount, SMALL_CHARGE, settlement)

    def parked(self, letter, reason):
        self.sim.reach("parked", reason)
        self.require(letter.message_id.startswith("junk") or self.sim.restored, NO_SURPRISE, reason)

    def committed(self, attempt, replacement):
        key, signed = attempt.effect_key, attempt.signed
        self.effect_of[attempt.id] = key
        for hashes in self.too_late.values() if replacement else ():
            if not hashes.isdisjoint(self.tables.effects[key]):
                hashes.add(signed.tx_hash)
        if not replacement and isinstance(attempt.call, Transfer | Burn):
            self._check_signer(attempt)
        kind = (
            "filler" if signed.filler else "bump" if replacement and attempt.number > 1 else "fresh"
        )
        self.sim.reached[f"shared: {kind}"] += attempt.is_shared
        what = (
            "attempt: signed anew" if kind == "fresh" and attempt.number > 1 else f"attempt: {kind}"
        )
        self.sim.reach(what, f"{key[:10]}:{key.split(':')[-1]} {signed.tx_hash} {signed.slot}")

    def _check_signer(self, attempt):
        saga = self.tables.sagas[attempt.effect_key.partition(":")[0]]
        row = self.tables.treasuries[tagged(saga.network, attempt.treasury)]
        self.advances.signed(saga)
        is_move = isinstance(saga, Payout) and saga.purpose is Purpose.MOVE
        self.require(row.is_replaced == is_move, CURRENT_PAYS, f"{row.address} signs {saga.id}")
        self.require(row.standing is not Standing.STANDBY, CURRENT_PAYS, saga.id)
        earlier = {
            self.tables.attempts[h].attempt.treasury
            for h in self.tables.effects[attempt.effect_key]
        }
        self.sim.reached["rotation: signed anew by the successor"] += len(earlier) > 1

    def move_opened(self, move):
        self.members[move.id] = []

    def closed(self, row):
        ledger = self.sim.ledgers[row.network]
        for id, payment in self.payments.items():
            if payment.pay_to == row.address and id in self.tables.sagas and not self.sim.restored:
                is_spent = ledger.is_final(ledger.pull_of(payment))
                self.require(is_spent or ledger.final >= last_height_of(payment), CLOSES_LAST, id)
        channel = self.channels.can_still_pay(row.address)
        self.require(not channel or self.sim.restored, CLOSES_LAST, channel)

    def held(self, subject):
        self.sim.reach("hold: placed", subject[:10])
        self.refunds.held(subject)
        self.too_late[subject] = {h for h, row in self.tables.attempts.items() if not row.end}

    def _check_holds(self, ledger, receipt, id):
        call, saga = receipt.transaction.call, self.tables.sagas[id]
        subjects = [id, saga.merchant_id, ledger.network.id]
        if isinstance(call, Burn):
            networks = {n.domain: n.id for n in self.sim.settings.networks.values()}
            wallet = call.target.recipient.rstrip(b"\0").decode()
            subjects += [networks[call.destination_domain], wallet]
        else:
            subjects.append(call.recipient)
        for subject in filter(self.tables.holds.__contains__, subjects):
            self.sim.reach("hold: too late", id[:10])
            self.require(receipt.tx_hash in self.too_late[subject], HOLDS_STOP, (subject, id))

    def broadcast(self, signed):
        for id in (id_of(signed.tx_hash, place) for place in range(signed.members)):
            self.require(id in self.effect_of, COMMITTED_FIRST, id)

    def payout_opened(self, batch):
        payout, merchant = batch.payout, self.tables.merchants[batch.payout.merchant_id]
        self.members[payout.id] = [member.settlement_id for member in batch.members]
        gross = sum(self.payments[id].amount for id in self.members[payout.id])
        self.require(payout.gross == gross, BOOKS_CLOSE, f"the gross of {payout.id}")
        is_shared = sum(batch.fee_shares) == payout.payout_fee
        self.require(is_shared or payout.from_reserve, BOOKS_CLOSE, "the fee's shares")
        self.refunds.payout_opened(batch)
        self.channels.payout_opened(payout)
        if payout.advanced:
            self.advances.opened(payout)
        if payout.purpose is Purpose.REFUND:
            return
        self.require(payout.wallet == merchant.wallet, ON_CHAIN, f"{payout.id} has an old wallet")
        self.sim.reached["payout: of several"] += payout.members > 1
        self.sim.reached["payout: takes up dust"] += payout.dust_in > 0
        self.sim.reached["payout: fast"] += payout.is_fast
        self.sim.reached["payout: subsidised"] += payout.amount > 0 == payout.payout_fee

    def _carried_by(self, receipt):
        if not (receipt.proof and isinstance(receipt.transaction.call, Transfer | Burn)):
            return []
        saga_id = self.effect_of[receipt.tx_hash].split(":")[0]
        return self.members.get(saga_id, [saga_id])

    def _check_sent_again(self, ledger, pull):
        """Only in a run where nothing but people has misbehaved, since all else may delay it."""
        sim, tables, id = self.sim, self.tables, settlement_id(pull.payment)
        if any(
            not tables.attempts[a].attempt.is_shared for a in tables.effects.get(f"{id}:pull", ())
        ):
            sim.reach("shared: a member is sent alone")
        elif not (sim.troubled_at or sim.restored or ledger.objection(pull)):
            is_stopped = tables.sagas[id].is_refused or any(id in each for each in tables.signals)
            self.require(is_stopped or tables.sagas[id].state in CLOSED, SENT_AGAIN, id)

    def mined(self, ledger, receipt):
        if receipt.transaction.members and not receipt.proof:
            seconds = (FINAL_AFTER["evm"] - 0.5) * BLOCK_SECONDS
            self.sim.outside(seconds, self._check_sent_again, ledger, receipt.transaction.call)
        if (signer := receipt.transaction.treasury) and not self.sim.restored:
            self.require(receipt.failure != TOO_LOW, CURRENT_PAYS, f"{signer} is overdrawn")
        for id in self._carried_by(receipt):
            exits = [r.tx_hash for r in ledger.receipts.values() if id in self._carried_by(r)]
            self.require(len(exits) == 1, LEAVES_ONCE, f"{id} left in {exits}")
            pull = ledger.pull_of(self.payments[id])
            is_advance = self.effect_of[receipt.tx_hash].partition(":")[0] in self.advances.made
            self.require(is_advance or (ledger.is_final(pull) and pull.proof), AFTER_DEPTH, id)
            # A restore forgets the holds that were placed since the backup.
            if not self.sim.restored:
                self._check_holds(ledger, receipt, id)
            if self._pays_out(receipt, id):
                self.require(id not in self.given_back or self.sim.restored, GIVEN_BACK, id)
        saga = self.refunds.sender_of(receipt)
        if isinstance(saga, Payout) and saga.from_reserve and not self.sim.restored:
            self._check_holds(ledger, receipt, saga.settlement_id or saga.id)
            # A direct payment stays with its seller, claimed or not, and so can be refunded.
            if saga.settlement_id in self.given_back:
                self.require(self.tables.sagas[saga.settlement_id].direct, GIVEN_BACK, saga.id)
        if saga:
            self.channels.left_treasury(ledger)
        self.refunds.mined(ledger, receipt)
        self.advances.mined(ledger)
        self.early.mined(ledger, receipt)

    def _pays_out(self, receipt, id):
        is_carried = id in self._carried_by(receipt)
        return is_carried and not self.effect_of[receipt.tx_hash].endswith(":refund")

    def _claim_changed(self, settlement):
        sim, id = self.sim, settlement.id
        if settlement.claim is not None:
            self.given_back.discard(id)
            return
        sim.reach("claim: given back", id[:10])
        self.require(id not in self.successes or sim.restored, GIVEN_BACK, f"{id} was told")
        # A merchant may choose to be paid for what no one claims.
        if not settlement.pay_unclaimed:
            self.given_back.add(id)
            self.require(not settlement.withheld, GIVEN_BACK, f"{id} has given to a reserve")
            receipts = sim.ledgers[settlement.network].receipts.values()
            is_paid = any(self._pays_out(receipt, id) for receipt in receipts)
            self.require(not is_paid or sim.restored, GIVEN_BACK, f"{id} was paid out before")

    def journaled(self, decision):
        saga, state = decision.saga, decision.before.state
        if self._is_a_new_claim(decision):
            state = State.PULLING
        for entry in decision.entries:
            self.sim.note(f"{saga.id[:10]} {entry.event} -> {entry.state} {entry.detail}")
            if entry.event in Trigger.__members__.values():
                self.sim.reached[row_name(saga.flow, state, entry.event)] += 1
                state = saga.flow.get(state, {}).get(entry.event)
            self.require(entry.state is state, LEGAL, entry)
        self.require(saga.state is state, LEGAL, f"{saga.id} changed without an entry")

    def _is_a_new_claim(self, decision):
        """Its journal begins as that of a pull which has just been included."""
        before, events = decision.before, [entry.event for entry in decision.entries]
        is_first = before.phase is Phase.WAITING and before.due_at == before.created_at
        return is_first and events[:1] == [Trigger.INCLUDED] and is_claim(before.payment)

    def saga_written(self, old, new):
        if old is None and isinstance(new, Settlement):
            self._accepted(new)
        self.sim.reached["shared: a member is refused"] += getattr(new, "is_refused", False)
        self.require(new.due_at or new.state in UNTIMED, DUE, new)
        self.refunds.saga_written(old, new)
        self.advances.saga_written(old, new)
        self.early.saga_written(old, new)
        if isinstance(old, Settlement) and old.claim != new.claim:
            self._claim_changed(new)
        if old and old.state is new.state:
            return
        self.sim.reached[f"state: {new.state}"] += 1
        self.sim.react(new)
        if old is None:
            return
        if State.IN_PAYOUT in (old.state, new.state) and not new.advance_id:
            # The store takes these rows in SQL, outside any decision.
            way_out = Trigger.RELEASED if new.claim == old.claim else Trigger.CLAIM_RETURNED
            trigger = Trigger.POOLED if new.payout_id else way_out
            self.sim.reached[row_name(new.flow, old.state, trigger)] += 1
            self.require(old.flow[old.state].get(trigger) is new.state, LEGAL, (old, new))
        before, after = postings_of(old), postings_of(new)
        self.require(all(posting in after for posting in before), LEGAL, f"{new.id} lost a posting")
        for posting in after:
            if posting.tx_hash and posting not in before:
                self._check_posting(new, posting)

    def _check_posting(self, saga, posting):
        arrives = posting.kind == "mint"
        ledger = self.sim.ledgers[saga.seller_network if arrives else saga.network]
        receipt, amount = ledger.receipts.get(posting.tx_hash), posting.amount
        treasury = receipt and receipt.transaction.treasury
        is_claimed = posting.kind in PULLED and is_claim(saga.payment)
        is_shared = receipt is not None and bool(receipt.transaction.members)
        if is_claimed or is_shared:
            receipt = ledger.pull_of(saga.payment)
            self.require(receipt and receipt.tx_hash == posting.tx_hash, ON_CHAIN, posting)
        match posting.kind:
            case kind if kind in PULLED:
                expected = [(saga.payment.payer, -amount), (saga.payment.pay_to, amount)]
            case "burn":
                expected = [(treasury, -amount)]
            case "mint":
                expected = [(saga.wallet, amount * 10**saga.seller_decimals // 10**saga.decimals)]
            case _:
                wallet = saga.wallet if isinstance(saga, Payout) else saga.payment.payer
                expected = [(treasury, -amount), (wallet, amount)]
        self.require(ledger.is_final(receipt) and receipt.moves == expected, ON_CHAIN, posting)
        # One transaction may hold several claims or pulls, each of which is credited once.
        for other in () if is_claimed or is_shared else self.tables.sagas.values():
            cited = other.id != saga.id and [p.tx_hash for p in postings_of(other)]
            self.require(posting.tx_hash not in (cited or ()), ON_CHAIN, f"{posting} is not alone")

    def unfinished(self):
        tables = self.tables
        sagas = [
            f"{s.id[:10]} is {s.state} ({s.reason})"
            for s in tables.sagas.values()
            if s.due_at or s.state not in UNTIMED
        ]
        live = [f"{tx_hash} is live" for tx_hash, row in tables.attempts.items() if not row.end]
        queued = [*tables.signals, *tables.unrecorded, *tables.releases]
        refunds = [*self.refunds.unfinished(), *self.sim.people.refunding.unfinished()]
        return [
            *sagas,
            *live,
            *queued,
            *refunds,
            *rotation.unfinished(self.sim),
            *self.channels.unfinished(),
        ]

    def at_rest(self):
        sim, tables = self.sim, self.tables
        for settlement in [s for s in tables.sagas.values() if isinstance(s, Settlement)]:
            ledger, id = sim.ledgers[settlement.network], settlement.id
            pull = ledger.pull_of(settlement.payment)
            pulled = bool(pull and pull.proof)
            is_invalidated = kind_of(settlement.payment) and pull and not pulled
            sim.reached["permit2: its nonce was invalidated"] += bool(is_invalidated)
            self.require(pulled != (settlement.state in ABANDONED_PULL), CONVERGES, settlement)
            if settlement.payout_id:
                self.require(
                    tables.sagas[settlement.payout_id].state is State.SETTLED, CONVERGES, id
                )
        self.advances.at_rest()
        for ledger in sim.ledgers.values():
            self._close_books(ledger)
        self.refunds.at_rest()

    def _close_books(self, ledger):
        sim, network, books = self.sim, ledger.network, Counter()
        sagas = [saga for saga in self.tables.sagas.values() if saga.network == network.id]
        postings = [p for p in self.tables.ledger.values() if p.network == network.id]
        for posting in postings:
            books[posting.source] -= posting.amount
            books[posting.destination] += posting.amount
        paid = [s for s in sagas if isinstance(s, Payout) and s.state is State.SETTLED]
        bridged = [payout for payout in paid if payout.bridged and payout.amount]
        kept_by_circle = sum(Message.decode(p.attested.message).fee_executed for p in bridged)
        received = Counter(seller=sum(map(self._minted, bridged)) + self.channels.delivered(ledger))
        for receipt in ledger.receipts.values():
            if is_call(call := receipt.transaction.call):
                continue
            # A stranger can submit a payment that was never accepted.
            stray = isinstance(call, Pull) and settlement_id(call.payment) not in self.tables.sagas
            for wallet, change in receipt.moves[1:]:
                received[f"stray {wallet}" if stray else wallet.split("-")[0]] += change
        held = sum(
            sim.opening_balances[each] + received[f"stray {each}"]
            for each in network.treasury_addresses
        )
        held += sum(books[account] for account in IN_TREASURY)
        owed = sum(p.dust_out - p.dust_in for p in paid)
        owed += sum(s.amount - s.withheld for s in sagas if s.state is State.ACCRUING)
        owed += sum(r.balance for (_, id), r in self.tables.reserves.items() if id == network.id)
        for name, booked, real in (
            ("treasury", held, sum(ledger.balances[each] for each in network.treasury_addresses)),
            ("in flight", books[Account.IN_FLIGHT], 0),
            ("owed", books[Account.OWED], owed),
            ("refunded", books[Account.REFUNDED], received["buyer"]),
            ("delivered", books[Account.DELIVERED], received["seller"]),
            ("bridge", books[Account.BRIDGE_FEES], kept_by_circle * network.units_per_millionth),
            *self.channels.books(ledger, books),
        ):
            self.require(booked == real, BOOKS_CLOSE, f"{network.id} {name}: {booked} != {real}")
        self.require(books[Account.OWED] >= 0, BOOKS_CLOSE, "more dust was paid than was left")

    def _minted(self, payout):
        destination = self.sim.ledgers[payout.seller_network]
        receipt = destination.spent[Message.decode(payout.attested.message).nonce]
        return receipt.proof.amount * 10**payout.decimals // 10**payout.seller_decimals
