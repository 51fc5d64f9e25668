"""What an EVM network adds to the common settings."""

from collections.abc import Mapping
from typing import Annotated, Final, Literal

from msgspec import Meta

from tollway.chains.network import Count, Family, Network, Seconds, SecretRef, Units
from tollway.chains.remote_keys import Curve
from tollway.chains.sender.gathering import longest_wait

# A number of blocks, counting the one that holds the transaction, or one of the node's own tags.
BlockDepth = Count | Literal["safe", "finalized"]
USUAL_TREASURY_WINDOW: Final = 1000
# "exact" is paid by an authorization of the token's own, and "permit2" is `exact` through Permit2.
SchemeName = Literal["exact", "permit2", "upto", "batch-settlement"]
USUAL_MAX_HEAD_AGE_SECONDS: Final = 300


class EvmNetwork(Network, frozen=True, kw_only=True, tag="evm"):
    eip712_name: str
    eip712_version: str = "2"
    answer_depth: Count = 1
    final_depth: BlockDepth = "finalized"
    # From a burn's block until Circle can have attested it.
    fast_attestation_seconds: Seconds = 8
    standard_attestation_seconds: Seconds = 780
    # Fee bumps stop here.
    max_fee_per_gas_wei: Count = 500 * 10**9
    # The most that a node lets one transaction's gas limit times fee cap come to: geth's
    # `--rpc.txfeecap`. A lower cap is learned from the node's complaint.
    max_transaction_fee_wei: Count | None = None
    min_tip_wei: Units = 1
    fee_bump_percent: Annotated[int, Meta(ge=10, le=400)] = 15
    # The widest `eth_getLogs` range to ask for. It is halved while a node refuses.
    log_span_blocks: Count = 2000
    # How many nonces of one key may be signed ahead of the chain.
    max_pending_per_key: Count = 1000
    # How many of the treasury's transactions may wait for finality. After each restart of the
    # database it sends as many empty ones.
    treasury_window: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    # How often the node is asked for a block that is due, and so how late a seller may hear of it.
    poll_seconds: Seconds = 0.075
    # A WebSocket that tells of new blocks, or a reference to a secret that holds its URL.
    subscription_url: str | None = None
    # False where a sequencer refuses a nonce ahead of its turn, as Arbitrum's does.
    mempool: bool = True
    # True where posting a transaction to Ethereum is paid out of its gas limit, as on Arbitrum.
    charges_data_gas: bool = False
    # The most gas that one call may execute. It bounds what a smart wallet can cost us.
    max_gas: Annotated[int, Meta(ge=400_000, le=16_000_000)] = 1_000_000
    # No payment is accepted while the newest block is older. Raise it for a chain that makes
    # blocks only on demand.
    max_head_age_seconds: Seconds = USUAL_MAX_HEAD_AGE_SECONDS
    # The most pulls that share a transaction, through Multicall3. At most 150 ever do.
    pulls_per_transaction: Count = 1
    # The factories through which a gas key may deploy a payer's ERC-6492 wallet.
    wallet_factories: tuple[str, ...] = ()
    # The ways to pay that are turned on. Each is offered only where its contracts have code.
    schemes: Annotated[tuple[SchemeName, ...], Meta(min_length=1)] = ("exact",)
    # The keys that sign claims and refunds of channels, written like `gas_keys`.
    authorizer_keys: SecretRef | None = None

    def __post_init__(self) -> None:
        if not self.id.removeprefix("eip155:").isdecimal():
            raise ValueError("an EVM network is named eip155: and its chain id")
        if isinstance(self.final_depth, int) and self.final_depth < self.answer_depth:
            raise ValueError("finalDepth must be at least answerDepth")
        if "batch-settlement" in self.schemes and not self.authorizer_keys:
            raise ValueError('"batch-settlement" in schemes needs authorizerKeys')

    @property
    def token_extra(self) -> Mapping[str, str]:
        return {"name": self.eip712_name, "version": self.eip712_version}

    @property
    def kinds(self) -> tuple[str, ...]:
        return self.schemes

    def pull_cost_percent(self, kind: str, is_sponsored: bool = False) -> int:
        if kind not in ("permit2", "upto"):
            return 100
        # Of 86,000 gas: Permit2 takes up to 100,000, and with a payer's first permit 155,000.
        return 185 if is_sponsored else 120

    def attestation_seconds(self, *, fast: bool) -> float | None:
        if fast:
            return self.fast_attestation_seconds
        # Circle waits for the finality that this tag shows, which says more than any average.
        return None if self.final_depth == "finalized" else self.standard_attestation_seconds

    @property
    def gather_seconds(self) -> float:
        return longest_wait(self.block_seconds) if self.pulls_per_transaction > 1 else 0

    @property
    def stale_head_seconds(self) -> float:
        if self.max_head_age_seconds > USUAL_MAX_HEAD_AGE_SECONDS:  # It makes blocks on demand.
            return self.max_head_age_seconds
        return min(self.max_head_age_seconds, super().stale_head_seconds)

    @property
    def fence_size(self) -> int:
        return self.treasury_window or max(USUAL_TREASURY_WINDOW, self.max_pending_per_key)

    @property
    def chain_id(self) -> int:
        return int(self.id.removeprefix("eip155:"))


FAMILY: Final = Family(
    namespace="eip155",
    settings=EvmNetwork,
    curve=Curve.SECP256K1,
    gas_unit="wei",
    gas_decimals=18,
    transactions_expire=False,
    addresses_ignore_case=True,
    example_dollars={"ethereum": 2500, "avalanche-2": 20, "polygon-ecosystem-token": 0.25},
    init_text="""\
# How deep a pull must be before it is paid out: a number of blocks, "safe" or "finalized".
finalDepth = "finalized"
# How many payouts may wait for that depth at once: allow for your busiest 20 minutes. After each
# restart or failover of the database, the treasury first sends this many empty transactions.
treasuryWindow = 128
# Pulls that come close together share a transaction, which saves up to 40% of their gas. A lone
# payment waits for no other. With 1, each payment has a hash of its own.
pullsPerTransaction = 50
# The ways to pay. Each is offered only if its contracts are on this chain.
schemes = ["exact", "permit2", "upto", "batch-settlement"]
# A key of its own, which signs for channels and needs no gas. Only the puller reads it.
authorizerKeys = "env:{prefix}_AUTHORIZER_KEY"
""",
    init_text_if_missing={
        "eip712Name": '# What the token\'s name() gives.\neip712Name = "FILL_IN"\n'
    },
)
