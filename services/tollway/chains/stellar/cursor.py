"""Where the reading of a treasury's history goes on."""

from typing import Self

from msgspec import Struct


class Cursor(Struct, frozen=True):
    """The last ledger that was read.

    As text it is the ledger's number, with a leading zero if the treasury was empty. So a release
    that knows only numbers reads it too.
    """

    ledger: int
    # The treasury is known to have held no USDC at the end of that ledger.
    was_empty: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(int(text), text.startswith("0"))

    def __str__(self) -> str:
        return f"0{self.ledger}" if self.was_empty else str(self.ledger)
