"""The SQL of sagas, signals and pools, statement for statement. `tests/store` holds it to that."""

from functools import partial
from itertools import islice

from msgspec.structs import replace

from tests.simulation import advances, channel_store, refunds
from tests.simulation.database import RESTING, Client, Transaction, poll, statement
from tests.simulation.holds import is_in_doubt, is_stopped
from tollway.chains.sender.attempts import End
from tollway.messages.steps import effect_key
from tollway.saga.fees import Tariff
from tollway.saga.pooling import Accrual, Pool, PoolSummary, takes_dust
from tollway.saga.postings import postings_of
from tollway.saga.records import HELD, SAGA_VERSION, Payout, Phase, is_payout_id
from tollway.saga.signals import (
    CHANGED_TERMS,
    HELD_MEMBER,
    Refuse,
    Signal,
    SignalKind,
    Target,
    rule,
)
from tollway.saga.table import VOIDABLE, State
from tollway.store.rosters import Standing
from tollway.store.signals import UnknownSaga

# The columns that the coordinator writes. Findings are never taken back.
PROGRESS = (
    "state",
    "phase",
    "due_at",
    "attempt",
    "attempt_started_at",
    "delivery",
    "silences",
    "reason",
    "reason_code",
)
FINDINGS = ("departure", "departed_at", "attested", "arrival", "pull_tx", "pulled_at", "refund_tx")
FINDINGS += ("lost_at", "payout_id")
FINDINGS += ("included", "version", "retried")


def readable(tables, id):
    """None if it does not exist, or is of a later release."""
    saga = tables.sagas.get(id)
    return saga if saga and saga.version <= SAGA_VERSION else None


def is_free(tables, accrual):
    """It may go into a payout or a reserve now."""
    is_wanted = (accrual.id, SignalKind.REFUND) in tables.signals or accrual.id in tables.holds
    return readable(tables, accrual.id) and not (is_wanted or is_in_doubt(tables, accrual))


def net_of(settlement):
    return settlement.amount - settlement.fee - settlement.withheld


def accrual_of(s, **more):
    money = (s.amount, s.fee, s.payout_fee, s.bridge_fee)
    return Accrual(
        s.id, *money, s.created_at, s.pulled_at, s.protocol, s.traceparent, s.withheld, **more
    )


def releasing(tables):
    return [(tables.sagas[id].merchant_id, tables.sagas[id].network) for id in tables.releases]


def members_left(tables, payout_id):
    return [id for id in tables.members[payout_id] if tables.sagas[id].payout_id == payout_id]


def release(database, id):
    database.write_saga(replace(database.tables.sagas[id], state=State.ACCRUING, payout_id=None))


def is_signed(tables, saga):
    key = effect_key(saga.id, saga.step)
    rows = [tables.attempts[tx_hash] for tx_hash in tables.effects.get(key, ())]
    halting = {tx_hash for treasury in tables.treasuries.values() for tx_hash in treasury.unknown}
    return key in tables.proofs or any(
        row.end in (None, End.LANDED) or row.attempt.signed.tx_hash in halting for row in rows
    )


def waits_for_release(tables, saga):
    return is_stopped(tables, saga) and not (saga.step and is_signed(tables, saga))


def is_outdated(payout, terms):
    fees = dict.fromkeys(("platform_bps", "pull_fee", "payout_fee"), 0)
    tariff = Tariff(
        **fees, min_fee_parts=terms.min_fee_parts, decimals=payout.decimals, bridged=True
    )
    is_too_large = payout.amount > terms.limit and (payout.members > 1 or payout.from_reserve > 0)
    return is_too_large or payout.bridge_fee < tariff.min_fee(payout.amount)


def payouts_of(tables, merchant_id):
    sagas = tables.sagas.values()
    return [s for s in sagas if isinstance(s, Payout) and s.merchant_id == merchant_id]


