"""What each step would cost on Solana now."""

from typing import Final

from tollway.chains.solana.addresses import Addresses
from tollway.chains.solana.node import Node
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.transactions import unit_price
from tollway.saga.costs import StepCosts

SIGNATURE_LAMPORTS: Final = 5000
# Rent is charged on an account's data, and on this many bytes beside it.
ACCOUNT_OVERHEAD_BYTES: Final = 128
TOKEN_ACCOUNT_BYTES: Final = 165
USED_NONCE_BYTES: Final = 9


class SolanaMeter:
    def __init__(self, network: SolanaNetwork, node: Node) -> None:
        self._network = network
        self._ours = Addresses.of(network)
        self._node = node

    async def costs(self) -> StepCosts:
        recent = await self._node.recent_prices([self._ours.usdc, self._ours.treasury_tokens])
        price = unit_price(recent, self._network)
        empty_rent = await self._node.rent_exempt_minimum()

        def fee(signatures: int, units: int) -> int:
            return signatures * SIGNATURE_LAMPORTS + -(-units * price // 1_000_000)

        def rent(size: int) -> int:
            return empty_rent * (ACCOUNT_OVERHEAD_BYTES + size) // ACCOUNT_OVERHEAD_BYTES

        mint = fee(1, 400_000) + rent(USED_NONCE_BYTES)
        return StepCosts(
            # The buyer sets a pull's priority fee, and stock buyers set one lamport.
            pull=fee(2, 0) + 1,
            transfer=fee(1, 50_000),
            # The rent of a burn's event account comes back, for one more transaction.
            burn=fee(2, 250_000) + fee(1, 100_000),
            mint=mint,
            fast_mint=mint,
            rent=rent(TOKEN_ACCOUNT_BYTES),
        )
