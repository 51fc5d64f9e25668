"""The SQL of advances, statement for statement. `tests/store` holds it to that."""

from datetime import timedelta

from msgspec.structs import replace

from tests.simulation import refunds
from tests.simulation.database import AdvanceTotals
from tests.simulation.holds import is_stopped
from tests.simulation.treasuries import exposure, roster_of
from tollway.saga.advances import accrual_of, may_be_advanced
from tollway.saga.pooling import Pool
from tollway.saga.records import ADVANCE_VERSION, SAGA_VERSION, Payout
from tollway.saga.signals import REVERSED_PULL, SignalKind
from tollway.saga.table import State
from tollway.store import advances


def _lock(network):
    return "advances", network


def _count(tables, network, outstanding, lost=0):
    old = tables.advance_totals.get(network, AdvanceTotals())
    tables.advance_totals[network] = AdvanceTotals(old.outstanding + outstanding, old.lost + lost)


async def note(transaction, news, now):
    tables, counted = transaction.tables, sorted({*news.repaid, *news.lost})
    await transaction.statement(list(map(_lock, counted)))
    for id in news.unfunded:
        transaction.put_signal(id, SignalKind.VOID, REVERSED_PULL)

    def write():
        for settlement in news.candidates:
            tables.advance_candidates.setdefault(settlement.id, (settlement.network, now, now))
        for network in counted:
            lost = news.lost.get(network, 0)
            _count(tables, network, -news.repaid.get(network, 0) - lost, lost)

    transaction.writes.append(write)


def take_candidates(tables, now, limit):
    found, queue = {}, tables.advance_candidates
    for id, (network, queued_at, due_at) in sorted(queue.items(), key=lambda r: r[1][2])[:limit]:
        if due_at > now:
            break
        if queued_at < now - timedelta(seconds=advances.CANDIDATE_SECONDS):
            del queue[id]
        else:
            queue[id] = (network, queued_at, now + max(now - queued_at, advances.FIRST_PAUSE))
            found.setdefault(network, []).append(id)
    return found


async def lock_payable(transaction, network, ids):
    await transaction.statement()
    tables, pools = transaction.tables, []
    claimed = [s for s in map(tables.sagas.get, ids) if s and s.claim and s.network == network]
    claimed.sort(key=lambda s: (s.created_at, s.id))
    for id in sorted({s.merchant_id for s in claimed}):
        if (merchant := tables.merchants[id]).policy or not transaction.lock_merchant(id):
            continue
        locked = [s for s in claimed if s.merchant_id == id and transaction.try_lock(s.id)]
        signed = await transaction.signed(ready := list(filter(may_be_advanced, locked)))
        free = [accrual_of(s) for s in ready if s.id in signed and _is_free(tables, s)]
        if free and not _must_wait(tables, (id, network)):
            own = [s for s in tables.sagas.values() if (s.merchant_id, s.network) == (id, network)]
            last = max((s.sequence for s in own if isinstance(s, Payout)), default=0)
            fields = {"next_sequence": last + 1, "dust": 0, "accruals": free}
            pools.append(Pool(merchant=merchant, network=network, **fields))
    return pools


def _is_free(tables, settlement):
    is_wanted = (settlement.id, SignalKind.REFUND) in tables.signals
    is_kept = settlement.id in tables.replies or is_stopped(tables, settlement)
    return settlement.version <= SAGA_VERSION and not (is_wanted or is_kept)


def _must_wait(tables, pool):
    reserve = tables.reserves.get(pool)
    return (reserve and reserve.balance < reserve.target) or refunds.waiting_in(tables, *pool)


async def lock_exposure(transaction, network):
    await transaction.statement([_lock(network.id)])
    roster = roster_of(transaction.database, network)
    return await exposure(transaction, roster) if advances.is_steady(roster) else None


async def add(transaction, pools, batches):
    await transaction.statement()
    database, tables = transaction.database, transaction.tables

    def write():
        for accrual in (each for pool in pools for each in pool.accruals):
            tables.advance_candidates.pop(accrual.settlement_id, None)
        for batch in batches:
            payout = batch.payout
            payment = tables.sagas[payout.settlement_id]
            database.sim.checks.payout_opened(batch)
            tables.members[payout.id] = [payment.id]
            database.write_saga(payout)
            version = max(payment.version, ADVANCE_VERSION)
            news = {"advance_id": payout.id, "seller_network": payout.seller_network}
            database.write_saga(replace(payment, version=version, **news))
            _count(tables, payout.network, payout.gross)

    transaction.writes.append(write)


async def recall(transaction, payout_id):
    tables = transaction.tables
    if not (payout := tables.sagas[payout_id]).advanced:
        return
    await transaction.statement([payout.settlement_id])
    await transaction.statement([_lock(payout.network)])

    def write():
        if (payment := tables.sagas[payout.settlement_id]).advance_id == payout_id:
            transaction.database.write_saga(replace(payment, advance_id=None))
            _count(tables, payout.network, 0 if payment.payout_id else -payment.amount)

    transaction.writes.append(write)


async def is_unfunded(transaction, payout):
    if not payout.advanced or payout.lost_at:
        return False
    await transaction.statement([payout.settlement_id])
    payment = transaction.tables.sagas[payout.settlement_id]
    return payment.advance_id == payout.id and payment.state is State.PULL_REVERSED
