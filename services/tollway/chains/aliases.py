"""The addresses that stand for a wallet, since what is sent to the wallet ends up in them."""

from tollway.chains.address_forms import without_muxed_id
from tollway.chains.network import Network
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.stellar.settings import StellarNetwork


def aliases_of(network: Network, wallet: str) -> set[str]:
    """Takes a wallet in its stored spelling. Returns it with its aliases, spelled likewise."""
    if isinstance(network, SolanaNetwork):
        return {wallet, _token_account(wallet, network.usdc)}
    if isinstance(network, StellarNetwork):
        return {wallet, without_muxed_id(wallet)}
    return {wallet}


def _token_account(wallet: str, mint: str) -> str:
    # Imported here, so that an installation without Solana never loads its SDK.
    from tollway.chains.solana.addresses import parse_address, token_account

    return str(token_account(parse_address(wallet), parse_address(mint)))
