"""Circle's attestation service, and the poller's SQL."""

from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from tests.simulation.database import Client, poll, statement
from tests.simulation.ledger import Transaction
from tests.simulation.loop import EPOCH
from tollway.chains.cctp import FAST, Message
from tollway.chains.iris import Answer, IrisAway, Throttled
from tollway.messages.calls import Mint
from tollway.messages.outcomes import Attested
from tollway.saga.table import State
from tollway.store.attestations import LEASE_SECONDS, Poll


class Notary:
    def __init__(self, sim):
        self._sim = sim
        self._by_domain = {ledger.network.domain: ledger for ledger in sim.ledgers.values()}
        # By nonce: the attestation, and the time from which it is out.
        self._attested = {}
        self._expired = []
        # By nonce: its burn's hash. By hash: the nonce that was last given to it.
        self.burn_of, self._last_nonce = {}, {}

    def nonce_of(self, network, tx_hash):
        """Circle does not say how it makes one, so a burn gets a new one in each new block."""
        receipt = self._sim.ledgers[network].receipts.get(tx_hash)
        if not (receipt and receipt.proof):
            return None
        return sha256(f"{tx_hash} {receipt.height}".encode()).digest()

    def stands_by(self, mint):
        return mint.attestation not in self._expired

    def answer(self, domain, tx_hash):
        sim, ledger = self._sim, self._by_domain[domain]
        # What it has signed it goes on serving, though the burn is gone.
        nonce = self.nonce_of(ledger.network.id, tx_hash) or self._last_nonce.get(tx_hash)
        if nonce is None:
            return Answer()
        if nonce not in self._attested:
            sent = Message.decode((receipt := ledger.receipts[tx_hash]).proof.message)
            if sent.min_finality_threshold > FAST and not ledger.is_final(receipt):
                return Answer()
            self.burn_of[nonce], self._last_nonce[tx_hash] = tx_hash, nonce
            fee = sim.random.randint(0, sent.max_fee)
            self._attest(replace(sent, nonce=nonce, fee_executed=fee))
        attested, ready_at = self._attested[nonce]
        if sim.loop.now < ready_at:
            return Answer()
        if sim.strikes("iris: wrong message"):
            wrong = replace(Message.decode(attested.message), mint_recipient=b"thief".ljust(32))
            return Answer([replace(attested, message=wrong.encode())])
        return Answer([attested])

    def reattest(self, nonce):
        attested, _ = self._attested[nonce]
        message = Message.decode(attested.message)
        network = self._by_domain[message.source_domain].network.id
        stands = self.nonce_of(network, self.burn_of[nonce]) == nonce
        if agrees := stands and attested.attestation in self._expired:
            self._attest(message)
        return agrees

    def _attest(self, message):
        sim = self._sim
        attested = Attested(message.encode(), sim.random.randbytes(65))
        silence = 70 * sim.strikes("iris: silent")
        self._attested[message.nonce] = (attested, sim.loop.now + silence)
        if sim.strikes("iris: attestation expires"):
            sim.outside(sim.random.choice((0, 3, 25)), self._expired.append, attested.attestation)
        if sim.strikes("stranger: mints"):
            mint = Mint(message=attested.message, attestation=attested.attestation, wallet="")
            destination = self._by_domain[message.destination_domain]
            theirs = Transaction(signer="stranger", call=mint, price=9)
            sim.outside(sim.random.uniform(0, 6), destination.submit, theirs)


class Iris:
    def __init__(self, process):
        self._process, self._sim = process, process.sim

    async def messages(self, source_domain, tx_hash):
        await self._ask()
        return self._sim.iris.answer(source_domain, tx_hash)

    async def reattest(self, nonce):
        await self._ask()
        return self._sim.iris.reattest(nonce)

    async def _ask(self):
        await self._process.hop()
        if self._sim.strikes("iris: error"):
            raise IrisAway("Iris answered 503")
        if self._sim.strikes("iris: 429"):
            raise Throttled("Iris answered 429")


class _Row(Struct, frozen=True):
    poll: Poll
    due_at: float
    attested: Attested | None = None


class Polls(Client):
    @statement
    def register(self, polls):
        for new in polls:
            old = self.tables.polls.get(new.command.saga_id)
            if old is None or new.command.delivery > old.poll.command.delivery:
                first = new.task.not_before or EPOCH
                due_at = max(self.sim.loop.now, (first - EPOCH).total_seconds())
                self.tables.polls[new.command.saga_id] = _Row(new, due_at)
        return [None] * len(polls)

    @poll
    def take_due(self, most):
        if self.sim.loop.now < self.sim.iris_paused_until:
            return []
        return [row.poll for row in self._lease(attested=False)]

    @statement
    def take_turns(self, count, per_second):
        return None if self.sim.loop.now < self.sim.iris_paused_until else 0

    @statement
    def pause(self, seconds):
        self.sim.iris_paused_until = self.sim.loop.now + seconds

    @statement
    def put_off(self, poll, seconds, attested=None):
        rows, id = self.tables.polls, poll.command.saga_id
        if id in rows and rows[id].poll.command.delivery == poll.command.delivery:
            rows[id] = _Row(poll, self.sim.loop.now + seconds, attested)

    @statement
    def forget(self, poll):
        rows, id = self.tables.polls, poll.command.saga_id
        if id in rows and rows[id].poll.command.delivery == poll.command.delivery:
            del rows[id]

    @poll
    def unheard(self, most):
        wanted = []
        for row in self._lease(attested=True):
            payout = self.tables.sagas.get(id := row.poll.command.saga_id)
            if payout and payout.state in (State.ATTESTING, State.ATTESTATION_TIMEOUT):
                wanted.append((row.poll, row.attested))
            else:
                del self.tables.polls[id]
        return wanted

    def _lease(self, *, attested):
        rows, now = self.tables.polls, self.sim.loop.now
        due = {id: r for id, r in rows.items() if r.due_at <= now and bool(r.attested) == attested}
        rows.update((id, replace(row, due_at=now + LEASE_SECONDS)) for id, row in due.items())
        return due.values()
