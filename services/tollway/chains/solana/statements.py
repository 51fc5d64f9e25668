"""Every final transaction of the treasury, page by page.

A node's listing of an address can trail, end early or have a hole, and going on then would skip a
transaction for good. So a cursor holds balances with its slot, and moves only as far as receipts
account for them. The treasury pays its own fees, so its lamports show each transaction that it
signs, even one whose USDC a deposit makes up for. Where listings do not add up, blocks are read:
first their rewards alone, if the balance is too high, and then whole.
"""

from collections.abc import Sequence
from itertools import chain
from time import monotonic
from typing import Final, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from tollway.chains.ports import Unavailable
from tollway.chains.rpc.errors import Throttled
from tollway.chains.solana import balances, tokens
from tollway.chains.solana.addresses import Addresses
from tollway.chains.solana.balances import BalanceAtSlot, BalanceChange
from tollway.chains.solana.listings import Gap, Lister, Listing, ReceiptReader
from tollway.chains.solana.node import MAX_SKIPPED_SLOTS, FullBlock, Node
from tollway.chains.solana.receipts import Receipt
from tollway.chains.solana.rewards import RewardSearch

# A node writes its listings after its accounts, so the newest slots are listed again next time.
UNSETTLED_SLOTS: Final = 32
# Blocks are dear, and most gaps are gone at the next look.
GAPS_BEFORE_BLOCKS: Final = 2
# Dust that only names an account shows no balance. A page grows until one does, up to this size.
PAGE_GROWTH: Final = 4
MAX_PAGE: Final = 100_000
BLOCKS_PER_PAGE: Final = 100
# The audit takes the last page's balance for the present one.
MAX_BALANCE_AGE_SECONDS: Final = 60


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


class _Surplus(Gap):
    """At this slot the treasury has more lamports than its transactions gave it."""

    def __init__(self, slot: int) -> None:
        super().__init__(f"the node's history does not explain the lamports at slot {slot}")
        self.slot = slot


