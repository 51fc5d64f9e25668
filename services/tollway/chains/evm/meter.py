"""What each step would cost on an EVM network now."""

from typing import Final

from tollway.chains.evm import abi
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.node import Invocation, Reverted
from tollway.chains.ports import Unavailable
from tollway.saga.costs import StepCosts

# On Circle's contracts, to a wallet that holds no USDC, which is the dearer case.
GAS: Final = StepCosts(pull=86_000, transfer=62_200, burn=117_000, mint=172_000, fast_mint=203_000)
# Of the signed transaction. A burn to Stellar has a hook, and a mint has two attesters.
BYTES: Final = StepCosts(pull=540, transfer=220, burn=540, mint=830, fast_mint=830)

# The OP Stack's GasPriceOracle, which prices the data fee that is charged beside gas.
DATA_FEE_ORACLE: Final = "0x420000000000000000000000000000000000000F"
# The fee is nearly proportional to the size, so one question prices every step.
_PROBE_BYTES: Final = 1024


class EvmMeter:
    def __init__(self, client: EvmClient) -> None:
        self._client = client

    async def costs(self) -> StepCosts:
        client, network = self._client, self._client.network
        head = await client.node.block("latest")
        if (age := client.heads.age_seconds(head)) > network.max_head_age_seconds:
            raise Unavailable(f"the newest block of {network.id} is {age:.0f} s old")
        tip = max(await client.node.tip(), network.min_tip_wei)
        # Nothing is sent at a higher price: it waits.
        price = min(head.base_fee_per_gas + tip, network.max_fee_per_gas_wei)
        data_fee = await self._data_fee(price)
        steps = zip(GAS, BYTES, strict=True)
        return StepCosts(*(gas * price + data_fee * size // _PROBE_BYTES for gas, size in steps))

    async def _data_fee(self, gas_price: int) -> int:
        """The wei that posting `_PROBE_BYTES` to Ethereum takes, if they do not compress."""
        if self._client.network.charges_data_gas:
            return await self._client.gas.for_posting_bytes(_PROBE_BYTES) * gas_price
        data = abi.calldata("getL1FeeUpperBound(uint256)", _PROBE_BYTES)
        try:
            # A chain without the oracle answers with no bytes, which is a fee of nothing.
            answer = await self._client.node.run(Invocation(DATA_FEE_ORACLE, data), None, None)
        except Reverted as error:
            raise Unavailable(f"the node cannot price data: {error.reason}") from None
        return int.from_bytes(answer[:32])
