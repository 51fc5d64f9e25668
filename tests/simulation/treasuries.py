"""The SQL behind a replacement, under the names by which the real code calls it.

Each function takes a `Client` or a `Transaction` where the real one takes a database or connection.
"""

from contextlib import ExitStack, contextmanager
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import patch

from msgspec.structs import replace

from tests.simulation import channel_store
from tests.simulation.database import AdvanceTotals, Transaction
from tests.simulation.loop import EPOCH
from tollway.chains.sender.attempts import End
from tollway.chains.tags import tagged
from tollway.messages.calls import Burn, Transfer
from tollway.operations import journal
from tollway.saga.advances import Exposure
from tollway.saga.records import Payout, Purpose, Settlement, is_refund_id
from tollway.saga.signals import SignalKind
from tollway.saga.table import ABANDONED_PULL, AWAITING_DEPTH, AWAITING_INCLUSION, State
from tollway.store import (
    advances,
    funds,
    movements,
    sagas,
    signals,
    signing_rights,
    standings,
    treasuries,
)
from tollway.store.funds import Expected, Funds
from tollway.store.rosters import Roster, Standing


def key_of(row):
    return tagged(row.network, row.tag)


def locks_of(network):
    return [("standings", network), ("funds", network)]


def roster_of(database, network):
    def now_reads(row):
        until = row.accepted_until
        left = until and (until - EPOCH).total_seconds() - database.sim.loop.now
        refuted = [tx_hash for tx_hash in row.unknown if tx_hash in database.tables.attempts]
        return replace(row, epoch=str(database.epoch), overlap_seconds_left=left, refuted=refuted)

    rows = database.tables.treasuries.values()
    return Roster(network, [now_reads(row) for row in rows if row.network == network.id])


def at_once(database):
    """A connection for reads that are part of another statement, whose locks are free."""
    return SimpleNamespace(database=database, tables=database.tables)


async def ask(source, locking=()):
    if isinstance(source, Transaction):
        await source.statement(locking)
    elif not isinstance(source, SimpleNamespace):
        await source.process.hop()
        source.connect()
    return source.tables


def _update(tables, row, **changes):
    if old := tables.treasuries.get(key_of(row)):
        tables.treasuries[key_of(row)] = replace(old, **changes)


async def _roster(source, network):
    await ask(source)
    return roster_of(source.database, network)


async def _lock_standings(connection, network, *, shared=False):
    await ask(connection, [("standings", network.id)])
    return roster_of(connection.database, network)


async def _put_standing(connection, row, standing, overlap=None):
    now = EPOCH + timedelta(seconds=connection.database.sim.loop.now)
    until = None if standing is Standing.CURRENT else now + overlap
    connection.writes.append(
        lambda: _update(connection.tables, row, standing=standing, accepted_until=until)
    )


async def _note_remaining(target, row, remaining):
    if not (await ask(target)).treasuries[key_of(row)].is_closed:
        _update(target.tables, row, remaining=remaining)


async def _close(connection, row, given_up=""):
    connection.writes += [
        lambda: _update(connection.tables, row, is_closed=True, remaining=given_up),
        lambda: connection.database.sim.checks.closed(row),
    ]


async def _append_movements(database, seen, page):
    tables = await ask(database)
    row = tables.treasuries[key_of(seen)]
    if row.history_cursor != seen.history_cursor:
        return False
    moved = row.moved + sum(movement.amount for movement in page.movements)
    _update(tables, row, history_cursor=page.cursor, moved=moved)
    tables.movements.update((tagged(m.event_id, row.tag), m) for m in page.movements)
    channel_store.note_inflows(database, row, page.movements)
    return True


async def _lock_funds(connection, network):
    await ask(connection, [("funds", network)])


