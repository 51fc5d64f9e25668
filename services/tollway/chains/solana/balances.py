"""Pure functions that find how far a list of receipts explains an account's balance.

Each receipt has the balance before and after it, so one that is left out breaks the chain.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from solders.pubkey import Pubkey

from tollway.chains.solana.receipts import Receipt, Reward


class BalanceChange(NamedTuple):
    slot: int
    before: int
    after: int


class BalanceAtSlot(NamedTuple):
    """An account's balance at the end of a slot."""

    slot: int
    amount: int


class Mismatch(NamedTuple):
    """The first balance that the changes before it do not lead to."""

    slot: int
    is_higher: bool


def reward_changes(by_slot: Mapping[int, Sequence[Reward]], address: Pubkey) -> list[BalanceChange]:
    return [
        BalanceChange(slot, reward.post_balance - reward.lamports, reward.post_balance)
        for slot, rewards in by_slot.items()
        for reward in rewards
        if reward.pubkey == str(address)
    ]


def lamport_changes(receipts: Iterable[Receipt], address: Pubkey) -> list[BalanceChange]:
    return [
        BalanceChange(
            r.slot, r.lamports_after(address) - r.lamports_added(address), r.lamports_after(address)
        )
        for r in receipts
        if r.names(address)
    ]


def token_changes(receipts: Iterable[Receipt], account: Pubkey) -> list[BalanceChange]:
    """Each receipt's change to a token account. One that is opened or closed counts as 0 there."""
    changes = []
    for receipt in receipts:
        if receipt.names(account):
            before, after = receipt.tokens_before(account), receipt.tokens_after(account)
            if (before, after) != (None, None):
                changes.append(BalanceChange(receipt.slot, before or 0, after or 0))
    return changes


def first_balance(changes: Sequence[BalanceChange]) -> int:
    """The balance before the first slot of these changes."""
    first = [change for change in changes if change.slot == changes[0].slot]
    _, befores, afters = zip(*first, strict=True)
    return next(iter(Counter(befores) - Counter(afters)), first[0].before)


def last_balance(changes: Sequence[BalanceChange]) -> int:
    """The balance after the last slot of these changes."""
    return first_balance([BalanceChange(c.slot, c.after, c.before) for c in reversed(changes)])


def accounted_through(
    start: BalanceAtSlot, changes: Sequence[BalanceChange], end: BalanceAtSlot | None
) -> tuple[int, Mismatch | None]:
    """The last slot up to which no change is missing. `changes` need be in order only by slot.

    Without a mismatch, only a later balance is needed to get further.
    """
    through, amount = start
    for slot, of_slot in groupby(changes, key=lambda change: change.slot):
        group = list(of_slot)
        _, befores, afters = zip(*group, strict=True)
        closing = amount + sum(afters) - sum(befores)
        if amount not in befores or Counter([*befores, closing]) != Counter([amount, *afters]):
            return through, Mismatch(slot, first_balance(group) >= amount)
        through, amount = slot - 1, closing
    if end is None:
        return through, None
    if end.amount != amount:
        return through, Mismatch(end.slot, end.amount > amount)
    return end.slot, None


def amount_at(slot: int, opening: int, changes: Iterable[BalanceChange]) -> int:
    return opening + sum(change.after - change.before for change in changes if change.slot <= slot)
