"""The SQL store and the simulation's copy of it, behind one set of words.

`sagas`, `journal()` and `book()` are the services' own ports. The rest is what the gateway does.
"""

from collections import Counter
from contextlib import asynccontextmanager, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

from msgspec import UNSET

from tests.simulation import refunds, treasuries
from tests.simulation.claims import Claims
from tests.simulation.database import Database, ReserveRow
from tests.simulation.journal import Journal, TreasuryBook
from tests.simulation.waits import Waits, Wakeups
from tests.store.rows import NETWORK, NOW, POOL, hold
from tollway.operations.errors import ApiError
from tollway.operations.refunds import NewRefund, Refunds
from tollway.store import (
    burn_terms,
    controls,
    holds,
    merchants,
    payers,
    reserves,
    sagas,
    settlements,
    signals,
    zero_charges,
)
from tollway.store.attempts import SqlAttemptStore
from tollway.store.coordination import SqlSagaStore
from tollway.store.held import HoldRules
from tollway.store.treasuries import SqlTreasuryBook
from tollway.store.waits import SqlWaitStore, SqlWakeups

HOLD_RULES = HoldRules(deny_list=True)


class _Refunding:
    """The real `Refunds` on either store. A refusal is returned, as its code."""

    async def refund(self, settlement_id, amount=UNSET, key=None):
        new, key = NewRefund(amount=amount), key or f"{settlement_id} {amount} {self.now}"
        return await self._ask(lambda api: api.make(settlement_id, new, key, "mer_1"), "refund_id")

    async def cancel(self, id):
        return await self._ask(lambda api: api.cancel(id, "mer_1"), "status")

    async def status(self, id):
        """What it waits for, if that is known, or else its status."""
        waits_for = await self._ask(lambda api: api.show(id), "waits_for")
        return waits_for or await self._ask(lambda api: api.show(id), "status")

    async def _ask(self, call, field):
        with self._as_database() as database:
            try:
                return getattr(
                    await call(Refunds(None, database, lambda: self.now, "mer_1")), field
                )
            except ApiError as error:
                return error.problem.error


class SqlStore(_Refunding):
    def __init__(self, database):
        self.database, self.now = database, NOW
        self.sagas = SqlSagaStore(database, HOLD_RULES)

    @classmethod
    async def emptied(cls, database):
        async with database.transaction() as connection:
            # Sets aside foreign keys, and the triggers that keep the ledger append-only.
            await connection.execute("SET LOCAL session_replication_role = replica")
            tables = await connection.fetch(
                """SELECT tablename FROM pg_tables
                   WHERE schemaname = 'public' AND tablename <> 'migrations'"""
            )
            await connection.execute("".join(f"DELETE FROM {table};" for [table] in tables))
        return cls(database)

    def journal(self, network=NETWORK, *, treasury=False):
        service = "burner" if treasury else "puller"
        return SqlAttemptStore(
            self.database, network, service, treasury=treasury, hold_rules=HOLD_RULES
        )

    def waits(self, network=NETWORK, service="puller"):
        return SqlWaitStore(self.database, network, service)

    def wakeups(self):
        return SqlWakeups(self.database)

    def book(self, network=NETWORK):
        return SqlTreasuryBook(self.database, network)

    def _as_database(self):
        return nullcontext(self.database)

    async def set_target(self, merchant_id, network, target):
        async with self.database.transaction() as connection:
            await reserves.set_target(connection, merchant_id, network, target)

    async def balance(self):
        standings = await reserves.standings(self.database, POOL[0])
        return sum(each.balance for each in standings if each.network == POOL[1])

    async def save(self, merchant):
        async with self.database.transaction() as connection:
            await merchants.save(connection, merchant)

    async def save_terms(self, network, terms):
        await burn_terms.save(self.database, network, terms)

    async def put(self, *rows):
        for saga in rows:
            await sagas.insert(self.database, type(saga), [saga])

    async def get(self, id):
        return next(iter(await sagas.load(self.database, [id])), None)

    @asynccontextmanager
    async def locked(self, id):
        async with self.database.transaction() as connection:
            yield await sagas.load(connection, [id], lock=True)

    async def restart(self):
        """A table that is written anew changes the epoch, as it does when a dump is loaded."""
        await self.database.execute("VACUUM FULL attempts")

    async def accept(self, settlement):
        new = payers.NewSettlement(settlement, ceiling=None)
        return (await payers.accept(self.database, [new]))[0]

    async def find(self, id):
        return (await settlements.find(self.database, [id]))[0]

    async def insert_zero_charge(self, id, charge):
        return await zero_charges.insert(self.database, id, charge)

    async def find_zero_charge(self, id):
        return (await zero_charges.find(self.database, [id]))[0]

    async def claim(self, id, caller):
        return (await settlements.claim(self.database, [(id, caller)], self.now))[0]

    async def record_replies(self, ids):
        await settlements.record_replies(self.database, ids)

    async def end_holds(self, claimed_before):
        await settlements.end_holds(self.database, claimed_before)

    async def give_back(self, id, caller, grace_ends_at):
        await settlements.give_back(self.database, id, caller, grace_ends_at)

    async def send_signal(self, id, kind):
        return await signals.send(self.database, id, kind, "operator", self.now)

    async def hold(self, subject):
        async with self.database.transaction() as connection:
            if (new := hold(subject)).kind is holds.Kind.ADDRESS:
                details = {"reason": new.reason, "sender": new.sender, "since": new.since}
                bar = controls.Bar(kind=controls.Kind.ADDRESS, subject=subject, **details)
                await controls.put(connection, bar)
            else:
                await holds.put(connection, new)

    async def release(self, subject):
        async with self.database.transaction() as connection:
            await holds.remove(connection, subject, None)
            await controls.lift(connection, controls.Kind.ADDRESS, subject)


class _CalmProcess:
    """It never dies, and its calls take no time."""

    name, dead = "test", False

    def __init__(self, clock):
        self.clock = clock

    def check_pulse(self):
        pass

    async def hop(self):
        pass


class CopiedStore(Claims, _Refunding):
    def __init__(self):
        calm = SimpleNamespace(
            loop=SimpleNamespace(now=0),
            strikes=lambda *_: False,
            reach=lambda *_: None,
            reached=Counter(),
            checks=Mock(),
            rates={},
        )
        super().__init__(Database(calm), _CalmProcess(lambda: self.now))
        self.sagas, self.now = self, NOW

    def journal(self, network=NETWORK, *, treasury=False):
        return Journal(self.database, self.process, network, treasury=treasury)

    def waits(self, network=NETWORK, service="puller"):
        return Waits(self.database, self.process, network, service)

    def wakeups(self):
        return Wakeups(self.database, self.process)

    def book(self, network=NETWORK):
        return TreasuryBook(self.database, self.process, network)

    @contextmanager
    def _as_database(self):
        with treasuries.in_place_of_sql(), refunds.in_place_of_sql():
            yield self

    async def balance(self):
        return self.tables.reserves.get(POOL, ReserveRow()).balance

    async def save(self, merchant):
        self.tables.merchants[merchant.id] = merchant

    async def put(self, *rows):
        for saga in rows:
            self.database.write_saga(saga)

    async def get(self, id):
        return self.tables.sagas.get(id)

    @asynccontextmanager
    async def locked(self, id):
        async with self.transaction() as transaction:
            yield await transaction.statement([id])

    async def restart(self):
        self.database.restart()
