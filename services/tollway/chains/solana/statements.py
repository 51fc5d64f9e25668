"""Every final transaction of the treasury, page by page.

A node's listing of an address can trail, end early or have a hole, and going on then would skip a
transaction for good. So a cursor holds balances with its slot, and moves only as far as receipts
account for them. The treasury pays its own fees, so its lamports show each transaction that it
signs, even one whose USDC a deposit makes up for. Where listings do not add up, blocks are read.
"""

from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import Final, NamedTuple, Self

from msgspec import Struct
from solders.pubkey import Pubkey

from tollway.chains.ports import Unavailable
from tollway.chains.solana import balances, tokens
from tollway.chains.solana.addresses import Addresses
from tollway.chains.solana.balances import BalanceAtSlot
from tollway.chains.solana.node import MAX_SKIPPED_SLOTS, TRIES, ListedTransaction, Node
from tollway.chains.solana.receipts import Receipt

# A node writes its listings after its accounts, so the newest slots are listed again next time.
UNSETTLED_SLOTS: Final = 32
RECEIPTS_PER_REQUEST: Final = 25
# Whole blocks are dear, and most gaps are gone at the next look.
GAPS_BEFORE_BLOCKS: Final = 2
PAGE_GROWTH: Final = 4
BLOCKS_PER_PAGE: Final = 100


class Checkpoint(NamedTuple):
    """A slot and the treasury's balances at its end. A cursor is one of these as text."""

    slot: int
    usdc: int = 0
    lamports: int = 0

    @classmethod
    def at(cls, cursor: str) -> Self:
        return cls(*map(int, cursor.split(":")))

    @property
    def cursor(self) -> str:
        return ":".join(map(str, self))


class StatementPage(Struct, frozen=True):
    """The treasury's receipts up to `end`, oldest first."""

    receipts: Sequence[Receipt]
    end: Checkpoint
    caught_up: bool
    # The receipts that became final while the page was read.
    later: Sequence[Receipt] = ()


class _Listing(Struct, frozen=True):
    """An address's transactions in the first slots after a cursor, and one slot to confirm them."""

    entries: Sequence[ListedTransaction]
    # Where a page of them ends, and where the entries do.
    page_slot: int
    last_slot: int
    later: Sequence[ListedTransaction]
    reached_cursor: bool


class _Gap(Unavailable):
    """The node's answer left out a transaction."""


async def checkpoint_now(ours: Addresses, node: Node, min_slot: int = 0) -> Checkpoint:
    slot, [wallet, held, mint] = await node.final_accounts(
        ours.treasury, ours.treasury_tokens, ours.usdc, min_slot=min_slot
    )
    # A missing account counts as empty only in a reply that shows one that must be there.
    if mint is None:
        raise Unavailable("the node does not show USDC's mint")
    info = tokens.TokenAccountInfo.of(held)
    return Checkpoint(slot, info.amount if info else 0, wallet.lamports if wallet else 0)


