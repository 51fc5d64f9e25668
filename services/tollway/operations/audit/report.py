"""What an audit finds."""

from collections import Counter
from datetime import datetime
from enum import StrEnum, auto
from typing import Final

from msgspec import Struct

MAX_LISTED: Final = 1000


class DifferenceKind(StrEnum):
    POSTING_ALTERED = auto()
    POSTING_MISSING = auto()
    POSTING_UNEXPECTED = auto()
    GAS_MISBOOKED = auto()
    EFFECT_UNPROVEN = auto()
    OUTFLOW_UNEXPLAINED = auto()
    TREASURY_SHORT = auto()
    TREASURY_OVER = auto()
    TREASURY_HALTED = auto()
    TREASURY_UNOPENED = auto()
    BOOKS_OPEN = auto()
    REFUND_UNFOUNDED = auto()
    RESERVE_MISSTATED = auto()
    CHAIN_UNREADABLE = auto()


class Difference(Struct, frozen=True, rename="camel"):
    kind: DifferenceKind
    network: str
    # A saga, a posting's reference, a transaction or a treasury.
    subject: str
    detail: str
    in_ledger: bool = False


class Books(Struct, frozen=True, kw_only=True, rename="camel"):
    """One network's totals, as strings of atomic units."""

    decimals: int
    # These two add up to the same.
    came: dict[str, str]
    went: dict[str, str]
    # What the ledger has in the treasury, plus what is final and not booked yet, is its balance.
    held: str
    unbooked: str
    balance: str
    # Claimed on channels and counted above, but not in a treasury yet.
    unswept: str = "0"
    # By address: the part of `balance` that each of its treasuries holds.
    treasuries: dict[str, str] = {}


class Report(Struct, frozen=True, kw_only=True, rename="camel"):
    ok: bool
    finished_at: datetime
    differences: list[Difference]
    # The number of differences on each network, including those that are not listed.
    counts: dict[str, int]
    # Sagas that were still moving, and that a later run will judge.
    pending: int
    networks: dict[str, Books]


class Findings:
    """Gathers one run's differences, in bounded memory."""

    def __init__(self) -> None:
        self.differences: dict[Difference, None] = {}
        self.counts = Counter[str]()
        self.pending: set[str] = set()

    def add(self, *differences: Difference) -> None:
        for difference in differences:
            if difference not in self.differences:
                self.counts[difference.network] += 1
                if len(self.differences) < MAX_LISTED:
                    self.differences[difference] = None
