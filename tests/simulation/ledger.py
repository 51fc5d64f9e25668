"""One chain: balances, a pool of waiting transactions, and blocks that can be undone."""

from collections import Counter
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from tests.simulation.channel_contract import Contract, Revert, is_call, is_claim, is_deposit
from tests.simulation.loop import EPOCH
from tollway.chains.cctp import Message, finality_threshold
from tollway.chains.fence import is_fence
from tollway.chains.ports import UPTO, BurnTerms
from tollway.messages.calls import Burn, Call, Mint, Proof, Pull, Transfer, Upkeep

BLOCK_SECONDS = 4
FIRST_HEIGHT = 11
# Blocks on top of the one that is final.
FINAL_AFTER = {"evm": 4, "solana": 2, "stellar": 0}
BURNS_THE_GAS = "buyer: burns a shared transaction's gas"
STALE = "the attestation has expired"
TOO_LOW = "the balance is too low"
UNAPPROVED = "the treasury has given no allowance"


class Transaction(Struct, frozen=True, kw_only=True):
    signer: str
    # None for a filler.
    call: Call | None
    nonce: int | None = None
    price: int = 1
    last_height: int | None = None
    memo: str = ""
    # The treasury whose key authorized it.
    treasury: str | None = None
    # In place of `call`, the pulls that share it. Each gets a receipt of its own.
    members: tuple[Pull, ...] = ()


class Receipt(Struct, frozen=True):
    tx_hash: str
    transaction: Transaction
    height: int
    failure: str | None
    proof: Proof | None
    moves: list[tuple[str, int]]
    # The authorization or message that it used up.
    spent: str | bytes | None
    place: int = 0


def id_of(tx_hash, place):
    return f"{tx_hash}/{place}" if place else tx_hash


def hash_of(transaction):
    return sha256(repr(transaction).encode()).hexdigest()[:10]


def ticket_of(call):
    match call:
        case Pull(payment):
            return payment.identity
        case Mint():
            return Message.decode(call.message).nonce
        case Upkeep() if not (is_fence(call) or is_call(call)):
            return call.name
    return None


def approval_of(treasury):
    return f"approve:{treasury}"


def kind_of(payment):
    """`permit2` or `upto`, or nothing for any other payment."""
    return payment.identity.split(":")[1] if payment.identity.startswith("permit2:") else ""


def last_height_of(payment):
    return int(payment.authorization)


