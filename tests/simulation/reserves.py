"""The SQL of reserves, statement for statement. `tests/store` holds it to that.

A run has too few rows to fill a page, so the limits on pages are left out.
"""

from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from tests.simulation import refunds
from tests.simulation.database import ReserveRow, poll, statement
from tests.simulation.sagas import (
    SagaStore,
    SagaTransaction,
    accrual_of,
    accruing,
    is_free,
    is_signed,
    net_of,
    payouts_of,
    readable,
    releasing,
)
from tollway.saga.records import RESERVE_VERSION, Purpose, Settlement
from tollway.saga.reserves import Funded, Need, Reserve
from tollway.saga.signals import SHORT_REFUND, SignalKind
from tollway.saga.table import ABANDONED_PULL, GOING_BACK, VOIDABLE


def _decidable(tables, pool):
    return [
        (refund, payment)
        for refund, payment in refunds.waiting_in(tables, *pool)
        if readable(tables, payment.id)
        if refunds.can_fund(tables, payment) or payment.state in ABANDONED_PULL | GOING_BACK
    ]


def _can_give(tables, accruals):
    return any(is_free(tables, s) and net_of(s) > 0 for s in accruals)


def funded_of(tables, settlement_id):
    sent = [sent for _, sent in refunds.standing_refunds(tables, settlement_id) if sent]
    amount, fees = sum(p.amount for p in sent), sum(p.payout_fee for p in sent)
    return Funded(count=len(sent), amount=amount, fees=fees)


def given_by_held(tables, pool, subjects):
    """What these payments gave beyond the cost of their own refunds."""
    held = [s for s in map(tables.sagas.get, subjects) if isinstance(s, Settlement)]
    return sum(_given_beyond(tables, s, 0) for s in held if (s.merchant_id, s.network) == pool)


def _given_beyond(tables, payment, may_give):
    own = funded_of(tables, payment.id)
    return max(payment.withheld - max(may_give, own.amount + own.fees), 0)


def _kept(tables, pool, locked):
    unread = [s for s in accruing(tables).get(pool, ()) if s.id not in (*locked, *tables.holds)]
    fees = sum(_given_beyond(tables, s, s.amount - s.fee) for s in unread)
    return fees + given_by_held(tables, pool, tables.holds)


class ReserveTransaction(SagaTransaction):
    async def lock_reserve(self, merchant_id, network):
        tables, pool = self.tables, (merchant_id, network)
        await self.statement()
        if not self.client.is_open_on(network):
            return None
        if merchant_id not in tables.merchants or not self.lock_merchant(merchant_id):
            return None

        await self.statement()
        if (waiting := self._lock_waiting(pool)) is None:
            return None
        payments = [payment.id for _, payment in waiting]

        await self.statement()
        accruals = [
            accrual_of(s)
            for s in sorted(accruing(tables).get(pool, ()), key=lambda s: (s.pulled_at, s.id))
            if s.id in payments or s.withheld > 0 or net_of(s) > 0
            if is_free(tables, s) and self.try_lock(s.id)
        ]

        await self.statement()
        locked = [accrual.settlement_id for accrual in accruals]
        ids = [*payments, *locked]
        refunded = [id for id in ids if refunds.standing_refunds(tables, id)]
        row = tables.reserves.get(pool, ReserveRow())
        sequences = [p.sequence for p in payouts_of(tables, merchant_id) if p.network == network]
        return Reserve(
            merchant=tables.merchants[merchant_id],
            network=network,
            balance=row.balance,
            target=row.target,
            next_sequence=max(sequences, default=0) + 1,
            waiting=waiting,
            accruals=accruals,
            unread_refunds=len(refunds.waiting_in(tables, *pool)) - len(waiting),
            kept=_kept(tables, pool, locked),
            funded={id: funded_of(tables, id) for id in refunded},
            unfinished=frozenset(id for id in refunded if refunds.tally(tables, id).unfinished),
        )

    def _lock_waiting(self, pool):
        found = _decidable(self.tables, pool)
        locked = [
            (refund, payment)
            for refund, payment in found
            if self.try_lock(refunds.lock_of(refund.id)) and self.try_lock(payment.id)
        ]
        return found and (list(takewhile(locked.__contains__, found)) or None)

    async def apply_funding(self, funding, now):
        await self.statement()
        unread = refunds.waiting_in(self.tables, funding.merchant_id, funding.network)
        short = [
            refund.id
            for refund, payment in (unread if funding.shortfall else ())
            if refunds.can_fund(self.tables, payment) and not refund.short_at
            if self.try_lock(refunds.lock_of(refund.id))
        ]
        self.writes.append(partial(self._apply, funding, short, now))

    def _apply(self, funding, short, now):
        tables, pool = self.tables, (funding.merchant_id, funding.network)
        sent = [b.payout for b in funding.batches if b.payout.purpose is Purpose.REFUND]
        for id in (*(payout.settlement_id for payout in sent), *funding.withheld):
            row = tables.sagas[id]
            withheld = funding.withheld.get(id, row.withheld)
            version = max(row.version, RESERVE_VERSION)
            self.database.write_saga(replace(row, withheld=withheld, version=version))
        for payout in sent:
            refunds.update(tables, payout.id, funded_at=now)
        for id, why in funding.refused.items():
            self.client.sim.reach("refund: cancelled, since its pull was reversed", id[:10])
            refunds.update(tables, id, cancelled_at=now, cancel_reason=why)
        for id in short:
            if refunds.is_waiting(tables.refunds[id]):
                refunds.update(tables, id, short_at=now)
                self.client.sim.checks.refunds.found_short(tables.refunds[id])
        for batch in funding.batches:
            self._add(batch)
        if funding.withheld or funding.batches:
            self.database.add_to_reserve(pool, funding.balance_change)
        self.client.sim.checks.refunds.funded(pool, funding.balance_change)


