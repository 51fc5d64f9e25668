"""What a Solana network adds to the common settings."""

from typing import Annotated, Final

from msgspec import Meta

from tollway.chains.network import Family, Network, Seconds, SecretRef

Fee = Annotated[int, Meta(ge=0, le=10**12)]


class SolanaNetwork(Network, frozen=True, kw_only=True, tag="solana"):
    # Made by `tollway solana lookup-table`. A mint does not fit in a transaction without it.
    lookup_table: str | None = None
    # What our own transactions bid per compute unit: the recent price, held between these two.
    min_price_micro_lamports: Fee = 1_000
    max_price_micro_lamports: Fee = 1_000_000
    # The highest priority fee that a buyer may set for us. The default is the highest price that
    # x402 allows, at the compute limit that its stock buyers ask for.
    max_pull_priority_lamports: Fee = 100_000
    # A blockhash lasts about half a minute, and leaders drop transactions without a word.
    resend_seconds: Seconds = 2
    # After a restore, the wait is counted between two transactions of the treasury, not by a clock.
    treasury_fence: bool = False
    # Made by `tollway solana event-seed`. Without it the treasury's own secret serves.
    event_seed: SecretRef | None = None
    # Lets a burner start although the last burns were signed under another seed.
    allow_new_event_seed: bool = False

    def __post_init__(self) -> None:
        if self.min_price_micro_lamports > self.max_price_micro_lamports:
            raise ValueError("maxPriceMicroLamports must be at least minPriceMicroLamports")

    def aliases_of(self, wallet: str) -> set[str]:
        # Imported here, since every installation loads this module, with or without Solana.
        from solders.pubkey import Pubkey

        from tollway.chains.solana.derivation import token_account

        return {wallet, str(token_account(*map(Pubkey.from_string, (wallet, self.usdc))))}

    @property
    def seed(self) -> SecretRef | None:
        return self.event_seed

    @property
    def fence_size(self) -> int:
        return 2 if self.treasury_fence else 0

    @property
    def why_cannot_mint(self) -> str | None:
        return None if self.lookup_table else f"{self.id} has no lookupTable, which a mint needs"


FAMILY: Final = Family(
    namespace="solana",
    settings=SolanaNetwork,
    gas_unit="lamports",
    gas_decimals=9,
    buyer_names_gas_key=True,
    opens_accounts=True,
    example_dollars={"solana": 150},
    init_text="""\
# Mints need the table that `tollway solana lookup-table` makes.
# lookupTable = ""
# A treasury in a signer, or a second one, needs what `tollway solana event-seed` prints.
# eventSeed = "file:/run/secrets/solana-event-seed"
# After each restart or failover of the database, the treasury first sends two empty transactions.
# Without them, a slow clock and a node that lags can make it pay again after a restore.
treasuryFence = true
""",
)
