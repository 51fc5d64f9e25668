"""Lists an address's transactions oldest first, and reads their receipts.

Both remember what they have read, so a failed call or a new page costs none of it again.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Final

from msgspec import Struct
from solders.pubkey import Pubkey

from tollway.chains.ports import Unavailable
from tollway.chains.rpc import RpcError
from tollway.chains.solana.node import TRIES, ListedTransaction, Node
from tollway.chains.solana.receipts import Receipt

ENTRIES_BETWEEN_BOOKMARKS: Final = 500
# A request that fails loses this many at most.
RECEIPTS_PER_REQUEST: Final = 10


class Gap(Unavailable):
    """The node's answer left out a transaction."""


class Listing(Struct, frozen=True):
    """An address's transactions in the first slots after a cursor, and one slot to confirm them."""

    entries: Sequence[ListedTransaction]
    # Where a page of them ends, and where the entries do.
    page_slot: int
    last_slot: int
    later: Sequence[ListedTransaction]
    reached_cursor: bool


class Lister:
    """A node lists the newest first. Bookmarks save walking a whole backlog for each page."""

    def __init__(self, node: Node, address: Pubkey) -> None:
        self._node = node
        self._address = address
        # By slot, a signature from which a listing can start.
        self._bookmarks: dict[int, str] = {}

    async def oldest(self, after: int, until: int, size: int) -> Listing:
        """The oldest transactions in the range of slots: `size` of them, in whole slots."""
        self._bookmarks = {slot: each for slot, each in self._bookmarks.items() if slot > after}
        usable = sorted(slot for slot in self._bookmarks if slot <= until)
        for slot in usable[size // ENTRIES_BETWEEN_BOOKMARKS :]:
            try:
                listing = await self._walk(after, slot - 1, size, before=self._bookmarks[slot])
            except RpcError:
                # A node refuses a signature that it does not know. Only this bookmark goes, so
                # that a node that refuses everything does not cost the whole backlog's.
                self._bookmarks.pop(slot, None)
                raise
            if listing.page_slot < slot - 1:
                break
        else:
            listing = await self._walk(after, until, size, before=None)
        if not listing.reached_cursor and await self._node.oldest_slot() > after + 1:
            raise Gap(f"the node's history does not reach back to slot {after}")
        return listing

    async def _walk(self, after: int, until: int, size: int, before: str | None) -> Listing:
        slots: deque[list[ListedTransaction]] = deque()
        later: list[ListedTransaction] = []
        walked, count, last_slot, reached_cursor = 0, 0, until, False
        async for entry in self._node.listing(self._address, until, before=before):
            if reached_cursor := entry.slot <= after:
                break
            if (walked := walked + 1) % ENTRIES_BETWEEN_BOOKMARKS == 0:
                self._bookmarks[entry.slot] = entry.signature
            if entry.slot > until:
                later.append(entry)
                continue
            if not slots or slots[0][0].slot != entry.slot:
                slots.appendleft([])
            slots[0].append(entry)
            count += 1
            while len(slots) > 2 and count - len(slots[-1]) - len(slots[-2]) >= size:
                count -= len(slots.pop())
                last_slot = slots[-1][0].slot
        is_full = len(slots) > 1 and count - len(slots[-1]) >= size
        return Listing(
            entries=list(chain.from_iterable(map(reversed, slots))),
            page_slot=slots[-2][0].slot if is_full else until,
            last_slot=last_slot,
            later=later[::-1],
            reached_cursor=reached_cursor,
        )


class ReceiptReader:
    """Holds each receipt until the cursor has passed it, if it `matters`."""

    def __init__(self, node: Node, matters: Callable[[Receipt], bool]) -> None:
        self._node = node
        self._matters = matters
        # By hash: the slot, and the receipt unless it does not matter.
        self._read: dict[str, tuple[int, Receipt | None]] = {}

    def forget_through(self, slot: int) -> None:
        self._read = {tx_hash: each for tx_hash, each in self._read.items() if each[0] > slot}

    async def read(self, entries: Iterable[ListedTransaction]) -> list[Receipt]:
        """The receipts that matter, in the order of the entries."""
        wanted, found, problem = dict.fromkeys(each.signature for each in entries), self._read, ""
        for _ in range(TRIES):
            missing = [each for each in wanted if each not in found]
            for first in range(0, len(missing), RECEIPTS_PER_REQUEST):
                some = missing[first : first + RECEIPTS_PER_REQUEST]
                for shown in await self._node.receipts_or_errors(some):
                    if isinstance(shown, Receipt):
                        found[shown.tx_hash] = shown.slot, shown if self._matters(shown) else None
                    elif shown is not None:
                        problem = f": {shown}"
        if wanted.keys() - found.keys():
            raise Gap(f"the node lists a transaction that it cannot show{problem}")
        return [receipt for each in wanted if (receipt := found[each][1])]
