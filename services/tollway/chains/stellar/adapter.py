"""The Stellar family, as `families.Adapter` asks for it."""

from collections.abc import Mapping

from tollway.chains.findings import Finding
from tollway.chains.network import Network
from tollway.chains.ports import Chain, CostMeter, Keys, Misconfigured, Treasury, Verifier
from tollway.chains.probes import probe_limits
from tollway.chains.remote_keys import RemoteKey
from tollway.chains.rpc import JsonRpc
from tollway.chains.stellar import addresses
from tollway.chains.stellar.chain import Draft, StellarChain
from tollway.chains.stellar.fitness import check_accounts
from tollway.chains.stellar.keys import StellarRemoteSigner
from tollway.chains.stellar.meter import StellarMeter
from tollway.chains.stellar.node import Node
from tollway.chains.stellar.probes import CHEAP_CALL, NodeProbe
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


def meter(network: Network, rpc: JsonRpc, clock: Clock) -> CostMeter:
    return StellarMeter(*_connect(network, rpc))


def signer(network: Network, key: RemoteKey) -> StellarRemoteSigner:
    return StellarRemoteSigner(network.id, key)


async def checks(network: Network, nodes: Mapping[str, JsonRpc]) -> list[Finding]:
    """Whether our accounts are fit, what each node serves, and within which limits."""
    findings = []
    if nodes:
        findings += await check_accounts(*_connect(network, next(iter(nodes.values()))))
    for name, node in nodes.items():
        findings += await NodeProbe(name, _stellar(network), node).findings()
    return findings + await probe_limits(network, nodes, CHEAP_CALL)


def _stellar(network: Network) -> StellarNetwork:
    if not isinstance(network, StellarNetwork):
        raise Misconfigured(f"{network.id} is not a Stellar network")
    addresses.check_settings(network)
    return network


def _connect(network: Network, rpc: JsonRpc) -> tuple[StellarNetwork, Node]:
    stellar = _stellar(network)
    return stellar, Node(stellar, rpc)
