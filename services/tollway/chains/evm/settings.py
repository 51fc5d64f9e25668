"""What an EVM network adds to the common settings."""

from typing import Annotated, Literal

from msgspec import Meta

from tollway.chains.network import Count, Network, Units

# A number of blocks, counting the one that holds the transaction, or one of the node's own tags.
BlockDepth = Count | Literal["safe", "finalized"]


class EvmNetwork(Network, frozen=True, kw_only=True, tag="evm"):
    eip712_name: str
    eip712_version: str = "2"
    answer_depth: Count = 1
    final_depth: BlockDepth = "finalized"
    # Fee bumps stop here.
    max_fee_per_gas_wei: Count = 500 * 10**9
    min_tip_wei: Units = 1
    fee_bump_percent: Annotated[int, Meta(ge=10, le=400)] = 15
    # The widest `eth_getLogs` range to ask for. It is halved while a node refuses.
    log_span_blocks: Count = 2000
    # How many nonces of one key may be signed ahead of the chain.
    max_pending_per_key: Count = 1000

    def __post_init__(self) -> None:
        if not self.id.removeprefix("eip155:").isdecimal():
            raise ValueError("an EVM network is named eip155: and its chain id")
        if isinstance(self.final_depth, int) and self.final_depth < self.answer_depth:
            raise ValueError("finalDepth must be at least answerDepth")

    @property
    def chain_id(self) -> int:
        return int(self.id.removeprefix("eip155:"))
