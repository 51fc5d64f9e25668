"""Pages of the treasury's events that are shown to leave out no change of its balance.

A trustline names the ledger of its last change, and a transaction records the trustline as it was
before. So the changes link back from the chain's state to the cursor, and each ledger's events must
add up to its change. Unlike one sum, that also shows omitted ledgers that cancel out.

Only an empty trustline can be deleted, and it leaves no link. So the last move before an absence
must end at 0, and with no move the treasury must have been empty at the cursor.

What a page has read outlives a failed call: it ends early, or the next try goes on from there.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from time import monotonic
from typing import Final

from cachetools import LRUCache
from msgspec import Struct
from stellar_sdk import StrKey, scval, xdr

from tollway.chains.ports import MAX_STATE_AGE_SECONDS, Unavailable
from tollway.chains.stellar import calls, entries, ledgers
from tollway.chains.stellar.cursor import Cursor
from tollway.chains.stellar.events import ANY, Event, event_filter, pattern
from tollway.chains.stellar.node import Contradiction, Node
from tollway.chains.stellar.replies import IndexedEvent, Transaction
from tollway.chains.stellar.settings import StellarNetwork

# A page ends at the first ledger that would take more lookups of transactions than this.
MAX_LOOKUPS: Final = 50
# A batch that fails is lost whole.
LOOKUPS_PER_BATCH: Final = 10
MAX_WHOLE_LEDGERS: Final = 20_000

_Wanted = Callable[[IndexedEvent], bool]


class TrustlineState(Struct, frozen=True):
    """A balance, and the ledger in which its trustline last changed."""

    balance: int
    since: int
    exists: bool = True


# Before the trustline was made, or after it was deleted.
ABSENT: Final = TrustlineState(0, 0, exists=False)
# Before a local chain began to record changes of entries.
UNRECORDED: Final = TrustlineState(0, 0)


class Page(Struct, frozen=True):
    transactions: Sequence[Transaction]
    end: Cursor
    # Only on the last page.
    balance: int | None = None


class _LedgerChange(Struct):
    """What one ledger's events say of the treasury's balance."""

    first_hash: str
    amount: int = 0


class _Stretch(Struct, kw_only=True):
    """The ledgers after a cursor: the state at their end, and the events read so far."""

    read: int
    latest: int
    held: TrustlineState
    allowance_since: int
    # The last ledger that `indexed` covers.
    last: int
    indexed: list[IndexedEvent] = []
    moved: dict[int, _LedgerChange] = {}

    def shown(self) -> Counter[str]:
        """By hash, how many events each transaction has here."""
        return Counter(event.tx_hash for event in self.indexed)

    def ends(self) -> dict[str, int]:
        """By hash, each first move before which a page can end, and the ledger where it then does.

        Short of the trustline's last change, only a move shows what was held by then.
        """
        later = (item for item in self.moved.items() if item[0] > self.read + 1)
        return {change.first_hash: ledger - 1 for ledger, change in later}

    def has_last_change(self) -> bool:
        """Whether the events reach the trustline's last change. A deletion can be in any ledger."""
        return self.last >= (self.held.since if self.held.exists else self.latest)

    def can_end(self) -> bool:
        return self.has_last_change() or bool(self.ends())

    def change_behind(self, held: TrustlineState, ledger: int) -> int:
        """The ledger that left the balance as it was at the end of `ledger`, or 0 if none shows."""
        if held.exists:
            return held.since
        return max((moved for moved in self.moved if moved <= ledger), default=0)

    def needed(self, is_wanted: _Wanted) -> list[str]:
        """The transactions to look up, in order: the wanted, and each ledger's first move."""
        firsts = {change.first_hash for change in self.moved.values()}
        hashes = (e.tx_hash for e in self.indexed if e.tx_hash in firsts or is_wanted(e))
        return list(dict.fromkeys(hashes))

    def lookups(self, is_wanted: _Wanted) -> list[str]:
        """As many of those as one page takes."""
        needed, ends = self.needed(is_wanted), self.ends()
        counts = (n for n, h in enumerate(needed, start=1) if h in ends and n >= MAX_LOOKUPS)
        return needed[: next(counts, None)]

    def end_with(self, found: Container[str], is_wanted: _Wanted) -> int | None:
        """The last ledger at which a page can end with these transactions, if there is one."""
        needed, ends = self.needed(is_wanted), self.ends()
        leading = list(takewhile(found.__contains__, needed))
        if leading == needed and self.has_last_change():
            return self.last
        return max((ends[tx_hash] for tx_hash in leading if tx_hash in ends), default=None)


class _WholeLedger(Struct, frozen=True):
    """What a ledger's own transactions say of the treasury."""

    before: TrustlineState
    # By hash, how many of its events each has.
    events: Counter[str]