class StatementReader:
    """Reads the transactions of the treasury's address and, `with_usdc`, of its token account."""

    def __init__(self, ours: Addresses, node: Node, *, with_usdc: bool) -> None:
        self._ours = ours
        self._node = node
        self._with_usdc = with_usdc
        self._addresses = [ours.treasury_tokens, ours.treasury] if with_usdc else [ours.treasury]
        self._gaps_in_a_row = 0
        # The chain may grow faster than its blocks are read, so the goal stays where it was.
        self._goal = Checkpoint(0)
        # The receipts of the page at hand, so that a failure does not lose what was read.
        self._receipts: dict[str, Receipt] = {}

    async def after(
        self, start: Checkpoint, size: int, *, min_slot: int = 0, strict: bool = False
    ) -> StatementPage:
        """The next page. If `strict`, the node's listings must reach back to before `start`."""
        now = await checkpoint_now(self._ours, self._node, max(start.slot, min_slot))
        if now.slot == start.slot:
            return StatementPage((), self._checkpoint(*now), caught_up=True)
        # Dust that only names an account shows no balance, so what confirms it may lie further on.
        size *= PAGE_GROWTH ** min(self._gaps_in_a_row, GAPS_BEFORE_BLOCKS)
        try:
            listings = [
                await self._list(each, start.slot, now.slot, size) for each in self._addresses
            ]
            if strict and start.lamports and not all(each.reached_cursor for each in listings):
                raise _Gap(f"the node's listing does not reach back to slot {start.slot}")
            page = await self._from_listings(listings, start, now)
            self._gaps_in_a_row, self._receipts = 0, {}
            return page
        except _Gap:
            self._gaps_in_a_row += 1
            if self._gaps_in_a_row <= GAPS_BEFORE_BLOCKS:
                self._node.rpc.move_on()
                raise
        if self._goal.slot <= start.slot or self._goal.slot < min_slot:
            self._goal = now
        return await self._from_blocks(start, self._goal)

    async def _list(self, address: Pubkey, after: int, until: int, size: int) -> _Listing:
        """The oldest transactions in the range of slots. A node lists the newest first."""
        slots: deque[list[ListedTransaction]] = deque()
        later: list[ListedTransaction] = []
        count, last_slot, reached_cursor = 0, until, False
        async for entry in self._node.listing(address, until):
            if reached_cursor := entry.slot <= after:
                break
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
        if not reached_cursor and await self._node.oldest_slot() > after + 1:
            raise _Gap(f"the node's history does not reach back to slot {after}")
        is_full = len(slots) > 1 and count - len(slots[-1]) >= size
        return _Listing(
            entries=list(chain.from_iterable(map(reversed, slots))),
            page_slot=slots[-2][0].slot if is_full else until,
            last_slot=last_slot,
            later=later[::-1],
            reached_cursor=reached_cursor,
        )

    async def _from_listings(
        self, listings: Sequence[_Listing], start: Checkpoint, now: Checkpoint
    ) -> StatementPage:
        later = listings[0].later if self._with_usdc else ()
        shown = await self._read([*chain(*(each.entries for each in listings)), *later])
        receipts = sorted((r for r in shown if r.slot <= now.slot), key=lambda r: r.slot)

        changes = balances.lamport_changes(receipts, self._ours.treasury)
        lamports = start.lamports
        if self._with_usdc and not lamports:
            # A stored cursor of the history may lack them.
            lamports = balances.first_balance(changes) if changes else now.lamports
        accounts = [(listings[-1], lamports, changes, now.lamports)]
        if self._with_usdc:
            changes = balances.token_changes(receipts, self._ours.treasury_tokens)
            accounts.append((listings[0], start.usdc, changes, now.usdc))

        slot = min(each.page_slot for each in listings)
        for listing, opening, changes, closing in accounts:
            listed = [change for change in changes if change.slot <= listing.last_slot]
            begin = BalanceAtSlot(start.slot, opening)
            end = BalanceAtSlot(now.slot, closing) if listing.last_slot == now.slot else None
            slot = min(slot, balances.accounted_through(begin, listed, end))
        if slot == now.slot:
            slot = max(start.slot, now.slot - UNSETTLED_SLOTS, *(r.slot for r in receipts))
            newer = [receipt for receipt in shown if receipt.slot > now.slot]
            reached = self._checkpoint(slot, now.usdc, now.lamports)
            return StatementPage(receipts, reached, caught_up=True, later=newer)
        if slot == start.slot:
            raise _Gap(f"the node's history after slot {slot} does not add up to the balance")
        amounts = [
            balances.amount_at(slot, opening, changes) for _, opening, changes, _ in accounts
        ]
        reached = self._checkpoint(slot, usdc=amounts[-1], lamports=amounts[0])
        return StatementPage([r for r in receipts if r.slot <= slot], reached, caught_up=False)

    def _checkpoint(self, slot: int, usdc: int, lamports: int) -> Checkpoint:
        return Checkpoint(slot, usdc if self._with_usdc else 0, lamports)

    async def _read(self, entries: Sequence[ListedTransaction]) -> list[Receipt]:
        wanted = dict.fromkeys(entry.signature for entry in entries)
        found = self._receipts = {h: r for h, r in self._receipts.items() if h in wanted}
        for _ in range(TRIES):
            missing = [each for each in wanted if each not in found]
            for first in range(0, len(missing), RECEIPTS_PER_REQUEST):
                receipts = await self._node.receipts(missing[first : first + RECEIPTS_PER_REQUEST])
                found |= {receipt.tx_hash: receipt for receipt in receipts if receipt}
        if wanted.keys() - found.keys():
            raise _Gap("the node lists a transaction that it cannot show")
        return [found[each] for each in wanted]

    async def _from_blocks(self, start: Checkpoint, goal: Checkpoint) -> StatementPage:
        """A page from whole blocks. They omit nothing, so unexplained lamports are accepted."""
        slot, receipts = await self._walk(start.slot, goal.slot)
        usdc, caught_up = start.usdc, slot == goal.slot
        if self._with_usdc:
            changes = balances.token_changes(receipts, self._ours.treasury_tokens)
            usdc = balances.amount_at(slot, start.usdc, changes)
            if caught_up and usdc != goal.usdc:
                raise Unavailable(f"the blocks lead to {usdc} of USDC, which is not the balance")
        changes = balances.lamport_changes(receipts, self._ours.treasury)
        lamports = goal.lamports if caught_up else changes[-1].after if changes else start.lamports
        return StatementPage(receipts, self._checkpoint(slot, usdc, lamports), caught_up)

    async def _walk(self, after: int, until: int) -> tuple[int, list[Receipt]]:
        """The last slot of an unbroken run of blocks, and the treasury's transactions in them."""
        last, receipts = after, []
        try:
            slots = await self._node.slots(after + 1, min(until, after + MAX_SKIPPED_SLOTS))
            for slot in slots[:BLOCKS_PER_PAGE]:
                parent, block = await self._node.block_receipts(slot)
                if parent > last:
                    break
                receipts += [each for each in block if any(map(each.names, self._addresses))]
                last = slot
        except Unavailable:
            if last == after:
                self._node.rpc.move_on()
                raise
        if last == after:
            self._node.rpc.move_on()
            raise Unavailable(f"neither the node's history nor its blocks go on from slot {after}")
        return last, receipts
