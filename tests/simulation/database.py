"""PostgreSQL as the services meet it: tables, row locks, and calls that end in doubt."""

import asyncio
from contextlib import asynccontextmanager
from copy import copy
from functools import wraps
from itertools import count
from types import SimpleNamespace

from asyncpg import CheckViolationError
from msgspec import Struct
from msgspec.structs import replace

from tollway.saga.records import Payout
from tollway.saga.table import State
from tollway.store.database import IDLE_TRANSACTION_MS, DatabaseAway

LOCK_POLL_SECONDS = 0.3
RESTING = (State.ACCRUING, State.IN_PAYOUT)
TABLES = (
    *("sagas", "merchants", "members", "signals", "outbox", "unrecorded", "ledger"),
    *("attempts", "effects", "proofs", "treasuries", "opening_slots", "polls"),
    *("replies", "releases", "burn_terms", "holds", "movements", "refunds", "reserves"),
    *("authorizers", "channels", "channel_calls", "channel_claims"),
    *("receivers", "inflows", "zero_charges", "waits", "watches", "wakeups"),
    *("advance_candidates", "advance_totals"),
)


class ReserveRow(Struct, frozen=True):
    target: int = 0
    balance: int = 0


class AdvanceTotals(Struct, frozen=True):
    outstanding: int = 0
    lost: int = 0


class Database:
    """Rows are immutable, so a copy of each table is a backup."""

    def __init__(self, sim):
        self.sim = sim
        self.tables = SimpleNamespace(**{name: {} for name in TABLES})
        self.epoch = 0
        self.down_until = 0.0
        self.ids = count(1)
        self.locks = {}

    def backup(self):
        return {name: copy(rows) for name, rows in vars(self.tables).items()}

    def restart(self, backup=None):
        self.epoch += 1
        self.locks.clear()
        vars(self.tables).update(backup or {})

    def is_locked(self, row, but=None):
        holder = self.locks.get(row)
        return holder is not None and holder is not but and holder.is_open()

    def write_saga(self, saga):
        old = self.tables.sagas.get(saga.id)
        if old and old.state in RESTING and saga.state in (State.UNCLAIMED, State.REFUNDING):
            self._check_whole(old)
        self.sim.checks.saga_written(old, saga)
        self.tables.sagas[saga.id] = saga
        if isinstance(old, Payout) and saga.state is State.VOIDED is not old.state:
            self._return_to_reserve(saga)

    def _check_whole(self, old):
        """The trigger of that name. No run may meet it, so nothing is rolled back."""
        parts = [r for r in self.tables.refunds.values() if r.settlement_id == old.id]
        if old.withheld or any(part.funded_at and not part.cancelled_at for part in parts):
            raise CheckViolationError(f"{old.id} cannot be refunded whole")

    def _return_to_reserve(self, voided):
        """The trigger of that name. It dates a cancel by the server's clock, which is not here."""
        if refund := self.tables.refunds.get(voided.id):
            self.tables.refunds[refund.id] = replace(refund, cancelled_at=voided.created_at)
        if voided.from_reserve:
            self.add_to_reserve((voided.merchant_id, voided.network), voided.from_reserve)

    def add_to_reserve(self, pool, amount):
        row = self.tables.reserves.get(pool, ReserveRow())
        self.tables.reserves[pool] = replace(row, balance=row.balance + amount)


class Client:
    def __init__(self, database, process):
        self.database, self.process = database, process
        self.sim, self.tables = database.sim, database.tables

    def connect(self):
        """All that an idle poll meets. Faults are saved for calls that carry work."""
        self.process.check_pulse()
        if self.sim.loop.now < self.database.down_until:
            raise DatabaseAway("PostgreSQL is down")

    async def request(self):
        await self.process.hop()
        self.connect()
        if self.sim.strikes("store: call fails", self.process.name):
            raise DatabaseAway("PostgreSQL dropped the connection")

    async def reply(self):
        await self.process.hop()
        if self.sim.strikes("store: reply lost", self.process.name):
            raise DatabaseAway("PostgreSQL's reply was lost")

    async def wait_for_rows(self, rows, transaction=None):
        while any(self.database.is_locked(row, transaction) for row in rows):
            self.sim.reached["store: waited for a row lock"] += 1
            await asyncio.sleep(LOCK_POLL_SECONDS)
        self.connect()

    @asynccontextmanager
    async def begin(self, transaction):
        await self.request()
        try:
            yield transaction
            await transaction.statement()
            for write in transaction.writes:
                write()
        finally:
            transaction.ended = True
        await self.reply()


def statement(method):
    """One atomic call."""

    @wraps(method)
    async def call(self, *arguments, **options):
        await self.request()
        result = method(self, *arguments, **options)
        await self.reply()
        return result

    return call


def poll(method):
    """One atomic call that mostly finds nothing."""

    @wraps(method)
    async def call(self, *arguments, **options):
        self.connect()
        if result := method(self, *arguments, **options):
            await self.reply()
        return result

    return call


class Transaction:
    """Reads what is committed, holds row locks, and writes at its commit or not at all."""

    def __init__(self, client):
        self.client, self.database, self.tables = client, client.database, client.tables
        self.writes = []
        self.ended = False
        self._epoch = client.database.epoch
        self._heard_at = client.sim.loop.now

    def is_open(self):
        idle_ms = (self.client.sim.loop.now - self._heard_at) * 1000
        cut_off = self.client.process.dead or self._epoch != self.database.epoch
        return not (self.ended or cut_off or idle_ms > IDLE_TRANSACTION_MS)

    async def statement(self, locking=()):
        await self.client.request()
        await self.client.wait_for_rows(locking, self)
        if not self.is_open():
            raise DatabaseAway("PostgreSQL ended the transaction")
        self._heard_at = self.client.sim.loop.now
        self.database.locks.update(dict.fromkeys(locking, self))

    def try_lock(self, row):
        if self.database.is_locked(row, self):
            return False
        self.database.locks[row] = self
        return True

    def unlock(self, rows):
        """As a rollback to a savepoint does."""
        for row in rows:
            self.database.locks.pop(row, None)
