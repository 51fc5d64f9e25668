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


_LEDGER_ROW: Final = (
    "A row of the ledger is not what the journal calls for, or not what an earlier audit passed. "
    "Put it back from a backup, with its id and time."
)
MEANINGS: Final = {
    DifferenceKind.POSTING_ALTERED: _LEDGER_ROW,
    DifferenceKind.POSTING_MISSING: _LEDGER_ROW,
    DifferenceKind.POSTING_UNEXPECTED: _LEDGER_ROW,
    DifferenceKind.GAS_MISBOOKED: "The gas ledger differs from the journal's attempts.",
    DifferenceKind.EFFECT_UNPROVEN: (
        "A saga, its proof and the chain disagree. Where a restore lost the proof of a pull or a "
        "mint, `tollway audit` stores it again."
    ),
    DifferenceKind.OUTFLOW_UNEXPLAINED: "USDC left by no attempt of ours. Suspect a leaked key.",
    DifferenceKind.TREASURY_SHORT: "The treasury holds less than it should.",
    DifferenceKind.TREASURY_OVER: "The treasury holds more than its movements explain.",
    DifferenceKind.TREASURY_HALTED: "The treasury signed what the journal does not know.",
    DifferenceKind.TREASURY_UNOPENED: "No burner has run for this network.",
    DifferenceKind.BOOKS_OPEN: "The terms do not add up.",
    DifferenceKind.REFUND_UNFOUNDED: (
        "A refund's transfer is not what was asked for, or its buyer got more than it paid."
    ),
    DifferenceKind.RESERVE_MISSTATED: "A reserve is not what was withheld less what was taken.",
    DifferenceKind.CHAIN_UNREADABLE: "No node answered, or its history does not add up.",
}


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
