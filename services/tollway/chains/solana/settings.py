"""What a Solana network adds to the common settings."""

from tollway.chains.network import Network


class SolanaNetwork(Network, frozen=True, kw_only=True, tag="solana"):
    # Made by `tollway treasury set-up`. A mint does not fit in a transaction without it.
    lookup_table: str | None = None