class _Account(NamedTuple):
    """One balance of the treasury, and what should lead from its opening to its closing."""

    listing: Listing
    opening: BalanceAtSlot
    changes: Sequence[BalanceChange]
    closing: BalanceAtSlot

    def accounted_through(self) -> tuple[int, balances.Mismatch | None]:
        last = self.listing.last_slot
        listed = [change for change in self.changes if change.slot <= last]
        closing = self.closing if last == self.closing.slot else None
        slot, mismatch = balances.accounted_through(self.opening, listed, closing)
        return min(slot, self.listing.page_slot), mismatch

    def amount_at(self, slot: int) -> int:
        return balances.amount_at(slot, self.opening.amount, self.changes)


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
        self._listers = [Lister(node, address) for address in self._addresses]
        self._receipts = ReceiptReader(node, self._shows_a_balance)
        self._rewards = RewardSearch(node, ours.treasury)
        self._gaps_in_a_row = 0
        # The chain may grow faster than its blocks are read, so the goal stays where it was.
        self._goal, self._goal_read_at = Checkpoint(0), 0.0

    async def after(
        self, start: Checkpoint, size: int, *, min_slot: int = 0, strict: bool = False
    ) -> StatementPage:
        """The next page. If `strict`, the node's listings must reach back to before `start`."""
        now = await checkpoint_now(self._ours, self._node, max(start.slot, min_slot))
        read_at = monotonic()
        if now.slot == start.slot:
            return StatementPage((), self._checkpoint(*now), caught_up=True)
        self._receipts.forget_through(start.slot)
        self._rewards.start_after(start.slot)
        while True:
            try:
                page = await self._from_listings(start, now, size, strict=strict)
            except Gap as gap:
                if isinstance(gap, _Surplus) and await self._finds_a_reward(gap.slot):
                    continue
                self._gaps_in_a_row += 1
                if self._gaps_in_a_row > GAPS_BEFORE_BLOCKS:
                    break
                self._node.rpc.move_on()
                raise
            else:
                self._gaps_in_a_row = 0
                return self._unless_stale(page, read_at)
        if self._goal.slot <= start.slot or self._goal.slot < min_slot:
            self._goal, self._goal_read_at = now, read_at
        return self._unless_stale(await self._from_blocks(start, self._goal), self._goal_read_at)

    async def _finds_a_reward(self, until: int) -> bool:
        # A validator that has paid the treasury once will again, so then there is no wait.
        is_due = self._rewards.has_ever_found or self._gaps_in_a_row >= GAPS_BEFORE_BLOCKS
        return is_due and await self._rewards.finds_more(until)

    def _unless_stale(self, page: StatementPage, read_at: float) -> StatementPage:
        is_stale = self._with_usdc and monotonic() - read_at > MAX_BALANCE_AGE_SECONDS
        return replace(page, caught_up=False, later=()) if is_stale else page

    def _shows_a_balance(self, receipt: Receipt) -> bool:
        ours = self._ours
        has_tokens = balances.token_changes([receipt], ours.treasury_tokens)
        return bool(has_tokens) or receipt.names(ours.treasury)

    async def _from_listings(
        self, start: Checkpoint, now: Checkpoint, size: int, *, strict: bool
    ) -> StatementPage:
        sizes = dict.fromkeys(self._listers, size)
        while True:
            listings = [await each.oldest(start.slot, now.slot, sizes[each]) for each in sizes]
            if strict and start.lamports and not all(each.reached_cursor for each in listings):
                raise Gap(f"the node's listing does not reach back to slot {start.slot}")
            receipts = await self._receipts.read(chain(*(each.entries for each in listings)))
            receipts.sort(key=lambda receipt: receipt.slot)
            accounts = self._accounts(listings, receipts, start, now)
            reach = [account.accounted_through() for account in accounts]
            if (slot := min(through for through, _ in reach)) > start.slot:
                break
            for lister, (through, mismatch) in zip(self._listers, reach, strict=True):
                if through > start.slot:
                    continue
                if mismatch and mismatch.is_higher and lister is self._listers[-1]:
                    raise _Surplus(mismatch.slot)
                if mismatch or sizes[lister] >= MAX_PAGE:
                    raise Gap(
                        f"the node's history after slot {slot} does not add up to the balance"
                    )
                sizes[lister] = min(sizes[lister] * PAGE_GROWTH, MAX_PAGE)

        if slot < now.slot:
            usdc, lamports = accounts[0].amount_at(slot), accounts[-1].amount_at(slot)
            reached = self._checkpoint(slot, usdc, lamports)
            return StatementPage([r for r in receipts if r.slot <= slot], reached, caught_up=False)
        changed = (c.slot for account in accounts for c in account.changes if c.slot <= now.slot)
        slot = max(start.slot, now.slot - UNSETTLED_SLOTS, *changed)
        later = await self._receipts.read(listings[0].later) if self._with_usdc else ()
        reached = self._checkpoint(slot, now.usdc, now.lamports)
        return StatementPage(receipts, reached, caught_up=True, later=later)

    def _accounts(
        self,
        listings: Sequence[Listing],
        receipts: Sequence[Receipt],
        start: Checkpoint,
        now: Checkpoint,
    ) -> list[_Account]:
        """One for each listing."""
        paid = balances.lamport_changes(receipts, self._ours.treasury)
        paid = sorted([*paid, *self._rewards.found], key=lambda change: change.slot)
        lamports = start.lamports
        if self._with_usdc and not lamports:
            # A stored cursor of the history may lack them.
            lamports = balances.first_balance(paid) if paid else now.lamports
        sides = [(lamports, paid, now.lamports)]
        if self._with_usdc:
            moved = balances.token_changes(receipts, self._ours.treasury_tokens)
            sides.insert(0, (start.usdc, moved, now.usdc))
        return [
            _Account(each, BalanceAtSlot(start.slot, first), changes, BalanceAtSlot(now.slot, last))
            for each, (first, changes, last) in zip(listings, sides, strict=True)
        ]

    def _checkpoint(self, slot: int, usdc: int, lamports: int) -> Checkpoint:
        return Checkpoint(slot, usdc if self._with_usdc else 0, lamports)

    async def _from_blocks(self, start: Checkpoint, goal: Checkpoint) -> StatementPage:
        """A page from whole blocks. They omit nothing, so unexplained lamports are accepted."""
        blocks = await self._walk(start.slot, goal.slot)
        receipts = [receipt for block in blocks.values() for receipt in block.receipts]
        usdc, caught_up = start.usdc, (slot := max(blocks)) == goal.slot
        if self._with_usdc:
            changes = balances.token_changes(receipts, self._ours.treasury_tokens)
            usdc = balances.amount_at(slot, start.usdc, changes)
            if caught_up and usdc != goal.usdc:
                raise Unavailable(f"the blocks lead to {usdc} of USDC, which is not the balance")
        treasury, rewards = self._ours.treasury, {at: each.rewards for at, each in blocks.items()}
        changes = balances.lamport_changes(receipts, treasury)
        changes += balances.reward_changes(rewards, treasury)
        changes.sort(key=lambda change: change.slot)
        lamports = balances.last_balance(changes) if changes else start.lamports
        reached = self._checkpoint(slot, usdc, goal.lamports if caught_up else lamports)
        return StatementPage(receipts, reached, caught_up)

    async def _walk(self, after: int, until: int) -> dict[int, FullBlock]:
        """An unbroken run of blocks by slot, each with only what concerns the treasury."""
        last, blocks = after, {}
        try:
            slots = await self._node.slots(after + 1, min(until, after + MAX_SKIPPED_SLOTS))
            for slot in slots[:BLOCKS_PER_PAGE]:
                if (block := await self._node.full_block(slot)).parent_slot > last:
                    break
                ours = [each for each in block.receipts if any(map(each.names, self._addresses))]
                paid = [each for each in block.rewards if each.pubkey == str(self._ours.treasury)]
                blocks[last := slot] = FullBlock(block.parent_slot, ours, paid)
        except Unavailable as error:
            if not blocks:
                if not isinstance(error, Throttled):
                    self._node.rpc.move_on()
                raise
        if not blocks:
            self._node.rpc.move_on()
            raise Unavailable(f"neither the node's history nor its blocks go on from slot {after}")
        return blocks
