"""How far receipts account for a balance. Pure.

Each receipt has the balance before and after it, so one that is left out breaks the chain.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from solders.pubkey import Pubkey

from tollway.chains.solana.receipts import Receipt


class Step(NamedTuple):
    slot: int
    before: int
    after: int


class Balance(NamedTuple):
    """At the end of the slot."""

    slot: int
    amount: int


def lamport_steps(receipts: Iterable[Receipt], address: Pubkey) -> list[Step]:
    return [
        Step(
            r.slot, r.lamports_after(address) - r.lamports_added(address), r.lamports_after(address)
        )
        for r in receipts
        if r.names(address)
    ]


def token_steps(receipts: Iterable[Receipt], account: Pubkey) -> list[Step]:
    """An account that is opened or closed shows a balance on one side only."""
    sides = (
        (r.slot, r.tokens_before(account), r.tokens_after(account))
        for r in receipts
        if r.names(account)
    )
    return [
        Step(slot, before or 0, after or 0)
        for slot, before, after in sides
        if (before, after) != (None, None)
    ]


def first_balance(steps: Sequence[Step]) -> int:
    """What the first slot of these steps began with."""
    first = [step for step in steps if step.slot == steps[0].slot]
    unmatched = Counter(step.before for step in first) - Counter(step.after for step in first)
    return next(iter(unmatched), first[0].before)


def accounted_through(start: Balance, steps: Sequence[Step], end: Balance | None) -> int:
    """The last slot that something later confirms. Steps are in order of slot, but not within."""
    through, amount = start
    for slot, group in groupby(steps, key=lambda step: step.slot):
        _, befores, afters = zip(*group, strict=True)
        closing = amount + sum(afters) - sum(befores)
        if amount not in befores or Counter([*befores, closing]) != Counter([amount, *afters]):
            return through
        through, amount = slot - 1, closing
    return end.slot if end and end.amount == amount else through


def amount_at(slot: int, opening: int, steps: Iterable[Step]) -> int:
    return opening + sum(step.after - step.before for step in steps if step.slot <= slot)