class Ledger:
    def __init__(self, sim, network):
        self.sim, self.network, self.family = sim, network, network.family
        self.height, self.answer_depth = FIRST_HEIGHT - 1, 1
        self.channels, self.largest_claim = Contract(self), 0
        self.balances, self.nonces = Counter(), Counter()
        self.pool, self.receipts, self.spent = {}, {}, {}
        # What the bytes of each signed transaction say.
        self.signed = {}
        self.followers = []
        self.troubles = {}
        # The height from which each reorganisation replaced the blocks, and the head at that time.
        self._forks = []
        self.terms = BurnTerms(limit=10**13)
        self._next_block()

    @property
    def final(self):
        return self.height - FINAL_AFTER[self.family]

    def is_final(self, receipt):
        return receipt is not None and receipt.height <= self.final

    def block_hash(self, height):
        return f"{height}/{sum(first <= height <= last for first, last in self._forks)}"

    def time_of(self, height=None):
        height = self.height if height is None else height
        return int(EPOCH.timestamp()) + (height - FIRST_HEIGHT) * BLOCK_SECONDS

    def pull_of(self, payment):
        """The receipt that spent it. A claim's reads as if the buyer had paid the receiver."""
        if not is_claim(payment):
            return self.spent.get(payment.identity)
        if (event := self.channels.event_of(payment)) is None:
            return None
        tx_hash, amount = event.tx_hash, payment.amount
        proof = Proof(tx_hash=tx_hash, event_id=f"{tx_hash}:{payment.identity}", amount=amount)
        moves = [(payment.payer, -amount), (payment.pay_to, amount)]
        return replace(self.receipts[tx_hash], proof=proof, moves=moves)

    def suffers(self, trouble):
        return self.sim.loop.now < self.troubles.get(trouble, 0)

    @property
    def price(self):
        return 4 if self.suffers("chain: congested") else 1

    def objection(self, call, treasury=None):
        """Why the call would fail in the next block."""
        if is_call(call):
            try:
                self.channels.run(call)
            except Revert as revert:
                return str(revert)
        if isinstance(call, Upkeep | None):
            return None
        if ticket_of(call) in self.spent:
            return "it is already used"
        if isinstance(call, Pull) and self.height >= last_height_of(call.payment):
            return "the authorization has expired"
        if self.suffers("chain: token paused"):
            return "the token is paused"
        if isinstance(call, Mint) and not self.sim.iris.stands_by(call):
            return STALE
        if isinstance(call, Burn) and call.max_fee < self._min_fee(call.amount):
            return "the burn offers too low a fee"
        if isinstance(call, Burn) and call.amount > self.terms.limit:
            return "the burn is above the limit"
        is_approved = self.family == "solana" or approval_of(treasury) in self.spent
        if isinstance(call, Burn) and not is_approved:
            return UNAPPROVED
        if any(
            self.balances[wallet] + change < 0 for wallet, change in self._moves(call, treasury)
        ):
            return TOO_LOW
        return None

    def sender_for(self, call):
        """The one key that may send the call, or None if anyone may."""
        is_upto = isinstance(call, Pull) and kind_of(call.payment) == UPTO
        return self.network.gas_addresses[0] if is_upto else None

    def _min_fee(self, amount):
        parts, units = self.terms.min_fee_parts, self.network.units_per_millionth
        return parts and max(1, amount // units * parts // 10**7) * units

    def change_terms(self):
        """A payment above the limit would wait for a person, so each one so far still fits."""
        random, payments = self.sim.random, self.sim.checks.payments.values()
        largest = max(p.amount for p in payments if p.network == self.network.id)
        largest = max(largest, self.largest_claim, self.sim.checks.early.largest_burn)
        parts = random.choice((0, 1000, 50_000, 3_000_000))
        self.terms = BurnTerms(limit=random.choice((largest, 10**13)), min_fee_parts=parts)

    def submit(self, transaction):
        """Gives the node's complaint, if it has one."""
        tx_hash, nonce = hash_of(transaction), transaction.nonce
        if tx_hash in self.receipts or tx_hash in self.pool:
            return None
        if nonce is not None and nonce < self.nonces[transaction.signer]:
            return "nonce too low"
        # The rival stays: another node may hold it, and may have it mined.
        if any(rival.price >= transaction.price for rival in self.rivals(transaction)):
            return "replacement underpriced"
        self.pool[tx_hash] = transaction
        return None

    def rivals(self, transaction):
        slot = (transaction.signer, transaction.nonce)
        return [
            t for t in self.pool.values() if t.nonce is not None and slot == (t.signer, t.nonce)
        ]

    def pending_nonce(self, signer):
        nonce, waiting = self.nonces[signer], {(t.signer, t.nonce) for t in self.pool.values()}
        while (signer, nonce) in waiting:
            nonce += 1
        return nonce

    def cancel(self, payment):
        """The payer uses up the authorization on something else."""
        self.submit(Transaction(signer=payment.payer, call=None, memo=payment.identity))

    def undo_pull(self, payment):
        if (receipt := self.spent.get(payment.identity)) and not self.is_final(receipt):
            self._undo(receipt.height)

    def open_a_gap(self, hashes):
        """The node loses the first of these transactions, and keeps the rest queued behind it."""
        first, *rest = sorted(hashes, key=lambda tx_hash: self.signed[tx_hash].nonce)
        if heights := [self.receipts[h].height for h in hashes if h in self.receipts]:
            self._undo(min(heights))
        self.pool |= {tx_hash: self.signed[tx_hash] for tx_hash in rest}
        for rival in self.rivals(self.signed[first]):
            del self.pool[hash_of(rival)]

    def _next_block(self):
        sim = self.sim
        sim.outside(BLOCK_SECONDS, self._next_block)
        young = [r for r in self.receipts.values() if r.height > self.final]
        if young and sim.strikes("chain: reorganised", self.network.id):
            self._undo(sim.random.choice(young).height)
        self.height += 1
        waiting = list(self.pool.items())
        sim.random.shuffle(waiting)
        for tx_hash, transaction in sorted(waiting, key=lambda item: item[1].nonce or 0):
            turn = 0 if transaction.nonce is None else transaction.nonce
            turn -= 0 if transaction.nonce is None else self.nonces[transaction.signer]
            expired = self.height > (transaction.last_height or self.height)
            if turn < 0 or expired or sim.strikes("chain: evicted", tx_hash):
                del self.pool[tx_hash]
            elif turn > 0:
                sim.reached["chain: a transaction waits behind a gap"] += 1
            elif transaction.price >= self.price:
                self._execute(tx_hash, self.pool.pop(tx_hash))
        followers, self.followers = self.followers, []
        for follower in followers:
            if not follower.done():
                follower.set_result(None)

    def _execute(self, tx_hash, transaction):
        if not transaction.members:
            self._make_call(tx_hash, transaction)
            return
        is_sunk = self.sim.strikes(BURNS_THE_GAS, tx_hash)
        for place, pull in enumerate(transaction.members):
            part = replace(transaction, call=pull, nonce=None if place else transaction.nonce)
            self._make_call(tx_hash, part, place, "a payer burned its gas" if is_sunk else None)

    def _make_call(self, tx_hash, transaction, place=0, failure=None):
        call = transaction.call
        failure = failure or self.objection(call, transaction.treasury)
        if self.sender_for(call) not in (None, transaction.signer):
            self.sim.reach("upto: a stranger's pull reverts", tx_hash)
            failure = "only the named key may send it"
        if call and not failure and self.sim.strikes("chain: reverted", tx_hash):
            failure = "it ran out of gas"
        ticket = ticket_of(call) if call else transaction.memo or None
        # Solana runs a buyer's message once, even if it fails.
        runs_once = self.family == "solana" and isinstance(call, Pull)
        spent = ticket if ticket not in self.spent and (runs_once or not failure) else None
        moves = self._moves(call, transaction.treasury) if call and not failure else []
        proof = self._proof(tx_hash, call, moves, place) if call and not failure else None
        receipt = Receipt(tx_hash, transaction, self.height, failure, proof, moves, spent, place)
        self.sim.note(f"{self.network.id} mines {tx_hash} {type(call).__name__} {failure or ''}")
        self.receipts[id_of(tx_hash, place)] = receipt
        self.nonces[transaction.signer] += transaction.nonce is not None
        if spent:
            self.spent[spent] = receipt
        for wallet, change in moves:
            self.balances[wallet] += change
        if proof and (is_call(call) or is_deposit(call)):
            self.channels.versions.append(version := self.channels.run(call, tx_hash))
            self.sim.checks.channels.ran(version, transaction.signer)
        self.sim.checks.mined(self, receipt)

    def _undo(self, height):
        self.channels.undo(height)
        self._forks.append((height, self.height))
        for receipt in reversed([r for r in self.receipts.values() if r.height >= height]):
            transaction = receipt.transaction
            self.sim.reach(f"reorganised away: {type(transaction.call).__name__}", receipt.tx_hash)
            del self.receipts[id_of(receipt.tx_hash, receipt.place)]
            self.spent.pop(receipt.spent, None)
            self.nonces[transaction.signer] -= transaction.nonce is not None
            for wallet, change in receipt.moves:
                self.balances[wallet] -= change
            if not receipt.place and self.sim.random.random() < 0.3:
                whole = self.signed[receipt.tx_hash] if transaction.members else transaction
                self.pool[receipt.tx_hash] = whole

    def _moves(self, call, treasury):
        match call:
            case Pull(payment):
                return [(payment.payer, -payment.amount), (payment.pay_to, payment.amount)]
            case Transfer():
                return [(treasury, -call.amount), (call.recipient, call.amount)]
            case Burn():
                return [(treasury, -call.amount)]
            case Mint():
                message = Message.decode(call.message)
                minted = (message.amount - message.fee_executed) * self.network.units_per_millionth
                return [(message.mint_recipient.rstrip(b"\0").decode(), minted)]
            case Upkeep() if is_call(call):
                return self.channels.run(call).moves
        return []

    def _proof(self, tx_hash, call, moves, place):
        if is_call(call):
            return Proof(tx_hash=tx_hash, event_id=f"{tx_hash}:upkeep")
        message = b""
        if isinstance(call, Burn):
            units = self.network.units_per_millionth
            message = Message(
                source_domain=self.network.domain,
                destination_domain=call.destination_domain,
                **dict.fromkeys(("sender", "recipient", "burn_token", "message_sender"), bytes(32)),
                destination_caller=call.target.caller,
                min_finality_threshold=finality_threshold(call),
                mint_recipient=call.target.recipient,
                # What six decimals cannot carry is lost, and the books would show it.
                amount=call.amount // units,
                max_fee=call.max_fee // units,
            ).encode()
        amount = abs(moves[-1][1]) if moves else 0
        return Proof(tx_hash=tx_hash, event_id=f"{tx_hash}:{place}", amount=amount, message=message)
