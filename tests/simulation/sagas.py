"""The coordinator's and the gateway's SQL, statement for statement."""

from functools import partial

from msgspec.structs import replace

from tests.simulation.database import Client, Transaction, poll, statement
from tollway.chains.sender.journal import End
from tollway.messages.steps import effect_key
from tollway.saga.pooling import Accrual, Pool, Tally, takes_dust
from tollway.saga.postings import postings_of
from tollway.saga.records import Payout, is_payout_id
from tollway.saga.signals import Kind, Refuse, Signal, Target, rule
from tollway.saga.table import CLAIMABLE, VOIDABLE, State


def is_signed(tables, saga):
    key = effect_key(saga.id, saga.step)
    rows = [tables.attempts[tx_hash] for tx_hash in tables.effects.get(key, ())]
    return key in tables.proofs or any(row.end in (None, End.LANDED) for row in rows)


def payouts_of(tables, merchant_id):
    sagas = tables.sagas.values()
    return [s for s in sagas if isinstance(s, Payout) and s.merchant_id == merchant_id]


class SagaTransaction(Transaction):
    async def lock(self, ids):
        await self.statement(ids := sorted(ids))
        found = [self.tables.sagas[id] for id in ids if id in self.tables.sagas]
        return [s for s in found if s.state not in (State.ACCRUING, State.IN_PAYOUT)]

    async def signed(self, locked):
        return {saga.id for saga in locked if is_signed(self.tables, saga)}

    async def lock_target(self, saga_id):
        sagas = self.tables.sagas
        while True:
            await self.statement()
            payout_id = saga_id if is_payout_id(saga_id) else sagas[saga_id].payout_id
            await self.statement([saga_id, payout_id or saga_id])
            settlement = None if is_payout_id(saga_id) else sagas[saga_id]
            if settlement is None or settlement.payout_id == payout_id:
                payout = sagas.get(payout_id)
                signed = is_signed(self.tables, payout or settlement)
                return Target(settlement=settlement, payout=payout, signed=signed)

    def put_signal(self, saga_id, kind):
        signal = Signal(id=next(self.database.ids), saga_id=saga_id, kind=kind, sender="operator")
        row = (signal, self.client.process.clock())
        self.writes.append(lambda: self.tables.signals.setdefault((saga_id, kind), row))

    async def remove_signal(self, signal):
        key = (signal.saga_id, signal.kind)
        if key not in self.tables.signals or self.tables.signals[key][0] != signal:
            return False
        self.writes.append(lambda: self.tables.signals.pop(key))
        return True

    async def lock_pools(self, keys, limit):
        await self.statement()
        return [self._pool(*key) for key in keys if self.try_lock(key[0])]

    def _pool(self, merchant_id, network):
        tables = self.tables
        merchant = tables.merchants[merchant_id]
        accruals = [
            Accrual(
                *(s.id, s.amount, s.fee, s.payout_fee, s.bridge_fee, s.created_at, s.pulled_at),
                *(s.protocol, s.traceparent),
            )
            for s in _accruing(tables).get((merchant_id, network), ())
            if (s.id, Kind.REFUND) not in tables.signals and self.try_lock(s.id)
        ]
        payouts = [p for p in payouts_of(tables, merchant_id) if p.network == network]
        standing = [p for p in payouts if p.state is not State.VOIDED]
        dust = sum(p.dust_out * (p.departure is not None) - p.dust_in for p in standing)
        return Pool(
            merchant=merchant,
            network=network,
            next_sequence=len(payouts) + 1,
            dust=dust if takes_dust(merchant, accruals) else 0,
            accruals=accruals,
        )

    async def add_batches(self, batches):
        self.writes += [partial(self._add, batch) for batch in batches]

    def _add(self, batch):
        payout, ids = batch.payout, [member.settlement_id for member in batch.members]
        self.client.sim.checks.payout_opened(batch)
        self.tables.members[payout.id] = ids
        self.database.write_saga(payout)
        for id in ids:
            moved = replace(self.tables.sagas[id], state=State.IN_PAYOUT, payout_id=payout.id)
            self.database.write_saga(moved)

    async def release_members(self, payout_id):
        await self.statement(ids := self.tables.members[payout_id])
        for id in ids:
            freed = replace(self.tables.sagas[id], state=State.ACCRUING, payout_id=None)
            self.writes.append(partial(self.database.write_saga, freed))

    async def update(self, decisions):
        self.writes += [partial(self._update, d) for d in decisions if d.changed]

    def _update(self, decision):
        self.database.write_saga(decision.saga)
        if decision.needs_recording:
            self.tables.unrecorded[decision.saga.id] = None

    async def journal(self, decisions, letters, sweep_at):
        self.writes += [partial(self.client.sim.checks.journaled, d) for d in decisions]
        rows = {id: (letter, sweep_at) for id, letter in letters.items()}
        self.writes.append(lambda: self.tables.outbox.update(rows))