class SagaTransaction(Transaction):
    async def lock(self, ids):
        def awake(ids):
            found = [readable(self.tables, id) for id in ids]
            return [saga for saga in found if saga and saga.state not in RESTING]

        await self.statement(ids := [saga.id for saga in awake(sorted(ids))])
        return awake(ids)

    async def signed(self, locked):
        return {saga.id for saga in locked if is_signed(self.tables, saga)}

    async def held(self, locked):
        return {saga.id for saga in locked if waits_for_release(self.tables, saga)}

    async def lock_target(self, saga_id):
        sagas = self.tables.sagas
        while True:
            await self.statement()
            if not readable(self.tables, saga_id):
                raise UnknownSaga(saga_id)
            payout_id = saga_id if is_payout_id(saga_id) else sagas[saga_id].paid_by
            await self.statement(ids := [saga_id, payout_id or saga_id])
            settlement = None if is_payout_id(saga_id) else sagas[saga_id]
            if settlement is None or settlement.paid_by == payout_id:
                payout = sagas.get(payout_id)
                is_unfunded = not settlement and await advances.is_unfunded(self, payout)
                signed = is_signed(self.tables, payout or settlement)
                tally = refunds.tally(self.tables, saga_id)
                return Target(
                    settlement=settlement,
                    payout=payout,
                    signed=signed,
                    refunded=tally.amount,
                    open_refunds=tuple(tally.unfinished),
                    is_unfunded=is_unfunded,
                )
            self.unlock(ids)

    def put_signal(self, saga_id, kind, sender="operator"):
        signal = Signal(id=next(self.database.ids), saga_id=saga_id, kind=kind, sender=sender)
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
        tables = self.tables
        held = [key for key in keys if key[0] in tables.merchants and self.lock_merchant(key[0])]
        pools = {key: self._pool(*key, limit) for key in held}
        return [pool for key, pool in pools.items() if not self._must_wait(key)]

    def lock_merchant(self, id):
        if is_ours := self.try_lock(id):
            self.client.sim.checks.refunds.merchant_locked(id)
        return is_ours

    def _must_wait(self, pool):
        tables, reserve = self.tables, self.tables.reserves.get(pool)
        waiting = refunds.waiting_in(tables, *pool)
        return (
            pool in releasing(tables)
            or (reserve and reserve.balance < reserve.target)
            or any(refunds.can_fund(tables, payment) for _, payment in waiting)
        )

    def _pool(self, merchant_id, network, limit):
        tables = self.tables
        merchant = tables.merchants[merchant_id]
        free = (
            accrual_of(s, rent=s.rent, lacked_account=s.lacked_account)
            for s in accruing(tables).get((merchant_id, network), ())
            if is_free(tables, s) and net_of(s) > 0 and self.try_lock(s.id)
        )
        accruals = list(islice(free, limit))
        payouts = [p for p in payouts_of(tables, merchant_id) if p.network == network]
        standing = [p for p in payouts if p.state is not State.VOIDED]
        dust = sum(p.dust_out * (p.departure is not None) - p.dust_in for p in standing)
        return Pool(
            merchant=merchant,
            network=network,
            next_sequence=max((payout.sequence for payout in payouts), default=0) + 1,
            dust=dust if takes_dust(merchant, accruals) else 0,
            full=len(accruals) == limit,
            accruals=accruals,
        )

    async def add_batches(self, batches):
        self.writes += [partial(self._add, batch) for batch in batches]

    def _add(self, batch):
        payout, ids = batch.payout, [member.settlement_id for member in batch.members]
        self.client.sim.checks.payout_opened(batch)
        self.tables.members[payout.id] = ids
        self.database.write_saga(payout)
        joined = {"payout_id": payout.id, "seller_network": payout.seller_network}
        for id in ids:
            self.database.write_saga(
                replace(self.tables.sagas[id], state=State.IN_PAYOUT, **joined)
            )

    lock_advanceable = advances.lock_payable
    lock_exposure = advances.lock_exposure
    add_advances = advances.add
    note_advances = advances.note

    async def lock_new_claims(self, networks, limit):
        await self.statement()
        return channel_store.lock_new_claims(self, networks, limit)

    async def add_claims(self, settlements):
        await self.statement()
        self.writes += [partial(channel_store.credit, self.database, each) for each in settlements]

    async def release_members(self, payout_id):
        """Payouts here are small, so only a member that is locked is left for later."""
        await advances.recall(self, payout_id)
        await self.statement()
        for id in members_left(self.tables, payout_id):
            if self.try_lock(id):
                self.writes.append(partial(release, self.database, id))
            else:
                self.writes.append(partial(self.tables.releases.setdefault, payout_id))

    async def update(self, decisions):
        self.writes += [partial(self._update, d) for d in decisions if d.changed]

    def _update(self, decision):
        saga, before = decision.saga, decision.before
        found = [
            n for n in FINDINGS if getattr(saga, n, None) not in (None, getattr(before, n, None))
        ]
        news = {name: getattr(saga, name) for name in (*PROGRESS, *found)}
        self.database.write_saga(replace(self.tables.sagas[saga.id], **news))
        if decision.needs_recording:
            self.tables.unrecorded[decision.saga.id] = None

    async def journal(self, decisions, messages, sweep_at):
        self.writes += [partial(self.client.sim.checks.journaled, d) for d in decisions]
        rows = {id: (message, sweep_at) for id, message in messages.items()}
        self.writes.append(lambda: self.tables.outbox.update(rows))


