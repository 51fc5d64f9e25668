"""The Stellar family, as `families.Adapter` asks for it."""

from tollway.chains.network import Network
from tollway.chains.ports import Chain, Keys, Misconfigured, Treasury, Verifier
from tollway.chains.rpc import JsonRpc
from tollway.chains.stellar import addresses
from tollway.chains.stellar.chain import Draft, StellarChain
from tollway.chains.stellar.node import Node
from tollway.chains.stellar.settings import StellarNetwork
from tollway.chains.stellar.treasury import StellarTreasury
from tollway.chains.stellar.verifier import StellarVerifier
from tollway.clock import Clock


def verifier(network: Network, rpc: JsonRpc, clock: Clock) -> Verifier:
    return StellarVerifier(*_connect(network, rpc), clock)


def chain(network: Network, rpc: JsonRpc, clock: Clock, keys: Keys) -> Chain[Draft]:
    return StellarChain(*_connect(network, rpc), keys)


def treasury(network: Network, rpc: JsonRpc, clock: Clock) -> Treasury:
    return StellarTreasury(*_connect(network, rpc), clock)


def _connect(network: Network, rpc: JsonRpc) -> tuple[StellarNetwork, Node]:
    if not isinstance(network, StellarNetwork):
        raise Misconfigured(f"{network.id} is not a Stellar network")
    addresses.check_settings(network)
    return network, Node(network, rpc)
