"""The sender's and the treasury guard's SQL, with the unique keys that they rest on."""

from contextvars import ContextVar
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from tests.simulation.channel_store import held_refunds
from tests.simulation.database import Client, poll, statement
from tests.simulation.holds import is_stopped
from tests.simulation.ledger import id_of
from tests.simulation.refunds import is_unfounded
from tests.simulation.treasuries import at_once, in_place_of_sql, locks_of, roster_of
from tollway.chains.ports import Attempt, SignerState
from tollway.chains.sender import attempts as port
from tollway.chains.sender.attempts import Effect, EffectRequest, End, JournalChanged, SlotTaken
from tollway.chains.tags import tagged
from tollway.saga.channels.calls import is_refund_key
from tollway.saga.records import is_refund_id
from tollway.saga.signals import SignalKind
from tollway.store import signing_rights
from tollway.store.attempts import MAX_TEND_PAUSE, UNFOUNDED_REFUND
from tollway.store.rosters import Standing
from tollway.store.treasuries import TreasuryRow

READ_IN_EPOCH = ContextVar("read_in_epoch", default=None)


class Row(Struct, frozen=True):
    attempt: Attempt
    network: str
    by_burner: bool
    replacement: bool
    tend_at: datetime
    end: End | None = None
    seen_final: bool = False
    doubt: str | None = None


def _others_in_slot(tables, row):
    signed = row.attempt.signed
    others = [tables.attempts[h] for h in tables.effects[row.attempt.effect_key]]
    return [
        other
        for other in others
        if signed.slot is not None and other.attempt.number != row.attempt.number
        if (other.attempt.signed.signer, other.attempt.signed.slot) == (signed.signer, signed.slot)
    ]


def _slot_has_other(tables, row):
    return any(other.end in (End.LANDED, End.MISSED) for other in _others_in_slot(tables, row))


def _halt(tables, key, tx_hash):
    """Halts the treasury on the hash, unless it is halted on an attempt of the same slot."""
    treasury, row = tables.treasuries[key], tables.attempts.get(tx_hash)
    others = [other.attempt.signed.tx_hash for other in _others_in_slot(tables, row)] if row else []
    if {tx_hash, *others}.isdisjoint(treasury.unknown):
        tables.treasuries[key] = replace(treasury, unknown=[*treasury.unknown, tx_hash])


def _landed_though_void(tables, row):
    is_money = not row.attempt.effect_key.startswith("upkeep:")
    return is_money and row.end is End.VOID and not _slot_has_other(tables, row)