def _accruing(tables):
    pools = {}
    ready = [saga for saga in tables.sagas.values() if saga.state is State.ACCRUING]
    for settlement in sorted(ready, key=lambda s: s.pulled_at):
        pools.setdefault((settlement.merchant_id, settlement.network), []).append(settlement)
    return pools


def _take_due(table, now, again_at):
    due = {key: item for key, (item, due_at) in table.items() if due_at <= now}
    table.update((key, (item, again_at)) for key, item in due.items())
    return due


class SagaStore(Client):
    def transaction(self):
        return self.begin(SagaTransaction(self))

    @statement
    def existing(self, ids):
        return self.tables.sagas.keys() & ids

    @poll
    def due(self, now, limit):
        return [s.id for s in self.tables.sagas.values() if s.due_at and s.due_at <= now]

    @poll
    def take_signals(self, now, again_at, limit):
        return list(_take_due(self.tables.signals, now, again_at).values())

    @poll
    def tallies(self, *, batching):
        pools = _accruing(self.tables)
        left_from_batches = [id for (id, _), p in pools.items() for s in p if s.payout_fee is None]
        return [
            self._tally(merchant, network, pool)
            for (id, network), pool in pools.items()
            if bool((merchant := self.tables.merchants[id]).policy or id in left_from_batches)
            == batching
        ]

    def _tally(self, merchant, network, pool):
        asked_at, oldest = merchant.pay_now_at, pool[0]
        was_member = any(oldest.id in ids for ids in self.tables.members.values())
        return Tally(
            merchant=merchant,
            network=network,
            decimals=oldest.decimals,
            owed=sum(s.amount - s.fee for s in pool),
            first_accepted_at=min(s.created_at for s in pool),
            first_pulled_at=oldest.pulled_at,
            stragglers=asked_at is not None
            and any(
                (s.state, s.merchant_id, s.network) == (State.CONFIRMING, merchant.id, network)
                and s.created_at <= asked_at
                for s in self.tables.sagas.values()
            ),
            released_until=oldest.pulled_at if was_member else None,
        )

    @poll
    def bridge_rates(self):
        return self.sim.rates

    @poll
    def release_more(self):
        """Payouts here are small enough to release their members at once."""
        return False

    @poll
    def take_letters(self, now, again_at, limit):
        return _take_due(self.tables.outbox, now, again_at)

    @poll
    def forget_letters(self, published):
        outbox = self.tables.outbox
        for id, message_id in published:
            if id in outbox and outbox[id][0].message_id == message_id:
                del outbox[id]

    # The gateway's

    @statement
    def find(self, id):
        return self.tables.sagas.get(id)

    @statement
    def accept(self, settlement):
        if is_new := settlement.id not in self.tables.sagas:
            self.database.write_saga(settlement)
        return is_new

    async def claim(self, id, caller):
        await self.wait_for_rows([id])
        row = self.tables.sagas.get(id)
        if row and row.claim is None and row.state in CLAIMABLE:
            due_at = self.process.clock() if row.state is State.UNCLAIMED else row.due_at
            self.database.write_saga(row := replace(row, claim=caller, due_at=due_at))
            await self.reply()
        return row

    async def send_signal(self, saga_id, kind):
        async with self.transaction() as transaction:
            ruling = rule(kind, await transaction.lock_target(saga_id))
            self.sim.reach(f"signal: {kind}, {type(ruling).__name__.lower()}", saga_id[:10])
            if not isinstance(ruling, Refuse):
                transaction.put_signal(saga_id, kind)

    async def change_merchant(self, id, **changes):
        async with self.transaction() as transaction:
            await transaction.statement([id])
            new = replace(self.tables.merchants[id], **changes)
            transaction.writes.append(lambda: self.tables.merchants.update({id: new}))
            if "wallet" in changes:
                await transaction.statement([p.id for p in payouts_of(self.tables, id)])
                for payout in payouts_of(self.tables, id):
                    if payout.state in VOIDABLE:
                        transaction.put_signal(payout.id, Kind.VOID)

    # The recorder's

    @poll
    def record(self, *ids):
        tables = self.tables
        found = [tables.sagas[id] for id in (*tables.unrecorded, *ids) if id in tables.sagas]
        tables.unrecorded.clear()
        for saga in found:
            for posting in postings_of(saga):
                tables.ledger.setdefault((posting.reference, posting.kind), posting)
        return [saga.id for saga in found]
