"""A place in the treasury's past, with what was true there."""

from typing import Self

from msgspec import Struct

from tollway.chains.evm.heads import Tips
from tollway.chains.evm.node import NodeBehind


class Cursor(Struct, frozen=True):
    """The next page is checked against these. Each kind of page keeps only its own up to date."""

    block: int
    balance: int
    nonces_used: int

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text.split(":")))

    def __str__(self) -> str:
        return f"{self.block}:{self.balance}:{self.nonces_used}"

    def final_blocks_after(self, tips: Tips) -> range:
        if tips.final.number < self.block:
            raise NodeBehind(f"the node does not have block {self.block} as final")
        return range(self.block + 1, tips.final.number + 1)
