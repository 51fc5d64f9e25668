"""What each step would cost on Stellar now."""

from typing import Final

from tollway.chains.stellar.node import Node
from tollway.chains.stellar.settings import StellarNetwork
from tollway.chains.stellar.transactions import MIN_BID
from tollway.saga.costs import StepCosts

# In stroops, as others have recorded them. Only a real call can be simulated for its own.
RESOURCE_FEES: Final = StepCosts(
    pull=23_000, transfer=23_000, burn=43_101, mint=94_457, fast_mint=94_457
)


class StellarMeter:
    def __init__(self, network: StellarNetwork, node: Node) -> None:
        self._network = network
        self._node = node

    async def costs(self) -> StepCosts:
        bid = min(max(await self._node.going_bid(), MIN_BID), self._network.max_bid_stroops)
        return StepCosts(*(fee and fee + bid for fee in RESOURCE_FEES))