def accruing(tables):
    pools = {}
    ready = [saga for saga in tables.sagas.values() if saga.state is State.ACCRUING]
    for settlement in sorted(ready, key=lambda s: s.pulled_at):
        pools.setdefault((settlement.merchant_id, settlement.network), []).append(settlement)
    return pools


def _take_due(table, now, again_at, limit):
    oldest_first = sorted(table.items(), key=lambda row: row[1][1])
    due = {key: item for key, (item, due_at) in oldest_first[:limit] if due_at <= now}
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
        sagas = self.tables.sagas.values()
        due = [s for s in sagas if s.due_at and s.due_at <= now and s.version <= SAGA_VERSION]
        ids = [saga.id for saga in sorted(due, key=lambda saga: saga.due_at)]
        payouts = list(filter(is_payout_id, ids))
        return payouts[:limit] + [id for id in ids if id not in payouts][:limit]

    @poll
    def take_signals(self, now, again_at, limit):
        taken = _take_due(self.tables.signals, now, again_at, limit).values()
        return sorted(taken, key=lambda signal: signal.id)

    @poll
    def pool_summaries(self, *, batching):
        pools = accruing(self.tables)
        left_from_batches = [id for (id, _), p in pools.items() for s in p if s.payout_fee is None]
        return [
            self._summary(merchant, network, free)
            for (id, network), pool in pools.items()
            if bool((merchant := self.tables.merchants[id]).policy or id in left_from_batches)
            == batching
            if (free := [s for s in pool if not is_stopped(self.tables, s)])
            if any(net_of(s) > 0 for s in free)
        ]

    def _summary(self, merchant, network, free):
        pool = [s for s in free if net_of(s) > 0]
        oldest, accepted_at = pool[0], min(s.created_at for s in pool)
        asked_at = merchant.pay_now_at
        was_member = any(free[0].id in ids for ids in self.tables.members.values())
        return PoolSummary(
            merchant=merchant,
            network=network,
            decimals=oldest.decimals,
            owed=sum(map(net_of, pool)),
            first_accepted_at=accepted_at,
            first_pulled_at=oldest.pulled_at,
            stragglers=asked_at is not None
            and accepted_at <= asked_at
            and any(
                self._is_nearly_ready(s) and s.created_at <= asked_at
                for s in self.tables.sagas.values()
                if (s.merchant_id, s.network) == (merchant.id, network)
            ),
            released_until=oldest.pulled_at if was_member else None,
        )

    def _is_nearly_ready(self, saga):
        return (
            saga.state is State.CONFIRMING
            or (saga.state is State.UNCLAIMED and saga.claim is not None)
            or (saga.state is State.ACCRUING and is_in_doubt(self.tables, saga))
        )

    @poll
    def finish_releases(self):
        for payout_id in list(self.tables.releases):
            ids = members_left(self.tables, payout_id)
            if not any(map(self.database.is_locked, ids)):
                self.sim.reach("payout: released a locked member later")
                del self.tables.releases[payout_id]
                for id in ids:
                    release(self.database, id)

    @poll
    def take_advance_candidates(self, now, limit):
        return advances.take_candidates(self.tables, now, limit)

    @poll
    def has_new_claims(self):
        return channel_store.has_new_claims(self.tables)

    @poll
    def bridge_rates(self):
        return self.sim.rates

    @poll
    def step_costs(self):
        return {}

    @poll
    def burn_terms(self):
        return dict(self.tables.burn_terms)

    def is_open_on(self, network):
        rows = [row for row in self.tables.treasuries.values() if row.network == network]
        row = next((row for row in rows if row.standing is Standing.CURRENT), None)
        return row and not row.unknown and row.cleared_epoch == str(self.database.epoch)

    async def void_outdated(self, now):
        self.connect()
        tables = self.tables
        ids = [
            saga.id
            for saga in tables.sagas.values()
            if saga.state in (State.BURNING, State.BURN_PENDING) and saga.phase is Phase.BACKING_OFF
            if readable(tables, saga.id) and (saga.id, SignalKind.VOID) not in tables.signals
            if (terms := tables.burn_terms.get(saga.network)) and is_outdated(saga, terms)
            if self.is_open_on(saga.network)
        ]
        if ids:
            self.sim.reach("payout: outdated by CCTP's terms")
            async with self.transaction() as transaction:
                for id in ids:
                    transaction.put_signal(id, SignalKind.VOID, CHANGED_TERMS)

    async def review_holds(self, now):
        self.connect()
        tables = self.tables
        for saga in [s for s in tables.sagas.values() if s.reason_code == HELD and s.due_at > now]:
            if not (waits_for_release(tables, saga) or self.database.is_locked(saga.id)):
                self.sim.reach("hold: a saga is woken")
                self.database.write_saga(replace(saga, due_at=now))
        ids = [
            payout.id
            for id, members in tables.members.items()
            if not tables.holds.keys().isdisjoint(members)
            if (payout := readable(tables, id)) and payout.state in VOIDABLE and payout.members > 1
            if (id, SignalKind.VOID) not in tables.signals
            if self.is_open_on(payout.network)
        ]
        if ids:
            self.sim.reach("hold: a payment leaves its batch")
            async with self.transaction() as transaction:
                for id in ids:
                    transaction.put_signal(id, SignalKind.VOID, HELD_MEMBER)

    @poll
    def take_unpublished(self, now, again_at, limit):
        return _take_due(self.tables.outbox, now, again_at, limit)

    @poll
    def forget_published(self, published):
        outbox = self.tables.outbox
        for id, message_id in published:
            if id in outbox and outbox[id][0].message_id == message_id:
                del outbox[id]

    # The operator's

    async def send_signal(self, saga_id, kind):
        async with self.transaction() as transaction:
            ruling = rule(kind, await transaction.lock_target(saga_id))
            self.sim.reach(f"signal: {kind}, {type(ruling).__name__.lower()}", saga_id[:10])
            if isinstance(ruling, Refuse):
                return ruling
            transaction.put_signal(saga_id, kind)
        return None

    @statement
    def hold(self, subject):
        if subject not in self.tables.holds:
            self.tables.holds[subject] = None
            self.sim.checks.held(subject)

    @statement
    def release(self, subject):
        self.tables.holds.pop(subject, None)

    async def change_merchant(self, id, **changes):
        async with self.transaction() as transaction:
            await transaction.statement([id])
            new = replace(self.tables.merchants[id], **changes)
            transaction.writes.append(lambda: self.tables.merchants.update({id: new}))
            if "wallet" in changes:
                await transaction.statement([p.id for p in payouts_of(self.tables, id)])
                for payout in payouts_of(self.tables, id):
                    if payout.state in VOIDABLE and payout.purpose is None:
                        transaction.put_signal(payout.id, SignalKind.VOID)

    # The burner's

    @poll
    def save_terms(self, network, terms):
        self.tables.burn_terms[network] = terms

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
