"""The SQL of waits for finality. `tests/store/test_waits.py` holds it to that."""

from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from tests.simulation.database import Client, poll, statement
from tollway.chains.ports import BlockId
from tollway.chains.sender.attempts import EffectRequest
from tollway.chains.sender.waits import SHARE_GAS_KEYS, Wait, Watch, owner_of
from tollway.saga.wakeups import WATCHED_SECONDS, Wakeup
from tollway.store.attempts import MAX_TEND_PAUSE
from tollway.store.waits import MAX_RETRY_PAUSE


class Row(Struct, frozen=True):
    wait: Wait
    network: str
    sender: tuple[str, str]
    since: datetime
    retry_at: datetime
    takes: int = 0


class Waits(Client):
    def __init__(self, database, process, network, service, tag=""):
        super().__init__(database, process)
        self._network, self._sender = network.id, (service, tag)
        self._patience = timedelta(seconds=network.resend_seconds)

    @statement
    def start(self, waits, now):
        rows = self.tables.waits
        attempts, effects = self.tables.attempts, self.tables.effects
        for wait in waits:
            ids = effects.get(wait.request.key, ())
            self._tend([id for id in ids if attempts[id].tend_at > now + MAX_TEND_PAUSE], now)
            row = rows.get(wait.request.key) or Row(wait, self._network, self._sender, now, now)
            since = row.since if row.wait.block.hash == wait.block.hash else now
            sender = (owner_of(wait.request.call, self._sender[0]), self._sender[1])
            rows[wait.request.key] = replace(row, wait=wait, sender=sender, since=since)
            self.sim.reach("wait: started", wait.request.key)
            self._tend(self._slot_of(self._id_of(wait)), now + timedelta(seconds=WATCHED_SECONDS))

    def _id_of(self, wait):
        ids = self.tables.effects.get(wait.request.key, ())
        return next((id for id in ids if id.partition("/")[0] == wait.tx_hash), None)

    def _slot_of(self, id):
        attempts = self.tables.attempts
        if (mined := attempts.get(id)) is None:
            return []
        signed = mined.attempt.signed
        return [
            each
            for each in self.tables.effects[mined.attempt.effect_key]
            if (other := attempts[each].attempt.signed).signer == signed.signer
            and other.slot == signed.slot
        ]

    def _tend(self, ids, at):
        attempts = self.tables.attempts
        for id in ids:
            if (row := attempts.get(id)) and row.end is None:
                attempts[id] = replace(row, tend_at=at)

    @poll
    def watch(self):
        if not (rows := self._rows()):
            return None
        looked_at, _ = self.tables.watches.get(self._network, (None, 0))
        return Watch(looked_at=looked_at, newest_since=rows[-1].since)

    @statement
    def take_turn(self, seen, now):
        looked_at, final_height = self.tables.watches.get(self._network, (None, 0))
        if is_ours := looked_at in (None, seen.looked_at):
            self.tables.watches[self._network] = (now, final_height)
        return is_ours

    @statement
    def blocks_above(self, height):
        blocks = {row.wait.block for row in self._rows() if row.wait.block.height > height}
        return sorted(blocks, key=lambda block: (-block.height, block.hash))

    @statement
    def note(self, final_height, doubted):
        for row in self._rows():
            if row.wait.block in doubted:
                self.sim.reach("wait: its block is doubted", row.wait.request.key)
                wait = replace(row.wait, block=BlockId(0, row.wait.block.hash))
                self.tables.waits[wait.request.key] = replace(row, wait=wait, takes=0)
        if watch := self.tables.watches.get(self._network):
            self.tables.watches[self._network] = (watch[0], final_height)

    @poll
    def take_woken(self, now, limit):
        _, final_height = self.tables.watches.get(self._network, (None, -1))
        woken = [
            row
            for row in self._rows()
            if self._may_take(row) and row.wait.block.height <= final_height
            if not row.takes or row.retry_at <= now
        ][:limit]
        for row in woken:
            retry_at = now + min(self._patience * (row.takes + 1), MAX_RETRY_PAUSE)
            taken = replace(row, takes=row.takes + 1, retry_at=retry_at)
            self.tables.waits[row.wait.request.key] = taken
        requests = [row.wait.request for row in woken]
        return [EffectRequest(key=each.key, call=each.call, may_sign=False) for each in requests]

    @statement
    def end(self, keys, now):
        for key in keys:
            if self.tables.waits.pop(key, None):
                self.sim.reach(f"wait: {'landed' if key in self.tables.proofs else 'left'}", key)
                self.tables.wakeups[next(self.database.ids)] = key
                self._tend(self.tables.effects.get(key, ()), now)

    def _may_take(self, row):
        shares_keys = {row.sender[0], self._sender[0]} <= set(SHARE_GAS_KEYS)
        return row.sender == self._sender or (shares_keys and not row.wait.block.height)

    def _rows(self):
        rows = [row for row in self.tables.waits.values() if row.network == self._network]
        return sorted(rows, key=lambda row: row.wait.block.height)


class Wakeups(Client):
    @statement
    def watched(self, keys):
        return self.tables.waits.keys() & set(keys)

    @poll
    def oldest(self, limit):
        rows = list(self.tables.wakeups.items())[:limit]
        return [Wakeup(id, key, self.tables.proofs.get(key)) for id, key in rows]

    @statement
    def forget(self, wakeups):
        for wakeup in wakeups:
            self.tables.wakeups.pop(wakeup.id, None)