class Journal(Client):
    def __init__(self, database, process, network, *, treasury, tag=""):
        super().__init__(database, process)
        self._network, self._treasury = network.id, treasury
        self._settings, self._tag = network, tag
        self._patience = timedelta(seconds=network.resend_seconds)

    @statement
    def effects(self, keys):
        READ_IN_EPOCH.set(self.database.epoch)
        return {key: self._effect(key) for key in keys}

    def _refuse_another_epoch(self):
        if READ_IN_EPOCH.get() not in (None, self.database.epoch):
            self.sim.reach("sender: the database changed under a round")
            raise JournalChanged

    def _effect(self, key):
        rows = [self.tables.attempts[id] for id in self.tables.effects.get(key, ())]
        return Effect(
            attempts=[row.attempt for row in rows],
            ends={row.attempt.signed.tx_hash: row.end for row in rows if row.end},
            proof=self.tables.proofs.get(key),
        )

    @statement
    def lanes(self, signers):
        lanes = {}
        for signer in signers:
            slots = [
                (signed.slot, row.end)
                for row in self._rows()
                if (signed := row.attempt.signed).signer == signer and signed.slot is not None
            ]
            opening_slot = self.tables.opening_slots.get((self._network, signer), 0)
            next_slot = max([opening_slot, *(slot + 1 for slot, _ in slots)])
            lanes[signer] = SignerState(
                next_slot, len({slot for slot, end in slots if end is None})
            )
        return lanes

    async def append(self, fresh):
        await self.request()
        orders = [order for order, _ in fresh]
        await self.wait_for_rows([*locks_of(self._network), *(order.saga_id for order in orders)])
        self._refuse_another_epoch()
        barred = (
            await self._lacks_rights(orders)
            or self._unfounded(orders)
            or self._held_refunds(orders)
            or {order.key: bar for order, a in fresh if (bar := self._bar(order, a))}
        )
        for bar in barred.values():
            self.sim.reach(f"barred: {bar}")
        if not barred:
            if any(self._collides(attempt) for _, attempt in fresh):
                self.sim.reach("sender: lost the race for a slot")
                raise SlotTaken
            for _, attempt in fresh:
                self._insert(replace(attempt, treasury=self._tag), replacement=attempt.place > 0)
        await self.reply()
        return barred

    @statement
    def append_replacement(self, attempt):
        self._refuse_another_epoch()
        earlier = [a for a in self._effect(attempt.effect_key).attempts if not a.is_shared]
        last_slots = [a.signed.slot for a in earlier[-1:]]
        follows = self._is_next(attempt) and last_slots == [attempt.signed.slot]
        if fits := follows and attempt.signed.tx_hash not in self.tables.attempts:
            self._insert(replace(attempt, treasury=earlier[-1].treasury), replacement=True)
        return fits

    @statement
    def first_member(self, tx_hash):
        return next(iter(self._members(tx_hash)), None)

    @statement
    def replace_shared(self, tx_hash, signed, now):
        self._refuse_another_epoch()
        members = self._members(tx_hash)
        effects = [self._effect(member.effect_key).attempts for member in members]
        newest = {[a for a in each if a.is_shared][-1].signed.tx_hash for each in effects}
        if fits := newest == {tx_hash} and signed.tx_hash not in self.tables.attempts:
            for attempt in port.replacements(members, list(map(len, effects)), signed, now):
                self._insert(attempt, replacement=True)
        return fits

    def _members(self, tx_hash):
        return [row.attempt for row in self._rows() if row.attempt.signed.tx_hash == tx_hash]

    @statement
    def confirm(self, tx_hashes):
        return {row.attempt.signed.tx_hash for row in self._rows()} & set(tx_hashes)

    @statement
    def conclude(self, endings, proofs, now):
        self._refuse_another_epoch()
        attempts, proven = self.tables.attempts, self.tables.proofs
        if self._treasury and (refuted := self._refute_voids(endings)):
            raise port.VoidAttemptLanded(refuted[0])
        for ending in sorted(endings, key=lambda ending: ending.end is End.VOID):
            id = id_of(ending.tx_hash, ending.place)
            if (row := attempts.get(id)) and row.end is not End.LANDED:
                is_refuted = row.seen_final and not _slot_has_other(self.tables, row)
                if ending.end is End.VOID and is_refuted:
                    continue
                self.sim.reach(f"attempt: {ending.end}", ending.tx_hash)
                attempts[id] = replace(row, end=ending.end)
        for key, proof in proofs.items():
            if self.is_unspent(proof):
                proven.setdefault(key, proof)
        return [key for key in proofs if key not in proven]

    def _refute_voids(self, endings):
        tables = self.tables
        landed = [
            e.tx_hash for e in endings if e.end is End.LANDED and e.tx_hash in tables.attempts
        ]
        refuted = [h for h in landed if _landed_though_void(tables, tables.attempts[h])]
        for tx_hash in refuted:
            tables.attempts[tx_hash] = replace(tables.attempts[tx_hash], seen_final=True)
            _halt(tables, tagged(self._network, tables.attempts[tx_hash].attempt.treasury), tx_hash)
        return refuted

    @statement
    def note_doubts(self, reasons):
        attempts = self.tables.attempts
        for tx_hash, reason in reasons.items():
            for member in self._members(tx_hash):
                if (row := attempts[member.id]).end is None:
                    self.sim.reached["attempt: in doubt"] += 1
                    attempts[member.id] = replace(row, doubt=reason)

    def is_unspent(self, proof):
        return all(proof.event_id != other.event_id for other in self.tables.proofs.values())

    @poll
    def neglected(self, now, limit):
        live = [row for row in self._rows() if row.end is None and row.by_burner == self._treasury]
        live = [row for row in live if row.attempt.treasury == self._tag]
        orders = []
        for row in sorted(live, key=lambda row: row.tend_at)[:limit]:
            if row.tend_at <= now:
                attempt = row.attempt
                pause = min(max((now - attempt.signed_at) / 4, self._patience), MAX_TEND_PAUSE)
                self.tables.attempts[attempt.id] = replace(row, tend_at=now + pause)
                orders.append(
                    EffectRequest(key=attempt.effect_key, call=attempt.call, may_sign=False)
                )
        return orders

    async def _lacks_rights(self, orders):
        """The real check. It never suspends, as if it held its locks until the commit."""
        if not self._treasury:
            return {}
        with in_place_of_sql():
            connection = at_once(self.database)
            return await signing_rights.refusals(connection, self._settings, self._tag, orders)

    def _unfounded(self, orders):
        parts = [order for order in orders if is_refund_id(order.saga_id or "")]
        return {o.key: UNFOUNDED_REFUND for o in parts if is_unfounded(self.tables, o.saga_id)}

    def _held_refunds(self, orders):
        keys = [order.key for order in orders if is_refund_key(order.key)]
        return dict.fromkeys(sorted(held_refunds(self.tables, keys)), port.IS_HELD)

    def _bar(self, order, attempt):
        sagas = self.tables.sagas
        effect = self._effect(attempt.effect_key)
        has_landed = effect.proof is not None or End.LANDED in effect.ends.values()
        if why := port.why_effect_blocks(attempt, len(effect.attempts), has_landed):
            return why
        stopped = [
            sagas[id].payout_id if kind is SignalKind.REFUND else id
            for id, kind in self.tables.signals
            if kind is not SignalKind.RETRY
        ]
        saga = sagas.get(order.saga_id)
        is_held = self._treasury and saga is not None and is_stopped(self.tables, saga)
        return port.why_saga_blocks(order, saga and saga.state, order.saga_id in stopped, is_held)

    def _is_next(self, attempt):
        return attempt.number == len(self.tables.effects.get(attempt.effect_key, ())) + 1

    def _collides(self, attempt):
        new = attempt.signed
        taken = [(r.attempt.signed.signer, r.attempt.signed.slot) for r in self._firsts()]
        return new.tx_hash in self.tables.attempts or (
            new.slot is not None and (new.signer, new.slot) in taken
        )

    def _firsts(self):
        return [row for row in self._rows() if not row.replacement]

    def _rows(self):
        return [row for row in self.tables.attempts.values() if row.network == self._network]

    def _insert(self, attempt, *, replacement):
        tables, key, id = self.tables, attempt.effect_key, attempt.id
        tend_at = attempt.signed_at + self._patience
        tables.attempts[id] = Row(attempt, self._network, self._treasury, replacement, tend_at)
        tables.effects[key] = (*tables.effects.get(key, ()), id)
        self.sim.checks.committed(attempt, replacement)