@contextmanager
def _decoding(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The SDK has no one type for bytes that it cannot read.
        raise Unavailable(f"the node's {what} is not valid XDR") from error


def trustline_before(meta: str, line: xdr.LedgerKeyTrustLine | None) -> TrustlineState | None:
    """The trustline before the transaction with this meta. None if it did not change it."""
    decoded = xdr.TransactionMeta.from_xdr(meta)
    body = decoded.v4 or decoded.v3
    for operation in body.operations if body else ():
        for change in operation.changes.ledger_entry_changes:
            entry = change.state or change.created
            found = entry.data.trust_line if entry else None
            if found and xdr.LedgerKeyTrustLine(found.account_id, found.asset) == line:
                if change.state is None:
                    return ABSENT
                since = change.state.last_modified_ledger_seq.uint32
                return TrustlineState(found.balance.int64, since)
    return None


class HistoryReader:
    def __init__(self, network: StellarNetwork, node: Node) -> None:
        self._network = network
        self._node = node
        self._line = entries.trustline(network.treasury, entries.usdc_asset(network))
        self._allowance = entries.allowance(network.usdc, network.treasury, network.token_messenger)
        self._key = StrKey.decode_ed25519_public_key(network.treasury)
        treasury = scval.to_address(network.treasury)
        paid_out_or_approved = pattern(ANY, treasury, ANY, ANY)
        minted_or_burned = pattern(ANY, treasury, ANY)  # Or clawed back.
        paid_in = pattern(scval.to_symbol("transfer"), ANY, treasury, ANY)
        self._everything = event_filter(
            network.usdc, paid_out_or_approved, minted_or_burned, paid_in
        )
        # What the unfinished page has read. A closed ledger is final, so none of it ages.
        self._unfinished: LRUCache[int, _Stretch] = LRUCache(1)
        self._found: dict[str, Transaction] = {}
        self._whole: LRUCache[int, _WholeLedger] = LRUCache(MAX_WHOLE_LEDGERS)

    async def page(self, start: Cursor, is_wanted: _Wanted) -> Page:
        """The wanted transactions after the cursor.

        A page that got further, but not to the end of a ledger, is empty and ends at `start`.
        """
        read = start.ledger
        resumed, began_at = self._unfinished.pop(read, None), monotonic()
        stretch = resumed or await self._begin(read)
        progress = stretch.last, len(self._found)
        try:
            await self._read_events(stretch)
            await self._look_up(stretch, stretch.lookups(is_wanted))
        except Contradiction:
            raise
        except Unavailable:
            self._unfinished[read] = stretch
            if progress == (stretch.last, len(self._found)):
                raise
        found = dict(self._found)
        if (last := stretch.end_with(found, is_wanted)) is None:
            return Page([], start)

        # If the proof fails, the events may be at fault, so the next try reads them anew.
        self._unfinished.clear()
        held = await self._held_at(stretch, last, found)
        at_start = await self._prove(stretch, last, held, found)
        if at_start == ABSENT and not start.was_empty:
            await self._prove_empty_at_cursor(stretch)
        self._found.clear()
        self._whole.clear()
        events = (event for event in stretch.indexed if event.ledger <= last and is_wanted(event))
        wanted = dict.fromkeys(event.tx_hash for event in events)
        end = Cursor(last, was_empty=held.balance == 0 and held != UNRECORDED)
        # The last page's balance is taken for the present one.
        is_current = not resumed and monotonic() - began_at < MAX_STATE_AGE_SECONDS
        balance = stretch.held.balance if is_current and last == stretch.latest else None
        return Page([found[tx_hash] for tx_hash in wanted], end, balance)

    async def _begin(self, read: int) -> _Stretch:
        (line, allowance), latest = await self._node.snapshot([self._line, self._allowance])
        held = ABSENT
        if line and (trusted := line.data.trust_line):
            held = TrustlineState(trusted.balance.int64, line.last_modified_ledger_seq)
        if latest < (known := max(read, held.since)):
            raise Unavailable(f"the node is at ledger {latest}, behind ledger {known}")
        changed = allowance.last_modified_ledger_seq if allowance else 0
        return _Stretch(read=read, latest=latest, held=held, allowance_since=changed, last=read)

    async def _read_events(self, stretch: _Stretch) -> None:
        """Reads on until a page can end, and at least once."""
        while stretch.last < stretch.latest and not (
            stretch.last > stretch.read and stretch.can_end()
        ):
            first, filters = stretch.last + 1, [self._everything]
            more, last = await self._node.indexed_events(filters, first, stretch.latest)
            stretch.moved |= self._moved(more)
            stretch.indexed += more
            stretch.last = last

    def _moved(self, indexed: Sequence[IndexedEvent]) -> dict[int, _LedgerChange]:
        treasury = self._network.treasury
        moved: dict[int, _LedgerChange] = {}
        for event in indexed:
            with _decoding(f"event of {event.tx_hash}"):
                decoded = Event.of(self._network.usdc, event.topic, event.value)
            for move in calls.usdc_moves(self._network, [decoded]):
                sign = (move.receiver == treasury) - (move.sender == treasury)
                total = moved.setdefault(event.ledger, _LedgerChange(event.tx_hash))
                total.amount += sign * move.amount
        return moved

    async def _look_up(self, stretch: _Stretch, hashes: Sequence[str]) -> None:
        missing = [tx_hash for tx_hash in hashes if tx_hash not in self._found]
        for start in range(0, len(missing), LOOKUPS_PER_BATCH):
            some = set(missing[start : start + LOOKUPS_PER_BATCH])
            events = [event for event in stretch.indexed if event.tx_hash in some]
            self._found |= await self._node.transactions_of(events)

    async def _held_at(
        self, stretch: _Stretch, last: int, found: Mapping[str, Transaction]
    ) -> TrustlineState:
        """The trustline at the end of ledger `last`, where the page ends."""
        if (following := stretch.moved.get(last + 1)) is None:
            return stretch.held
        before = await self._before(found[following.first_hash])
        if before and before.since <= last:
            return before
        self._forget(following)
        return await self._check_whole(last + 1, stretch.shown())

    async def _prove(
        self, stretch: _Stretch, last: int, held: TrustlineState, found: Mapping[str, Transaction]
    ) -> TrustlineState:
        """Checks each change of the trustline against its events, back from `held` at `last`.

        Returns the trustline as those leave it at the cursor.
        """
        shown, unproven = stretch.shown(), last
        while (ledger := stretch.change_behind(held, unproven)) > stretch.read:
            events, unproven = stretch.moved.get(ledger), ledger - 1
            if (
                events
                and (before := await self._before(found[events.first_hash]))
                and before.since < ledger
                and before.balance + events.amount == held.balance
            ):
                held = before
                continue
            # No sum checks the move after the page, so it may be the one at fault.
            self._forget(events, stretch.moved.get(last + 1))
            before = await self._check_whole(ledger, shown)
            if held == ABSENT and events and before.balance + events.amount:
                raise self._unexplained_absence(ledger)
            # A move of nothing need not change the trustline.
            held = ABSENT if (held, before) == (ABSENT, UNRECORDED) else before
        changed = stretch.allowance_since
        if stretch.read < changed <= last and all(e.ledger != changed for e in stretch.indexed):
            await self._check_whole(changed, shown)
        return held

    async def _prove_empty_at_cursor(self, stretch: _Stretch) -> None:
        """For a cursor that does not say. The trustline's next change shows what it held."""
        async for listed in ledgers.starting_at(self._node, stretch.read + 1):
            if listed.may_touch(self._key) and await self._before(self._node.decode(listed)):
                before = await self._check_whole(listed.ledger, stretch.shown())
                if before.balance == 0 and before.since <= stretch.read:
                    return
                break
        raise self._unexplained_absence(stretch.read)

    def _unexplained_absence(self, ledger: int) -> Unavailable:
        self._whole.clear()
        self._node.move_on()
        return Unavailable(
            f"the node shows no USDC trustline of {self._network.treasury}, "
            f"and no events that empty it after ledger {ledger}"
        )

    def _forget(self, *changes: _LedgerChange | None) -> None:
        """Has their first moves fetched again, should this page fail."""
        for change in filter(None, changes):
            self._found.pop(change.first_hash, None)

    async def _before(self, transaction: Transaction) -> TrustlineState | None:
        meta, line = transaction.meta, self._line.trust_line
        try:
            if not meta:
                raise Unavailable(f"the node gives no resultMetaXdr for {transaction.hash}")
            with _decoding(f"resultMetaXdr of {transaction.hash}"):
                return await asyncio.to_thread(trustline_before, meta, line)
        except Unavailable:
            self._found.pop(transaction.hash, None)
            raise

    async def _check_whole(self, ledger: int, shown: Counter[str]) -> TrustlineState:
        """The trustline before that ledger. Raises `Unavailable` if `shown` lacks an event of it.

        A trustline can change without an event, as when its limit is set.
        """
        if (whole := self._whole.get(ledger)) is None:
            whole = self._whole[ledger] = await self._read_whole(ledger)
        if left_out := whole.events - shown:
            self._whole.pop(ledger, None)
            self._node.move_on()
            raise Unavailable(f"the node's events leave out {next(iter(left_out))}")
        return whole.before

    async def _read_whole(self, ledger: int) -> _WholeLedger:
        before, events = None, Counter[str]()
        async for listed in ledgers.within(self._node, ledger):
            if listed.may_touch(self._key):
                transaction = self._node.decode(listed)
                events[transaction.hash] = sum(map(self._is_ours, transaction.events))
                before = before or await self._before(transaction)
        if before and before.since >= ledger:
            raise Unavailable(f"the node's list of ledger {ledger} lacks a change of the treasury")
        return _WholeLedger(before or UNRECORDED, events)

    def _is_ours(self, event: Event) -> bool:
        """Whether the event is a move into or out of the treasury, or its approval."""
        treasury = self._network.treasury
        if event.is_a(self._network.usdc, "approve"):
            return bool(event.topics[1] == treasury)
        moves = calls.usdc_moves(self._network, [event])
        return any(treasury in (move.sender, move.receiver) for move in moves)
