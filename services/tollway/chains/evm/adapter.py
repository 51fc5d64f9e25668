"""Makes the ports of an EVM network."""

from collections.abc import Mapping
from typing import Final

from tollway.chains.channel_ports import ChannelContract
from tollway.chains.evm import contracts
from tollway.chains.evm.builder import Draft
from tollway.chains.evm.chain import EvmChain
from tollway.chains.evm.channel_contract import EvmChannelContract
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.finality import EvmFinality
from tollway.chains.evm.keys import EvmRemoteSigner
from tollway.chains.evm.meter import EvmMeter
from tollway.chains.evm.node import Node
from tollway.chains.evm.probes import CHEAP_CALL, NodeProbe
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.treasury.treasury import EvmTreasury
from tollway.chains.evm.verifier import EvmVerifier
from tollway.chains.findings import Finding
from tollway.chains.ports import Chain, CostMeter, Finality, Keys, Treasury, Verifier
from tollway.chains.probes import probe_limits
from tollway.chains.remote_keys import RemoteKey
from tollway.chains.rpc import JsonRpc
from tollway.clock import Clock, wall_clock

CHANNEL_CONTRACT: Final = contracts.CHANNELS


def channels(network: EvmNetwork, rpc: JsonRpc, clock: Clock) -> ChannelContract:
    return EvmChannelContract(EvmClient(network, rpc, clock))


def verifier(network: EvmNetwork, rpc: JsonRpc, clock: Clock) -> Verifier:
    return EvmVerifier(EvmClient(network, rpc, clock))


def chain(network: EvmNetwork, rpc: JsonRpc, clock: Clock, keys: Keys) -> Chain[Draft]:
    return EvmChain(EvmClient(network, rpc, clock), keys)


def finality(network: EvmNetwork, rpc: JsonRpc, clock: Clock) -> Finality:
    return EvmFinality(network, Node(rpc), clock)


def treasury(network: EvmNetwork, rpc: JsonRpc, clock: Clock) -> Treasury:
    return EvmTreasury(EvmClient(network, rpc, clock))


def meter(network: EvmNetwork, rpc: JsonRpc, clock: Clock) -> CostMeter:
    return EvmMeter(EvmClient(network, rpc, clock))


def signer(network: EvmNetwork, key: RemoteKey) -> EvmRemoteSigner:
    return EvmRemoteSigner(network.id, key)


async def checks(network: EvmNetwork, nodes: Mapping[str, JsonRpc]) -> list[Finding]:
    """What each node serves of all that the services will ask, and within which limits."""
    findings = []
    for name, node in nodes.items():
        probe = NodeProbe(name, EvmClient(network, node, wall_clock))
        findings += [finding async for finding in probe.findings()]
    return findings + await probe_limits(network, nodes, CHEAP_CALL)
