"""The standing allowance through which CCTP takes what the treasury burns.

An approval overwrites the one before, so one per burn would race.
"""

from typing import Final, Self

from msgspec import Struct
from stellar_sdk import scval

from tollway.chains.stellar import entries
from tollway.chains.stellar.node import Node
from tollway.chains.stellar.settings import StellarNetwork
from tollway.messages.calls import Upkeep

UPKEEP_PREFIX: Final = "allowance:"


class Allowance(Struct, frozen=True, kw_only=True):
    ledger: int
    amount: int = 0
    live_until: int = 0
    modified: int = 0

    @classmethod
    async def read(cls, network: StellarNetwork, node: Node) -> Self:
        key = entries.allowance(network.usdc, network.treasury, network.token_messenger)
        entry, ledger = await node.entry(key)
        if entry is None or (data := entry.data.contract_data) is None:
            return cls(ledger=ledger)
        fields = scval.from_struct(data.val)
        return cls(
            ledger=ledger,
            amount=scval.from_int128(fields["amount"]),
            live_until=scval.from_uint32(fields["live_until_ledger"]),
            modified=entry.last_modified_ledger_seq,
        )

    def covers(self, amount: int) -> bool:
        return self.amount >= amount and self.live_until > self.ledger

    def is_ageing(self, network: StellarNetwork) -> bool:
        return self.covers(1) and self.live_until - self.ledger < network.allowance_ledgers // 2

    def renewal(self, network: StellarNetwork) -> Upkeep:
        """The upkeep that renews the allowance. Replicas that see the same need name it alike."""
        period = self.ledger // (network.allowance_ledgers // 2)
        return Upkeep(name=f"{UPKEEP_PREFIX}{period}:{self.modified}")
