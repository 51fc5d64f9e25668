"""The Stellar family, as `families.Adapter` asks for it."""

from collections.abc import Mapping

from tollway.chains.findings import Finding, warning
from tollway.chains.network import Network
from tollway.chains.ports import Chain, Keys, Misconfigured, Treasury, Unavailable, Verifier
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


async def checks(network: Network, nodes: Mapping[str, JsonRpc]) -> list[Finding]:
    """A warning for each node without `getTransactions`, which only rare evidence needs."""
    findings = []
    for name, node in nodes.items():
        try:
            held = await node.call("getHealth", None)
            # Between the ends, so that every backend has it.
            start = (held["oldestLedger"] + held["latestLedger"]) // 2
            await node.call("getTransactions", {"startLedger": start, "pagination": {"limit": 1}})
        except Unavailable as error:
            mend = "use a node that serves it, or money can wait for evidence"
            findings.append(warning(name, f"getTransactions was not served: {error}", mend))
    return findings


def _connect(network: Network, rpc: JsonRpc) -> tuple[StellarNetwork, Node]:
    if not isinstance(network, StellarNetwork):
        raise Misconfigured(f"{network.id} is not a Stellar network")
    addresses.check_settings(network)
    return network, Node(network, rpc)