async def _funds_of(source, row):
    tables = await ask(source)
    uncopied = {
        key: proof
        for key, proof in tables.proofs.items()
        if tagged(proof.event_id, row.tag) not in tables.movements
        if key.partition(":")[0] not in tables.channel_claims
    }
    outgoing = {
        attempt.effect_key: attempt.call.amount
        for each in tables.attempts.values()
        if (each.network, (attempt := each.attempt).treasury) == (row.network, row.tag)
        if each.end is None or (each.end is End.LANDED and attempt.effect_key in uncopied)
        if isinstance(attempt.call, Transfer | Burn)
    }

    def payee(key):
        match tables.sagas.get(key.partition(":")[0]), key.partition(":")[2]:
            case Settlement(payment=payment), "pull":
                return payment.pay_to
            case Payout(wallet=wallet), "transfer":
                return wallet
        return None

    row = tables.treasuries[key_of(row)]
    return Funds(
        balance=row.opening_balance + row.moved,
        incoming=sum(proof.amount for key, proof in uncopied.items() if payee(key) == row.address),
        outgoing=sum(outgoing.values()),
    )


def _open_moves(tables):
    payouts = [saga for saga in tables.sagas.values() if isinstance(saga, Payout)]
    moves = [payout for payout in payouts if payout.purpose is Purpose.MOVE]
    return [move for move in moves if not move.departure and move.state is not State.VOIDED]


async def _expected_by(source, row):
    tables = await ask(source)
    settlements = [s for s in tables.sagas.values() if isinstance(s, Settlement)]
    open_ones = [s for s in settlements if s.due_at and s.payment.pay_to == row.address]

    def first(states):
        return next((each.id for each in open_ones if each.state in states), None)

    return Expected(
        pull=first(AWAITING_INCLUSION | AWAITING_DEPTH),
        failed_pull=first(ABANDONED_PULL),
        move=next((move.id for move in _open_moves(tables) if move.wallet == row.address), None),
        channel=channel_store.channel_that_can_pay(tables, row),
    )


async def _unsent_transfers(source, row):
    return [move for move in _open_moves(await ask(source)) if move.treasury == row.address]


async def _pinned(source, ids):
    found = map((await ask(source)).sagas.get, ids)
    return {saga.id: saga for saga in found if isinstance(saga, Payout) and saga.treasury}


async def _with_conditions(source, ids):
    found = map((await ask(source)).sagas.get, ids)
    return [saga for saga in found if isinstance(saga, Payout) and (saga.treasury or saga.advanced)]


async def _advanced_payments(source, payouts):
    tables = await ask(source)
    ids = [payout.settlement_id for payout in payouts]
    return [(tables.sagas[id], (id, SignalKind.REFUND) in tables.signals) for id in ids]


async def exposure(source, roster):
    """No audit runs here, so no fee counts."""
    totals = (await ask(source)).advance_totals.get(roster.network.id, AdvanceTotals())
    opening = sum(r.opening_balance for r in roster.rows if r.standing is not Standing.STANDBY)
    return Exposure(outstanding=totals.outstanding, lost=totals.lost, backing=opening - totals.lost)


async def _insert_moves(connection, kind, moves):
    database = connection.database

    def insert(move):
        database.sim.checks.move_opened(move)
        database.tables.members[move.id] = []
        database.write_saga(move)

    new = [move for move in moves if move.id not in connection.tables.sagas]
    connection.writes += [lambda move=move: insert(move) for move in new]
    return {move.id for move in new}


async def _put_signals(connection, saga_ids, kind, sender, now, states=None):
    for id in saga_ids:
        connection.put_signal(id, kind, sender)


async def _record(connection, subject, event, *_, **__):
    what = f"{'refund' if is_refund_id(subject) else 'rotation'}: {event}"
    connection.writes.append(lambda: connection.database.sim.reach(what, subject))


COPIES = {
    treasuries: {"roster": _roster},
    standings: {
        "lock": _lock_standings,
        "put": _put_standing,
        "note_remaining": _note_remaining,
        "close": _close,
    },
    movements: {"append": _append_movements},
    funds: {
        "lock": _lock_funds,
        "of": _funds_of,
        "expected_by": _expected_by,
        "unsent_transfers": _unsent_transfers,
    },
    signing_rights: {"pinned": _pinned, "with_conditions": _with_conditions},
    advances: {"exposure": exposure, "payments_of": _advanced_payments},
    sagas: {"insert": _insert_moves},
    signals: {
        "lock_target": lambda connection, id: connection.lock_target(id),
        "put": _put_signals,
    },
    journal: {"record": _record},
}


@contextmanager
def in_place_of_sql():
    with ExitStack() as patches:
        for module, functions in (COPIES | channel_store.COPIES).items():
            patches.enter_context(patch.multiple(module, **functions))
        yield