class TreasuryBook(Client):
    def __init__(self, database, process, network, tag=""):
        super().__init__(database, process)
        self._network, self._tag, self._key = network, tag, tagged(network.id, tag)

    async def read(self):
        self.connect()
        return roster_of(self.database, self._network).tagged(self._tag)

    @statement
    def open(self, opening):
        epoch = str(self.database.epoch)
        row = TreasuryRow(
            network=self._network.id,
            address=self._network.treasury,
            opened_at=self.process.clock(),
            opening_balance=opening.balance,
            opening_cursor=opening.cursor,
            signings_cursor=opening.cursor,
            cleared_epoch=epoch,
            epoch=epoch,
            unknown=[],
            tag=self._tag,
            standing=Standing.STANDBY if self._tag else Standing.CURRENT,
            ready_seconds_ago=0 if self._tag else None,
        )
        self.tables.treasuries.setdefault(self._key, row)
        self.tables.opening_slots.setdefault((row.network, row.address), opening.next_slot)

    @statement
    def seen_final(self, keys):
        tables = self.tables
        return {k for k in keys for h in tables.effects.get(k, ()) if tables.attempts[h].seen_final}

    @statement
    def compare(self, seen, tx_hashes, cursor, *, clear):
        row = self.tables.treasuries[self._key]
        if (row.signings_cursor, str(self.database.epoch)) != (seen.signings_cursor, seen.epoch):
            return None
        attempts = self.tables.attempts
        unknown = [
            tx_hash
            for tx_hash in tx_hashes
            if tx_hash not in attempts or _landed_though_void(self.tables, attempts[tx_hash])
        ]
        attempts |= {h: replace(attempts[h], seen_final=True) for h in tx_hashes if h in attempts}
        self.tables.treasuries[self._key] = replace(
            row,
            signings_cursor=cursor,
            cleared_epoch=seen.epoch if clear else row.cleared_epoch,
        )
        for tx_hash in unknown:
            _halt(self.tables, self._key, tx_hash)
        return [h for h in self.tables.treasuries[self._key].unknown if h in unknown]
