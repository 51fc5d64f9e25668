"""A block up to which the treasury has been read, with its balance and nonce count there."""

from typing import Self

from msgspec import Struct

from tollway.chains.evm.heads import Tips
from tollway.chains.evm.node import NodeBehind


class Cursor(Struct, frozen=True):
    """History pages check and update `balance`, and pages of signed hashes `nonces_used`."""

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
