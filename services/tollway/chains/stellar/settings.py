"""What a Stellar network adds to the common settings."""

from tollway.chains.network import Network


class StellarNetwork(Network, frozen=True, kw_only=True, tag="stellar"):
    passphrase: str
    usdc_issuer: str
