"""The gateway's SQL, statement for statement. `tests/store` holds it to that."""

from datetime import datetime
from functools import partial
from types import SimpleNamespace

from msgspec import Struct
from msgspec.structs import replace

from tests.simulation.database import poll, statement
from tests.simulation.reserves import ReserveStore
from tests.simulation.sagas import readable
from tests.simulation.treasuries import roster_of
from tollway.saga.signals import RETURNED_CLAIM, SignalKind
from tollway.saga.table import CLAIMABLE, VOIDABLE, State
from tollway.store.settlements import claim_of


class Reply(Struct, frozen=True):
    """A row of `replies_in_doubt`."""

    callers: frozenset[str]
    held_since: datetime | None


def _lock(id):
    return "reply", id


class Claims(ReserveStore):
    @statement
    def find(self, id):
        return self.tables.sagas.get(id)

    async def accept(self, settlement):
        await self.request()
        await self.wait_for_rows([("standings", settlement.network)])
        rows = roster_of(self.database, SimpleNamespace(id=settlement.network)).rows
        ended = [row.address for row in rows if row.is_replaced and not row.is_accepted]
        if (
            is_new := settlement.id not in self.tables.sagas
            and settlement.payment.pay_to not in ended
            and not self._is_charged_zero(settlement)
        ):
            self.database.write_saga(settlement)
        await self.reply()
        return is_new

    def _is_charged_zero(self, settlement):
        is_permit2 = settlement.payment.identity.startswith("permit2:")
        return is_permit2 and settlement.id in self.tables.zero_charges

    @statement
    def find_zero_charge(self, id):
        return self.tables.zero_charges.get(id)

    @statement
    def insert_zero_charge(self, id, charge):
        if is_new := id not in self.tables.sagas and id not in self.tables.zero_charges:
            self.tables.zero_charges[id] = charge
        return is_new

    async def claim(self, id, caller):
        await self.request()
        # After a wait for the row, PostgreSQL reads the row again, but not the signals.
        if self._is_open(id) and not self._awaits_refund(id):
            await self.wait_for_rows([id])
            if self._is_open(id):
                row = self._take(id, caller)
                await self.reply()
                return row
        return await self._claim_again(id, caller)

    def _is_open(self, id):
        row = self.tables.sagas.get(id)
        return row is not None and row.claim is None and row.state in CLAIMABLE

    def _awaits_refund(self, id):
        return (id, SignalKind.REFUND) in self.tables.signals

    def _take(self, id, caller):
        row, now = self.tables.sagas[id], self.process.clock()
        due_at = now if row.state is State.UNCLAIMED else row.due_at
        self.database.write_saga(row := replace(row, claim=claim_of(caller), due_at=due_at))
        if caller != row.claim:
            self.tables.replies[id] = Reply(frozenset([caller]), now)
        return row

    async def _claim_again(self, id, caller):
        row, stands, must_join = self._with_caller(id, caller)
        if must_join:
            await self.request()
            await self.wait_for_rows([_lock(id)])
            reply, row = self.tables.replies.get(id), self.tables.sagas.get(id)
            if reply and row.claim == claim_of(caller):
                self.tables.replies[id] = replace(reply, callers=reply.callers | {caller})
            await self.reply()
            row, stands, must_join = self._with_caller(id, caller)
        is_ours = row is not None and row.claim == claim_of(caller)
        return None if is_ours and (must_join or not stands) else row

    def _with_caller(self, id, caller):
        row, reply = self.tables.sagas.get(id), self.tables.replies.get(id)
        stands = row is not None and row.state in CLAIMABLE and not self._awaits_refund(id)
        is_new = reply is not None and caller not in reply.callers
        return row, stands, stands and is_new and row.claim == claim_of(caller)

    async def record_replies(self, ids):
        await self.request()
        await self.wait_for_rows(list(map(_lock, ids)))
        for id in ids:
            self.tables.replies.pop(id, None)
        await self.reply()

    @poll
    def end_holds(self, claimed_before):
        for id, reply in self.tables.replies.items():
            is_overdue = reply.held_since is not None and reply.held_since < claimed_before
            if is_overdue and not self.database.is_locked(_lock(id)):
                self.tables.replies[id] = replace(reply, held_since=None)

    async def give_back(self, id, caller, grace_ends_at):
        if not readable(self.tables, id):
            return
        async with self.transaction() as transaction:
            target = await transaction.lock_target(id)
            settlement, payout = target.settlement, target.payout
            if settlement.claim != claim_of(caller):
                return
            if caller != settlement.claim and not await self._leaves_last(transaction, id, caller):
                return
            if target.is_split:
                self.sim.reach("claim: kept, since a part is spent", id[:10])
                return
            if settlement.advance_id:
                return
            if payout is not None and not settlement.pay_unclaimed:
                if target.signed or payout.state not in VOIDABLE | {State.VOIDED}:
                    self.sim.reach("claim: kept, since its payout is signed", id[:10])
                    return
                self.sim.reach("claim: taken out of its payout", id[:10])
                if payout.state is not State.VOIDED:
                    transaction.put_signal(payout.id, SignalKind.VOID, RETURNED_CLAIM)
            transaction.writes.append(partial(self._undo, id, grace_ends_at))

    async def _leaves_last(self, transaction, id, caller):
        await transaction.statement([_lock(id)])
        reply = self.tables.replies.get(id)
        if reply is None or caller not in reply.callers:
            return False
        rest = replace(reply, callers=reply.callers - {caller})
        transaction.writes.append(lambda: self.tables.replies.update({id: rest}))
        return not rest.callers

    def _undo(self, id, grace_ends_at):
        row = replace(self.tables.sagas[id], claim=None)
        leaves_payout = row.state is State.IN_PAYOUT and not row.pay_unclaimed
        if leaves_payout or row.state in (State.UNCLAIMED, State.ACCRUING):
            row = replace(row, state=State.UNCLAIMED, due_at=grace_ends_at, payout_id=None)
        self.tables.replies.pop(id, None)
        self.database.write_saga(row)
