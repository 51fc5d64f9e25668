"""Pages of the treasury's events that are shown to leave out no change of its balance.

A trustline names the ledger of its last change, and a transaction records the trustline as it was
before. So the changes link back from the chain's state to the cursor, and each ledger's events must
add up to its change. Unlike one sum, that also shows omitted ledgers that cancel out.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from msgspec import Struct
from stellar_sdk import StrKey, scval, xdr

from tollway.chains.ports import Unavailable
from tollway.chains.stellar import calls, entries, ledgers
from tollway.chains.stellar.events import ANY, Event, event_filter, pattern
from tollway.chains.stellar.node import Node
from tollway.chains.stellar.replies import EventTransactions, IndexedEvent, Transaction
from tollway.chains.stellar.settings import StellarNetwork

# The most ledgers with USDC moves in one page; at least two. Each costs a call to the node.
MAX_MOVING_LEDGERS: Final = 32


class TrustlineState(Struct, frozen=True):
    """A balance, and the ledger in which its trustline last changed."""

    balance: int
    since: int


# Before the trustline was made, or before a local chain began to record changes of entries.
UNRECORDED: Final = TrustlineState(0, 0)


class _LedgerChange(Struct):
    """What one ledger's events say of the treasury's balance."""

    first_hash: str
    amount: int = 0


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
                    return UNRECORDED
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

    async def page(
        self, read: int, is_wanted: Callable[[IndexedEvent], bool]
    ) -> tuple[EventTransactions, int | None]:
        """The wanted transactions after ledger `read`; on the last page, also the balance."""
        (line, allowance), latest = await self._node.snapshot([self._line, self._allowance])
        if line is None or (trusted := line.data.trust_line) is None:
            raise Unavailable(f"the node shows no USDC trustline of {self._network.treasury}")
        if latest < read:
            raise Unavailable(f"the node is at ledger {latest}, behind ledger {read}")
        held = TrustlineState(trusted.balance.int64, line.last_modified_ledger_seq)
        indexed, moved, last = await self._read_events(read, latest, held)

        # Short of the last change, a page ends before a move, which shows what was held by then.
        is_partial = last < held.since or len(moved) > MAX_MOVING_LEDGERS
        moved = dict(list(moved.items())[:MAX_MOVING_LEDGERS])
        if is_partial:
            last = max(moved) - 1
        wanted = dict.fromkeys(e.tx_hash for e in indexed if e.ledger <= last and is_wanted(e))
        needed = {*wanted, *(each.first_hash for each in moved.values())}
        found = await self._node.transactions_of([e for e in indexed if e.tx_hash in needed])

        shown = Counter(event.tx_hash for event in indexed)
        if is_partial:
            first = found[moved[last + 1].first_hash]
            held = await self._before(first) or await self._read_whole(last + 1, shown)
        await self._link_back(held, read, moved, found, shown)
        changed = allowance.last_modified_ledger_seq if allowance else 0
        if read < changed <= last and all(event.ledger != changed for event in indexed):
            await self._read_whole(changed, shown)
        page = EventTransactions([found[tx_hash] for tx_hash in wanted], last)
        return page, held.balance if last == latest else None

    async def _read_events(
        self, read: int, latest: int, held: TrustlineState
    ) -> tuple[list[IndexedEvent], dict[int, _LedgerChange], int]:
        """The events after ledger `read`, their sums by ledger, and the last ledger covered.

        It reads up to the trustline's last change, or to a move that a page could end before.
        """
        indexed: list[IndexedEvent] = []
        moved: dict[int, _LedgerChange] = {}
        last = read
        while last < latest:
            more, last = await self._node.indexed_events([self._everything], last + 1, latest)
            indexed += more
            moved |= self._moved(more)
            if last >= held.since or max(moved, default=0) > read + 1:
                break
        return indexed, moved, last

    def _moved(self, indexed: Sequence[IndexedEvent]) -> dict[int, _LedgerChange]:
        treasury = self._network.treasury
        moved: dict[int, _LedgerChange] = {}
        for event in indexed:
            decoded = Event.of(self._network.usdc, event.topic, event.value)
            for move in calls.usdc_moves(self._network, [decoded]):
                sign = (move.receiver == treasury) - (move.sender == treasury)
                total = moved.setdefault(event.ledger, _LedgerChange(event.tx_hash))
                total.amount += sign * move.amount
        return moved

    async def _link_back(
        self,
        held: TrustlineState,
        read: int,
        moved: Mapping[int, _LedgerChange],
        found: Mapping[str, Transaction],
        shown: Counter[str],
    ) -> None:
        """Checks each change of the trustline against its events, from `held` back to `read`."""
        while (ledger := held.since) > read:
            if (
                (events := moved.get(ledger))
                and (before := await self._before(found[events.first_hash]))
                and before.since < ledger
                and before.balance + events.amount == held.balance
            ):
                held = before
            else:
                held = await self._read_whole(ledger, shown)

    async def _before(self, transaction: Transaction) -> TrustlineState | None:
        if not transaction.meta:
            raise Unavailable(f"the node gives no resultMetaXdr for {transaction.hash}")
        return await asyncio.to_thread(trustline_before, transaction.meta, self._line.trust_line)

    async def _read_whole(self, ledger: int, shown: Counter[str]) -> TrustlineState:
        """The trustline before that ledger. Raises `Unavailable` if `shown` lacks an event of it.

        A trustline can change without an event, as when its limit is set.
        """
        before = None
        async for listed in ledgers.within(self._node, ledger):
            if listed.may_touch(self._key):
                transaction = self._node.decode(listed)
                if sum(map(self._is_ours, transaction.events)) > shown[transaction.hash]:
                    self._node.move_on()
                    raise Unavailable(f"the node's events leave out {transaction.hash}")
                before = before or await self._before(transaction)
        if before and before.since >= ledger:
            raise Unavailable(f"the node's list of ledger {ledger} lacks a change of the treasury")
        return before or UNRECORDED

    def _is_ours(self, event: Event) -> bool:
        """Whether the event is a move into or out of the treasury, or its approval."""
        treasury = self._network.treasury
        if event.is_a(self._network.usdc, "approve"):
            return bool(event.topics[1] == treasury)
        moves = calls.usdc_moves(self._network, [event])
        return any(treasury in (move.sender, move.receiver) for move in moves)
