"""What gas costs now, and which of our accounts can pay for it."""

import hashlib
from collections.abc import Sequence
from typing import Final

from tollway.cache import Shared
from tollway.chains.evm import errors
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.fee_cap import FeeCap
from tollway.chains.evm.heads import Heads
from tollway.chains.evm.node import Invocation, Node, Reverted
from tollway.chains.evm.packed_reads import PackedReads
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.transactions import Market
from tollway.chains.ports import Refusal, Unavailable

PLAIN_SEND: Final = 21_000
MAX_AGE_SECONDS: Final = 5

# Rollups charge by compressed size, so the probe is bytes that do not compress.
_PROBE: Final = hashlib.shake_128().digest(1024)
# A transaction's bytes beside its calldata.
_ENVELOPE_BYTES: Final = 150
_DATA_HEADROOM: Final = 2


class Gas:
    def __init__(
        self,
        network: EvmNetwork,
        accounts: Accounts,
        node: Node,
        heads: Heads,
        packed: PackedReads | None = None,
    ) -> None:
        reader = packed or node
        self.cap = FeeCap(network)
        self._network = network
        self._accounts = accounts
        self._node = node
        self._heads = heads
        self._tip = Shared(node.tip)
        self._balances = Shared(lambda: reader.balances([accounts.treasury, *accounts.gas]))
        self._probe = Shared(lambda: self._cost_of_data(_PROBE))

    async def market(self) -> Market:
        head, tip = await self._heads.recent(), await self._tip.get(MAX_AGE_SECONDS)
        return Market(head.base_fee_per_gas, max(tip, self._network.min_tip_wei))

    async def balances(self, max_age_seconds: float = MAX_AGE_SECONDS) -> dict[str, int]:
        return await self._balances.get(max_age_seconds)

    async def limit(self, call: Invocation, execution_gas: int) -> int:
        """The gas limit for a call, with room for posting it to Ethereum where gas pays that."""
        return execution_gas + _DATA_HEADROOM * await self.most_for_posting(call)

    async def most_for_posting(self, call: Invocation) -> int:
        """The gas that posting the call takes now if it does not compress. It is cached."""
        if not self._network.charges_data_gas:
            return 0
        return await self.for_posting_bytes(len(call.data) + _ENVELOPE_BYTES)

    async def for_posting_bytes(self, size: int) -> int:
        return await self._probe.get(MAX_AGE_SECONDS) * size // len(_PROBE)

    async def for_posting(self, call: Invocation) -> int:
        """The gas that posting this very call takes now, so that padding buys a wallet no more."""
        return await self._cost_of_data(call.data) if self._network.charges_data_gas else 0

    async def require(self, payers: Sequence[str], limit: int) -> None:
        """Raises `Refusal` unless one of the payers can afford this gas limit now."""
        market, network = await self.market(), self._network
        if market.base_fee > network.max_fee_per_gas_wei:
            detail = f"gas on {network.id} costs {market.base_fee} wei, above maxFeePerGasWei"
            raise Refusal(errors.GAS_PRICE, detail, can_heal=True)
        if market.base_fee > (ceiling := self.cap.ceiling(limit)):
            detail = (
                f"gas on {network.id} costs {market.base_fee} wei, and its node takes no "
                f"transaction whose whole fee is above {self.cap.wei} wei (maxTransactionFeeWei)"
            )
            raise Refusal(errors.GAS_PRICE, detail, can_heal=True)
        cost = limit * market.bid(network).under(ceiling).cap
        # A no is checked against the chain, so that a top-up counts at once.
        for max_age_seconds in (MAX_AGE_SECONDS, 0):
            balances = await self.balances(max_age_seconds)
            if any(balances[payer] >= cost for payer in payers):
                return
        detail = f"{' or '.join(payers)} needs {cost} wei for gas on {network.id}"
        raise Refusal(errors.NO_GAS, detail, can_heal=True)

    async def _cost_of_data(self, data: bytes) -> int:
        """What the node wants for a plain send of the data, above what any chain charges."""
        try:
            estimate = await self._node.estimate(Invocation(self._accounts.gas[0], data), None)
        except Reverted as error:
            raise Unavailable(f"the node cannot price data: {error.reason}") from None
        zeros = data.count(0)
        return max(0, estimate - PLAIN_SEND - 4 * zeros - 16 * (len(data) - zeros))
