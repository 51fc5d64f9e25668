"""The `ChannelContract` port, through backends that lag and leave logs out."""

from tests.simulation.chains import Node
from tests.simulation.channel_contract import call_for, id_of, payment_of
from tests.simulation.ledger import FINAL_AFTER
from tollway.chains.ports import Refusal, Unavailable
from tollway.messages.calls import Pull
from tollway.saga.channels.calls import ChannelRefund, Sweep
from tollway.saga.channels.contract import Reading, Receivable, Search

AUTHORIZER_KEY = "key"
LEAVES_LOGS_OUT = "chain: logs left out"


def authorizer_of(merchant_id, public_key=AUTHORIZER_KEY):
    return f"{public_key}/{merchant_id}"


class ChannelNode(Node):
    def __init__(self, ledger, process):
        super().__init__(ledger, process, treasury=None)
        self._contract = ledger.channels
        self._hinted_height = 0

    def id_of(self, config):
        return id_of(config)

    def authorizer(self, public_key, merchant_id):
        return authorizer_of(merchant_id, public_key)

    def payment_of(self, config, event):
        return payment_of(self.network.id, config, event)

    async def check_voucher(self, row):
        """Buyers here sign with plain keys, which needs no node."""

    async def check_deposit(self, deposit, terms):
        await self.ask()
        if deposit.payment.identity in self.ledger.spent:
            return await self.answer(None)
        if objection := self.ledger.objection(Pull(deposit.payment)):
            raise Refusal("invalid_payload", objection)
        return await self.answer(deposit.payment)

    async def read(self, ids):
        return await self._read(ids, await self.ask())

    async def read_deep(self, newest):
        if self.ledger.answer_depth == 1:
            return newest
        return await self._read(newest.states, await self._deep_under(newest.height))

    async def _read(self, ids, height):
        storage, time = self._contract.at(height), self.ledger.time_of(height)
        states = {id: storage.of(id) for id in ids}
        block = {"height": height, "block_hash": self.ledger.block_hash(height)}
        return await self.answer(Reading(**block, time=time, states=states))

    async def _deep_under(self, height):
        if await self.ask() < (deep := height - self.ledger.answer_depth + 1):
            raise Unavailable("the node lacks that block")
        return deep

    async def receivable(self, receiver, *, deep=False):
        height = await self.ask()
        storage = self._contract.at(height := await self._deep_under(height) if deep else height)
        claimed, swept = storage.claimed.get(receiver, 0), storage.swept.get(receiver, 0)
        block = {"height": height, "block_hash": self.ledger.block_hash(height)}
        return await self.answer(Receivable(**block, claimed=claimed, swept=swept))

    async def final_height(self):
        return await self.answer(await self.ask() - FINAL_AFTER[self.ledger.family])

    async def is_final(self, block):
        if await self.final_height() < block.height:
            raise Unavailable("the node is behind")
        return block.hash == self.ledger.block_hash(block.height)

    async def height_of(self, tx_hash):
        height, receipt = await self.ask(), self.ledger.receipts.get(tx_hash)
        if receipt is None or receipt.height > height or self.sim.strikes("chain: null reply"):
            raise Unavailable("the node has no such receipt")
        return await self.answer(receipt.height)

    async def changed(self):
        height, seen = await self.ask(), self._hinted_height
        before, after, self._hinted_height = *map(self._contract.at, (seen, height)), height
        ids = [id for id, state in after.states.items() if state != before.of(id)]
        return await self.answer(set(self._as_given(ids)))

    async def final_claims(self, ids, first_height):
        last_height = await self.final_height()
        if first_height < last_height and self.sim.strikes("chain: a search is cut short"):
            last_height = self.sim.random.randrange(first_height, last_height)
        blocks = range(first_height, last_height + 1)
        events = [e for e in self._contract.claims() if e.channel_id in ids and e.height in blocks]
        return Search(self._as_given(events), last_height)

    def _as_given(self, logs):
        return [log for log in logs if not self.sim.strikes(LEAVES_LOGS_OUT)]

    async def upkeep(self, name, work, merchant_id, authorizers):
        for part in _to_sign(work):
            if part.config.receiver_authorizer != authorizer_of(merchant_id):
                raise Refusal("authorizer_address_mismatch", "it is not this merchant's authorizer")
        self.sim.checks.channels.signed(work)
        # The dry run shows it to a node, before any transaction of ours exists.
        self.sim.people.channels.overhear(work)
        return call_for(work, name)


def _to_sign(work):
    if isinstance(work, ChannelRefund):
        return [*_to_sign(work.claim), *([] if work.signature else [work])]
    return [] if isinstance(work, Sweep) or work.signature else work.rows
