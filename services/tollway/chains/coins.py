"""The coins that pay for gas, as wallets name them."""

from typing import Final

from tollway.chains.network import Network

_SYMBOLS: Final = {
    "ethereum": "ETH",
    "solana": "SOL",
    "stellar": "XLM",
    "polygon-ecosystem-token": "POL",
    "avalanche-2": "AVAX",
}


def coin_symbol(network: Network) -> str:
    """Empty if the settings name no coin."""
    return _SYMBOLS.get(network.coin or "", network.coin or "")
