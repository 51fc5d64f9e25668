"""Builds Solana's verifier, chain and treasury, as `families.Adapter` asks."""

from collections.abc import Mapping

from tollway.chains.findings import Finding, failed, not_checked, ok
from tollway.chains.ports import Chain, CostMeter, Keys, Treasury, Verifier
from tollway.chains.probes import probe_limits
from tollway.chains.remote_keys import RemoteKey
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana.chain import Draft, SolanaChain
from tollway.chains.solana.keys import SolanaRemoteSigner
from tollway.chains.solana.meter import SolanaMeter
from tollway.chains.solana.node import Node
from tollway.chains.solana.probes import CHEAP_CALL, NodeProbe
from tollway.chains.solana.seed_check import check_event_seed as check_event_seed
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.treasury import SolanaTreasury
from tollway.chains.solana.verifier import SolanaVerifier
from tollway.clock import Clock, wall_clock


def verifier(network: SolanaNetwork, rpc: JsonRpc, clock: Clock) -> Verifier:
    return SolanaVerifier(network, Node(rpc), clock)


def chain(network: SolanaNetwork, rpc: JsonRpc, clock: Clock, keys: Keys) -> Chain[Draft]:
    return SolanaChain(network, Node(rpc), keys)


def treasury(network: SolanaNetwork, rpc: JsonRpc, clock: Clock) -> Treasury:
    return SolanaTreasury(network, Node(rpc), clock)


def meter(network: SolanaNetwork, rpc: JsonRpc, clock: Clock) -> CostMeter:
    return SolanaMeter(network, Node(rpc))


def signer(network: SolanaNetwork, key: RemoteKey) -> SolanaRemoteSigner:
    return SolanaRemoteSigner(network.id, key)


async def checks(network: SolanaNetwork, nodes: Mapping[str, JsonRpc]) -> list[Finding]:
    """What each node serves, within which limits, and the finding on `lookupTable`."""
    findings = []
    for name, rpc in nodes.items():
        probe = NodeProbe(name, network, Node(rpc), wall_clock)
        findings += [finding async for finding in probe.findings()]
    findings += await probe_limits(network, nodes, CHEAP_CALL)
    return [*findings, _table_finding(network, has_node=bool(nodes))]


def _table_finding(network: SolanaNetwork, *, has_node: bool) -> Finding:
    """A node passes its own check only if the table is in service."""
    check = f"{network.id} lookupTable"
    if network.lookup_table is None:
        mend = "set it to the address that `tollway solana lookup-table` prints"
        return failed(check, "without one, no mint fits in a transaction", mend)
    return ok(check, network.lookup_table) if has_node else not_checked(check, "no node")