class ReserveStore(SagaStore):
    def transaction(self):
        return self.begin(ReserveTransaction(self))

    @poll
    def reserve_needs(self):
        tables = self.tables
        # A payment that has given anything has made a row of `reserves`.
        pools = {*tables.reserves, *((r.merchant_id, r.network) for r in tables.refunds.values())}
        found = (self._need(pool) for pool in sorted(pools) if tables.holds.keys().isdisjoint(pool))
        return list(filter(None, found))

    def _need(self, pool):
        tables = self.tables
        row, accruals = tables.reserves.get(pool, ReserveRow()), accruing(tables).get(pool, ())
        waiting, is_low = _decidable(tables, pool), row.balance < row.target
        has_spent = any(s.withheld > 0 and net_of(s) <= 0 for s in accruals)
        if not (waiting or has_spent or row.balance > row.target or (is_low and accruals)):
            return None
        return Need(
            merchant_id=pool[0],
            network=pool[1],
            balance=row.balance,
            target=row.target,
            waiting=len(waiting),
            is_urgent=any(refund.short_at is None for refund, _ in waiting)
            or (bool(waiting or is_low) and _can_give(tables, accruals)),
        )

    async def void_for_refunds(self, funding, now):
        self.connect()
        if ids := self._to_void(funding):
            self.sim.reach("refund: voids a payout")
            async with self.transaction() as transaction:
                for id in ids:
                    transaction.put_signal(id, SignalKind.VOID, SHORT_REFUND)

    def _to_void(self, funding):
        tables, pool = self.tables, (funding.merchant_id, funding.network)
        unsigned = [
            payout
            for payout in payouts_of(tables, funding.merchant_id)
            if payout.network == funding.network and payout.state in VOIDABLE
            if payout.purpose is None and readable(tables, payout.id)
            if not is_signed(tables, payout)
        ]
        if (
            pool in releasing(tables)
            or any((payout.id, SignalKind.VOID) in tables.signals for payout in unsigned)
            or _can_give(tables, accruing(tables).get(pool, ()))
        ):
            return []
        payments = filter(None, (tables.sagas.get(r.settlement_id) for r in funding.short))
        own = {payment.payout_id for payment in payments}
        unsigned.sort(key=lambda p: (p.id not in own, -p.created_at.timestamp(), p.id))
        ids, before = [], 0
        for payout in unsigned:
            if before < funding.shortfall:
                ids.append(payout.id)
            before += payout.amount
        return ids

    # The gateway's

    @statement
    def set_target(self, merchant_id, network, target):
        row = self.tables.reserves.get((merchant_id, network), ReserveRow())
        self.tables.reserves[merchant_id, network] = replace(row, target=target)
